package bench

import (
	"context"
	"fmt"
	"sync"
	"testing"
	"time"

	"example.com/layercache/layered"
)

// A derived is two caches on one store. The outer one's loader reads the inner one.
type derived struct {
	inner, outer           *shopCache
	innerTable, outerTable *shopTable
}

// openDerived loads n outer entries, each of which reads the inner keys that reads
// gives for it. Only the first hotKeys inner keys are loaded. The caches close when b ends.
func openDerived(b *testing.B, r *backend, n int, reads func(i int) []int) derived {
	r.flush(b)
	d := derived{innerTable: newTable(2*hotKeys, flatShops), outerTable: newTable(n, flatShops)}
	store, closeStore := openStore(b, r)
	b.Cleanup(closeStore)
	// With LoadMany, each result would depend on all that its batch read.
	open := func(name string, load func(context.Context, string) (flatShop, error)) *shopCache {
		c, closeCache := openOn(b, store, name, shopOptions{TTL: entryTTL, Load: load, LocalBytes: 256 << 20})
		b.Cleanup(closeCache)
		return c
	}
	d.inner = open("inner", d.innerTable.load)
	d.outer = open("outer", func(ctx context.Context, key string) (flatShop, error) {
		for _, i := range reads(d.outerTable.index(key)) {
			if v, err := d.inner.Get(ctx, d.innerTable.keys[i]); err != nil || !flatShops.check(v, i) {
				return flatShop{}, wrong(i, err)
			}
		}
		return d.outerTable.load(ctx, key)
	})
	loadAll(b, d.inner, &shopTable{form: flatShops, keys: d.innerTable.keys[:hotKeys]})
	loadAll(b, d.outer, d.outerTable)
	return d
}

// unread returns an inner key that no outer entry reads.
func (d derived) unread(n int) string { return d.innerTable.keys[hotKeys+n%hotKeys] }

// BenchmarkDependentHit has one caller hit L1 while another instance deletes
// keys of the inner cache. The writes need a core of their own to keep their rate.
func BenchmarkDependentHit(b *testing.B) {
	r := loopback(b)
	for _, reads := range []int{0, 10} {
		b.Run(fmt.Sprint("reads=", reads), func(b *testing.B) {
			useCores(b, 2)
			d := openDerived(b, r, hotKeys, func(i int) (keys []int) {
				for j := range reads {
					keys = append(keys, (i+j*997)%hotKeys)
				}
				return keys
			})
			t := d.outerTable
			warm(b, r, t, cache[string, flatShop]{get: d.outer.Get})
			store, closeStore := openStore(b, r)
			defer closeStore()
			writer, closeWriter := openOn(b, store, "inner", shopOptions{TTL: entryTTL, Load: d.innerTable.load})
			defer closeWriter()

			loads, hits := t.loads.Load(), d.outer.Stats().Reads.L1
			stop := pace(b, 1000, func(ctx context.Context, n int) error { return writer.Delete(ctx, d.unread(n)) })
			calls, _ := localCalls(1, t.reads(d.outer.Get, zipf(hotKeys))).measure(b)
			b.ReportMetric(stop(), "writes/s")
			expect(b, "loads", t.loads.Load()-loads, 0, 0)
			expect(b, "L1 hits", d.outer.Stats().Reads.L1-hits, calls, calls)
		})
	}
}

// BenchmarkDeepContext hits L1 with a context that is slow to search, while the
// cache is loading another key and so might be called from inside a loader.
func BenchmarkDeepContext(b *testing.B) {
	const slowKey = "slow"
	type depth int
	r := loopbackIfAny(b)
	compare(b, r, "", []string{"layercache", "otter"}, func(b *testing.B, p peer[string, flatShop]) {
		useCores(b, 1)
		t, loading, release := newTable(hotKeys, flatShops), make(chan struct{}), make(chan struct{})
		c := p.open(b, setup[string, flatShop]{
			redis: r, table: t,
			tune: func(o *layered.Options[string, flatShop]) { o.LoadTimeout = time.Hour },
			load: func(ctx context.Context, key string) (flatShop, error) {
				if key != slowKey {
					return t.load(ctx, key)
				}
				close(loading)
				<-release
				return flatShop{}, nil
			},
		})
		defer c.close()
		warm(b, r, t, c)
		var slow sync.WaitGroup
		defer slow.Wait()
		defer close(release)
		slow.Go(func() {
			if _, err := c.get(b.Context(), slowKey); err != nil {
				b.Error(err)
			}
		})
		<-loading

		w, loads := localCalls(1, t.reads(c.get, zipf(hotKeys))), t.loads.Load()
		w.decorate = func(ctx context.Context) context.Context {
			for d := range depth(8) {
				ctx = context.WithValue(ctx, d, d)
			}
			return ctx
		}
		w.measure(b)
		expect(b, "loads", t.loads.Load()-loads, 0, 0)
	})
}

// BenchmarkDeleteDependents deletes the one inner key that every outer entry
// read. It reads them all again after each call, so that the next has live ones.
func BenchmarkDeleteDependents(b *testing.B) {
	r := loopback(b)
	for _, n := range []int{1, 100_000} {
		b.Run(fmt.Sprint("dependents=", n), func(b *testing.B) {
			d := openDerived(b, r, n, func(int) []int { return []int{0} })
			w := workload{callers: 1, round: 1, call: func(ctx context.Context, _ int) error {
				return d.inner.Delete(ctx, d.innerTable.keys[0])
			}}
			w.before = func() { // keeps the wake of the loads, which differs by row, out of the timed call
				for i := range 100 {
					noError(b, d.inner.Delete(b.Context(), d.unread(i)))
				}
			}
			w.after = func() { loadAll(b, d.outer, d.outerTable) }
			d.outerTable.loads.Store(0)
			calls, _ := w.measure(b)
			b.ReportMetric(100*per(d.outerTable.loads.Load(), calls*n), "invalidated-%")
		})
	}
}
