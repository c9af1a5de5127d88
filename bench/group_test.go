package bench

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"
	"time"

	"example.com/layercache/layered"
)

// A demand is one cache's part of some traffic.
type demand struct {
	weight     int     // of its reads among all caches'
	keys       uint64  // how many there are
	skew       float64 // of Zipf's law; 0 for a scan that never repeats a key
	valueBytes int
}

// mixedTraffic has caches that differ in every way: busy and nearly idle, small and large
// values, few keys and many, and scans.
func mixedTraffic(i int) demand {
	w := demand{weight: 1 + 60/(1+i), keys: 500 << (i % 4 * 3), skew: 1.01 + float64(i%3)/10, valueBytes: []int{40, 300, 2000, 100, 9000}[i%5]}
	if i%13 == 6 {
		w.skew = 0
	}
	return w
}

// evenTraffic is the best case for an even split.
func evenTraffic(int) demand {
	return demand{weight: 1, keys: 20_000, skew: 1.01, valueBytes: 1000}
}

// runForty makes reads of forty caches that have total bytes: in a group, or evenly split. It
// returns the hit ratio of the second half, and the largest heap that it saw as a multiple of total.
func runForty(tb testing.TB, traffic func(int) demand, total int64, reads int, grouped bool) (hitRatio, heap float64) {
	const caches = 40
	before, random, loads := liveHeap(), rand.New(rand.NewPCG(1, 2)), 0
	group, err := layered.NewGroup(layered.GroupOptions{LocalBytes: total})
	noError(tb, err)
	defer group.Close()

	var readers []func()
	for i := range caches {
		w := traffic(i)
		opts := layered.Options[uint64, string]{Name: fmt.Sprint(i), TTL: time.Hour, LocalBytes: total / caches}
		opts.Load = func(context.Context, uint64) (string, error) {
			loads++
			return strings.Repeat("x", w.valueBytes), nil
		}
		if grouped {
			opts.Group, opts.LocalBytes = group, 0
		}
		c, err := layered.New(opts)
		noError(tb, err)
		defer c.Close()
		next := random.Uint64
		if w.skew > 0 {
			next = rand.NewZipf(random, w.skew, 1, w.keys).Uint64
		}
		for range w.weight {
			readers = append(readers, func() {
				_, err := c.Get(tb.Context(), next())
				noError(tb, err)
			})
		}
	}
	for i := 1; i <= reads; i++ {
		if readers[random.IntN(len(readers))](); i == reads/2 {
			loads = 0
		}
		if i%(reads/5) == 0 {
			heap = max(heap, float64(liveHeap()-before)/float64(total))
		}
	}
	return 1 - float64(loads)/float64(reads/2), heap
}

func TestFortyCachesShareTheirMemory(t *testing.T) {
	const total, reads = 16 << 20, 200_000
	even, _ := runForty(t, mixedTraffic, total, reads, false)
	shared, heap := runForty(t, mixedTraffic, total, reads, true)
	if shared < even || heap > 1.3 || heap < 0.8 {
		t.Errorf("a group hit %.3f with a heap of %.2f times its LocalBytes; an even split hit %.3f", shared, heap, even)
	}
}

func BenchmarkFortyCaches(b *testing.B) {
	for _, row := range []struct {
		name    string
		traffic func(int) demand
		mib     int
	}{{"mixed", mixedTraffic, 16}, {"mixed", mixedTraffic, 64}, {"mixed", mixedTraffic, 256}, {"even", evenTraffic, 64}} {
		for _, name := range []string{"layercache", "even-split"} {
			b.Run(fmt.Sprintf("traffic=%s/MiB=%d/cache=%s", row.name, row.mib, name), func(b *testing.B) {
				for b.Loop() {
					hitRatio, heap := runForty(b, row.traffic, int64(row.mib)<<20, row.mib*20_000, name == "layercache")
					b.ReportMetric(100*hitRatio, "hit-%")
					b.ReportMetric(heap, "heap/LocalBytes")
				}
				b.ReportMetric(0, "ns/op")
			})
		}
	}
}

// BenchmarkGroupHit is an L1 hit in a cache by itself, and in one of a group's forty.
func BenchmarkGroupHit(b *testing.B) {
	r := loopbackIfAny(b)
	feature(b, r, "caches=alone", hotKeys, nil, featureHits)
	b.Run("caches=40/cache=layercache", func(b *testing.B) {
		r.flush(b)
		store, closeStore := openStore(b, r)
		defer closeStore()
		group, err := layered.NewGroup(layered.GroupOptions{Store: store})
		noError(b, err)
		defer group.Close()
		t := newTable(hotKeys, flatShops)
		var c *shopCache
		for i := range 40 {
			c, _ = openOn(b, nil, fmt.Sprint("shop", i), shopOptions{Group: group, TTL: entryTTL, Load: t.load})
		}
		loadAll(b, c, t)
		featureHits(b, c, t)
	})
}

// BenchmarkOperator times an operator's calls, and a read of a cache that is switched off.
func BenchmarkOperator(b *testing.B) {
	r := loopback(b)
	operate := func(name string, round int, do func(ctx context.Context, c *shopCache, key string) error) {
		feature(b, r, "call="+name, hotKeys, nil, func(b *testing.B, c *shopCache, t *shopTable) {
			(&workload{callers: 1, round: round, call: func(ctx context.Context, n int) error { return do(ctx, c, t.keys[n%hotKeys]) }}).measure(b)
		})
	}
	operate("Inspect", 200, func(ctx context.Context, c *shopCache, key string) error {
		info, err := c.Inspect(ctx, key)
		if err == nil && !info.Local.Present {
			return errors.New("the key is not in L1")
		}
		return err
	})
	operate("HotKeys", 200, func(_ context.Context, c *shopCache, _ string) error {
		if len(c.HotKeys(20)) != 20 {
			return errors.New("too few hot keys")
		}
		return nil
	})
	operate("Get-switched-off", hotKeys, func(ctx context.Context, c *shopCache, key string) error {
		c.SetEnabled(false)
		_, err := c.Get(ctx, key)
		return err
	})
}
