package bench

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"sync/atomic"
	"testing"
	"time"

	"example.com/layercache/internal/redistest"
	"example.com/layercache/layered"
)

type (
	shopOptions = layered.Options[string, flatShop]
	shopCache   = layered.Cache[string, flatShop]
	shopTable   = table[string, flatShop]
)

// feature runs a sub-benchmark on a cache that has loaded a table of n keys.
func feature(b *testing.B, r *backend, name string, n int, tune func(*shopOptions, *shopTable), run func(*testing.B, *shopCache, *shopTable)) {
	b.Run(name+"/cache=layercache", func(b *testing.B) {
		r.flush(b)
		t := newTable(n, flatShops)
		opts := shopOptions{TTL: entryTTL, Load: t.load, LocalBytes: max(int64(n)<<11, 64<<20)}
		if tune != nil {
			tune(&opts, t)
		}
		c, closeCache := openLayered(b, r, opts)
		defer closeCache()
		loadAll(b, c, t)
		run(b, c, t)
	})
}

func loadAll(b *testing.B, c *shopCache, t *shopTable) {
	for first := 0; first < len(t.keys); first += 1000 {
		noError(b, readMany(b.Context(), t, cache[string, flatShop]{many: c.GetMany}, first, min(1000, len(t.keys)-first)))
	}
}

func featureHits(b *testing.B, c *shopCache, t *shopTable) {
	useCores(b, 1)
	before := c.Stats().Reads.L1
	calls, _ := localCalls(1, t.reads(c.Get, zipf(len(t.keys)))).measure(b)
	expect(b, "L1 hits", c.Stats().Reads.L1-before, calls, calls)
}

// BenchmarkTags reads entries of a cache in which other tags have been
// invalidated, as they have in any cache that uses tags.
func BenchmarkTags(b *testing.B) {
	r := loopbackIfAny(b)
	feature(b, r, "tags=0", hotKeys, nil, featureHits)
	feature(b, r, "tags=3", hotKeys, func(o *shopOptions, _ *shopTable) {
		o.Tags = func(key string, s flatShop) []string {
			return []string{key, "city:" + s.City, fmt.Sprint("owner:", s.ID%100)}
		}
	}, func(b *testing.B, c *shopCache, t *shopTable) {
		for i := range 100 {
			noError(b, c.InvalidateTags(b.Context(), fmt.Sprint("other:", i)))
		}
		featureHits(b, c, t)
	})
}

func BenchmarkBloom(b *testing.B) {
	r := loopbackIfAny(b)
	filter := func(o *shopOptions, t *shopTable) {
		o.Bloom = &layered.Bloom[string]{Expected: hotKeys, Keys: func(context.Context) iter.Seq2[string, error] {
			return func(yield func(string, error) bool) {
				for _, key := range t.keys {
					if !yield(key, nil) {
						return
					}
				}
			}
		}}
	}
	feature(b, r, "read=hit", hotKeys, filter, featureHits)
	feature(b, r, "read=rejected", hotKeys, filter, func(b *testing.B, c *shopCache, _ *shopTable) {
		useCores(b, 1)
		redistest.Await(b, "the filter", func() bool { return c.Stats().BloomReady })
		var absent []string // without the filter's false positives
		for _, key := range newTable(2*hotKeys, flatShops).keys[hotKeys:] {
			before := c.Stats().Reads.Rejected
			if _, _ = c.Get(b.Context(), key); c.Stats().Reads.Rejected > before {
				absent = append(absent, key)
			}
		}
		expect(b, "keys rejected", len(absent), hotKeys*9/10, hotKeys)
		order, before := inTurn(len(absent)), c.Stats().Reads.Rejected
		calls, _ := localCalls(1, func(ctx context.Context, n int) error {
			i := order[n&(len(order)-1)]
			if _, err := c.Get(ctx, absent[i]); !errors.Is(err, layered.ErrNotFound) {
				return wrong(int(i), err)
			}
			return nil
		}).measure(b)
		expect(b, "rejections", c.Stats().Reads.Rejected-before, calls, calls)
		b.ReportMetric(100*float64(len(absent))/hotKeys, "rejected-%")
	})
}

