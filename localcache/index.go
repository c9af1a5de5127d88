package localcache

import (
	"iter"
	"math/bits"
	"sync/atomic"
)

const (
	// shardCount splits the index so that a resize copies a small part of it.
	shardCount = 64
	// bucketSlots makes a bucket 64 bytes, the size of a cache line.
	bucketSlots = 7
	// A table doubles at maxLoad nodes per bucket, and halves below minLoad.
	minLoad, maxLoad = 1, 5

	// These have the lowest and the highest bit of each slot's byte of a summary.
	lowBits, highBits = 0x01010101010101, 0x80808080808080
	// The summary's last byte counts overflows. It stays at maxOverflow once there.
	overflowShift, maxOverflow = 8 * bucketSlots, 0xff
)

// A bucket holds a few nodes, and a summary that lets a lookup pass over most
// of them unread. The summary has a byte for each slot: zero if the slot is
// free, or else the fingerprint of its node's hash. Its last byte counts the
// nodes that found this bucket full and went on to a later one, so a lookup
// stops at the first bucket where that is zero, and removal leaves no tombstone.
type bucket[K comparable, V any] struct {
	summary atomic.Uint64
	slots   [bucketSlots]atomic.Pointer[node[K, V]]
}

// A table is a hash table whose number of buckets is a power of two.
type table[K comparable, V any] struct {
	buckets []bucket[K, V]
}

// An index maps hashes to nodes. Readers take no lock; writers take turns.
type index[K comparable, V any] struct {
	tables [shardCount]atomic.Pointer[table[K, V]]
	_      [64]byte        // keeps writers off the cache lines that readers use
	counts [shardCount]int // of each table's nodes
}

// fingerprint is seven bits of hash, and a high bit to tell it from a free slot.
func fingerprint(hash uint64) uint64 { return hash>>8&0x7f | 0x80 }

// bucket returns the bucket so many steps after the first choice for hash.
func (t *table[K, V]) bucket(hash uint64, step int) *bucket[K, V] {
	return &t.buckets[(int(hash>>32)+step)&(len(t.buckets)-1)]
}

// find returns the node with this hash, and its step and slot. The node is nil
// if there is none.
func (t *table[K, V]) find(hash uint64) (n *node[K, V], step, slot int) {
	for step := range t.buckets {
		b := t.bucket(hash, step)
		summary := b.summary.Load()
		// Bytes that equal the fingerprint become zero, and borrow when one is subtracted.
		diff := summary ^ fingerprint(hash)*lowBits
		for matches := (diff - lowBits) &^ diff & highBits; matches != 0; matches &= matches - 1 {
			slot := bits.TrailingZeros64(matches) / 8
			if n := b.slots[slot].Load(); n != nil && n.hash == hash {
				return n, step, slot
			}
		}
		if summary>>overflowShift == 0 {
			break
		}
	}
	return nil, 0, 0
}

// add stores n, whose hash t must lack, in the first bucket with a free slot.
func (t *table[K, V]) add(n *node[K, V]) {
	for step := 0; ; step++ {
		b := t.bucket(n.hash, step)
		summary := b.summary.Load()
		if free := ^summary & highBits; free != 0 {
			slot := bits.TrailingZeros64(free) / 8
			b.slots[slot].Store(n)
			b.summary.Store(summary | fingerprint(n.hash)<<(8*slot))
			return
		}
		if summary>>overflowShift < maxOverflow {
			b.summary.Store(summary + 1<<overflowShift)
		}
	}
}

// remove undoes add.
func (t *table[K, V]) remove(n *node[K, V]) {
	_, steps, slot := t.find(n.hash)
	b := t.bucket(n.hash, steps)
	b.slots[slot].Store(nil)
	b.summary.Store(b.summary.Load() &^ (0xff << (8 * slot)))
	for step := range steps {
		passed := &t.bucket(n.hash, step).summary
		if summary := passed.Load(); summary>>overflowShift < maxOverflow {
			passed.Store(summary - 1<<overflowShift)
		}
	}
}

func (t *table[K, V]) all(yield func(*node[K, V]) bool) {
	for i := range t.buckets {
		for slot := range bucketSlots {
			if n := t.buckets[i].slots[slot].Load(); n != nil && !yield(n) {
				return
			}
		}
	}
}

// reset empties the index.
func (x *index[K, V]) reset() {
	for shard := range shardCount {
		x.tables[shard].Store(&table[K, V]{buckets: make([]bucket[K, V], 1)})
		x.counts[shard] = 0
	}
}

func (x *index[K, V]) table(hash uint64) *table[K, V] { return x.tables[hash%shardCount].Load() }

// get returns the node with this hash, or nil.
func (x *index[K, V]) get(hash uint64) *node[K, V] {
	n, _, _ := x.table(hash).find(hash)
	return n
}

// put stores n, and returns the node with the same hash that it replaced, if any.
func (x *index[K, V]) put(n *node[K, V]) *node[K, V] {
	t := x.table(n.hash)
	old, step, slot := t.find(n.hash)
	if old != nil {
		t.bucket(n.hash, step).slots[slot].Store(n)
		return old
	}
	t.add(n)
	x.recount(n.hash%shardCount, +1)
	return nil
}

// remove takes out n, which must be in the index.
func (x *index[K, V]) remove(n *node[K, V]) {
	x.table(n.hash).remove(n)
	x.recount(n.hash%shardCount, -1)
}

// recount notes a change in a shard's number of nodes, and resizes its table if
// need be. Readers that already have the old table finish their lookups there.
func (x *index[K, V]) recount(shard uint64, change int) {
	x.counts[shard] += change
	old := x.tables[shard].Load()
	size := len(old.buckets)
	switch count := x.counts[shard]; {
	case count > maxLoad*size:
		size *= 2
	case count < minLoad*size && size > 1:
		size /= 2
	default:
		return
	}
	resized := &table[K, V]{buckets: make([]bucket[K, V], size)}
	for n := range old.all {
		resized.add(n)
	}
	x.tables[shard].Store(resized)
}

// all yields at least the nodes that stay in the index throughout.
func (x *index[K, V]) all() iter.Seq[*node[K, V]] {
	return func(yield func(*node[K, V]) bool) {
		for shard := range shardCount {
			for n := range x.tables[shard].Load().all {
				if !yield(n) {
					return
				}
			}
		}
	}
}
