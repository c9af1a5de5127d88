package localcache

import "github.com/dgraph-io/ristretto/v2"

const (
	maxHits   = 3
	batchSize = 64
)

func (c *Cache[K, V]) swap(old, n *node[K, V]) {
	c.index.put(n.hash, n)
	c.stats.Entries++
	c.stats.Bytes += n.cost
	if old == nil {
		c.window.insert(n, nil)
		return
	}
	n.hits.Store(old.hits.Load())
	if old.next != nil {
		c.window.insert(n, old)
	}
	c.release(old, n)
}

func (c *Cache[K, V]) remove(n *node[K, V]) {
	c.index.put(n.hash, nil)
	c.release(n, nil)
}

func (c *Cache[K, V]) release(old, successor *node[K, V]) {
	c.stats.Entries--
	c.stats.Bytes -= old.cost
	if old.next != nil {
		c.window.remove(old)
		return
	}
	c.pending[old.hash] = successor
	c.backlog += old.cost
}

func (c *Cache[K, V]) unlock(keep *node[K, V]) {
	step := min(c.maxBytes/128, batchSize*c.stats.Bytes/int64(max(c.stats.Entries, 1)))
	due := c.window.bytes > c.window.target+step || c.stats.Bytes > c.maxBytes || c.backlog > step
	late := c.stats.Bytes+c.backlog-c.maxBytes > c.maxBytes/16
	c.mu.Unlock()
	if late {
		c.settling.Lock()
	} else if !due || !c.settling.TryLock() {
		return
	}
	defer c.settling.Unlock()
	c.settle(keep, step)
}

func (c *Cache[K, V]) settle(keep *node[K, V], step int64) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.closed {
		return
	}
	if c.main == nil {
		drop := func(item *ristretto.Item[*node[K, V]]) { c.dropped = append(c.dropped, item.Value) }
		c.main, _ = ristretto.NewCache(&ristretto.Config[uint64, *node[K, V]]{
			NumCounters: 50 * int64(max(c.stats.Entries, 20)), MaxCost: c.maxBytes, BufferItems: 64,
			IgnoreInternalCost: true, OnEvict: drop, OnReject: drop,
		})
	}
	for c.window.bytes > c.window.target && c.window.oldest != keep && len(c.pending) < 1024 {
		n := c.window.oldest
		c.window.remove(n)
		c.pending[n.hash] = n
		c.main.Get(n.hash)
		for _, m := range [...]*node[K, V]{n, c.index.next(&c.hand)} {
			for range m.hits.Swap(0) {
				c.main.Get(m.hash)
			}
		}
	}
	batch := c.pending
	c.pending, c.backlog = map[uint64]*node[K, V]{}, 0
	c.main.UpdateMaxCost(c.maxBytes - c.window.target - step)
	excess := c.stats.Bytes
	c.mu.Unlock()
	for hash, n := range batch {
		if n == nil {
			c.main.Del(hash)
			continue
		}
		for !c.main.Set(hash, n, n.cost) {
			c.main.Wait()
		}
	}
	c.main.Wait()
	c.mu.Lock()
	excess -= c.maxBytes
	evict := func(n *node[K, V]) {
		excess -= n.cost
		c.stats.Evictions++
		c.remove(n)
	}
	for _, n := range c.dropped {
		if n != nil && c.index.get(n.hash) == n {
			evict(n)
			delete(c.pending, n.hash)
			c.backlog -= n.cost
		}
	}
	clear(c.dropped)
	c.dropped = c.dropped[:0]
	for excess > 0 && c.stats.Bytes > c.maxBytes {
		if n := c.index.next(&c.hand); n != keep {
			evict(n)
		}
	}
}
