package localcache_test

import (
	"math/rand/v2"
	"sync"
	"testing"

	"example.com/layercache/localcache"
)

const budgetBytes = 4 << 20

func sharing(t *testing.T, maxBytes int64, n int) (caches []*localcache.Cache[int, int]) {
	budget, err := localcache.NewBudget(maxBytes)
	if err != nil {
		t.Fatal(err)
	}
	for range n {
		c := localcache.NewIn[int, int](budget)
		t.Cleanup(c.Close)
		caches = append(caches, c)
	}
	return caches
}

// use reads key, and stores it with extraBytes after a miss.
func use(c *localcache.Cache[int, int], key int, extraBytes int64) (hit bool) {
	if c.Get(key) != nil {
		return true
	}
	c.Set(key, key, extraBytes)
	return false
}

func wantShare(t *testing.T, c *localcache.Cache[int, int], least, most float64) {
	t.Helper()
	if share := float64(c.Stats().Bytes) / budgetBytes; share < least || share > most {
		t.Errorf("the cache has %.2f of the budget, want %.2f to %.2f", share, least, most)
	}
}

func TestBudgetMovesToTheCacheInUse(t *testing.T) {
	caches, random := sharing(t, budgetBytes, 10), rand.New(rand.NewPCG(1, 1))
	for _, c := range caches[:2] {
		for range 200_000 {
			use(c, random.IntN(10_000), 1000)
		}
		wantShare(t, c, 0.9, 1.05)
	}
	wantShare(t, caches[0], 0, 0.05)
}

func TestScanTakesNoBudgetFromACacheThatFits(t *testing.T) {
	caches, random := sharing(t, budgetBytes, 2), rand.New(rand.NewPCG(1, 1))
	misses := 0
	for i := range 200_000 {
		use(caches[0], i, 1000)
		if !use(caches[1], random.IntN(2500), 1000) && i >= 100_000 {
			misses++
		}
	}
	if wantShare(t, caches[1], 0.65, 0.75); misses > 3000 {
		t.Errorf("the cache that fits missed %d times in 100,000", misses)
	}
}

func TestValueLargerThanItsShareGetsRoom(t *testing.T) {
	caches := sharing(t, budgetBytes, 10)
	for i := range 10_000 {
		use(caches[0], i, 1000)
	}
	for range 200 {
		if use(caches[1], 0, budgetBytes/8) {
			return
		}
	}
	t.Error("the value was never kept")
}

// One cache's share is large enough for Ristretto at first, and then no longer.
func TestBudgetHoldsUnderConcurrentWriters(t *testing.T) {
	const maxBytes = 12 << 20
	caches := sharing(t, maxBytes, 8)
	for i := range 20_000 {
		use(caches[0], i%5000, 4000)
	}
	var writers sync.WaitGroup
	for i, c := range caches[1:] {
		writers.Go(func() {
			random := rand.New(rand.NewPCG(1, uint64(i)))
			for range 15_000 {
				if key := random.IntN(5000); !use(c, key, int64(key)) && key%7 == 0 {
					c.Delete(key / 7)
				}
			}
		})
	}
	writers.Wait()
	var total int64
	for _, c := range caches {
		if total += c.Stats().Bytes; c.Check() != nil {
			t.Error(c.Check())
		}
	}
	if total > maxBytes*11/10 || total < maxBytes*8/10 {
		t.Errorf("the caches hold %d bytes of a budget of %d", total, maxBytes)
	}
}
