package layercache_test

import (
	"context"
	"maps"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"example.com/layercache/internal/redistest"
)

// behindProxy returns an instance whose calls the test can hold up, and its fleet.
func behindProxy(t *testing.T, callTimeout time.Duration, opts options) (*cache, *redistest.Proxy, *fleet) {
	f, raw := newSingle(t)
	proxy := redistest.StartProxy(t, raw.Options().Addr)
	wantGet(t, open(f, options{Load: newDatabase("scripts", "v").load}), "scripts", "v") // so that no call is sent twice
	f.opts.CallTimeout = callTimeout
	opts.Store = f.storeOn(proxy.Client(t))
	c := open(f, opts)
	eventually(t, "the feed", func() bool { return c.Stats().Store.FeedUp })
	f.opts = patient
	return c, proxy, f
}

func awaitStored(t *testing.T, c *cache, key string) {
	t.Helper()
	eventually(t, "the entry", func() bool {
		_, ok, _ := c.GetIfPresent(t.Context(), key)
		return ok
	})
}

func TestReadGoesOnWhenItsCallerLeavesDuringTheRedisCall(t *testing.T) {
	db := newDatabase("key", "v")
	c, proxy, f := behindProxy(t, patient.CallTimeout, options{Load: db.load})
	trap := proxy.Hold("lc:test:key")
	ctx, cancel := context.WithCancel(t.Context())
	left := getLater(ctx, c, "key")
	receive(t, trap.Caught())
	cancel()
	wantIs(t, receive(t, left).err, context.Canceled)
	trap.Release()
	awaitStored(t, open(f, options{}), "key")
	db.wantReads(t, 1)
}

func TestLoaderTakesOverAVoidedFlightThatGotTheLease(t *testing.T) {
	var c *cache
	db, queued := newDatabase("key", "v"), make(chan struct{})
	c, proxy, _ := behindProxy(t, patient.CallTimeout, options{MaxLoads: 1, Load: func(ctx context.Context, key string) (string, error) {
		if key == "outer" {
			<-queued
			return c.Get(ctx, "key")
		}
		return db.load(ctx, key)
	}})
	outer := getLater(t.Context(), c, "outer")
	eventually(t, "the loader", func() bool { return c.Stats().Loads.Running == 1 })
	trap := proxy.Hold("lc:test:key")
	inner := getLater(t.Context(), c, "key")
	receive(t, trap.Caught())
	must(t, c.Delete(t.Context(), "key"))
	trap.Release()
	eventually(t, "the queue", func() bool { return c.Stats().Loads.Queued == 1 })
	close(queued)
	wantResult(t, outer, "v")
	wantResult(t, inner, "v")
}

func TestRefreshKeepsAValueThatRedisTookLate(t *testing.T) {
	c, proxy, f := behindProxy(t, time.Second, options{Load: newDatabase("key", "refreshed").load})
	trap := proxy.Hold("lc:test:key", "refreshed")
	must(t, c.Refresh(t.Context(), "key"))
	trap.Release()
	awaitStored(t, open(f, options{}), "key")
}

func TestDeadlineDoesNotGrowWithASlowCall(t *testing.T) {
	const ttl = 100 * time.Millisecond
	c, proxy, f := behindProxy(t, patient.CallTimeout, options{TTL: ttl, Load: newDatabase("key", "v").load})
	other, trap := open(f, options{}), proxy.Hold("lc:test:key")
	loaded := getLater(t.Context(), c, "key")
	receive(t, trap.Caught())
	time.Sleep(5 * ttl)
	trap.Release()
	wantResult(t, loaded, "v")
	time.Sleep(ttl)
	if _, fresh, _ := other.GetIfPresent(t.Context(), "key"); fresh {
		t.Error("the entry outlived its TTL")
	}
}

func TestBatchWaitsOnceForAHungRedis(t *testing.T) {
	c, proxy, _ := behindProxy(t, time.Second, options{LoadMany: newDatabase().loadMany})
	proxy.Hang()
	defer proxy.Heal()
	_, err := c.GetMany(t.Context(), numbered("key", 12_000))
	must(t, err)
	// Four batches wait together and the rest do not ask. A few keys are asked for again in the background.
	if timeouts := c.Stats().Store.Errors; timeouts < 4000 || timeouts > 4100 {
		t.Errorf("%d keys waited for Redis", timeouts)
	}
}

func TestLargeValuesThatArriveInTimeAreUsed(t *testing.T) {
	db, keys := newDatabase(), numbered("key", 4)
	for _, key := range keys {
		db.set(key, noise(2<<20))
	}
	c, proxy, f := behindProxy(t, 2*time.Second, options{Load: db.load, LocalBytes: -1})
	writer := open(f, options{LoadMany: db.loadMany})
	_, err := writer.GetMany(t.Context(), keys)
	must(t, err)
	awaitFills(t, writer)
	awaitStored(t, c, "key3") // from which it learns that its entries are large
	trap := proxy.Hold("lc:test:key0")
	defer trap.Release()
	if got, err := c.GetMany(t.Context(), keys); err != nil || !maps.Equal(got, db.rows) {
		t.Fatalf("GetMany gave %d values, %v", len(got), err)
	}
	db.wantReads(t, 2)
}

func TestLoadersReadWaitsForASlowLoadElsewhere(t *testing.T) {
	f, db := newFleet(t), newDatabase("slow", "v")
	f.opts.LeaseTTL = 1500 * time.Millisecond
	var b *cache
	a, b := open(f, options{Load: db.load}), open(f, options{Load: func(ctx context.Context, _ string) (string, error) {
		return b.GetOrLoad(ctx, "slow", db.load)
	}})
	load := db.pauseNext()
	getLater(t.Context(), a, "slow")
	receive(t, load.reached)
	outer := getLater(t.Context(), b, "outer")
	time.Sleep(f.opts.LeaseTTL / 2)
	close(load.release)
	wantResult(t, outer, "v")
	db.wantReads(t, 1)
}

// With no feed to lose, nothing shows that the server is a new one, but the newcomer has read the log back.
func TestRestartIsNoticedBeforeTheFirstRead(t *testing.T) {
	t.Parallel()
	server, db := redistest.StartReal(t, "--user", "default", "on", "nopass", "~*", "&*", "+@all", "-xread"), newDatabase("k", "v1")
	f := &fleet{t, func() redis.UniversalClient { return server.Client(t) }, patient}
	writer := open(f, options{Load: db.load})
	wantGet(t, writer, "k", "v1")
	server.Snapshot()
	db.set("k", "v2")
	must(t, writer.Delete(t.Context(), "k"))
	newcomer := open(f, options{Load: db.load})
	server.Restart()
	wantGet(t, newcomer, "k", "v2")
}
