package localcache

import (
	"iter"
	"sync/atomic"
)

const (
	// shardCount splits the index so that a rebuild copies a small part of it.
	shardCount = 64
	// slotsPerEntry sizes a rebuilt table, leaving most lookups one probe.
	slotsPerEntry = 5
	// minSlots spares small tables a rebuild every few writes.
	minSlots = 8
)

// A slot is free while its hash is zero. Removal clears only the node, so
// that a reader never loses its way to a later slot.
type slot[K comparable, V any] struct {
	hash atomic.Uint64
	node atomic.Pointer[node[K, V]]
}

// A table is probed linearly and always has a free slot.
type table[K comparable, V any] struct {
	slots      []slot[K, V]
	used, live int // slots with a hash; slots with a node
}

// An index maps hashes to nodes. Readers take no lock; writers take turns.
type index[K comparable, V any] [shardCount]atomic.Pointer[table[K, V]]

// place maps a hash's upper half to a position below size.
func place(hash uint64, size int) int {
	return int(hash >> 32 * uint64(size) >> 32)
}

// probe returns the slot that has hash or, if none does, the free one for it.
func (t *table[K, V]) probe(hash uint64) *slot[K, V] {
	for i := place(hash, len(t.slots)); ; i++ {
		if i == len(t.slots) {
			i = 0
		}
		s := &t.slots[i]
		if h := s.hash.Load(); h == hash || h == 0 {
			return s
		}
	}
}

func (x *index[K, V]) shard(hash uint64) *atomic.Pointer[table[K, V]] {
	return &x[hash%shardCount]
}

// reset empties the index.
func (x *index[K, V]) reset() {
	for i := range x {
		x[i].Store(&table[K, V]{slots: make([]slot[K, V], 1)})
	}
}

// get returns the node with this hash, or nil. A reader racing a writer may
// get another hash's node, so it compares keys.
func (x *index[K, V]) get(hash uint64) *node[K, V] {
	return x.shard(hash).Load().probe(hash).node.Load()
}

// put makes n, which may be nil, the node for hash.
func (x *index[K, V]) put(hash uint64, n *node[K, V]) {
	shard := x.shard(hash)
	t := shard.Load()
	crowded := 5*(t.used+1) > 2*len(t.slots)
	sparse := len(t.slots) > 2*(slotsPerEntry*t.live+minSlots)
	if crowded || sparse {
		t = t.rebuilt()
		shard.Store(t)
	}
	t.put(hash, n)
}

func (t *table[K, V]) put(hash uint64, n *node[K, V]) {
	s := t.probe(hash)
	if n != nil {
		t.live++
	}
	if s.node.Swap(n) != nil {
		t.live--
	}
	if s.hash.Load() == 0 {
		s.hash.Store(hash)
		t.used++
	}
}

// rebuilt returns a copy of t sized for its nodes, without the removed slots.
func (t *table[K, V]) rebuilt() *table[K, V] {
	fresh := &table[K, V]{slots: make([]slot[K, V], slotsPerEntry*t.live+minSlots)}
	for i := range t.slots {
		if n := t.slots[i].node.Load(); n != nil {
			fresh.put(t.slots[i].hash.Load(), n)
		}
	}
	return fresh
}

// all yields at least the nodes that stay in the index throughout.
func (x *index[K, V]) all() iter.Seq[*node[K, V]] {
	return func(yield func(*node[K, V]) bool) {
		for i := range x {
			slots := x[i].Load().slots
			for j := range slots {
				if n := slots[j].node.Load(); n != nil && !yield(n) {
					return
				}
			}
		}
	}
}

// A hand is a position in an endless tour of an index.
type hand struct{ shard, slot int }

// next moves h past the next node and returns it. The index must have one.
func (x *index[K, V]) next(h *hand) *node[K, V] {
	for ; ; *h = (hand{shard: (h.shard + 1) % shardCount}) {
		for slots := x[h.shard].Load().slots; h.slot < len(slots); {
			h.slot++
			if n := slots[h.slot-1].node.Load(); n != nil {
				return n
			}
		}
	}
}
