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

func TestWritesDuringAnOutage(t *testing.T) {
	t.Parallel()
	for name, write := range writes {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			p := startPair(t)
			p.near.warm("k")
			p.far.warm("k")

			p.proxy.Refuse()
			p.db.change("k")
			wantUnavailable(t, write(p.far, "k"))
			p.far.wantCurrent("k")

			// Redis holds the old value until the retry lands.
			p.proxy.Heal()
			redistest.Await(t, "the retry", func() bool {
				p.far.wantCurrent("k")
				return p.far.Stats().Invalidations.Pending == 0
			})
			p.newcomer().wantCurrent("k")
			p.near.wantCurrentAfterLag("k")
		})
	}
}

// writes are the ways to tell a cache that a row has changed.
var writes = map[string]func(in *instance, key string) error{
	"Delete":         func(in *instance, key string) error { return in.Delete(in.t.Context(), key) },
	"Set":            func(in *instance, key string) error { return in.Set(in.t.Context(), key, in.db.value(key)) },
	"InvalidateTags": func(in *instance, key string) error { return in.InvalidateTags(in.t.Context(), key) },
	"Clear":          func(in *instance, _ string) error { return in.Clear(in.t.Context()) },
}

func TestTooManyRetriesBecomeAClear(t *testing.T) {
	t.Parallel()
	p := startPair(t)
	keys := numbered("k", 12_000)
	some := []string{keys[0], keys[len(keys)-1]}
	p.near.warm(some...)

	p.proxy.Refuse()
	p.db.change(keys...)
	wantUnavailable(t, p.far.Delete(t.Context(), keys...))
	wantEqual(t, "pending invalidations", p.far.Stats().Invalidations.Pending, 1)
	p.proxy.Heal()
	p.far.awaitUp()
	p.newcomer().wantCurrent(some...)
}

func TestUpdateRollsBackDuringAnOutage(t *testing.T) {
	t.Parallel()
	p := startPair(t)
	p.proxy.Hang()
	wantUnavailable(t, layered.Update(t.Context(), func(ctx context.Context) error { return p.far.Delete(ctx, "k") }))

	// The mark arrives late, and must not keep the key out of the cache for good.
	p.proxy.Heal()
	p.far.awaitUp()
	p.near.warm("k")
}

func TestWritesFailAtOnceWhileTheStoreIsDown(t *testing.T) {
	t.Parallel()
	p := startPair(t)
	names := numbered("cache", 3)
	var caches []*instance
	for _, name := range names {
		caches = append(caches, p.far.sibling(name))
		p.near.sibling(name).warm("updated")
	}
	p.near.warm(eachKey("")...)
	p.proxy.Hang()
	p.far.awaitDown()

	start := time.Now()
	within(t, writeTimeout/2, "three writes and an Update of three caches", func() {
		for _, name := range keyedWrites {
			p.db.change(name)
			wantUnavailable(t, writes[name](p.far, name))
		}
		// This caller prefers a late invalidation to a failed transaction.
		must(t, layered.Update(t.Context(), func(ctx context.Context) error {
			for _, cache := range caches {
				wantUnavailable(t, cache.Delete(ctx, "updated"))
			}
			p.db.change("updated")
			return nil
		}))
	})
	t.Log("they took", time.Since(start))

	p.proxy.Cut() // what was sent is lost
	p.proxy.Heal()
	for _, cache := range append(caches, p.far) {
		cache.awaitUp()
	}
	newcomer := p.newcomer()
	newcomer.wantCurrent(eachKey("")...)
	for _, name := range names {
		newcomer.sibling(name).wantCurrent("updated")
	}
}

func TestMarkThatWasNeverPlacedCancelsNothing(t *testing.T) {
	t.Parallel()
	p := startPair(t)
	p.near.warm("key", "tag")
	p.proxy.Refuse()
	must(t, layered.Update(t.Context(), func(ctx context.Context) error {
		wantUnavailable(t, p.far.Delete(ctx, "key"))
		wantUnavailable(t, p.far.InvalidateTags(ctx, "tag"))
		time.Sleep(leaseTTL + callTimeout) // a mark that was placed would lapse by now
		p.db.change("key", "tag")
		return context.Cause(ctx)
	}))
	p.far.wantCurrent("key", "tag")
	p.proxy.Heal()
	p.far.awaitUp()
	p.newcomer().wantCurrent("key", "tag")
}

func TestUpdateIsCancelledBeforeItsMarksLapse(t *testing.T) {
	t.Parallel()
	p := startPair(t)
	wantUnavailable(t, layered.Update(t.Context(), func(ctx context.Context) error {
		within(t, leaseTTL, "marking and the cancellation", func() {
			must(t, p.far.Delete(ctx, "k"))
			p.proxy.Refuse()
			select {
			case <-ctx.Done():
			case <-time.After(leaseTTL):
			}
		})
		return context.Cause(ctx)
	}))
}

// Redis answers reads, but the invalidation's command and its retries are held up.
func TestEntriesThatAwaitARetryAreRefused(t *testing.T) {
	t.Parallel()
	for _, name := range []string{"Delete", "InvalidateTags"} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			p := startPair(t)
			p.near.warm("k")
			for range 4 {
				p.proxy.Hold(logKey, cacheName)
			}
			p.db.change("k")
			wantUnavailable(t, writes[name](p.far, "k"))
			p.far.wantCurrent("k")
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

func TestManyCachesCloseInOneTimeout(t *testing.T) {
	t.Parallel()
	p := startPair(t)
	var caches []*instance
	for _, name := range numbered("cache", 15) {
		caches = append(caches, p.far.sibling(name, slim))
	}
	p.proxy.Hang()
	p.far.awaitDown()
	for _, cache := range caches {
		wantUnavailable(t, cache.Delete(t.Context(), "k"))
	}
	start := time.Now()
	within(t, 2*writeTimeout, "closing 15 caches and their store", func() {
		for _, cache := range caches {
			wantUnavailable(t, cache.Close())
		}
		_ = p.far.store.Close()
	})
	t.Log("closing took", time.Since(start).Round(time.Millisecond))
}

func TestCloseReportsUndeliveredInvalidations(t *testing.T) {
	t.Parallel()
	p := startPair(t)
	p.proxy.Hang()
	wantUnavailable(t, p.far.Delete(t.Context(), "k"))
	wantUnavailable(t, p.far.Close())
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
