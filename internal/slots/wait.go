package slots

import (
	"maps"
	"slices"
	"sync"
	"sync/atomic"
)

// waitsMu guards who waits for whom. Loaders read across caches, so there is one
// for all pools. Only a loader's read that misses L1 takes it. It comes before any pool's mutex.
var waitsMu sync.Mutex

// A Wait is one read by a running job.
//
// A job that reads its own cache, or one that reads its own in turn, lends its slot
// meanwhile. Otherwise loaders could fill every slot and all wait for one more. For the
// same reason every job in a shared pool does. Caches with pools of their own that only
// read downward, as pages read products, never lend, and keep their limits exactly.
type Wait struct {
	ticket   *Ticket
	priority Priority
	into     *Queue
	circular atomic.Bool // the read could come to wait for the job's own cache; changes with waitsMu held

	// Guarded by waitsMu.
	lends bool
	turns []*Turn
}

// Wait begins a read, by t's job, of the cache whose queue is into. Call End when the read returns.
func (t *Ticket) Wait(into *Queue) *Wait {
	q, w := t.queue, &Wait{ticket: t, into: into, priority: Own}
	waitsMu.Lock()
	if into != q {
		q.noteRead(into)
		w.priority = Foreign
	}
	if t.waits == nil {
		t.waits = map[*Wait]struct{}{}
	}
	t.waits[w] = struct{}{}
	w.lendIfNeeded()
	waitsMu.Unlock()
	return w
}

// lendIfNeeded lends the job's slot if w's read could come to wait for it. waitsMu is held.
func (w *Wait) lendIfNeeded() {
	q := w.ticket.queue
	w.circular.Store(w.into == q || q.entangled.Load() && w.into.entangled.Load())
	if !w.lends && (w.circular.Load() || q.pool.shared) {
		w.lends = true
		w.ticket.lend()
	}
}

// Priority returns that of the jobs that w waits for.
func (w *Wait) Priority() Priority { return w.priority }

// End ends the read. If the job's slot is in use, End waits for one, or until cancel is closed.
func (w *Wait) End(cancel <-chan struct{}) {
	waitsMu.Lock()
	delete(w.ticket.waits, w)
	lends := w.lends
	waitsMu.Unlock()
	if lends {
		w.ticket.reclaim(cancel)
	}
}

// Crowded reports whether the job could be holding up the load on another instance that
// it waits for: that load may need one of the job's other keys, or a slot of its queue.
// It is likely if this instance has seen the two caches read each other.
func (w *Wait) Crowded() (possible, likely bool) {
	q := w.ticket.queue
	q.pool.mu.Lock()
	defer q.pool.mu.Unlock()
	possible = w.ticket.keys > 1 || !q.hasRoom(Normal)
	return possible, possible && w.circular.Load()
}

// noteRead records that q's jobs read into's cache. If that closes a circle of queues, they are entangled.
func (q *Queue) noteRead(into *Queue) {
	if _, known := q.readsFrom[into]; known {
		return
	}
	if q.readsFrom == nil {
		q.readsFrom = map[*Queue]struct{}{}
	}
	maps.DeleteFunc(q.readsFrom, func(other *Queue, _ struct{}) bool { return other.closed.Load() })
	q.readsFrom[into] = struct{}{}
	var running []*Ticket
	for other := range q.reach(map[*Queue]bool{}) {
		if other.reach(map[*Queue]bool{})[q] {
			other.entangled.Store(true)
			other.pool.mu.Lock()
			other.pool.startQueued()
			for t := other.running.first; t != nil; t = t.next {
				running = append(running, t)
			}
			other.pool.mu.Unlock()
		}
	}
	// Reads that began before the circle was known may hold every slot.
	for _, t := range running {
		for w := range t.waits {
			w.lendIfNeeded()
		}
	}
}

// reach adds to found the queues that q reads, directly or not.
func (q *Queue) reach(found map[*Queue]bool) map[*Queue]bool {
	for other := range q.readsFrom {
		if !found[other] {
			found[other] = true
			other.reach(found)
		}
	}
	return found
}

func (t *Ticket) lend() {
	q, p := t.queue, t.queue.pool
	p.mu.Lock()
	defer p.mu.Unlock()
	if t.reads++; t.list == &q.running && !t.lent {
		t.lent = true
		q.lent++
		p.active--
		p.startQueued()
	}
}

func (t *Ticket) reclaim(cancel <-chan struct{}) {
	p := t.queue.pool
	p.mu.Lock()
	if t.reads--; t.reads > 0 || !t.lent || t.resumed != nil {
		p.mu.Unlock()
		return
	}
	if t.queue.hasRoom(Own) {
		t.endLoan()
		p.mu.Unlock()
		return
	}
	resumed := make(chan struct{})
	t.resumed, p.resuming = resumed, append(p.resuming, t)
	p.mu.Unlock()
	select {
	case <-resumed:
	case <-cancel: // it stays in line, and the next free slot is counted as its own
	}
}

// endLoan ends t's loan, and its wait for a slot. If it has begun another read
// meanwhile, as a loader's goroutines may, the loan goes on.
func (t *Ticket) endLoan() {
	p := t.queue.pool
	if t.resumed != nil {
		close(t.resumed)
		t.resumed, p.resuming = nil, slices.DeleteFunc(p.resuming, func(other *Ticket) bool { return other == t })
	}
	if t.lent && t.reads == 0 {
		t.lent = false
		t.queue.lent--
		p.active++
	}
}
