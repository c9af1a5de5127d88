package localcache

import "fmt"

// Check reports whether the index, the window, Ristretto and the figures of an
// idle cache disagree.
func (c *Cache[K, V]) Check() error {
	var entries int
	var bytes, windowBytes int64
	inMain := map[uint64]*node[K, V]{}
	if c.main != nil {
		c.main.cache.IterValues(func(n *node[K, V]) bool {
			inMain[n.hash] = n
			return false
		})
	}
	for hash, n := range c.pending {
		if inMain[hash] = n; n == nil {
			delete(inMain, hash)
		}
	}
	for n := range c.index.all() {
		entries++
		bytes += n.cost
		switch {
		case n.inWindow():
			windowBytes += n.cost
		case inMain[n.hash] == n:
			delete(inMain, n.hash)
		default:
			return fmt.Errorf("%v is in neither the window nor Ristretto", n.key)
		}
	}
	if len(inMain) > 0 {
		return fmt.Errorf("%d stray nodes in Ristretto", len(inMain))
	}
	if entries != c.stats.Entries || bytes != c.stats.Bytes || windowBytes != c.window.bytes {
		return fmt.Errorf("found %d entries, %d bytes, %d in the window; recorded %+v, %d",
			entries, bytes, windowBytes, c.stats, c.window.bytes)
	}
	return nil
}
