package faulttest

import (
	"context"
	"testing"
	"time"

	"example.com/layercache/internal/redistest"
	"example.com/layercache/layered"
)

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
