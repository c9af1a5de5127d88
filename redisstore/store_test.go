package redisstore_test

import (
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"go.uber.org/goleak"

	"example.com/layercache/internal/redistest"
	"example.com/layercache/layered"
	"example.com/layercache/redisstore"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func open[K comparable, V any](t *testing.T, client *redis.Client, opts layered.Options[K, V]) *layered.Cache[K, V] {
	t.Helper()
	store, err := redisstore.New(client, redisstore.Options{CallTimeout: 10 * time.Second, MaxLag: time.Hour})
	must(t, err)
	opts.Name, opts.Store, opts.TTL = "shop", store, time.Hour
	c, err := layered.New(opts)
	must(t, err)
	t.Cleanup(func() {
		must(t, c.Close())
		must(t, store.Close())
	})
	return c
}

func TestNewNamesWhatIsWrong(t *testing.T) {
	client := redistest.Start(t).Client(t)
	ring := redis.NewRing(&redis.RingOptions{Addrs: map[string]string{"a": client.Options().Addr, "b": redistest.Start(t).Addr()}})
	defer ring.Close()
	for _, bad := range []struct {
		want   string
		client redis.UniversalClient
		opts   redisstore.Options
	}{
		{"nil", nil, redisstore.Options{}},
		{"nil", (*redis.Client)(nil), redisstore.Options{}},
		{"Ring", ring, redisstore.Options{}},
		{"Ring", redistest.Wrapped{UniversalClient: ring}, redisstore.Options{}},
		{"Prefix", client, redisstore.Options{Prefix: "{app}"}},
		{"CallTimeout", client, redisstore.Options{CallTimeout: -1}},
		{"LeaseTTL", client, redisstore.Options{LeaseTTL: 3}},
		{"MaxLag", client, redisstore.Options{MaxLag: -1}},
	} {
		if _, err := redisstore.New(bad.client, bad.opts); !strings.Contains(fmt.Sprint(err), bad.want) {
			t.Errorf("want an error that names %s, got %v", bad.want, err)
		}
	}
}

func TestCloseLeavesTheClientOpen(t *testing.T) {
	client := redistest.Start(t).Client(t)
	store, err := redisstore.New(client, redisstore.Options{})
	must(t, err)
	must(t, store.Close())
	must(t, store.Close())
	must(t, client.Ping(t.Context()).Err())
	if _, err := layered.New(layered.Options[int, int]{Name: "n", TTL: time.Hour, Store: store}); !strings.Contains(fmt.Sprint(err), "closed") {
		t.Errorf("New on a closed store: %v", err)
	}
}

func TestDatabasesOfOneServerAreApart(t *testing.T) {
	server := redistest.Start(t)
	other := redis.NewClient(&redis.Options{Addr: server.Addr(), DB: 1})
	t.Cleanup(func() { other.Close() })
	var opts layered.Options[int, int]
	zero, one, alsoOne := open(t, server.Client(t), opts), open(t, other, opts), open(t, other, opts)
	must(t, zero.Clear(t.Context()))
	must(t, alsoOne.Delete(t.Context(), 1))
	redistest.Await(t, "the message", func() bool { return one.Stats().Invalidations.Received > 0 })
	if s := one.Stats(); s.Invalidations.Received != 1 || s.Store.Gaps != 0 {
		t.Errorf("%+v, %+v", s.Invalidations, s.Store)
	}
}

func TestCacheReportsWhatItsClosedStoreDidNotDeliver(t *testing.T) {
	store, err := redisstore.New(redistest.Start(t).Client(t), redisstore.Options{})
	must(t, err)
	c, err := layered.New(layered.Options[int, int]{Name: "n", TTL: time.Hour, Store: store})
	must(t, errors.Join(err, store.Close()))
	for _, err := range []error{c.Delete(t.Context(), 1), c.Close()} {
		if !errors.Is(err, layered.ErrUnavailable) {
			t.Errorf("error = %v", err)
		}
	}
}
