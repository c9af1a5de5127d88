package localcache

import "fmt"

// Check reports whether the index, the segments, Ristretto and the figures of an
// idle cache disagree.
func (c *Cache[K, V]) Check() error {
	inRistretto := map[uint64]*node[K, V]{}
	if c.store != nil {
		c.store.cache.IterValues(func(n *node[K, V]) bool {
			inRistretto[n.hash] = n
			return false
		})
	}
	if c.store == nil && c.budget != nil { // it does without
		for n := range c.segments[probation].all {
			inRistretto[n.hash] = n
		}
	}
	for hash, n := range c.pending {
		if inRistretto[hash] = n; n == nil {
			delete(inRistretto, hash)
		}
	}
	found := Stats{Evictions: c.stats.Evictions}
	for s := range segmentCount {
		before := found.Bytes
		for n := range c.segments[s].all {
			if n.segment != s || c.index.get(n.hash) != n || (inRistretto[n.hash] == n) != (s == probation) {
				return fmt.Errorf("%v does not belong in segment %d", n.key, s)
			}
			if s == probation {
				delete(inRistretto, n.hash)
			}
			found.Entries++
			found.Bytes += n.cost
		}
		if got, want := found.Bytes-before, c.segments[s].bytes; got != want {
			return fmt.Errorf("found %d bytes in segment %d, recorded %d", got, s, want)
		}
	}
	if len(inRistretto) > 0 {
		return fmt.Errorf("%d stray nodes in Ristretto", len(inRistretto))
	}
	indexed := 0
	for range c.index.all() {
		indexed++
	}
	if found != c.stats || indexed != found.Entries {
		return fmt.Errorf("found %+v, and %d entries in the index; recorded %+v", found, indexed, c.stats)
	}
	return nil
}
