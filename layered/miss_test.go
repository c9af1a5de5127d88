package layered_test

import (
	"context"
	"runtime"
	"sync"
	"testing"
	"testing/synctest"
	"time"
)

// GetMany finds key 1 due for a refresh, and is still loading key 2 when 1 is deleted.
func TestStaleIfErrorForgetsAKeyDeletedDuringGetMany(t *testing.T) {
	for _, age := range []time.Duration{time.Minute - time.Second, 2 * time.Minute} { // nearly expired, and expired
		synctest.Test(t, func(t *testing.T) {
			s := &source{delay: time.Second}
			c := open(t, options{Load: s.load, Jitter: -1, StaleWhileRevalidate: time.Hour, StaleIfError: time.Hour})
			wantGet(t, c, 1, 1)
			time.Sleep(age)
			s.down.Store(true)
			var reads sync.WaitGroup
			reads.Go(func() { _, _ = c.GetMany(t.Context(), []int{1, 2}) })
			time.Sleep(s.delay / 2)
			must(t, c.Delete(t.Context(), 1))
			time.Sleep(s.delay * 3 / 4)
			wantError(t, c, 1, errDown)
			wantError(t, c, 1, errDown)
			reads.Wait()
		})
	}
}

func TestFailingKeyIsTriedLessAndLessOften(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := new(source)
		c := open(t, options{Load: s.load, StaleIfError: time.Hour})
		wantGet(t, c, 1, 1)
		time.Sleep(time.Minute)
		s.down.Store(true)
		for range 6000 {
			wantGet(t, c, 1, 1)
			time.Sleep(10 * time.Millisecond)
		}
		failed := int(s.calls.Load()) - 1
		if failed < 5 || failed > 20 {
			t.Errorf("%d loads in a minute", failed)
		}

		s.down.Store(false)
		time.Sleep(time.Minute)
		_, err := c.Get(t.Context(), 1)
		must(t, err)
		synctest.Wait()
		wantGet(t, c, 1, failed+2)
	})
}

func TestRefreshWaitsForTwoLoadsAtMost(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const calls, interval = 100, 100 * time.Millisecond
		s := &source{delay: 410 * time.Millisecond}
		c := open(t, options{Load: s.load})
		var refreshes sync.WaitGroup
		for range calls {
			refreshes.Go(func() {
				began, earlier := time.Now(), int(s.calls.Load())
				err := c.Refresh(t.Context(), 1)
				waited := time.Since(began)
				if load, _, _ := c.GetIfPresent(t.Context(), 1); err != nil || waited > 2*s.delay || load <= earlier {
					t.Errorf("a Refresh called after load %d began gave load %d in %v, %v", earlier, load, waited, err)
				}
			})
			time.Sleep(interval)
		}
		refreshes.Wait()
		if loads, most := s.calls.Load(), int64(calls*interval/s.delay+2); loads > most {
			t.Errorf("%d loads, want at most %d", loads, most)
		}
	})
}

func TestHugeGetManyLeavesNoMemoryBehind(t *testing.T) {
	heap := func() int64 {
		var stats runtime.MemStats
		runtime.GC()
		runtime.GC() // empties the pools
		runtime.ReadMemStats(&stats)
		return int64(stats.HeapAlloc)
	}
	c := open(t, options{LocalBytes: -1, LoadMany: func(context.Context, []int) (map[int]int, error) { return nil, nil }})
	before := heap()
	_, err := c.GetMany(t.Context(), upTo(200_000))
	must(t, err)
	if grown := heap() - before; grown > 2<<20 {
		t.Errorf("the cache still holds %d KiB", grown>>10)
	}
}
