// Package keylock is a reference-counted map of per-key mutexes. A key takes
// memory only while someone has it pinned.
package keylock

import (
	"hash/maphash"
	"sync"
)

// shards keeps goroutines that pin different keys from meeting.
const shards = 32

var seed = maphash.MakeSeed()

// A Lock is one key's mutex and the state that it guards.
type Lock[S any] struct {
	sync.Mutex
	State S

	key   string
	shard *shard[S]
	pins  int // guarded by shard.mu
}

// A Map holds the Locks in use. The zero Map is empty.
type Map[S any] struct {
	shards [shards]shard[S]
}

type shard[S any] struct {
	mu    sync.Mutex
	locks map[string]*Lock[S]
	_     [48]byte // one shard per cache line
}

// Pin returns key's Lock, unlocked. It stays the key's Lock until Unpin.
func (m *Map[S]) Pin(key string) *Lock[S] {
	s := &m.shards[maphash.String(seed, key)%shards]
	s.mu.Lock()
	defer s.mu.Unlock()
	l := s.locks[key]
	if l == nil {
		if s.locks == nil {
			s.locks = map[string]*Lock[S]{}
		}
		l = &Lock[S]{key: key, shard: s}
		s.locks[key] = l
	}
	l.pins++
	return l
}

// Unpin undoes one Pin.
func (l *Lock[S]) Unpin() {
	l.shard.mu.Lock()
	defer l.shard.mu.Unlock()
	if l.pins--; l.pins == 0 {
		delete(l.shard.locks, l.key)
	}
}

// With calls f with key's mutex held.
func (m *Map[S]) With(key string, f func(*Lock[S])) {
	l := m.Pin(key)
	defer l.Unpin()
	l.Lock()
	defer l.Unlock()
	f(l)
}

// Keys returns the keys that are pinned.
func (m *Map[S]) Keys() []string {
	var keys []string
	for i := range m.shards {
		s := &m.shards[i]
		s.mu.Lock()
		for key := range s.locks {
			keys = append(keys, key)
		}
		s.mu.Unlock()
	}
	return keys
}
