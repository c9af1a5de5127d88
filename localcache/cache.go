package localcache

import (
	"fmt"
	"hash/maphash"
	"slices"
	"sync"
	"sync/atomic"
	"unsafe"
)

// bookkeepingBytes is the mean heap that an entry of a full cache takes beside
// its node: the index, Ristretto's maps and frequency sketch, and the history.
const bookkeepingBytes = 104

// A node is one entry. Replacing a value makes a new node. What a hit reads
// comes first.
type node[K comparable, V any] struct {
	hash     uint64
	hits     atomic.Uint32 // uses not yet reported to Ristretto, up to maxHits
	segment  segment       // under Cache.mu
	repeated bool          // the key was set or used more than once; under Cache.mu
	proven   bool          // the key has been in the protected segment; under Cache.mu
	key      K
	value    V

	cost       int64
	prev, next *node[K, V] // neighbours in its segment, nil once removed; under Cache.mu
}

// Stats is a snapshot of a cache's figures.
type Stats struct {
	Entries   int    // entries held now
	Bytes     int64  // their cost, overhead included
	Evictions uint64 // entries dropped for want of room
}

// A Cache maps keys to values within a budget of bytes. It is safe for
// concurrent use.
type Cache[K comparable, V any] struct {
	seed     maphash.Seed
	overhead int64       // an entry's cost before its extra bytes
	budget   *Budget     // nil unless the cache shares its memory
	index    index[K, V] // written under mu

	// settling is held by the one writer that deals with Ristretto. It is
	// taken before mu.
	settling sync.Mutex
	store    *store[K, V] // nil until the first entry is put on probation

	// mu is never held while Ristretto or the caller's code runs.
	mu       sync.Mutex
	closed   bool
	maxBytes int64
	losses   *losses
	stats    Stats
	segments [segmentCount]queue[K, V]
	history  history
	uses     []uint64               // hashes to report to Ristretto, up to maxUses
	pending  map[uint64]*node[K, V] // changes to send to Ristretto; nil deletes
	backlog  int64                  // cost of the old nodes that Ristretto holds until then
}

// New returns an empty cache that holds up to maxBytes, overhead included.
// Call Close when done with it.
func New[K comparable, V any](maxBytes int64) (*Cache[K, V], error) {
	if err := checkSize(maxBytes); err != nil {
		return nil, err
	}
	return newCache[K, V](maxBytes), nil
}

func checkSize(maxBytes int64) error {
	if maxBytes <= 0 {
		return fmt.Errorf("localcache: maxBytes is %d, must be positive", maxBytes)
	}
	return nil
}

func newCache[K comparable, V any](maxBytes int64) *Cache[K, V] {
	// A grown slice's capacity shows how the allocator rounds a node's size.
	nodeBytes := cap(slices.Grow([]byte(nil), int(unsafe.Sizeof(node[K, V]{}))))
	c := &Cache[K, V]{
		seed:     maphash.MakeSeed(),
		maxBytes: maxBytes,
		overhead: int64(nodeBytes) + bookkeepingBytes,
		history:  newHistory(maxBytes),
		pending:  map[uint64]*node[K, V]{},
	}
	c.index.reset()
	return c
}

// hash identifies key to the index and to Ristretto. To writers, keys with one
// hash are one key, and each displaces the other. Readers compare the keys.
func (c *Cache[K, V]) hash(key K) uint64 {
	return maphash.Comparable(c.seed, key)
}

// Get returns the value for key, or nil. The result points at the stored copy,
// which never changes and which the caller must not change.
func (c *Cache[K, V]) Get(key K) *V {
	hash := c.hash(key)
	n, _, _ := c.index.table(hash).find(hash) // index.get is too large to be inlined
	if n == nil || n.key != key {
		return nil
	}
	// Racing readers may lose a count. A hot entry is saturated, so cores share
	// its cache line without writing to it.
	if hits := n.hits.Load(); hits < maxHits {
		n.hits.Store(hits + 1)
	}
	return &n.value
}

// Peek is like Get, but does not count as a use of the entry.
func (c *Cache[K, V]) Peek(key K) *V {
	if n := c.peek(key); n != nil {
		return &n.value
	}
	return nil
}

