package localcache

import (
	"math"
	"runtime"
	"slices"

	"github.com/dgraph-io/ristretto/v2"
)

const (
	// countersPerEntry sizes Ristretto's frequency sketch, before rounding.
	countersPerEntry = 10
	// The first entries of capacity get extra counters, which cost little in
	// all and raise a small cache's hit ratio by about half a point.
	firstEntries, extraCounters = 512, 24
	// usesPerBuffer is how many uses Ristretto gathers before it counts them.
	usesPerBuffer = 128
	// maxUses is what one batch may report: Ristretto queues three buffers and
	// drops the rest.
	maxUses = 3 * usesPerBuffer
)

// A store makes Ristretto synchronous, for one goroutine at a time.
type store[K comparable, V any] struct {
	cache *ristretto.Cache[uint64, *node[K, V]]

	// The last batch's verdicts. Ristretto's goroutine writes them during apply.
	rejected, evicted []*node[K, V]
}

// numCounters sizes the sketch for so many entries. Ristretto rounds both the
// sketch and the Bloom filter before it up to a power of two, and 13/16 of one
// is about the most that does not double the filter. The result is also how many
// uses pass before Ristretto halves the counts.
func numCounters(capacity int) int64 {
	wanted := capacity*countersPerEntry + min(capacity, firstEntries)*extraCounters
	nearestPower := math.Exp2(math.Round(math.Log2(float64(wanted))))
	return int64(nearestPower) / 16 * 13
}

func newStore[K comparable, V any](capacity int) *store[K, V] {
	collect := func(list *[]*node[K, V]) func(*ristretto.Item[*node[K, V]]) {
		return func(item *ristretto.Item[*node[K, V]]) {
			if item.Value != nil {
				*list = append(*list, item.Value)
			}
		}
	}
	s := new(store[K, V])
	var err error
	s.cache, err = ristretto.NewCache(&ristretto.Config[uint64, *node[K, V]]{
		NumCounters:        numCounters(capacity),
		MaxCost:            1, // each batch brings its own
		BufferItems:        usesPerBuffer,
		IgnoreInternalCost: true,
		OnReject:           collect(&s.rejected),
		OnEvict:            collect(&s.evicted),
	})
	if err != nil {
		panic(err) // NewCache refuses only sizes below one
	}
	runtime.Gosched() // on a single core, uses are dropped until its goroutines start
	return s
}

// apply sets or, for a nil node, deletes each hash in batch, and reports uses.
// It returns the nodes that Ristretto gave up to stay within maxBytes.
func (s *store[K, V]) apply(batch map[uint64]*node[K, V], uses []uint64, maxBytes int64) (rejected, evicted []*node[K, V]) {
	s.cache.UpdateMaxCost(maxBytes)
	for hash, n := range batch {
		if n == nil {
			s.cache.Del(hash)
			continue
		}
		for !s.cache.Set(hash, n, n.cost) { // the queue is full
			s.cache.Wait()
		}
	}
	// The goroutine woken last runs first. Were the uses reported before the
	// batch, the one that counts them would starve on a single core.
	for _, hash := range uses {
		s.cache.Get(hash)
	}
	s.cache.Wait()
	rejected, evicted, s.rejected, s.evicted = s.rejected, s.evicted, nil, nil
	// A node can be evicted early in the batch and admitted again later in it.
	return rejected, slices.DeleteFunc(evicted, func(n *node[K, V]) bool {
		_, present := s.cache.GetTTL(n.hash) // unlike Get, this counts no use
		return present
	})
}

func (s *store[K, V]) close() {
	if s != nil {
		s.cache.Close()
	}
}
