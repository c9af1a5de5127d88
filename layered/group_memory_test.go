package layered_test

import (
	"context"
	"fmt"
	"math/rand/v2"
	"runtime"
	"strings"
	"testing"
	"time"

	"example.com/layercache/layered"
)

// A workload is one cache's part of some traffic.
type workload struct {
	weight     int     // of its reads among all caches'
	keys       uint64  // how many there are
	skew       float64 // of Zipf's law; 0 for a scan that never repeats a key
	valueBytes int
}

// mixedTraffic has caches that differ in every way: busy and nearly idle, small and large
// values, few keys and many, and scans.
func mixedTraffic(i int) workload {
	w := workload{weight: 1 + 60/(1+i), keys: 500 << (i % 4 * 3), skew: 1.01 + float64(i%3)/10, valueBytes: []int{40, 300, 2000, 100, 9000}[i%5]}
	if i%13 == 6 {
		w.skew = 0
	}
	return w
}

// evenTraffic is the best case for an even split.
func evenTraffic(int) workload {
	return workload{weight: 1, keys: 20_000, skew: 1.01, valueBytes: 1000}
}

func liveHeap() float64 {
	runtime.GC()
	runtime.GC()
	var m runtime.MemStats
	runtime.ReadMemStats(&m)
	return float64(m.HeapAlloc)
}

// runForty makes reads of forty caches that have total bytes: in a group, or evenly split. It
// returns the hit ratio of the second half, and the largest heap that it saw as a multiple of total.
func runForty(tb testing.TB, traffic func(int) workload, total int64, reads int, grouped bool) (hitRatio, heap float64) {
	const caches = 40
	before, random, loads := liveHeap(), rand.New(rand.NewPCG(1, 2)), 0
	group, err := layered.NewGroup(layered.GroupOptions{LocalBytes: total})
	must(tb, err)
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
		must(tb, err)
		defer c.Close()
		next := random.Uint64
		if w.skew > 0 {
			next = rand.NewZipf(random, w.skew, 1, w.keys).Uint64
		}
		for range w.weight {
			readers = append(readers, func() {
				_, err := c.Get(tb.Context(), next())
				must(tb, err)
			})
		}
	}
	for i := 1; i <= reads; i++ {
		if readers[random.IntN(len(readers))](); i == reads/2 {
			loads = 0
		}
		if i%(reads/5) == 0 {
			heap = max(heap, (liveHeap()-before)/float64(total))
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
	for name, traffic := range map[string]func(int) workload{"mixed": mixedTraffic, "even": evenTraffic} {
		for _, mib := range []int64{16, 64, 256} {
			for _, grouped := range []bool{false, true} {
				b.Run(fmt.Sprintf("%s/%dMiB/grouped=%v", name, mib, grouped), func(b *testing.B) {
					for b.Loop() {
						hitRatio, heap := runForty(b, traffic, mib<<20, int(mib)*20_000, grouped)
						b.ReportMetric(100*hitRatio, "hit%")
						b.ReportMetric(heap, "heap/LocalBytes")
					}
				})
			}
		}
	}
}
