package localcache_test

import (
	"math/rand/v2"
	"testing"

	"example.com/layercache/localcache"
)

func TestModel(t *testing.T) {
	c, _ := localcache.New[int, int](100_000)
	defer c.Close()
	rng, model := rand.New(rand.NewPCG(1, 1)), map[int]int{}
	for i := range 100_000 {
		key := rng.IntN(1000)
		switch rng.IntN(4) {
		case 0:
			c.Delete(key)
			delete(model, key)
		case 1:
			c.Set(key, i, rng.Int64N(500))
			model[key] = i
		}
		if want, ok := model[key]; c.Get(key) != nil && (!ok || *c.Get(key) != want) {
			t.Fatalf("step %d: stale value", i)
		}
		if s := c.Stats(); s.Bytes > 100_000 {
			t.Fatalf("step %d: %+v", i, s)
		}
	}
}
