package localcache

// A round is one bounded step of settle, with both of the cache's locks held.
type round[K comparable, V any] struct {
	*Cache[K, V]
	fresh     *node[K, V] // never evicted
	headroom  int64       // bytes to leave free
	reprieves int         // how many more entries a recent hit may save
	largest   int64       // the greatest cost among the entries offered to Ristretto
	offered   []uint64    // their hashes
	freed     int64       // bytes evicted
}

// mainBytes is the room that probation and the protected segment share.
func (r *round[K, V]) mainBytes() int64 { return r.maxBytes - r.history.target - r.headroom }

// protectedBytes is the most that the protected segment should hold.
func (r *round[K, V]) protectedBytes() int64 {
	main := r.mainBytes()
	return main - max(main/probationDivisor, min(r.largest, main/minRivals)*minRivals)
}

// drainWindow moves the window's surplus out, and reports whether it had any.
func (r *round[K, V]) drainWindow() bool {
	w := &r.segments[window]
	goal := min(r.history.target, w.bytes-(r.stats.Bytes+r.headroom-r.maxBytes))
	moved := 0
	for n := r.leaver(goal); n != nil && moved < roundEntries; n = r.leaver(goal) {
		if n.cost > r.mainBytes() && w.bytes <= r.history.target {
			// Ristretto would reject n unjudged, and keep the room that the window is owed.
			break
		}
		if r.spares(n) {
			r.requeue(n, window)
			continue
		}
		moved++
		r.leaveWindow(n)
		r.promote()
	}
	return moved > 0
}

// leaveWindow keeps n if there is plenty of room, drops it if there is none and
// its key was seen only once, and otherwise offers it to Ristretto.
func (r *round[K, V]) leaveWindow(n *node[K, V]) {
	full := r.stats.Bytes-r.segments[window].bytes+n.cost > r.mainBytes()
	switch {
	case !full && r.segments[protected].bytes+n.cost <= r.protectedBytes():
		r.move(n, protected)
	case full && !n.repeated && n.hits.Load() == 0:
		// The rows of Ristretto's sketch all collide together, so it would
		// admit, and keep, any stray key that shares a hot key's counter.
		r.report(n.hash, 1)
		r.history.lose(n.hash, n.proven)
		r.evict(n)
	default:
		r.move(n, probation)
		r.pending[n.hash] = n
		r.offered, r.largest = append(r.offered, n.hash), max(r.largest, n.cost)
	}
}

// promote looks at the next entry on probation, and protects it if it has been hit.
func (r *round[K, V]) promote() {
	q := &r.segments[probation]
	switch n := q.oldest; {
	case n == nil:
	case n.hits.Load() == 0:
		q.oldest = n.next // turns the ring, which puts n at the back
	default:
		r.requeue(n, protected)
		r.pending[n.hash] = nil
	}
}

// demote puts the protected segment's surplus on probation, passing over
// entries that have been hit since it last looked at them.
func (r *round[K, V]) demote() {
	q := &r.segments[protected]
	for steps := 0; steps < maxSteps && q.oldest != nil && q.bytes > r.protectedBytes(); steps++ {
		if n := q.oldest; r.spares(n) {
			r.requeue(n, protected)
		} else {
			r.requeue(n, probation)
			r.pending[n.hash] = n
		}
	}
}

// forceRoom evicts the oldest entries that have not been hit lately, for when
// the window has nothing to offer Ristretto, which evicts only to admit.
func (r *round[K, V]) forceRoom() {
	for from := range segmentCount {
		q := &r.segments[from]
		for steps := 0; q.oldest != nil && r.stats.Bytes > r.maxBytes; steps++ {
			n := q.oldest
			if n == r.fresh && n.next == n {
				break // the segment has nothing else
			}
			switch {
			case steps == maxSteps:
				return
			case r.spares(n):
				r.requeue(n, from)
			default:
				r.evict(n)
			}
		}
	}
}

// exchange sends Ristretto the pending changes, releasing mu meanwhile, and
// carries out its verdicts. With lenient, a victim that has been hit since the
// last report returns to the window, for Ristretto judged it on old counts.
func (r *round[K, V]) exchange(lenient bool) {
	if len(r.pending) == 0 {
		return
	}
	r.sizeStore()
	room := r.maxBytes - max(r.history.target, r.segments[window].bytes) - r.headroom - r.segments[protected].bytes
	if r.store == nil {
		r.trimProbation(room)
		return
	}
	batch, uses := r.pending, r.uses
	r.pending, r.backlog = make(map[uint64]*node[K, V], min(len(batch), batchEntries)), 0
	r.mu.Unlock()
	rejected, evicted := r.store.apply(batch, uses, room)
	r.mu.Lock()

	// The miss that brought a key in counts only after the verdict on it.
	// Ristretto admits on a tie, so a loop would otherwise churn the store.
	r.uses = uses[:0]
	for _, hash := range r.offered {
		r.report(hash, 1)
	}
	for _, n := range rejected {
		r.takeBack(n, false)
	}
	for _, n := range evicted {
		r.takeBack(n, lenient)
	}
}

// trimProbation takes Ristretto's place in a cache that is too small for it. It drops
// the oldest entries on probation that have not been hit, until the rest fit in room.
func (r *round[K, V]) trimProbation(room int64) {
	q := &r.segments[probation]
	for steps := 0; steps < maxSteps && q.oldest != nil && q.bytes > room; steps++ {
		if n := q.oldest; r.spares(n) {
			r.requeue(n, protected)
		} else {
			r.history.lose(n.hash, n.proven)
			r.evict(n)
		}
	}
	clear(r.pending)
	r.uses, r.backlog = nil, 0
}

// takeBack deals with a node that Ristretto gave up.
func (r *round[K, V]) takeBack(n *node[K, V], lenient bool) {
	if !n.held() {
		return // replaced or deleted meanwhile, which is pending
	}
	spared := n == r.fresh || lenient && r.spares(n)
	r.requeue(n, window) // even to evict it: from the window, Ristretto need not be told
	if !spared {
		r.history.lose(n.hash, n.proven)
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

// requeue reports n's hits, and puts it at the back of a segment. With no Ristretto to
// report to, it spends just one, so that a much used entry is spared several times.
func (r *round[K, V]) requeue(n *node[K, V], to segment) {
	if hits := n.hits.Load(); hits > 0 {
		if n.repeated = true; r.store == nil && r.budget != nil {
			n.hits.Store(hits - 1)
		} else {
			r.report(n.hash, int(n.hits.Swap(0)))
		}
	}
	r.move(n, to)
}

func (r *round[K, V]) evict(n *node[K, V]) {
	r.remove(n)
	r.losses.add(n.hash, n.cost, r.stats.Entries)
	r.freed += n.cost
	r.stats.Evictions++
}

func (r *round[K, V]) report(hash uint64, times int) {
	for range min(times, maxUses-len(r.uses)) {
		r.uses = append(r.uses, hash)
	}
}
