// Package localcache is an in-process cache bounded in bytes, built on
// Ristretto.
package localcache

import (
	"fmt"
	"hash/maphash"
	"sync"
	"sync/atomic"
	"unsafe"

	"github.com/dgraph-io/ristretto/v2"
)

// bookkeepingBytes is the heap that an entry takes beside its node.
const bookkeepingBytes = 176

// A node is one entry. Its key, value, hash and cost never change.
type node[K comparable, V any] struct {
	hits  atomic.Uint32 // uses not yet reported to Ristretto, up to maxHits
	key   K
	value V

	hash       uint64
	cost       int64
	prev, next *node[K, V] // neighbours in the window; nil outside it
}

// Stats is a snapshot of a cache's size and history.
type Stats struct {
	Entries   int    // entries held now
	Bytes     int64  // their cost, overhead included
	Evictions uint64 // entries dropped for want of room
}

// A Cache maps keys to values within a budget of bytes. It is safe for
// concurrent use.
type Cache[K comparable, V any] struct {
	seed     maphash.Seed
	maxBytes int64
	index    index[K, V]

	mu      sync.Mutex
	closed  bool
	stats   Stats
	window  window[K, V]
	hand    hand
	pending map[uint64]*node[K, V]
	backlog int64

	settling sync.Mutex
	main     *ristretto.Cache[uint64, *node[K, V]]
	dropped  []*node[K, V]
}

// New returns an empty cache that holds up to maxBytes, overhead included.
func New[K comparable, V any](maxBytes int64) (*Cache[K, V], error) {
	if maxBytes <= 0 {
		return nil, fmt.Errorf("localcache: maxBytes is %d, must be positive", maxBytes)
	}
	c := &Cache[K, V]{seed: maphash.MakeSeed(), maxBytes: maxBytes, pending: map[uint64]*node[K, V]{}}
	c.index.reset()
	c.window.target = maxBytes / 5
	return c, nil
}

// hash is never zero, which the index keeps for free slots.
func (c *Cache[K, V]) hash(key K) uint64 {
	return maphash.Comparable(c.seed, key) | 1
}

// Get returns the value for key, or nil. The result points at the stored copy,
// which never changes and which the caller must not change. Get takes no lock
// and does not allocate.
func (c *Cache[K, V]) Get(key K) *V {
	n := c.index.get(c.hash(key))
	if n == nil || n.key != key {
		return nil
	}
	if hits := n.hits.Load(); hits < maxHits {
		n.hits.Store(hits + 1)
	}
	return &n.value
}

// Peek is like Get, but does not count as a use of the entry.
func (c *Cache[K, V]) Peek(key K) *V {
	n := c.index.get(c.hash(key))
	if n == nil || n.key != key {
		return nil
	}
	return &n.value
}

// Set stores a copy of value, visible at once. extraBytes is the heap behind
// key and value; the cache adds their own size and its overhead. An entry
// larger than the cache is not stored, and removes the key's old value.
func (c *Cache[K, V]) Set(key K, value V, extraBytes int64) {
	n := &node[K, V]{key: key, value: value, hash: c.hash(key)}
	overhead := int64(unsafe.Sizeof(*n)) + bookkeepingBytes
	if extraBytes > c.maxBytes-overhead {
		c.Delete(key)
		return
	}
	n.cost = overhead + max(extraBytes, 0)
	c.mu.Lock()
	defer c.unlock(n)
	if !c.closed {
		c.swap(c.index.get(n.hash), n)
	}
}

// Delete removes key. No Get that begins later returns the removed value.
func (c *Cache[K, V]) Delete(key K) {
	hash := c.hash(key)
	c.mu.Lock()
	defer c.unlock(nil)
	if n := c.index.get(hash); n != nil {
		c.remove(n)
	}
}

// DeleteFunc removes the entries for which del returns true. It holds no lock
// while del runs, and may skip entries that are set meanwhile.
func (c *Cache[K, V]) DeleteFunc(del func(K, *V) bool) {
	for n := range c.index.all() {
		if del(n.key, &n.value) {
			c.mu.Lock()
			if c.index.get(n.hash) == n {
				c.remove(n)
			}
			c.unlock(nil)
		}
	}
}

// Stats returns the current figures.
func (c *Cache[K, V]) Stats() Stats {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.stats
}

// Close releases the cache's memory and goroutines. Afterwards Get misses and
// Set does nothing. It is safe to call at any time, and more than once.
func (c *Cache[K, V]) Close() {
	c.settling.Lock()
	defer c.settling.Unlock()
	c.mu.Lock()
	c.closed = true
	c.index.reset()
	c.window, c.pending, c.backlog = window[K, V]{}, nil, 0
	c.stats = Stats{Evictions: c.stats.Evictions}
	c.mu.Unlock()
	c.main.Close()
	c.main, c.dropped = nil, nil
}
