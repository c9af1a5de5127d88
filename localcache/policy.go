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
	// overrunDivisor gives the part of the budget by which writers may outrun
	// Ristretto before they wait for it.
	overrunDivisor = 16
	// minCapacity is the fewest entries that the sketch and history are sized for.
	minCapacity = 128
	// They are rebuilt when the capacity has grown or shrunk by these factors.
	regrowAt, reshrinkAt = 2, 4
)

// batchBytes is the room that a round frees for the writes before the next.
func (c *Cache[K, V]) batchBytes() int64 {
	meanCost := c.stats.Bytes / int64(max(c.stats.Entries, 1))
	return min(batchEntries*meanCost, c.maxBytes/batchesPerCache)
}

// unlockAndSettle ends a write. It releases mu and, if a batch is due and no
// other writer is at it, settles. fresh is the node just set, if any.
func (c *Cache[K, V]) unlockAndSettle(fresh *node[K, V]) {
	batch, excess := c.batchBytes(), c.stats.Bytes-c.maxBytes
	due := excess > 0 || c.backlog > batch || c.window.due(c.window.target+2*batch) != nil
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
	c.sizeStore()
	owed := c.stats.Bytes - c.maxBytes
	for first := true; first || owed > 0 && c.stats.Bytes > c.maxBytes; first = false {
		r := round[K, V]{Cache: c, fresh: fresh, headroom: c.batchBytes(), reprieves: roundEntries}
		if !r.drainWindow() {
			r.forceRoom()
		}
		r.exchange(first)
		owed -= r.freed
	}
}

// sizeStore starts Ristretto, and starts it afresh when the mean entry has
// changed so much that the sketch, which cannot be resized, no longer fits.
// It releases mu meanwhile.
func (c *Cache[K, V]) sizeStore() {
	filled := max(float64(c.stats.Bytes)/float64(c.maxBytes), startWindow/100.0)
	capacity := max(int(float64(c.stats.Entries)/filled), minCapacity)
	if m := c.main; m != nil && (filled < 0.5 || capacity < m.capacity*regrowAt && capacity > m.capacity/reshrinkAt) {
		return
	}
	c.window.resetHistory(capacity)
	c.mu.Unlock()
	defer c.mu.Lock()
	old := c.main
	c.main = newStore[K, V](capacity)
	if old == nil {
		return
	}
	old.close()
	// The old store's entries reach the new one through the window.
	for n := range c.index.all() {
		c.mu.Lock()
		if c.holds(n) && !n.inWindow() {
			delete(c.pending, n.hash)
			n.repeated = true
			c.window.push(n)
		}
		c.mu.Unlock()
	}
}

// A round is one bounded step of settle, with both of the cache's locks held.
type round[K comparable, V any] struct {
	*Cache[K, V]
	fresh     *node[K, V] // never evicted
	headroom  int64       // bytes to leave free
	reprieves int         // how many more entries a recent hit may save
	offered   []uint64    // hashes that left the window for Ristretto
	freed     int64       // bytes evicted
}

// drainWindow moves the window's surplus out, and reports whether it had any.
func (r *round[K, V]) drainWindow() bool {
	w := &r.window
	goal := min(w.target, w.bytes-(r.stats.Bytes+r.headroom-r.maxBytes))
	moved := 0
	for n := w.due(goal); n != nil && moved < roundEntries; n = w.due(goal) {
		if r.spares(n) {
			w.remove(n)
			r.requeue(n)
			continue
		}
		moved++
		mainIsFull := r.stats.Bytes-w.bytes+n.cost > r.maxBytes-w.target-r.headroom
		if mainIsFull && !n.repeated && n.hits.Load() == 0 {
			// The rows of Ristretto's sketch all collide together, so it would
			// admit, and keep, any stray key that shares a hot key's counter.
			r.report(n.hash, 1)
			w.rejected.add(n.hash)
			r.evict(n)
		} else {
			w.remove(n)
			r.pending[n.hash] = n
			r.offered = append(r.offered, n.hash)
		}
		// Ristretto hears of hits on its own entries as the hand passes them.
		if m := r.index.next(&r.hand); !m.inWindow() {
			r.reportHits(m)
		}
	}
	return moved > 0
}

// forceRoom evicts at the hand, for when the window has nothing to give.
func (r *round[K, V]) forceRoom() {
	for evicted := 0; evicted < roundEntries && r.stats.Bytes > r.maxBytes; {
		if n := r.index.next(&r.hand); !r.spares(n) {
			r.evict(n)
			evicted++
		}
	}
}

// exchange sends Ristretto the pending changes, releasing mu meanwhile, and
// carries out its verdicts. With lenient, a victim that has been hit since the
// last report returns to the window, for Ristretto judged it on old counts.
func (r *round[K, V]) exchange(lenient bool) {
	batch, uses := r.pending, r.uses
	r.backlog = 0
	if len(batch) == 0 {
		r.mu.Unlock() // lets other writers in between rounds
		r.mu.Lock()
		return
	}
	r.pending = make(map[uint64]*node[K, V], min(len(batch), batchEntries))
	room := r.maxBytes - max(r.window.target, r.window.bytes) - r.headroom
	r.mu.Unlock()
	rejected, evicted := r.main.apply(batch, uses, room)
	r.mu.Lock()

	// The miss that brought a key in counts only after the verdict on it.
	// Ristretto admits on a tie, so a loop would otherwise churn the store.
	r.uses = uses[:0]
	for _, hash := range r.offered {
		r.report(hash, 1)
	}
	for _, n := range rejected {
		r.takeBack(n, r.window.rejected, false)
	}
	for _, n := range evicted {
		r.takeBack(n, r.window.evicted, lenient)
	}
}

// takeBack deals with a node that Ristretto gave up.
func (r *round[K, V]) takeBack(n *node[K, V], ghosts history, lenient bool) {
	if !r.holds(n) {
		return // replaced or deleted meanwhile, which is pending
	}
	spared := n == r.fresh || lenient && r.spares(n)
	r.requeue(n) // even to evict it: from the window, Ristretto need not be told
	if !spared {
		ghosts.add(n.hash)
		r.evict(n)
	}
}

// spares reports whether n escapes for now, and spends a reprieve if need be.
func (r *round[K, V]) spares(n *node[K, V]) bool {
	if n == r.fresh {
		return true
	}
	if r.reprieves == 0 || n.hits.Load() == 0 {
		return false
	}
	r.reprieves--
	return true
}

// requeue puts n at the back of the window.
func (r *round[K, V]) requeue(n *node[K, V]) {
	r.reportHits(n)
	r.window.push(n)
}

func (r *round[K, V]) evict(n *node[K, V]) {
	r.remove(n)
	r.freed += n.cost
	r.stats.Evictions++
}

func (r *round[K, V]) reportHits(n *node[K, V]) {
	if n.hits.Load() > 0 {
		n.repeated = true
		r.report(n.hash, int(n.hits.Swap(0)))
	}
}

func (r *round[K, V]) report(hash uint64, times int) {
	for range min(times, maxUses-len(r.uses)) {
		r.uses = append(r.uses, hash)
	}
}
