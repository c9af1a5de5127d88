package layered

import (
	"example.com/layercache/internal/coherence"
	"example.com/layercache/internal/flight"
)

// A watcher carries out, in one cache, the invalidations that its view applies.
type watcher[K comparable, V any] struct{ cache *Cache[K, V] }

// Drop implements [coherence.Watcher]. A Set or a Refresh that has stored version n
// voids the versions up to n-1, so an entry of exactly the next version is spared.
func (w watcher[K, V]) Drop(void coherence.Key) {
	c := w.cache
	key, ok := c.keys.Decode(void.ID)
	if !ok { // from a release with another key type
		return
	}
	c.bloom.add(key)
	c.flights.With(void.ID, func(lock *flight.Key[*miss[K, V]]) {
		if e := c.local.Peek(key); e != nil && (!e.confirmed || void.Version == 0 || e.version != void.Version+1) {
			c.local.Delete(key)
		}
		c.voidAll(lock)
	})
}

// Flush implements [coherence.Watcher].
func (w watcher[K, V]) Flush() {
	c := w.cache
	c.bloom.rebuild()
	c.flights.Each(c.voidAll)
	c.flushed.Notify()
}

// voidAll voids a key's flights. The key's mutex is held.
func (c *Cache[K, V]) voidAll(lock *flight.Key[*miss[K, V]]) {
	for m := range lock.Flights {
		m.Void()
		m.wake()
	}
	// Singleflight's leader may have its answer already, and no flight listed.
	c.forget(lock)
}

// void keeps a flight's result out of L1, and later readers away from the flight.
// The key's mutex is held.
func (c *Cache[K, V]) void(m *miss[K, V]) {
	m.Void()
	for other := range m.lock.Flights {
		other.wake() // a Refresh may be waiting for its turn
	}
	c.forget(m.lock)
}

func (c *Cache[K, V]) forget(lock *flight.Key[*miss[K, V]]) {
	c.gets.Forget(lock.ID)
	c.peeks.Forget(lock.ID)
}
