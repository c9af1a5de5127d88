package bench

import (
	"context"
	"fmt"
	"math"
	"math/rand/v2"
	"testing"
	"time"

	"example.com/layercache/layered"
)

// firstReads is a workload in which a new instance reads each key once, so that
// L1 is on, with its default size, and never hits.
type firstReads[V any] struct {
	setup[string, V]
	callers int
	cold    bool // Redis is empty too
	batch   int  // keys per call, if more than one
	ignore  func(key int) bool
}

func (f firstReads[V]) measure(b *testing.B, p peer[string, V]) {
	r, t, batch := f.redis, f.table, max(f.batch, 1)
	// The last keys open connections and load scripts before the clock starts.
	spare := min(len(t.keys)/4, 4*f.callers+16)
	w := workload{callers: f.callers, round: (len(t.keys) - spare) / batch}
	keys := w.round * batch
	if f.ignore != nil {
		w.ignore = func(n int) bool { return f.ignore(n % w.round) }
	}
	if !f.cold {
		c := p.open(b, f.setup)
		readAllWith(b, max(f.callers, 8), t, c)
		c.close()
	}

	var c cache[string, V]
	var loads, hits, stored, commands, reads int64
	var cpu time.Duration
	w.before = func() {
		if f.cold {
			r.flush(b)
		}
		c = p.open(b, f.setup)
		read := t.reads(c.get, inTurn(len(t.keys)))
		(&workload{callers: f.callers, round: spare, call: read, drain: c.drain}).run(b, len(t.keys)-spare)
		w.drain, w.call = c.drain, func(ctx context.Context, n int) error { return read(ctx, n%w.round) }
		if f.cold && c.drain == nil {
			w.drain = c.flush // a miss is not over until Redis has the value
		}
		if batch > 1 {
			w.call = func(ctx context.Context, n int) error { return readMany(ctx, t, c, n%w.round*batch, batch) }
		}
		loads, hits, stored = t.loads.Load(), r.stat(b, "keyspace_hits"), r.keys(b)
		commands -= r.stat(b, "total_commands_processed")
		reads -= r.stat(b, "total_reads_processed")
		cpu -= r.cpu(b)
	}
	w.after = func() {
		defer c.close()
		cpu += r.cpu(b)
		reads += r.stat(b, "total_reads_processed")
		commands += r.stat(b, "total_commands_processed")
		if f.cold {
			expect(b, "loads", t.loads.Load()-loads, keys, keys)
			expect(b, "keys stored in Redis", r.keys(b)-stored, keys, math.MaxInt)
		} else {
			expect(b, "loads", t.loads.Load()-loads, 0, 0)
			expect(b, "keys found in Redis", r.stat(b, "keyspace_hits")-hits, keys, math.MaxInt)
		}
	}
	calls, ns := w.measure(b)
	b.ReportMetric(per(commands, calls), "redis-cmds/op")
	b.ReportMetric(per(cpu, calls), "redis-cpu-ns/op")
	if f.callers == 1 { // a lone caller's requests reach Redis one read of the socket at a time
		b.ReportMetric(per(reads, calls), "trips/op")
	}
	if f.batch > 0 {
		b.ReportMetric(ns/float64(batch), "ns/key")
	}
}

func readMany[V any](ctx context.Context, t *table[string, V], c cache[string, V], first, n int) error {
	values, err := c.many(ctx, t.keys[first:first+n])
	for i := first; i < first+n; i++ {
		if err != nil || !t.check(values[t.keys[i]], i) {
			return wrong(i, err)
		}
	}
	return nil
}

func BenchmarkL2Hit(b *testing.B)    { overNetworks(b, false) }
func BenchmarkColdMiss(b *testing.B) { overNetworks(b, true) }

func overNetworks(b *testing.B, cold bool) {
	needRedis(b)
	for _, row := range []struct {
		net           string
		start         func(testing.TB) *backend
		callers, keys int
	}{
		{"loopback", loopback, 1, 2000},
		{"loopback", loopback, 64, 16_000},
		{"1ms", delayed, 64, 4000},
		{"cluster", clustered, 64, 8000},
	} {
		b.Run(fmt.Sprintf("net=%s/callers=%d", row.net, row.callers), func(b *testing.B) {
			s := setup[string, fullShop]{redis: row.start(b), table: newTable(row.keys, fullShops)}
			compare(b, s.redis, "", withRedis, firstReads[fullShop]{setup: s, callers: row.callers, cold: cold}.measure)
		})
	}
}

