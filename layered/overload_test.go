package layered_test

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"example.com/layercache/layered"
)

func TestLoadsQueueThenShedAndLeaveWithTheirCallers(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := &source{delay: time.Second}
		c := open(t, options{LoadMany: func(ctx context.Context, keys []int) (map[int]int, error) {
			n, err := s.load(ctx, 0)
			return map[int]int{keys[0]: n}, err
		}, MaxLoads: 2})
		ctx, leave := context.WithCancel(t.Context())
		var callers sync.WaitGroup
		for batch := range 12 {
			keys := make([]int, 1000)
			for i := range keys {
				keys[i] = batch*1000 + i
			}
			callers.Go(func() {
				if _, err := c.GetMany(ctx, keys); !errors.Is(err, context.Canceled) {
					t.Error(err)
				}
			})
			synctest.Wait()
		}
		if l := c.Stats().Loads; l.Running != 2 || l.Queued != 10_000 {
			t.Errorf("%d running, %d queued", l.Running, l.Queued)
		}
		wantError(t, c, -1, layered.ErrOverloaded)

		leave()
		callers.Wait()
		time.Sleep(time.Minute)
		if stats := c.Stats(); s.calls.Load() != 2 || stats.Loads.Shed != 1 || stats.Local.KeyLocks != 0 {
			t.Errorf("%d loads; %+v", s.calls.Load(), stats)
		}
	})
}

func TestQueuedLoadOutlivesItsFirstCaller(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := open(t, options{Load: (&source{delay: time.Second}).load, MaxLoads: 1})
		impatient, cancel := context.WithTimeout(t.Context(), time.Millisecond)
		defer cancel()
		for key := range 2 {
			go func() { _, _ = c.Get(impatient, key) }()
			synctest.Wait()
		}
		wantGet(t, c, 1, 2)
	})
}

func TestImpatientCallersKeepAHotKeysPlaceInTheQueue(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := open(t, options{Load: (&source{delay: 50 * time.Millisecond}).load, MaxLoads: 1})
		var callers sync.WaitGroup
		for key := range 5 {
			callers.Go(func() { _, _ = c.Get(t.Context(), key) })
		}
		for other := range 30 {
			time.Sleep(10 * time.Millisecond)
			callers.Go(func() {
				ctx, cancel := context.WithTimeout(t.Context(), 25*time.Millisecond)
				defer cancel()
				_, _ = c.Get(ctx, -1)
			})
			synctest.Wait()
			callers.Go(func() { _, _ = c.Get(t.Context(), 5+other) })
		}
		time.Sleep(time.Millisecond)
		if _, ok, _ := c.GetIfPresent(t.Context(), -1); !ok {
			t.Error("the hot key was not the sixth to load")
		}
		callers.Wait()
	})
}

func TestLoadThatOutlivesItsParentKeepsTheSlot(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := open(t, options{Load: (&source{delay: time.Second}).load, MaxLoads: 1})
		began := time.Now()
		_, err := c.GetOrLoad(t.Context(), 1, func(ctx context.Context, _ int) (int, error) {
			ctx, cancel := context.WithTimeout(ctx, time.Millisecond)
			defer cancel()
			return c.Get(ctx, 2)
		})
		if wantGet(t, c, 3, 2); err == nil || time.Since(began) != 2*time.Second {
			t.Errorf("%v; both loads were done after %v", err, time.Since(began))
		}
	})
}

func TestLoaderThatNeverReturnsFreesItsKeyAndSlot(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := open(t, options{Load: new(source).load, MaxLoads: 1})
		stuck := make(chan int)
		defer close(stuck)
		began := time.Now()
		_, err := c.GetOrLoad(t.Context(), 1, func(context.Context, int) (int, error) { return <-stuck, nil })
		if !errors.Is(err, context.DeadlineExceeded) || time.Since(began) != 30*time.Second || c.Stats().Loads.TimedOut != 1 {
			t.Fatalf("after %v: %v", time.Since(began), err)
		}
		wantGet(t, c, 1, 1)
	})
}

func TestKeyInvalidatedWithoutPause(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var row, running atomic.Int64
		c := open(t, options{Load: func(context.Context, int) (int, error) {
			defer running.Add(-1)
			if running.Add(1) > 4 {
				t.Error("more than four loaders for one key")
			}
			defer time.Sleep(time.Second)
			return int(row.Load()), nil
		}})
		var readers sync.WaitGroup
		for version := 1; version <= 500; version++ {
			row.Store(int64(version))
			must(t, c.Delete(t.Context(), 1))
			readers.Go(func() {
				began := time.Now()
				if got, err := c.Get(t.Context(), 1); err != nil || got < version || time.Since(began) > 2*time.Second {
					t.Errorf("after version %d: %d, %v in %v", version, got, err, time.Since(began))
				}
			})
			time.Sleep(10 * time.Millisecond)
		}
		readers.Wait()
	})
}

func TestReadersOfAnOvertakenLoadKeepIt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := &source{delay: time.Second}
		c := open(t, options{Load: s.load})
		var readers sync.WaitGroup
		for range 3 {
			readers.Go(func() { wantGet(t, c, 1, 1) })
		}
		synctest.Wait()
		must(t, c.Delete(t.Context(), 1))
		readers.Wait()
		if reads := c.Stats().Reads; s.calls.Load() != 1 || reads.Loaded != 1 || reads.Coalesced != 2 {
			t.Errorf("%d loads; %+v", s.calls.Load(), reads)
		}
	})
}

func TestLoadersReadsUseFreeSlotsToo(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c, began := open(t, options{Load: (&source{delay: time.Second}).load, MaxLoads: 4}), time.Now()
		_, err := c.GetOrLoad(t.Context(), 0, func(ctx context.Context, _ int) (int, error) {
			var reads sync.WaitGroup
			defer reads.Wait()
			reads.Go(func() { _, _ = c.Get(ctx, 1) })
			synctest.Wait()
			found, err := c.GetMany(ctx, []int{2, 3, 4})
			return len(found), err
		})
		if err != nil || time.Since(began) != time.Second {
			t.Errorf("four loads in four slots took %v: %v", time.Since(began), err)
		}
	})
}
