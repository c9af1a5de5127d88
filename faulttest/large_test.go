package faulttest

import (
	"flag"
	"fmt"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"example.com/layercache/internal/redistest"
)

var largeFlag = flag.Bool("large", false, "run the TestScale tests at full size, one at a time")

// scalable begins a test that is small and parallel by default. With -large it
// has the machine to itself.
func scalable(t *testing.T) {
	if !*largeFlag {
		t.Parallel()
	}
}

func sized[T any](small, large T) T {
	if *largeFlag {
		return large
	}
	return small
}

// slim leaves room for hundreds of caches in one process.
func slim(c *config) { c.cache.LocalBytes = 4 << 20 }

func startFleet(t *testing.T, n int, db *database, client func(testing.TB) *redis.Client) []*instance {
	t.Helper()
	fleet := make([]*instance, n)
	for i := range fleet {
		fleet[i] = launch(t, db, client(t), slim)
	}
	for _, in := range fleet {
		in.awaitUp()
	}
	return fleet
}

// awaitProofs waits until each instance is up and has proved, after the call,
// that it has applied the whole log. It returns how long that took.
func awaitProofs(fleet ...*instance) time.Duration {
	start := time.Now()
	for _, in := range fleet {
		redistest.Await(in.t, "a new proof", func() bool {
			waited := time.Since(start)
			s := in.Stats().Store
			return s.Up && s.Behind < waited
		})
	}
	return time.Since(start).Round(time.Millisecond)
}

// repeat starts f on a goroutine of its own so many times a second. The result
// stops that, waits for the calls, and returns how many there were.
func repeat(t *testing.T, perSecond int, f func(i int)) (stop func() int) {
	var calls sync.WaitGroup
	done, n := make(chan struct{}), 0
	calls.Go(func() {
		for start := time.Now(); ; n++ {
			select {
			case <-done:
				return
			case <-time.After(time.Until(start.Add(time.Duration(n) * time.Second / time.Duration(perSecond)))):
				i := n
				calls.Go(func() { f(i) })
			}
		}
	})
	stop = sync.OnceValue(func() int {
		close(done)
		calls.Wait()
		return n
	})
	t.Cleanup(func() { stop() })
	return stop
}

// keepReading has the instances take turns to read keys, none of which changes.
func keepReading(t *testing.T, perSecond int, fleet []*instance, keys []string) (stop func() int) {
	return repeat(t, perSecond, func(i int) {
		in := fleet[i%len(fleet)]
		if err := in.checkAll(keys); err != nil && t.Context().Err() == nil {
			t.Error(err)
		}
	})
}

// checkAll reads keys in one call, and returns an error unless all are current.
func (in *instance) checkAll(keys []string) error {
	values, err := in.GetMany(in.t.Context(), keys)
	if err != nil {
		return err
	}
	stale := 0
	for _, key := range keys {
		if values[key] != in.db.value(key) {
			stale++
		}
	}
	if stale > 0 {
		return fmt.Errorf("%d of %d keys are stale", stale, len(keys))
	}
	return nil
}

// loadsToRead reads keys in one call, wants them current, and returns how many
// were loaded.
func (in *instance) loadsToRead(keys []string) int {
	in.t.Helper()
	before := in.db.loadsOf(keys...)
	must(in.t, in.checkAll(keys))
	in.awaitFills()
	return in.db.loadsOf(keys...) - before
}

// missesOfL1 returns how many reads of a fleet were not L1 hits.
func missesOfL1(fleet []*instance) (n uint64) {
	for _, in := range fleet {
		reads := in.Stats().Reads
		n += reads.Total() - reads.L1
	}
	return n
}

// invalidateUnrelated invalidates n tags that no entry has.
func (in *instance) invalidateUnrelated(prefix string, n int) {
	in.t.Helper()
	const batch = 1000
	for i := 0; i < n; i += batch {
		must(in.t, in.InvalidateTags(in.t.Context(), numbered(fmt.Sprint(prefix, i/batch, "."), min(batch, n-i))...))
	}
}

// figure returns a number from the server's INFO.
func figure(t *testing.T, server *redistest.Server, field string) float64 {
	t.Helper()
	n, err := strconv.ParseFloat(server.Info(field), 64)
	must(t, err)
	return n
}

func cpuSeconds(t *testing.T, server *redistest.Server) float64 {
	t.Helper()
	return figure(t, server, "used_cpu_user") + figure(t, server, "used_cpu_sys")
}
