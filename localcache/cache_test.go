package localcache_test

import (
	"math"
	"math/rand/v2"
	"runtime"
	"sync"
	"testing"
	"testing/synctest"

	"go.uber.org/goleak"

	"example.com/layercache/localcache"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// newCache returns a cache whose structure is checked when the test ends.
func newCache[K comparable, V any](t *testing.T, maxBytes int64) *localcache.Cache[K, V] {
	t.Helper()
	c, err := localcache.New[K, V](maxBytes)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		if err := c.Check(); err != nil {
			t.Error(err)
		}
		c.Close()
	})
	return c
}

// read gets key, setting it on a miss, and reports whether it hit.
func read(c *localcache.Cache[int, int], key int, extraBytes int64) bool {
	hit := c.Get(key) != nil
	if !hit {
		c.Set(key, key, extraBytes)
	}
	return hit
}

func TestNewRefusesNoRoom(t *testing.T) {
	if _, err := localcache.New[int, int](0); err == nil {
		t.Error("New(0) succeeded")
	}
}

func TestModel(t *testing.T) {
	for seed, maxBytes := range []int64{1000, 20_000, 500_000} {
		synctest.Test(t, func(t *testing.T) {
			c := newCache[int, int](t, maxBytes)
			rng, model := rand.New(rand.NewPCG(uint64(seed), 1)), map[int]int{}
			for i := range 30_000 {
				key := rng.IntN(1 + rng.IntN(3000))
				switch op := rng.IntN(1000); {
				case op < 100:
					c.Delete(key)
					delete(model, key)
				case op < 600:
					extra := rng.Int64N(200)
					if op < 120 && i/5000%2 == 1 { // phases of large entries resize the store
						extra = rng.Int64N(maxBytes - 500)
					}
					c.Set(key, i, extra)
					model[key] = i
					if c.Peek(key) == nil {
						t.Fatalf("step %d: a write is not visible", i)
					}
				}
				want, ok := model[key]
				if got := c.Get(key); got != nil && (!ok || *got != want) {
					t.Fatalf("step %d: got %d, want %d, %t", i, *got, want, ok)
				}
				if s := c.Stats(); s.Bytes > maxBytes {
					t.Fatalf("step %d: %+v is over %d", i, s, maxBytes)
				}
			}
		})
	}
}

func TestLargeEntries(t *testing.T) {
	c := newCache[int, int](t, 64<<20)
	for key := range 20_000 {
		read(c, key, 4<<10)
	}
	c.Set(-1, 1, 16<<20)
	for key := range 2000 {
		read(c, 20_000+key, 4<<10)
		read(c, -1, 16<<20)
	}
	held := c.Get(-1)
	if held == nil || c.Stats().Bytes > 64<<20 {
		t.Fatalf("a quarter of the cache: got %v, %+v", held, c.Stats())
	}
	was := *held
	c.Set(-1, 2, math.MaxInt64)
	if c.Get(-1) != nil || *held != was {
		t.Error("an oversized entry must remove the old one and leave its copy alone")
	}
}

func TestDeleteFunc(t *testing.T) {
	c := newCache[int, int](t, 1<<20)
	for key := range 2000 {
		c.Set(key, key, 0)
	}
	c.DeleteFunc(func(key int, value *int) bool {
		if *value == 0 {
			c.Set(key, 1, 0) // newer than the verdict, so it stays
		}
		return *value%2 == 0
	})
	for key := range 2000 {
		if got, want := c.Peek(key) != nil, key%2 == 1 || key == 0; got != want {
			t.Fatalf("key %d: present is %t", key, got)
		}
	}
}

func TestGetDoesNotAllocate(t *testing.T) {
	c := newCache[string, int](t, 1<<20)
	c.Set("hit", 1, 0)
	if n := testing.AllocsPerRun(100, func() { c.Get("hit"); c.Get("miss") }); n != 0 {
		t.Errorf("%v allocations", n)
	}
}

// An LRU fails the first two workloads; a fixed, small window fails the third.
func TestHitRatio(t *testing.T) {
	rng := rand.New(rand.NewPCG(1, 1))
	for _, w := range []struct {
		name string
		key  func(i int) int
		want float64
	}{
		{"loop", func(i int) int { return i % 1500 }, 0.35},
		{"hot keys in a scan", func(i int) int { return []int{-1 - rng.IntN(800), i, i}[i%3] }, 0.25},
		{"recent keys", func(i int) int { return i/5 - rng.IntN(600) }, 0.65},
	} {
		c, hits := newCache[int, int](t, 1000*(1<<20)), 0
		const requests = 60_000
		for i := range requests {
			if read(c, w.key(i), 1<<20) {
				hits++
			}
		}
		if got := float64(hits) / requests; got < w.want {
			t.Errorf("%s: hit ratio %.2f, want %.2f", w.name, got, w.want)
		}
	}
}

func TestHeapLevelsOff(t *testing.T) {
	heap := func() int64 {
		var m runtime.MemStats
		runtime.GC()
		runtime.ReadMemStats(&m)
		return int64(m.HeapAlloc)
	}
	const maxBytes = 4 << 20
	c, before := newCache[int, int](t, maxBytes), heap()
	for key := range 200_000 {
		c.Set(key, key, 0)
		c.Get(key)
		if key%50_000 == 49_999 {
			if used := heap() - before; used > maxBytes*13/10 {
				t.Fatalf("%d bytes of heap after %d keys", used, key)
			}
		}
	}
	c.Close()
	if used := heap() - before; used > maxBytes/10 {
		t.Errorf("%d bytes of heap after Close", used)
	}
}

// Each writer owns its keys, so it knows what a read may return.
func TestConcurrentWriters(t *testing.T) {
	for _, closing := range []bool{false, true} {
		c := newCache[[2]int, int](t, 100_000)
		var writers sync.WaitGroup
		for id := range 8 {
			writers.Go(func() {
				rng := rand.New(rand.NewPCG(uint64(id), 1))
				for i := range 4000 {
					key := [2]int{id, rng.IntN(100)}
					c.Set(key, i, rng.Int64N(500))
					deleted := i%5 == 0
					if deleted {
						c.Delete(key)
					}
					if got := c.Get(key); got != nil && (deleted || *got != i) {
						t.Errorf("got %d at step %d", *got, i)
					}
					if i%500 == 0 {
						c.DeleteFunc(func(_ [2]int, v *int) bool { return *v%7 == 0 })
					}
					if closing && i == 2000 {
						c.Close()
					}
				}
			})
		}
		writers.Wait()
		if s := c.Stats(); closing != (s.Entries == 0) || s.Bytes > 100_000*17/16 {
			t.Errorf("closing %t: %+v", closing, s)
		}
	}
}
