package layered_test

import (
	"context"
	"errors"
	"iter"
	"log/slog"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"example.com/layercache/layered"
)

const (
	rows     = 10_000
	scanTime = time.Second
)

// guarded returns a cache whose loader has every key, while its scan knows only
// those below rows. So ErrNotFound shows what the filter hides.
func guarded(t *testing.T, expected int, broken *atomic.Bool) *cache {
	return open(t, options{
		Logger: slog.New(slog.DiscardHandler),
		Load:   func(_ context.Context, key int) (int, error) { return key, nil },
		Bloom: &layered.Bloom[int]{Expected: expected, Rebuild: time.Minute, Keys: func(ctx context.Context) iter.Seq2[int, error] {
			return func(yield func(int, error) bool) {
				select {
				case <-time.After(scanTime):
				case <-ctx.Done():
				}
				for key := 0; key < rows && yield(key, nil); key++ {
					if broken.Load() && key == rows/2 {
						yield(0, errDown)
						return
					}
				}
			}
		}},
	})
}

func hidden(t *testing.T, c *cache, from, to int) (n int) {
	for key := from; key < to; key++ {
		if _, err := c.Get(t.Context(), key); errors.Is(err, layered.ErrNotFound) {
			n++
		}
	}
	return n
}

func TestBloomStopsAbsentKeysOnly(t *testing.T) {
	for _, expected := range []int{rows, 10} {
		synctest.Test(t, func(t *testing.T) {
			c := guarded(t, expected, new(atomic.Bool))
			time.Sleep(3 * scanTime)
			if existing, absent := hidden(t, c, 0, rows), hidden(t, c, rows, 2*rows); existing != 0 || absent < rows*99/100 {
				t.Errorf("Expected %d: hid %d existing and %d absent keys", expected, existing, absent)
			}
		})
	}
}

func TestBloomRejectionDoesNotAllocate(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c, ctx := guarded(t, 100*rows, new(atomic.Bool)), t.Context()
		time.Sleep(2 * scanTime)
		if n := testing.AllocsPerRun(100, func() { _, _ = c.Get(ctx, -1) }); n != 0 || c.Stats().Reads.Rejected != 101 {
			t.Errorf("%v allocations; %+v", n, c.Stats().Reads)
		}
	})
}

func TestBloomLetsEverythingThroughWhenInDoubt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var broken atomic.Bool
		c, next := guarded(t, 100*rows, &broken), rows
		want := func(when string, hides bool) {
			t.Helper()
			if next += 10; (hidden(t, c, next, next+10) > 0) != hides || c.Stats().BloomReady != hides {
				t.Fatalf("%s: want hiding = %v", when, hides)
			}
		}
		want("before the first build", false)
		time.Sleep(2 * scanTime)
		want("once built", true)
		must(t, c.Clear(t.Context()))
		want("after Clear", false)
		time.Sleep(2 * scanTime)
		want("once rebuilt", true)
		broken.Store(true)
		time.Sleep(time.Minute + scanTime)
		want("after a failed build", false)
		broken.Store(false)
		time.Sleep(time.Minute)
		want("after recovering", true)
	})
}

func TestBloomKeepsKeysWrittenAroundAScan(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := guarded(t, 100*rows, new(atomic.Bool))
		time.Sleep(scanTime / 2)
		must(t, c.Delete(t.Context(), -1))
		time.Sleep(scanTime)
		must(t, c.Delete(t.Context(), -2))
		must(t, layered.Update(t.Context(), func(ctx context.Context) error {
			must(t, c.Delete(ctx, -3))
			if got := hidden(t, c, -3, 0); got != 0 {
				t.Errorf("%d written keys are hidden", got)
			}
			time.Sleep(2 * time.Minute) // scans do not see the uncommitted row
			return nil
		}))
		wantGet(t, c, -3, -3)
	})
}
