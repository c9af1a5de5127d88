package httpcache

import (
	"math/rand/v2"
	"sync/atomic"
)

// A table has room for tableSets*tableWays values, some thousands.
const (
	tableSets = 2048
	tableWays = 4
)

// A table keeps hints by their hash, and may lose any of them to make room for another.
// It takes no lock. It also has no goroutine and so needs no Close, which a cache that is
// closed by its group would never call.
type table[T any] [tableSets][tableWays]atomic.Pointer[row[T]]

type row[T any] struct {
	hash  uint64
	value T
}

// get returns the value for hash, or nil.
func (t *table[T]) get(hash uint64) *T {
	set := &t[hash%tableSets]
	for i := range set {
		if r := set[i].Load(); r != nil && r.hash == hash {
			return &r.value
		}
	}
	return nil
}

// put takes the place of hash's old value, or else a free one, or else any of its set.
func (t *table[T]) put(hash uint64, value T) {
	set := &t[hash%tableSets]
	way := rand.IntN(tableWays)
	for i := range set {
		if r := set[i].Load(); r == nil {
			way = i
		} else if r.hash == hash {
			way = i
			break
		}
	}
	set[way].Store(&row[T]{hash, value})
}

// delete looks at the whole set, since two calls of put at once may each have taken a place.
func (t *table[T]) delete(hash uint64) {
	set := &t[hash%tableSets]
	for i := range set {
		if r := set[i].Load(); r != nil && r.hash == hash {
			set[i].CompareAndSwap(r, nil)
		}
	}
}
