package bench

import (
	"context"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"
)

// BenchmarkStampede sends 1,000 callers on 8 instances after one cold key. Its
// tail is the time from the end of the last load to the last caller's return.
func BenchmarkStampede(b *testing.B) {
	const instances, callers, loadTime = 8, 1000, 50 * time.Millisecond
	r := loopback(b)
	compare(b, r, "", withRedis, func(b *testing.B, p peer[string, fullShop]) {
		t := newTable(1000, fullShops)
		var loaded atomic.Int64
		s := setup[string, fullShop]{redis: r, table: t, load: func(ctx context.Context, key string) (fullShop, error) {
			time.Sleep(loadTime)
			defer func() { loaded.Store(int64(time.Since(origin))) }()
			return t.load(ctx, key)
		}}
		fleet := make([]cache[string, fullShop], instances)
		for i := range fleet {
			fleet[i] = p.open(b, s)
			defer fleet[i].close()
		}
		stampede := func(i int) time.Duration {
			var group errgroup.Group
			returned := make([]time.Duration, callers)
			for caller := range callers {
				group.Go(func() error {
					ctx, cancel := context.WithCancel(b.Context())
					defer cancel()
					err := t.reads(fleet[caller%instances].get, []int32{int32(i)})(ctx, 0)
					returned[caller] = time.Since(origin)
					return err
				})
			}
			noError(b, group.Wait())
			return slices.Max(returned) - time.Duration(loaded.Load())
		}
		stampede(0) // opens connections
		t.loads.Store(0)

		var tails []time.Duration
		for b.Loop() {
			expect(b, "stampedes, each on a key of its own", len(tails)+1, 1, len(t.keys)-1)
			tails = append(tails, stampede(len(tails)+1))
		}
		b.ReportMetric(0, "ns/op") // it would show the loader's sleep
		b.ReportMetric(per(t.loads.Load(), len(tails)), "loads/op")
		b.ReportMetric(percentile(tails, 50), "tail-ns")
	})
}

// BenchmarkDeleteLag times from the start of a delete on one instance to the
// start of the first read on another that gives the new value. The other peers
// never tell their other instances.
func BenchmarkDeleteLag(b *testing.B) {
	r := loopback(b)
	compare(b, r, "", []string{"layercache", "rueidis"}, func(b *testing.B, p peer[string, fullShop]) {
		t := newTable(200, fullShops)
		var version atomic.Int64
		s := setup[string, fullShop]{redis: r, table: t, load: func(ctx context.Context, key string) (fullShop, error) {
			v, err := t.load(ctx, key)
			v.Version = version.Load()
			return v, err
		}}
		writer, reader := p.open(b, s), p.open(b, s)
		defer writer.close()
		defer reader.close()

		lag := func(i int) time.Duration {
			start := time.Now()
			noError(b, writer.del(b.Context(), t.keys[i]))
			for time.Since(start) < 10*time.Second {
				began := time.Since(start)
				v, err := reader.get(b.Context(), t.keys[i])
				if err != nil || !t.check(v, i) {
					b.Fatal(wrong(i, err))
				}
				if v.Version == version.Load() {
					return began
				}
				time.Sleep(time.Microsecond) // spinning would keep a core from Redis for a whole time slice
			}
			b.Fatal("the reader still serves the old value")
			return 0
		}
		var lags []time.Duration
		for b.Loop() {
			warm(b, r, t, reader)
			version.Add(1)
			for i := range t.keys {
				lags = append(lags, lag(i))
			}
		}
		b.ReportMetric(0, "ns/op")
		b.ReportMetric(percentile(lags, 50), "p50-ns")
		b.ReportMetric(percentile(lags, 99), "p99-ns")
	})
}
