// Package flight has a cache's per-key mutexes, and the flights that are listed
// under them. A flight is one attempt to answer a key. Readers join it, an
// invalidation voids it, and it lands once. The package does no I/O.
package flight

import (
	"hash/maphash"
	"maps"
	"sync"
	"sync/atomic"
)

const (
	// shards keeps goroutines that pin different keys from meeting.
	shards = 64

	// A shard's map is rebuilt when it has shrunk to this part of its peak, if the
	// peak was above smallShard. Go's maps never give memory back by themselves.
	shrinkTo   = 8
	smallShard = 256
)

var seed = maphash.MakeSeed()

// A Table holds the keys that are in use. T is what the cache attaches to a
// flight. The zero Table is empty.
type Table[T any] struct {
	shards [shards]shard[T]
}

type shard[T any] struct {
	mu    sync.Mutex
	keys  map[string]*Key[T]
	peak  int
	spare *Key[T] // saves the next Pin an allocation
	_     [32]byte
}

// A Key is one key's mutex. It guards the key's flights, and changes to the key's
// entry in L1. It takes memory only while it is pinned.
type Key[T any] struct {
	sync.Mutex
	ID      string
	Readers atomic.Int32 // callers that wait for the key

	newest *Flight[T]
	shard  *shard[T]
	pins   atomic.Int32 // leaves and reaches 0 only under shard.mu
}

// Pin returns id's Key, unlocked. It stays id's Key until Unpin.
func (t *Table[T]) Pin(id string) *Key[T] {
	s := &t.shards[maphash.String(seed, id)%shards]
	s.mu.Lock()
	defer s.mu.Unlock()
	k := s.keys[id]
	if k == nil {
		if k, s.spare = s.spare, nil; k == nil {
			k = &Key[T]{shard: s}
		}
		if s.keys == nil {
			s.keys = map[string]*Key[T]{}
		}
		k.ID, s.keys[id] = id, k
		s.peak = max(s.peak, len(s.keys))
	}
	k.pins.Add(1)
	return k
}

// Repin pins k once more. The caller must have it pinned already.
func (k *Key[T]) Repin() { k.pins.Add(1) }

// Unpin undoes one Pin or Repin. The caller must not use k afterwards.
func (k *Key[T]) Unpin() {
	s := k.shard
	s.mu.Lock()
	defer s.mu.Unlock()
	if k.pins.Add(-1) > 0 {
		return
	}
	delete(s.keys, k.ID)
	k.ID, s.spare = "", k
	if s.peak > smallShard && len(s.keys) < s.peak/shrinkTo {
		s.keys, s.peak = maps.Collect(maps.All(s.keys)), len(s.keys)
	}
}

// With calls f with id's mutex held.
func (t *Table[T]) With(id string, f func(*Key[T])) { t.Pin(id).use(f) }

// Each calls f for every key that is in use, with its mutex held.
func (t *Table[T]) Each(f func(*Key[T])) {
	var keys []*Key[T]
	for i := range t.shards {
		s := &t.shards[i]
		s.mu.Lock()
		for _, k := range s.keys {
			k.Repin()
			keys = append(keys, k)
		}
		s.mu.Unlock()
	}
	for _, k := range keys {
		k.use(f)
	}
}

// use calls f with k's mutex held, and unpins k.
func (k *Key[T]) use(f func(*Key[T])) {
	defer k.Unpin()
	k.Lock()
	defer k.Unlock()
	f(k)
}

// Len returns how many keys are in use.
func (t *Table[T]) Len() (n int) {
	for i := range t.shards {
		s := &t.shards[i]
		s.mu.Lock()
		n += len(s.keys)
		s.mu.Unlock()
	}
	return n
}