// BenchmarkWrite has one caller write to keys that both tiers hold.
func BenchmarkWrite(b *testing.B) {
	r := loopback(b)
	write := func(name string, loads int, do func(ctx context.Context, c *shopCache, key string, i int) error) {
		feature(b, r, "call="+name, 1000, nil, func(b *testing.B, c *shopCache, t *shopTable) {
			w := workload{callers: 1, round: len(t.keys), before: func() { t.loads.Store(0) }}
			w.call = func(ctx context.Context, n int) error { return do(ctx, c, t.keys[n%w.round], n%w.round) }
			w.after = func() {
				loadAll(b, c, t)
				expect(b, "loads, with those of reading back", t.loads.Load(), loads*w.round, loads*w.round)
			}
			w.measure(b)
		})
	}
	write("Delete", 1, func(ctx context.Context, c *shopCache, key string, _ int) error { return c.Delete(ctx, key) })
	write("Update", 1, func(ctx context.Context, c *shopCache, key string, _ int) error {
		return layered.Update(ctx, func(ctx context.Context) error { return c.Delete(ctx, key) })
	})
	write("Set", 0, func(ctx context.Context, c *shopCache, key string, i int) error {
		return c.Set(ctx, key, flatShops.build(i))
	})
	write("Refresh", 1, func(ctx context.Context, c *shopCache, key string, _ int) error { return c.Refresh(ctx, key) })
}

// BenchmarkInvalidateTags loads the entries again after each call, so that every
// call has live ones to invalidate.
func BenchmarkInvalidateTags(b *testing.B) {
	r := loopback(b)
	for _, n := range []int{10, 50_000} {
		feature(b, r, fmt.Sprint("entries=", n), n, func(o *shopOptions, _ *shopTable) {
			o.LoadMany = batched(o.Load)
			o.Tags = func(string, flatShop) []string { return []string{"all"} }
		}, func(b *testing.B, c *shopCache, t *shopTable) {
			noError(b, c.InvalidateTags(b.Context(), "other")) // the first loads a script and makes the buckets
			w := workload{callers: 1, round: 1, call: func(ctx context.Context, _ int) error { return c.InvalidateTags(ctx, "all") }}
			w.after = func() {
				t.loads.Store(0)
				loadAll(b, c, t)
				expect(b, "entries invalidated", t.loads.Load(), n, n)
			}
			w.measure(b)
		})
	}
}

// BenchmarkStale reads expired entries while their loader fails.
func BenchmarkStale(b *testing.B) {
	const freshFor = 200 * time.Millisecond
	r := loopback(b)
	stale := func(mode string, w workload, allow func(*shopOptions)) {
		var down atomic.Bool
		feature(b, r, "mode="+mode, 100, func(o *shopOptions, t *shopTable) {
			down.Store(false)
			allow(o)
			o.TTL, o.Load = freshFor, func(ctx context.Context, key string) (flatShop, error) {
				if down.Load() {
					return flatShop{}, errors.New("the database is down")
				}
				return t.load(ctx, key)
			}
		}, func(b *testing.B, c *shopCache, t *shopTable) {
			down.Store(true)
			time.Sleep(2 * freshFor)
			before := c.Stats().Reads.Stale
			w.call = t.reads(c.Get, zipf(len(t.keys)))
			calls, _ := w.measure(b)
			expect(b, "stale reads", c.Stats().Reads.Stale-before, calls, calls)
		})
	}
	stale("StaleWhileRevalidate", *localCalls(1, nil), func(o *shopOptions) { o.StaleWhileRevalidate = entryTTL })
	stale("StaleIfError", workload{callers: 1, round: 1000}, func(o *shopOptions) { o.StaleIfError = entryTTL })
}
