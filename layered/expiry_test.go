package layered_test

import (
	"context"
	"math"
	"testing"
	"testing/synctest"
	"time"

	"example.com/layercache/layered"
)

func TestJitterSpreadsExpiryAndOnlyShortens(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const keys, ttl = 1000, 200 * time.Millisecond
		c := open(t, options{TTL: ttl})
		for key := range keys {
			must(t, c.Set(t.Context(), key, key))
		}
		for _, step := range []struct {
			wait        time.Duration
			least, most int
		}{{ttl*9/10 - 1, keys, keys}, {ttl / 20, 350, 650}, {ttl/20 + 1, 0, 0}} {
			time.Sleep(step.wait)
			alive := 0
			for key := range keys {
				if _, ok, _ := c.GetIfPresent(t.Context(), key); ok {
					alive++
				}
			}
			if alive < step.least || alive > step.most {
				t.Errorf("%d entries are alive, want %d to %d", alive, step.least, step.most)
			}
		}
		time.Sleep(3 * time.Second)
		if held := c.Stats().Local; held.Entries != 0 {
			t.Errorf("expired entries are still held: %+v", held)
		}
	})
}

func TestTTLFunc(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := open(t, options{Load: new(source).load, TTLFunc: func(key, _ int) time.Duration {
			return []time.Duration{0, time.Second, math.MaxInt64}[key]
		}})
		for i, key := range []int{0, 0, 1, 2} {
			wantGet(t, c, key, i+1)
		}
		wantGet(t, c, 1, 3)
		time.Sleep(time.Hour)
		wantGet(t, c, 1, 5)
		wantGet(t, c, 2, 4)
	})
}

func TestNotFoundTTL(t *testing.T) {
	for ttl, want := range map[time.Duration]int{0: 2, time.Hour: 1, -1: 3} {
		synctest.Test(t, func(t *testing.T) {
			loads := 0
			c := open(t, options{TTL: time.Hour, NotFoundTTL: ttl, Load: func(context.Context, int) (int, error) {
				loads++
				return 0, layered.ErrNotFound
			}})
			for _, wait := range []time.Duration{0, 30 * time.Second, 31 * time.Second} {
				time.Sleep(wait)
				wantError(t, c, 1, layered.ErrNotFound)
			}
			if loads != want {
				t.Errorf("NotFoundTTL %v: %d loads, want %d", ttl, loads, want)
			}
		})
	}
}

func TestHotKeysReadersNeverWaitAndIdleKeysRest(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const ttl = 10 * time.Second
		s := &source{delay: 800 * time.Millisecond}
		c := open(t, options{TTL: ttl, Load: s.load})
		wantGet(t, c, 1, 1)
		last, since := 1, time.Now()
		for range 2000 {
			time.Sleep(50 * time.Millisecond)
			began := time.Now()
			got, err := c.Get(t.Context(), 1)
			if got != last {
				last, since = got, began
			}
			if err != nil || time.Since(began) > 0 || time.Since(since) > ttl {
				t.Fatalf("Get = %d, %v after waiting %v; the value is %v old", got, err, time.Since(began), time.Since(since))
			}
		}
		loads := s.calls.Load()
		if loads > 25 {
			t.Errorf("%d loads in ten TTLs", loads)
		}
		synctest.Wait()
		loads = s.calls.Load()
		if time.Sleep(time.Hour); s.calls.Load() != loads {
			t.Error("an idle key was loaded")
		}
	})
}

func TestStaleWhileRevalidate(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := &source{delay: time.Second}
		c := open(t, options{Load: s.load, StaleWhileRevalidate: 10 * time.Minute})
		wantGet(t, c, 1, 1)
		time.Sleep(time.Minute)
		wantGet(t, c, 1, 1)
		time.Sleep(2 * time.Second)
		wantGet(t, c, 1, 2)

		s.down.Store(true)
		time.Sleep(time.Minute)
		for range 3000 {
			wantGet(t, c, 1, 2)
			time.Sleep(100 * time.Millisecond)
		}
		if tries := s.calls.Load() - 2; tries < 10 || tries > 20 {
			t.Errorf("%d attempts in five minutes of failure", tries)
		}
		time.Sleep(5 * time.Minute)
		wantError(t, c, 1, errDown)
	})
}

