package bench

import (
	"cmp"
	"context"
	"encoding/binary"
	"flag"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/ulikunitz/xz"
)

var (
	traceDir = flag.String("traces", os.Getenv("LAYERCACHE_TRACES"),
		"`folder` of *.trace and *.trace.xz files; a relative path starts at bench/")
	traceLimit = flag.Int("requests", 0, "use only the first `n` requests of each trace")
)

// replayLimit keeps a replay through Redis to a few seconds for each peer.
const replayLimit = 1_000_000

var traceSizes = map[string][]int{"web12": {500, 2000, 5000}, "orm-busy": {1000, 5000, 15_000}}

// A trace is a run of requests, with its keys renumbered from 0 as they appear.
type trace []int32

func (t trace) distinct() int { return int(slices.Max(t)) + 1 }

func (t trace) first(n int) trace { return t[:min(len(t), cmp.Or(n, len(t)))] }

// order pads t to the length that table.reads needs.
func (t trace) order() []int32 { return newOrder(len(t), func(n int) int { return int(t[n%len(t)]) }) }

// readTrace reads a file of big-endian 32-bit keys.
func readTrace(path string) (trace, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	var in io.Reader = file
	if filepath.Ext(path) == ".xz" {
		if in, err = xz.NewReader(file); err != nil {
			return nil, fmt.Errorf("%s: %w", path, err)
		}
	}
	data, err := io.ReadAll(in)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	if len(data) == 0 || len(data)%4 != 0 {
		return nil, fmt.Errorf("%s: %d bytes are not a run of 32-bit keys", path, len(data))
	}
	t, numbers := make(trace, len(data)/4), map[uint32]int32{}
	for i := range t {
		key := binary.BigEndian.Uint32(data[4*i:])
		if _, seen := numbers[key]; !seen {
			numbers[key] = int32(len(numbers))
		}
		t[i] = numbers[key]
	}
	return t, nil
}

func eachTrace(b *testing.B, run func(b *testing.B, name string, t trace)) {
	if *traceDir == "" {
		skip(b, "name a folder of traces with -traces or LAYERCACHE_TRACES; docs/benchmarks.md says where they are published")
	}
	files, err := os.ReadDir(*traceDir)
	noError(b, err)
	seen := map[string]bool{}
	for _, file := range files {
		name, ok := strings.CutSuffix(strings.TrimSuffix(file.Name(), ".xz"), ".trace")
		if !ok || seen[name] {
			continue
		}
		seen[name] = true
		b.Run("trace="+name, func(b *testing.B) {
			t, err := readTrace(filepath.Join(*traceDir, file.Name()))
			noError(b, err)
			run(b, name, t.first(*traceLimit))
		})
	}
	if len(seen) == 0 {
		b.Fatalf("%s has no *.trace or *.trace.xz file", *traceDir)
	}
}

// BenchmarkHitRatio plays each trace, in order, against L1 alone.
func BenchmarkHitRatio(b *testing.B) {
	eachTrace(b, func(b *testing.B, name string, t trace) {
		keys, order := t.distinct(), t.order()
		sizes := traceSizes[name]
		if sizes == nil {
			sizes = slices.Compact([]int{max(keys/100, 10), max(keys/20, 10), max(keys/5, 10)})
		}
		for _, size := range sizes {
			compare(b, nil, fmt.Sprintf("entries=%d/", size), []string{"layercache", "otter"}, func(b *testing.B, p peer[string, [2]int64]) {
				s := setup[string, [2]int64]{table: newTable(keys, pairs), limit: size}
				var misses int64
				peak := 0
				for b.Loop() {
					c := p.open(b, s)
					misses -= s.table.loads.Load()
					read := s.table.reads(c.get, order)
					for n := range t {
						if err := read(b.Context(), n); err != nil {
							b.Fatal(err)
						}
						if n%256 == 0 {
							peak = max(peak, c.held())
						}
					}
					misses += s.table.loads.Load()
					c.close()
				}
				expect(b, "most entries held", peak, min(size, keys)*9/10, size+size/10) // otter overshoots for moments
				b.ReportMetric(0, "ns/op")
				b.ReportMetric(100*(1-per(misses, b.N*len(t))), "hit-%")
				b.ReportMetric(float64(peak), "peak-entries")
			})
		}
	})
}

// BenchmarkReplay plays each trace through both tiers: Redis holds every key,
// and L1 starts empty with room for 5% of them.
func BenchmarkReplay(b *testing.B) {
	r := loopback(b)
	eachTrace(b, func(b *testing.B, _ string, t trace) {
		t = t.first(replayLimit)
		order := t.order()
		compare(b, r, "", twoTier, func(b *testing.B, p peer[string, fullShop]) {
			s := setup[string, fullShop]{redis: r, table: newTable(t.distinct(), fullShops)}
			c := p.open(b, s)
			readAllWith(b, 64, s.table, c)
			c.close()
			s.table.loads.Store(0)
			s.limit = max(len(s.table.keys)/20, 10)

			var sent int64
			w := workload{callers: 64, round: len(t), chunk: 4}
			w.before = func() {
				c = p.open(b, s)
				read := s.table.reads(c.get, order)
				w.call = func(ctx context.Context, n int) error { return read(ctx, n%len(t)) }
				sent -= r.stat(b, "total_net_output_bytes")
			}
			w.after = func() {
				sent += r.stat(b, "total_net_output_bytes")
				c.close()
			}
			calls, _ := w.measure(b)
			expect(b, "loads", s.table.loads.Load(), 0, 0)
			b.ReportMetric(per(sent, calls), "redis-B/op")
		})
	})
}
