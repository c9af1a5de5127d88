package layercache_test

import (
	"context"
	"testing"
	"time"

	"example.com/layercache/internal/redistest"
)

func TestInspectReturnsWhenItsContextEnds(t *testing.T) {
	t.Parallel()
	proxy := redistest.StartProxy(t, redistest.Start(t).Addr())
	f := &fleet{t: t, opts: patient}
	c := open(f, options{Store: f.storeOn(proxy.Client(t))})
	inspect(t, c, "k")

	proxy.Hang()
	defer proxy.Heal()
	ctx, cancel := context.WithTimeout(t.Context(), 100*time.Millisecond)
	defer cancel()
	failure := make(chan error, 1)
	go func() {
		_, err := c.Inspect(ctx, "k")
		failure <- err
	}()
	wantIs(t, receive(t, failure), context.DeadlineExceeded)
}
