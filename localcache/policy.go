package localcache

const (
	// maxHits caps the uses that an entry saves up between reports.
	maxHits = 3
	// batchEntries is how many writes share one wait for Ristretto.
	batchEntries = 64
	// batchesPerCache shrinks a small cache's batch, whose room stands empty.
	batchesPerCache = 128
	// roundEntries bounds the entries moved, and those spared, per hold of mu.
	roundEntries = 256
	// maxSteps bounds a walk along a segment, leaving steps for more than the spared.
	maxSteps = 4 * roundEntries
	// overrunDivisor gives the part of the budget by which writers may outrun
	// Ristretto before they wait for it.
	overrunDivisor = 16
	// probationDivisor gives probation's part of what the window leaves. Only its
	// entries pay for a place in Ristretto's maps, of over 100 bytes each.
	probationDivisor = 5
	// minRivals widens probation for large entries, to hold so many like the one on offer.
	minRivals = 4
	// minCapacity is the fewest entries that the sketch and history are sized for.
	minCapacity = 128
	// They are rebuilt when the capacity has grown or shrunk by these factors.
	regrowAt, reshrinkAt = 2, 4
	// ristrettoShare is the least share of a budget that is worth the half MiB that Ristretto takes.
	ristrettoShare = 8 << 20
)

// batchBytes is the room that a round frees for the writes before the next.
func (c *Cache[K, V]) batchBytes() int64 {
	meanCost := c.stats.Bytes / int64(max(c.stats.Entries, 1))
	return min(batchEntries*meanCost, c.maxBytes/batchesPerCache)
}

// leaver returns the window's oldest entry if the window holds more than goal
// bytes, or else nil. However large, an entry stays until the window's least
// size has queued behind it.
func (c *Cache[K, V]) leaver(goal int64) *node[K, V] {
	w := &c.segments[window]
	if w.oldest == nil || w.bytes <= goal || w.bytes-w.oldest.cost < c.history.floor {
		return nil
	}
	return w.oldest
}

// unlockAndSettle ends a write. It releases mu and, if a batch is due and no
// other writer is at it, settles. fresh is the node just set, if any.
func (c *Cache[K, V]) unlockAndSettle(fresh *node[K, V]) {
	batch, excess := c.batchBytes(), c.stats.Bytes-c.maxBytes
	due := excess > 0 || c.backlog > batch || c.leaver(c.history.target+2*batch) != nil
	overrun := fresh != nil && excess+c.backlog > c.maxBytes/overrunDivisor
	c.mu.Unlock()
	if overrun {
		c.settling.Lock()
	} else if !due || !c.settling.TryLock() {
		return
	}
	defer c.settling.Unlock()
	c.settle(fresh)
}

// settle brings Ristretto up to date and the cache within its budget, without
// evicting fresh. It frees only the excess that it finds at the start, so that
// other writers cannot keep it working.
func (c *Cache[K, V]) settle(fresh *node[K, V]) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.closed {
		return
	}
	owed := c.stats.Bytes - c.maxBytes
	for first := true; first || owed > 0 && c.stats.Bytes > c.maxBytes; first = false {
		if !first {
			c.mu.Unlock() // lets other writers in between rounds
			c.mu.Lock()
		}
		r := round[K, V]{Cache: c, fresh: fresh, headroom: c.batchBytes(), reprieves: roundEntries}
		if !r.drainWindow() {
			r.forceRoom()
		}
		r.demote()
		r.exchange(first)
		owed -= r.freed
	}
}

// sizeStore starts Ristretto, and starts it afresh when the mean entry has
// changed so much that the sketch, which cannot be resized, no longer fits. It ends
// Ristretto in a cache whose share has become too small for it. It releases mu meanwhile.
func (c *Cache[K, V]) sizeStore() {
	filled := float64(c.stats.Bytes) / float64(c.maxBytes)
	capacity, had := max(int(float64(c.stats.Entries)/max(filled, 0.5)), minCapacity), c.history.capacity()
	fits := had > 0 && (filled < 0.5 || capacity < had*regrowAt && capacity > had/reshrinkAt)
	wanted := c.budget == nil || c.maxBytes >= ristrettoShare || c.store != nil && c.maxBytes >= ristrettoShare/2
	if fits && wanted == (c.store != nil) {
		return
	}
	c.history.resize(capacity)
	for n := range c.segments[probation].all {
		c.pending[n.hash] = n
	}
	c.mu.Unlock()
	defer c.mu.Lock()
	c.store.close()
	if c.store = nil; wanted {
		c.store = newStore[K, V](capacity)
	}
}
