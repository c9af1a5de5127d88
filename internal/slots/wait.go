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
// meanwhile. Otherwise loaders could fill every slot and all wait for one more. Caches
// that only read downward, as pages read products, never lend, and keep their limits exactly.
type Wait struct {
	ticket   *Ticket
	priority Priority
	into     *Pool
	lends    atomic.Bool // changes with waitsMu held
	turns    []*Turn     // guarded by waitsMu
}

// Wait begins a read, by t's job, of the cache whose pool is into. Call End when the read returns.
func (t *Ticket) Wait(into *Pool) *Wait {
	p, w := t.pool, &Wait{ticket: t, into: into, priority: Own}
	waitsMu.Lock()
	if into != p {
		p.noteRead(into)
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
	p := w.ticket.pool
	if (w.into == p || p.entangled.Load() && w.into.entangled.Load()) && !w.lends.Swap(true) {
		p.lend(w.ticket)
	}
}

// Priority returns that of the jobs that w waits for.
func (w *Wait) Priority() Priority { return w.priority }

// End ends the read. If the job's slot is in use, End waits for one, or until cancel is closed.
func (w *Wait) End(cancel <-chan struct{}) {
	waitsMu.Lock()
	delete(w.ticket.waits, w)
	waitsMu.Unlock()
	if w.lends.Load() {
		w.ticket.pool.reclaim(w.ticket, cancel)
	}
}

// Crowded reports whether the job could be holding up the load on another instance that
// it waits for: that load may need one of the job's other keys, or a slot of its pool.
// It is likely if this instance has seen the two caches read each other.
func (w *Wait) Crowded() (possible, likely bool) {
	running, _ := w.ticket.pool.Usage()
	possible = w.ticket.keys > 1 || running >= w.ticket.pool.slots
	return possible, possible && w.lends.Load()
}

// noteRead records that p's jobs read into's cache. If that closes a circle of pools, they are entangled.
func (p *Pool) noteRead(into *Pool) {
	if _, known := p.readsFrom[into]; known {
		return
	}
	if p.readsFrom == nil {
		p.readsFrom = map[*Pool]struct{}{}
	}
	maps.DeleteFunc(p.readsFrom, func(other *Pool, _ struct{}) bool { return other.closed.Load() })
	p.readsFrom[into] = struct{}{}
	var running []*Ticket
	for other := range p.reach(map[*Pool]bool{}) {
		if other.reach(map[*Pool]bool{})[p] {
			other.entangled.Store(true)
			other.mu.Lock()
			other.startQueued()
			for t := other.running.first; t != nil; t = t.next {
				running = append(running, t)
			}
			other.mu.Unlock()
		}
	}
	// Reads that began before the circle was known may hold every slot.
	for _, t := range running {
		for w := range t.waits {
			w.lendIfNeeded()
		}
	}
}

// reach adds to found the pools that p reads, directly or not.
func (p *Pool) reach(found map[*Pool]bool) map[*Pool]bool {
	for other := range p.readsFrom {
		if !found[other] {
			found[other] = true
			other.reach(found)
		}
	}
	return found
}

func (p *Pool) lend(t *Ticket) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if t.reads++; t.list == &p.running && !t.lent {
		t.lent = true
		p.lent++
		p.startQueued()
	}
}

func (p *Pool) reclaim(t *Ticket, cancel <-chan struct{}) {
	p.mu.Lock()
	if t.reads--; t.reads > 0 || !t.lent || t.resumed != nil {
		p.mu.Unlock()
		return
	}
	if p.hasRoom(Own) {
		p.endLoan(t)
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
func (p *Pool) endLoan(t *Ticket) {
	if t.resumed != nil {
		close(t.resumed)
		t.resumed, p.resuming = nil, slices.DeleteFunc(p.resuming, func(other *Ticket) bool { return other == t })
	}
	if t.lent && t.reads == 0 {
		t.lent = false
		p.lent--
	}
}
