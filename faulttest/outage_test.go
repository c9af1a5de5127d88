package faulttest

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"example.com/layercache/internal/redistest"
	"example.com/layercache/layered"
)

// outages are the ways in which the far instance loses Redis and gets it back.
var outages = map[string]struct{ begin, end func(pair) }{
	"network hangs":   {func(p pair) { p.proxy.Hang() }, func(p pair) { p.proxy.Heal() }},
	"network refuses": {func(p pair) { p.proxy.Refuse() }, func(p pair) { p.proxy.Heal() }},
	"server stopped":  {func(p pair) { p.server.Pause() }, func(p pair) { p.server.Resume() }},
}

func TestReadsOutliveAnOutage(t *testing.T) {
	t.Parallel()
	for name, outage := range outages {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			p := startPair(t)
			quiet := len(p.far.log.lines())

			outage.begin(p)
			within(t, 2*callTimeout, "the first miss", func() { p.far.wantCurrent("cold") })
			p.far.awaitDown()
			within(t, callTimeout, "20 later misses", func() { p.far.wantCurrent(numbered("cold", 20)...) })
			p.far.warm("hot") // a hot key still spares the database
			redistest.Await(t, "a log line", func() bool { return len(p.far.log.lines()) > quiet })

			outage.end(p)
			p.far.awaitUp()
			p.near.awaitUp()
			p.far.wantCurrent("shared")
			p.near.wantCached("shared")
			wantEqual(t, "log lines for one outage", len(p.far.log.lines())-quiet, 2)
		})
	}
}

func TestRedisDownAtStartUp(t *testing.T) {
	t.Parallel()
	for name, outage := range outages {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			p := startPair(t)
			outage.begin(p)
			var late *instance
			within(t, 2*callTimeout, "starting and the first miss", func() {
				late = launch(t, p.db, p.proxy.Client(t))
				late.wantCurrent("cold")
			})
			outage.end(p)
			late.awaitUp()
			late.wantCurrent("shared")
			p.newcomer().wantCached("shared")
		})
	}
}

func TestOutageLag(t *testing.T) {
	t.Parallel()
	const outageLag = 3 * maxLag
	p := startPair(t, func(c *config) { c.store.OutageLag = outageLag })
	expiring := p.far.sibling("expiring", func(c *config) { c.cache.TTL, c.cache.StaleIfError = maxLag/2, time.Hour })
	p.far.warm("k", "own")
	expiring.warm("k")
	failing := func(context.Context, string) (string, error) { return "", errDatabase }

	p.proxy.Refuse()
	end := time.Now().Add(outageLag)
	time.Sleep(maxLag + callTimeout/2)
	p.far.wantCached("k")
	if value, err := expiring.GetOrLoad(t.Context(), "k", failing); err != nil || value != "k=v0" {
		t.Errorf("StaleIfError within OutageLag gave %q, %v", value, err)
	}
	p.db.change("own")
	wantUnavailable(t, p.far.Delete(t.Context(), "own"))
	p.far.wantCurrent("own")

	p.near.rewrite("k")
	time.Sleep(time.Until(end))
	p.far.wantCurrent("k")
	if value, err := expiring.GetOrLoad(t.Context(), "k", failing); !errors.Is(err, errDatabase) {
		t.Errorf("StaleIfError past OutageLag gave %q, %v", value, err)
	}
}

func TestOutageLagNeedsAnOutage(t *testing.T) {
	t.Parallel()
	p := startPair(t, func(c *config) { c.store.OutageLag = time.Hour })
	p.far.warm("k")
	p.proxy.HangFeed()
	p.near.rewrite("k")
	p.far.wantCurrentAfterLag("k")
}

// Not parallel: its ten thousand readers would stall the other tests' probes.
func TestLoadsAreBoundedDuringAnOutage(t *testing.T) {
	const maxLoads, queue, excess = 4, 10_000, 50
	var started atomic.Int64
	release := make(chan struct{})
	server := redistest.StartReal(t)
	server.Kill()
	db := newDatabase()
	in := launch(t, db, server.Client(t), func(c *config) {
		c.cache.MaxLoads = maxLoads
		c.cache.Load = func(ctx context.Context, key string) (string, error) {
			started.Add(1)
			<-release
			return db.load(ctx, key)
		}
	})

	ctx, leave := context.WithCancel(t.Context())
	var readers sync.WaitGroup
	var shed atomic.Int64
	for _, key := range numbered("k", maxLoads+queue+excess) {
		readers.Go(func() {
			if _, err := in.Get(ctx, key); errors.Is(err, layered.ErrOverloaded) {
				shed.Add(1)
			}
		})
	}
	redistest.Await(t, "the queue to overflow", func() bool { return shed.Load() >= excess })
	wantEqual(t, "queued keys", in.Stats().Loads.Queued, queue)

	leave()
	readers.Wait()
	redistest.Await(t, "the queue to empty", func() bool { return in.Stats().Loads.Queued == 0 })
	close(release)
	in.wantCurrent("after")
	wantEqual(t, "reads shed", shed.Load(), excess)
	wantEqual(t, "loads", started.Load(), maxLoads+1)
}

func wantUnavailable(t *testing.T, err error) {
	t.Helper()
	if !errors.Is(err, layered.ErrUnavailable) {
		t.Fatalf("got error %v, want ErrUnavailable", err)
	}
}
