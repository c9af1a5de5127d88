package bench

import (
	"fmt"
	"runtime"
	"testing"
	"time"

	"example.com/layercache/layered"
)

const hotKeys = 10_000

// localCalls is a workload of calls that take nanoseconds, one caller per core.
func localCalls(cores int, call call) *workload {
	return &workload{callers: cores, round: 1 << 18, chunk: 256, call: call}
}

// useCores holds until b ends.
func useCores(b *testing.B, n int) {
	was := runtime.GOMAXPROCS(n)
	b.Cleanup(func() { runtime.GOMAXPROCS(was) })
}

// localHits measures Zipf-distributed reads that all hit L1.
func localHits[K comparable, V any](b *testing.B, p peer[K, V], s setup[K, V], cores, round int) {
	useCores(b, cores)
	c := p.open(b, s)
	defer c.close()
	warm(b, s.redis, s.table, c)
	loads, lookups, start := s.table.loads.Load(), s.redis.lookups(b), time.Now()

	w := localCalls(cores, s.table.reads(c.get, zipf(len(s.table.keys))))
	if round > 0 {
		w.round, w.chunk = round, min(w.chunk, max(round/256, 16))
	}
	w.measure(b)
	expect(b, "loads", s.table.loads.Load()-loads, 0, 0)
	expect(b, "Redis lookups", s.redis.lookups(b)-lookups, 0, 20*int(1+time.Since(start).Seconds())) // probes
}

func hitsOf[V any](b *testing.B, prefix string, names []string, cores int, s setup[string, V]) {
	compare(b, s.redis, prefix, names, func(b *testing.B, p peer[string, V]) { localHits(b, p, s, cores, 0) })
}

var sharing = []string{"layercache", "otter", "sturdyc"}

func BenchmarkL1Hit(b *testing.B) {
	r := loopbackIfAny(b)
	for cores := 1; cores <= 2; cores++ {
		row := func(value string) string { return fmt.Sprintf("value=%s/cores=%d/", value, cores) }
		hitsOf(b, row("flat"), sharing, cores, setup[string, flatShop]{redis: r, table: newTable(hotKeys, flatShops)})
		hitsOf(b, row("shared"), sharing, cores, setup[string, *fullShop]{
			redis: r, table: newTable(hotKeys, sharedShops),
			tune: func(o *layered.Options[string, *fullShop]) { o.Clone = func(s *fullShop) *fullShop { return s } },
		})
		copying := []string{"layercache", "go-redis-cache", "rueidis", "go-redis-csc"}
		compare(b, r, row("copy"), copying, func(b *testing.B, p peer[string, fullShop]) {
			localHits(b, p, setup[string, fullShop]{redis: r, table: newTable(hotKeys, fullShops)}, cores, 1<<16)
		})
		compare(b, r, row("pointer"), copying[:2], func(b *testing.B, p peer[string, *fullShop]) {
			localHits(b, p, setup[string, *fullShop]{redis: r, table: newTable(hotKeys, sharedShops)}, cores, 1<<16)
		})
	}
}

func BenchmarkL1Key(b *testing.B) {
	type tenantKey struct {
		Tenant string
		ID     int64
	}
	r := loopbackIfAny(b)
	keyHits(b, r, "string", newTable(hotKeys, pairs))
	keyHits(b, r, "int", keyedTable(hotKeys, pairs,
		func(id int) int64 { return int64(id) }, func(k int64) int { return int(k) }))
	keyHits(b, r, "struct", keyedTable(hotKeys, pairs,
		func(id int) tenantKey { return tenantKey{"tenant-7", int64(id)} }, func(k tenantKey) int { return int(k.ID) }))
}

func keyHits[K comparable, V any](b *testing.B, r *backend, key string, t *table[K, V]) {
	for _, p := range []peer[K, V]{{"layercache", newLayercache[K, V]}, {"otter", newOtter[K, V]}} {
		b.Run("key="+key+"/cache="+p.name, func(b *testing.B) {
			r.flush(b)
			localHits(b, p, setup[K, V]{redis: r, table: t}, 1, 0)
		})
	}
}

// BenchmarkL1Entries has no Redis, through which a million keys take long to load.
func BenchmarkL1Entries(b *testing.B) {
	for _, n := range []int{1000, 1_000_000} {
		b.Run(fmt.Sprint("entries=", n), func(b *testing.B) {
			hitsOf(b, "", sharing, 1, setup[string, [2]int64]{
				table: newTable(n, pairs),
				tune:  func(o *layered.Options[string, [2]int64]) { o.LocalBytes = max(int64(n)<<10, 64<<20) },
			})
		})
	}
}

func BenchmarkL1Size(b *testing.B) {
	r := loopbackIfAny(b)
	for _, size := range payloads[:5] {
		compare(b, r, "size="+size.name+"/", []string{"layercache", "go-redis-cache"}, func(b *testing.B, p peer[string, document]) {
			round := 0
			if size.size > 1<<10 { // a full round would take a decoding peer minutes
				round = 256 << 20 / size.size
			}
			localHits(b, p, setup[string, document]{redis: r, table: size.table(max(16, 8<<20/max(size.size, 8<<10)))}, 1, round)
		})
	}
}