func TestBackgroundRefreshTakesAShareOfMaxLoads(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := &source{delay: time.Second}
		c := open(t, options{Load: s.load, MaxLoads: 8, StaleWhileRevalidate: time.Hour})
		for key := range 100 {
			must(t, c.Set(t.Context(), key, -1))
		}
		time.Sleep(time.Minute)
		for key := range 100 {
			wantGet(t, c, key, -1)
		}
		if synctest.Wait(); s.calls.Load() != 2 {
			t.Errorf("%d refreshes at once", s.calls.Load())
		}
	})
}

func TestOvertakenBackgroundRefreshIsNotKept(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := &source{delay: time.Second}
		c := open(t, options{Load: s.load, StaleWhileRevalidate: time.Hour, Tags: func(int, int) []string { return []string{"t"} }})
		wantGet(t, c, 1, 1)
		time.Sleep(time.Minute)
		wantGet(t, c, 1, 1)
		synctest.Wait()
		must(t, c.InvalidateTags(t.Context(), "t"))
		time.Sleep(2 * time.Second)
		wantGet(t, c, 1, 3)
	})
}

func TestStaleIfError(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := &source{delay: time.Millisecond}
		c := open(t, options{Load: s.load, MaxLoads: 1, StaleIfError: time.Hour})
		for key := 1; key <= 3; key++ {
			wantGet(t, c, key, key)
		}
		time.Sleep(time.Minute)
		wantGet(t, c, 3, 4)

		s.down.Store(true)
		wantGet(t, c, 1, 1)
		if synctest.Wait(); s.calls.Load() != 5 {
			t.Errorf("%d loads", s.calls.Load())
		}
		never := func(ctx context.Context, _ int) (int, error) { <-ctx.Done(); return 0, ctx.Err() }
		if got, err := c.GetOrLoad(t.Context(), 1, never); got != 1 || err != nil {
			t.Fatalf("after a timeout: %d, %v", got, err)
		}
		if got := c.Stats().Reads.Stale; got != 2 {
			t.Errorf("Stale = %d", got)
		}
		must(t, c.Delete(t.Context(), 2))
		wantError(t, c, 2, errDown)
		time.Sleep(time.Hour)
		wantError(t, c, 1, errDown)
	})
}

func TestDoubleDelete(t *testing.T) {
	for name, write := range map[string]func(*cache) error{
		"Delete":         func(c *cache) error { return c.Delete(context.Background(), 1) },
		"InvalidateTags": func(c *cache) error { return c.InvalidateTags(context.Background(), "t") },
		"Clear":          func(c *cache) error { return c.Clear(context.Background()) },
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				c := open(t, options{Load: new(source).load, DoubleDelete: time.Second, Tags: func(int, int) []string { return []string{"t"} }})
				must(t, write(c))
				wantGet(t, c, 1, 1)
				time.Sleep(time.Second - 1)
				wantGet(t, c, 1, 1)
				time.Sleep(time.Nanosecond)
				wantGet(t, c, 1, 2)
				time.Sleep(30 * time.Second)
				wantGet(t, c, 1, 2)
			})
		})
	}
}

func TestDoubleDeleteBindsLoadsButNotSet(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := open(t, options{Load: (&source{delay: 3 * time.Second}).load, DoubleDelete: time.Second})
		must(t, c.Set(t.Context(), 2, -2))
		must(t, c.Delete(t.Context(), 1))
		go func() { _, _ = c.Get(t.Context(), 1) }()
		time.Sleep(2 * time.Second)
		wantGet(t, c, 1, 2) // not the load that began in the window
		wantGet(t, c, 2, -2)
	})
}
