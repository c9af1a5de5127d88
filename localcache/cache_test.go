package localcache_test

import (
	"math"
	"math/rand/v2"
	"runtime"
	"sync"
	"sync/atomic"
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

// A cache of a few large entries has little room for Ristretto to work in.
func TestFollowsChangingKeys(t *testing.T) {
	for _, capacity := range []int{3, 4, 5, 7, 10, 20, 50, 1000} {
		c, hot := newCache[int, int](t, int64(capacity)<<20), capacity/2
		for phase := range 6 {
			hits := 0
			for i := range 40 * hot {
				if read(c, phase*hot+i%hot, 1<<20) && i >= 30*hot {
					hits++
				}
			}
			if hits < 9*hot {
				t.Errorf("capacity %d, phase %d: %d of the last %d reads hit", capacity, phase, hits, 10*hot)
			}
		}
	}
}

func TestSetIntoFullCacheAllocatesOnlyTheEntry(t *testing.T) {
	c, key := newCache[int, int](t, 1<<20), 0
	setMany := func() {
		for range 10_000 {
			c.Set(key, key, 400)
			key++
		}
	}
	if n := testing.AllocsPerRun(3, setMany); n > 10_200 {
		t.Errorf("%v allocations in 10,000 writes", n)
	}
}

func heap() int64 {
	var m runtime.MemStats
	runtime.GC()
	runtime.ReadMemStats(&m)
	return int64(m.HeapAlloc)
}

func TestChargeMatchesHeap(t *testing.T) {
	const maxBytes = 8 << 20
	before, c := heap(), newCache[int, int](t, maxBytes)
	rng := rand.New(rand.NewPCG(1, 1))
	for _, stage := range []struct {
		name        string
		reads       int
		least, most int64 // bytes of heap for each entry
	}{{"half full", 25_000, 70, 100}, {"full", 400_000, 140, 195}} {
		for range stage.reads {
			read(c, rng.IntN(150_000), 0)
		}
		used, s := heap()-before, c.Stats()
		if each := used / int64(s.Entries); each < stage.least || each > stage.most || used > s.Bytes*115/100 {
			t.Errorf("%s: %d bytes of heap for each entry of %+v", stage.name, each, s)
		}
	}
}

func TestHeapLevelsOff(t *testing.T) {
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

// The index grows, overflows and shrinks around keys that stay.
func TestReadersNeverMissKeysThatStay(t *testing.T) {
	const staying = 500
	c := newCache[int, int](t, 1<<30)
	for key := range staying {
		c.Set(key, key, 0)
	}
	var done atomic.Bool
	var reader sync.WaitGroup
	reader.Go(func() {
		for key := 0; !done.Load(); key = (key + 1) % staying {
			if got := c.Get(key); got == nil || *got != key {
				t.Errorf("key %d: got %v", key, got)
				return
			}
		}
	})
	for range 10 {
		for i := range 5000 {
			c.Set(staying+i, 0, 0)
			c.Set(i%staying, i%staying, 0)
		}
		for i := range 5000 {
			c.Delete(staying + i)
		}
	}
	done.Store(true)
	reader.Wait()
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