// Cost returns the bytes that key's entry is charged, or 0 if there is none. It does not count as a use.
func (c *Cache[K, V]) Cost(key K) int64 {
	if n := c.peek(key); n != nil {
		return n.cost
	}
	return 0
}

func (c *Cache[K, V]) peek(key K) *node[K, V] {
	if n := c.index.get(c.hash(key)); n != nil && n.key == key {
		return n
	}
	return nil
}

// Set stores a copy of value, visible at once. extraBytes is the heap behind
// key and value; the cache adds their own size and its overhead. Replacing a
// value keeps the key's standing against eviction. An entry larger than the
// cache is not stored, and removes the key's old value.
func (c *Cache[K, V]) Set(key K, value V, extraBytes int64) {
	const most = 1 << 60 // keeps sums of costs from overflowing
	n := &node[K, V]{hash: c.hash(key), cost: c.overhead + min(max(extraBytes, 0), most), key: key, value: value}
	c.mu.Lock()
	switch {
	case c.closed:
	case n.cost > c.maxBytes:
		c.removeHash(n.hash)
		c.losses.arrive(n.hash)
		c.losses.add(n.hash, n.cost, c.stats.Entries)
	default:
		c.insert(n)
	}
	c.unlockAndSettle(n)
	if c.budget != nil {
		c.budget.wrote(n.cost)
	}
}

// Delete removes key. No Get that begins later returns the removed value.
func (c *Cache[K, V]) Delete(key K) {
	hash := c.hash(key)
	c.mu.Lock()
	c.removeHash(hash)
	c.unlockAndSettle(nil)
}

func (c *Cache[K, V]) removeHash(hash uint64) {
	if n := c.index.get(hash); n != nil {
		c.remove(n)
	}
}

// DeleteFunc removes the entries for which del returns true. It holds no lock
// while del runs, and may pass over entries that are set meanwhile.
func (c *Cache[K, V]) DeleteFunc(del func(K, *V) bool) {
	for n := range c.index.all() {
		if del(n.key, &n.value) {
			c.mu.Lock()
			if n.held() {
				c.remove(n)
			}
			c.unlockAndSettle(nil)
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
	if c.budget != nil {
		c.budget.leave(c)
	}
	c.settling.Lock()
	defer c.settling.Unlock()
	c.store.close()
	c.store = nil

	c.mu.Lock()
	defer c.mu.Unlock()
	c.closed = true
	c.index.reset()
	for i := range c.segments {
		for q := &c.segments[i]; q.oldest != nil; {
			q.remove(q.oldest)
		}
	}
	c.history, c.uses, c.pending, c.backlog = history{}, nil, nil, 0
	c.stats = Stats{Evictions: c.stats.Evictions}
}

// held reports whether n is still its key's node. The caller holds Cache.mu.
func (n *node[K, V]) held() bool { return n.next != nil }

// insert makes n visible, in the place of its key's old node if there is one.
func (c *Cache[K, V]) insert(n *node[K, V]) {
	c.stats.Entries++
	c.stats.Bytes += n.cost
	old := c.index.put(n)
	if old == nil {
		n.segment, n.repeated = window, c.history.arrive(n.hash, n.cost)
		c.segments[window].push(n)
		c.losses.arrive(n.hash)
		return
	}
	n.hits.Store(old.hits.Load())
	n.segment, n.repeated, n.proven = old.segment, true, old.proven
	c.segments[old.segment].replace(old, n)
	c.retire(old, n)
}

func (c *Cache[K, V]) remove(n *node[K, V]) {
	c.index.remove(n)
	c.segments[n.segment].remove(n)
	c.retire(n, nil)
}

// retire takes old off the books. If Ristretto has it, the next batch swaps it
// for successor, which may be nil.
func (c *Cache[K, V]) retire(old, successor *node[K, V]) {
	c.stats.Entries--
	c.stats.Bytes -= old.cost
	if old.segment == probation {
		c.pending[old.hash] = successor
		c.backlog += old.cost
	}
}

// move puts n at the back of a segment. It does not tell Ristretto.
func (c *Cache[K, V]) move(n *node[K, V], to segment) {
	c.segments[n.segment].remove(n)
	n.segment, n.proven = to, n.proven || to == protected
	c.segments[to].push(n)
}
