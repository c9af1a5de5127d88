package bench

import (
	"context"
	"flag"
	"runtime"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"
)

// The usual second for each row would make a complete run too long. An explicit
// -benchtime still wins.
func init() {
	testing.Init()
	if err := flag.Set("test.benchtime", "500ms"); err != nil {
		panic(err)
	}
}

// A workload is calls made by concurrent callers, in rounds. One iteration of a
// benchmark is a round, so that even -benchtime 1x measures and verifies.
type workload struct {
	callers int
	round   int  // calls in a round
	call    call // numbered on from one round to the next

	// A caller takes this many calls at a time and times the first, which keeps
	// the shared counter and the clock out of calls that last nanoseconds.
	chunk int

	decorate      func(context.Context) context.Context // each caller's context
	ignore        func(n int) bool                      // calls that p99 leaves out
	before, after func()                                // around each round, not timed
	drain         func()                                // ends each round, timed
}

// run makes one round of calls, numbered from first, and returns their timings.
func (w *workload) run(tb testing.TB, first int) []time.Duration {
	tb.Helper()
	chunk := max(w.chunk, 1)
	took := make([]time.Duration, (w.round+chunk-1)/chunk)
	var next atomic.Int64
	var callers errgroup.Group
	for range w.callers {
		callers.Go(func() (err error) {
			ctx, cancel := context.WithCancel(tb.Context()) // as a server gives each request
			defer cancel()
			if w.decorate != nil {
				ctx = w.decorate(ctx)
			}
			for call := w.call; err == nil; {
				c := int(next.Add(1)) - 1
				if c >= len(took) {
					break
				}
				n, end := first+c*chunk, first+min((c+1)*chunk, w.round)
				start := time.Since(origin)
				err = call(ctx, n)
				took[c] = time.Since(origin) - start
				for n++; n < end && err == nil; n++ {
					err = call(ctx, n)
				}
			}
			return err
		})
	}
	noError(tb, callers.Wait())
	optional(w.drain)
	return took
}

// origin makes a timing cost one read of the clock, where time.Now costs two.
var origin = time.Now()

// measure runs rounds for the benchmark's time, reports figures per call, and
// returns the number of calls and their mean time in nanoseconds.
func (w *workload) measure(b *testing.B) (calls int, ns float64) {
	b.Helper()
	var elapsed time.Duration
	var timings []time.Duration
	var allocs, bytes uint64
	var was, is runtime.MemStats
	runtime.GC()
	for b.Loop() {
		optional(w.before)
		runtime.ReadMemStats(&was)
		start := time.Now()
		took := w.run(b, calls)
		elapsed += time.Since(start)
		runtime.ReadMemStats(&is)
		allocs, bytes = allocs+is.Mallocs-was.Mallocs, bytes+is.TotalAlloc-was.TotalAlloc
		for c, d := range took {
			if w.ignore == nil || !w.ignore(calls+c*max(w.chunk, 1)) {
				timings = append(timings, d)
			}
		}
		calls += w.round
		optional(w.after)
	}
	ns = per(elapsed, calls)
	b.ReportAllocs()
	b.ReportMetric(ns, "ns/op")
	b.ReportMetric(per(allocs, calls), "allocs/op")
	b.ReportMetric(per(bytes, calls), "B/op")
	b.ReportMetric(percentile(timings, 99), "p99-ns")
	return calls, ns
}

// pace makes calls at a steady rate, from enough goroutines that a slow one does
// not hold up the next. The function that it returns stops them, and gives the
// number that were made in a second.
func pace(tb testing.TB, perSecond int, call call) (stop func() float64) {
	var next, made atomic.Int64
	var stopped atomic.Bool
	var callers errgroup.Group
	start := time.Now()
	for range 16 {
		callers.Go(func() error {
			for {
				n := int(next.Add(1)) - 1
				time.Sleep(time.Duration(n)*time.Second/time.Duration(perSecond) - time.Since(start))
				if stopped.Load() {
					return nil
				}
				if err := call(tb.Context(), n); err != nil {
					return err
				}
				made.Add(1)
			}
		})
	}
	return func() float64 {
		stopped.Store(true)
		rate := float64(made.Load()) / time.Since(start).Seconds()
		noError(tb, callers.Wait())
		return rate
	}
}

// readAll reads each of t's keys once.
func readAll[K comparable, V any](tb testing.TB, t *table[K, V], c cache[K, V]) {
	tb.Helper()
	readAllWith(tb, min(len(t.keys), 8), t, c)
}

func readAllWith[K comparable, V any](tb testing.TB, callers int, t *table[K, V], c cache[K, V]) {
	tb.Helper()
	w := workload{callers: callers, round: len(t.keys), call: t.reads(c.get, inTurn(len(t.keys))), drain: c.drain}
	w.run(tb, 0)
}

// warm reads t's keys until L1 has them all. Most caches need one pass, and
// another to show it; client-side caches keep only what they have read from Redis.
func warm[K comparable, V any](tb testing.TB, r *backend, t *table[K, V], c cache[K, V]) {
	tb.Helper()
	for range 20 {
		before := t.loads.Load() + r.lookups(tb)
		readAll(tb, t, c)
		if t.loads.Load()+r.lookups(tb) == before {
			return
		}
	}
	tb.Fatal("L1 does not keep every key")
}

func percentile(timings []time.Duration, p int) float64 {
	slices.Sort(timings)
	return float64(timings[len(timings)*p/100])
}

func per[N ~int64 | uint64](total N, n int) float64 { return float64(total) / float64(n) }

func optional(f func()) {
	if f != nil {
		f()
	}
}

func noError(tb testing.TB, err error) {
	tb.Helper()
	if err != nil {
		tb.Fatal(err)
	}
}

// expect fails a benchmark that did not do what its name says.
func expect[N int | int64 | uint64](tb testing.TB, what string, got N, least, most int) {
	tb.Helper()
	if int(got) < least || int(got) > most {
		tb.Fatalf("%s: %d, want %d to %d", what, got, least, most)
	}
}