// Values of 1 MiB take one peer for each codec and client.
var largePeers = []string{"layercache", "go-redis-cache", "rueidis"}

func BenchmarkL2Size(b *testing.B)   { overSizes(b, false) }
func BenchmarkColdSize(b *testing.B) { overSizes(b, true) }

func overSizes(b *testing.B, cold bool) {
	r := loopback(b)
	for _, size := range payloads {
		names := withRedis
		if size.size == 1<<20 {
			names = largePeers
		}
		s := setup[string, document]{redis: r, table: size.table(4000)}
		compare(b, r, "size="+size.name+"/", names, firstReads[document]{setup: s, callers: 8, cold: cold}.measure)
	}
}

// BenchmarkL2Tags reads entries with no tags, with three that many entries share,
// and with three of which one is the entry's own, and so is new to the instance.
func BenchmarkL2Tags(b *testing.B) {
	r := loopback(b)
	for _, tags := range []struct {
		name string
		of   func(key string, s fullShop) []string
	}{
		{"none", nil},
		{"shared", func(_ string, s fullShop) []string { return []string{"all", s.City, fmt.Sprint("owner:", s.ID%4)} }},
		{"own", func(key string, s fullShop) []string { return []string{"all", s.City, key} }},
	} {
		for _, row := range []struct{ callers, keys int }{{1, 2000}, {64, 8000}} {
			s := setup[string, fullShop]{redis: r, table: newTable(row.keys, fullShops)}
			s.tune = func(o *layered.Options[string, fullShop]) { o.Tags = tags.of }
			compare(b, r, fmt.Sprintf("tags=%s/callers=%d/", tags.name, row.callers), []string{"layercache"},
				firstReads[fullShop]{setup: s, callers: row.callers}.measure)
		}
	}
}

// BenchmarkBesideLarge gives the p99 of small L2 hits, when one value in 200 is
// 1 MiB and when none is.
func BenchmarkBesideLarge(b *testing.B) {
	r := delayed(b)
	for _, large := range []struct {
		name string
		size int
	}{{"none", 300}, {"1MiB", 1 << 20}} {
		isLarge := func(i int) bool { return i%200 == 100 }
		t := newTable(3000, texts(func(i int) int {
			if isLarge(i) {
				return large.size
			}
			return 300
		}))
		f := firstReads[document]{setup: setup[string, document]{redis: r, table: t}, callers: 16, ignore: isLarge}
		compare(b, r, "large="+large.name+"/", largePeers, f.measure)
	}
}

func BenchmarkGetMany(b *testing.B) {
	s := setup[string, fullShop]{redis: loopback(b)}
	s.table = newTable(4020, fullShops)
	s.tune = func(o *layered.Options[string, fullShop]) { o.LoadMany = batched(o.Load) }
	for _, from := range []string{"L2", "loader"} {
		for _, batch := range []int{1, 100} {
			f := firstReads[fullShop]{setup: s, callers: 1, batch: batch, cold: from == "loader"}
			if batch > 1 || !f.cold { // BenchmarkColdMiss has the fourth
				compare(b, s.redis, fmt.Sprintf("from=%s/keys=%d/", from, batch), []string{"layercache", "sturdyc"}, f.measure)
			}
		}
	}
}

// BenchmarkWrites mixes Zipf reads with deletes of keys that are as popular.
func BenchmarkWrites(b *testing.B) {
	s := setup[string, fullShop]{redis: loopback(b), table: newTable(hotKeys, fullShops)}
	order := zipf(hotKeys)
	for _, percent := range []int{0, 1, 10} {
		compare(b, s.redis, fmt.Sprintf("writes=%d%%/", percent), twoTier, func(b *testing.B, p peer[string, fullShop]) {
			c := p.open(b, s)
			defer c.close()
			warm(b, s.redis, s.table, c)
			read, loads := s.table.reads(c.get, order), s.table.loads.Load()
			w := workload{callers: 64, round: 1 << 16, chunk: 8, drain: c.drain, call: func(ctx context.Context, n int) error {
				if int(rand.NewPCG(uint64(n), 3).Uint64()%100) < percent {
					return c.del(ctx, s.table.keys[order[n%len(order)]])
				}
				return read(ctx, n)
			}}
			calls, _ := w.measure(b)
			loads = s.table.loads.Load() - loads
			expect(b, "loads", loads, min(percent, 1), calls*min(percent, 1))
			b.ReportMetric(per(loads, calls), "loads/op")
		})
	}
}
