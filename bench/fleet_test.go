package bench

import (
	"context"
	"fmt"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"example.com/layercache/internal/redistest"
)

// idleTime is how long an idle cache is watched, and covers several probes.
const idleTime = 2 * time.Second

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

// versioned returns a setup whose loader puts the current version in each value.
func versioned(r *backend, t *table[string, fullShop]) (setup[string, fullShop], *atomic.Int64) {
	version := new(atomic.Int64)
	return setup[string, fullShop]{redis: r, table: t, load: func(ctx context.Context, key string) (fullShop, error) {
		v, err := t.load(ctx, key)
		v.Version = version.Load()
		return v, err
	}}, version
}

// BenchmarkFleet reports the share of a core that Redis spends on a steady rate
// of deletes, which every instance must hear of. Each has a store of its own.
func BenchmarkFleet(b *testing.B) {
	r := loopback(b)
	for _, instances := range []int{50, 200} {
		b.Run(fmt.Sprint("instances=", instances), func(b *testing.B) {
			r.flush(b)
			s, version := versioned(r, newTable(hotKeys, fullShops))
			keys, fleet := s.table.keys, make([]cache[string, fullShop], instances)
			for i := range fleet {
				fleet[i] = peerNamed[fullShop]("layercache").open(b, s)
				defer fleet[i].close()
			}
			// allHear changes a key that the paced deletes leave alone, and waits for every instance.
			allHear := func(b *testing.B) {
				want := version.Add(1)
				noError(b, fleet[0].del(b.Context(), keys[0]))
				for _, c := range fleet {
					redistest.Await(b, "the new value", func() bool {
						v, err := c.get(b.Context(), keys[0])
						return err == nil && v.Version == want
					})
				}
			}
			for _, rate := range []int{200, 2000} {
				b.Run(fmt.Sprint("deletes=", rate), func(b *testing.B) {
					allHear(b)
					cpu, start := r.cpu(b), time.Now()
					stop := pace(b, rate, func(ctx context.Context, n int) error {
						return fleet[n%instances].del(ctx, keys[1+n%(len(keys)-1)])
					})
					for b.Loop() {
						time.Sleep(time.Second)
					}
					b.ReportMetric(0, "ns/op")
					b.ReportMetric(100*(r.cpu(b)-cpu).Seconds()/time.Since(start).Seconds(), "redis-cpu-%")
					b.ReportMetric(stop(), "deletes/s")
					allHear(b)
				})
			}
		})
	}
}

// BenchmarkIdleStore counts the commands of one store whose caches each had one read.
func BenchmarkIdleStore(b *testing.B) {
	r := loopback(b)
	for _, caches := range []int{1, 10} {
		b.Run(fmt.Sprint("caches=", caches), func(b *testing.B) {
			r.flush(b)
			store, closeStore := openStore(b, r)
			defer closeStore()
			t := newTable(1, flatShops)
			for i := range caches {
				c, closeCache := openOn(b, store, fmt.Sprint("shop", i), shopOptions{TTL: entryTTL, Load: t.load})
				defer closeCache()
				loadAll(b, c, t)
			}
			time.Sleep(time.Second) // for the last of the work that opening began
			var sent, scripted int64
			for b.Loop() {
				byClients, byScripts := r.monitor(b, idleTime)
				sent, scripted = sent+byClients, scripted+byScripts
			}
			b.ReportMetric(0, "ns/op")
			b.ReportMetric(per(sent, b.N)/idleTime.Seconds(), "sent-cmds/s")
			b.ReportMetric(per(scripted, b.N)/idleTime.Seconds(), "scripted-cmds/s")
		})
	}
}

// BenchmarkDeleteLag times from the start of a delete on one instance to the
// start of the first read on another that gives the new value. The other peers
// never tell their other instances.
func BenchmarkDeleteLag(b *testing.B) {
	r := loopback(b)
	compare(b, r, "", []string{"layercache", "rueidis", "go-redis-csc"}, func(b *testing.B, p peer[string, fullShop]) {
		t := newTable(200, fullShops)
		s, version := versioned(r, t)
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
