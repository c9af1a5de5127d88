//go:build unix

package bench

import (
	"math/rand/v2"
	"runtime"
	"syscall"
	"testing"
	"time"
)

func liveHeap() int64 {
	runtime.GC()
	runtime.GC() // the second empties sync.Pools
	var stats runtime.MemStats
	runtime.ReadMemStats(&stats)
	return int64(stats.HeapAlloc)
}

func cpuTime(tb testing.TB) time.Duration {
	var usage syscall.Rusage
	noError(tb, syscall.Getrusage(syscall.RUSAGE_SELF, &usage))
	return time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
}

// BenchmarkMemory reports how much the heap and Redis grow for each entry.
func BenchmarkMemory(b *testing.B) {
	const entries = 20_000
	needRedis(b)
	compare(b, nil, "", everyPeer, func(b *testing.B, p peer[string, fullShop]) {
		r := loopback(b) // its own, so that no other peer's buffers are freed meanwhile
		s := setup[string, fullShop]{redis: r, table: newTable(entries, fullShops)}
		var heap, remote int64
		for b.Loop() {
			r.flush(b)
			c := p.open(b, s)
			read := s.table.reads(c.get, inTurn(entries))
			(&workload{callers: 8, round: 64, call: read, drain: c.drain}).run(b, 0) // opens connections
			heap, remote = heap-liveHeap(), remote-r.stat(b, "used_memory")
			if p.name == "go-redis" {
				readAll(b, s.table, c)
			} else {
				warm(b, r, s.table, c)
			}
			heap, remote = heap+liveHeap(), remote+r.stat(b, "used_memory")
			c.close()
			runtime.KeepAlive(read)
		}
		b.ReportMetric(0, "ns/op")
		if p.name != "go-redis" {
			b.ReportMetric(per(heap, b.N*(entries-64)), "L1-B/entry")
		}
		if p.name != "otter" {
			b.ReportMetric(per(remote, b.N*(entries-64)), "redis-B/entry")
		}
	})
}

// BenchmarkMemoryFull reports the heap for each entry of an L1 that has been
// evicting for a while, which is when its policy's tables are largest.
func BenchmarkMemoryFull(b *testing.B) {
	const entries = 20_000
	compare(b, nil, "", []string{"layercache", "otter"}, func(b *testing.B, p peer[string, fullShop]) {
		s := setup[string, fullShop]{table: newTable(3*entries, fullShops), limit: entries}
		random := rand.New(rand.NewPCG(4, 4))
		order := newOrder(10*entries, func(int) int { return random.IntN(len(s.table.keys)) })
		var heap int64
		held := 0
		for b.Loop() {
			heap -= liveHeap()
			c := p.open(b, s)
			(&workload{callers: 1, round: len(order), chunk: 256, call: s.table.reads(c.get, order)}).run(b, 0)
			heap, held = heap+liveHeap(), held+c.held()
			c.close()
		}
		runtime.KeepAlive(order)
		expect(b, "entries held", held/b.N, entries*9/10, entries)
		b.ReportMetric(0, "ns/op")
		b.ReportMetric(per(heap, held), "L1-B/entry")
	})
}

// BenchmarkIdle reports what an instance, with its client, costs after one read.
func BenchmarkIdle(b *testing.B) {
	const instances = 16 // enough to stand out from the runtime's own work
	r := loopback(b)
	compare(b, r, "", everyPeer, func(b *testing.B, p peer[string, fullShop]) {
		s := setup[string, fullShop]{redis: r, table: newTable(hotKeys, fullShops)}
		heap, goroutines := liveHeap(), runtime.NumGoroutine()
		for range instances {
			c := p.open(b, s)
			defer runtime.KeepAlive(c.get)
			defer c.close()
			noError(b, s.table.reads(c.get, inTurn(1))(b.Context(), 0))
			optional(c.drain)
		}
		heap = liveHeap() - heap
		commands, cpu := r.stat(b, "total_commands_processed"), cpuTime(b)
		for b.Loop() {
			time.Sleep(idleTime)
		}
		cpu = cpuTime(b) - cpu
		commands = r.stat(b, "total_commands_processed") - commands - 1 // our own INFO
		b.ReportMetric(0, "ns/op")
		b.ReportMetric(per(heap, instances), "heap-B")
		b.ReportMetric(float64(runtime.NumGoroutine()-goroutines)/instances, "goroutines")
		b.ReportMetric(per(cpu, instances)/b.Elapsed().Seconds(), "cpu-ns/s")
		b.ReportMetric(per(commands, instances)/b.Elapsed().Seconds(), "redis-cmds/s")
	})
}
