package slots

import (
	"sync"
	"sync/atomic"
)

// waitsMu guards who waits for whom. Loaders read across caches, so there is one
// for all pools. Only a loader's read that misses L1 takes it.
var waitsMu sync.Mutex

// A Turn is where a flight's ticket appears, once the flight has one.
type Turn = atomic.Pointer[Ticket]

// A Wait is one read by a running job. While it lasts, the job lends its slot.
type Wait struct {
	ticket *Ticket
	turns  []*Turn // guarded by waitsMu
}

// Wait begins a read by t's job. Call End when the read returns.
func (t *Ticket) Wait() *Wait {
	w := &Wait{ticket: t}
	waitsMu.Lock()
	if t.waits == nil {
		t.waits = map[*Wait]struct{}{}
	}
	t.waits[w] = struct{}{}
	waitsMu.Unlock()
	t.pool.lend(t, 1)
	return w
}

// End ends the read.
func (w *Wait) End() {
	waitsMu.Lock()
	delete(w.ticket.waits, w)
	waitsMu.Unlock()
	w.ticket.pool.lend(w.ticket, -1)
}

func (p *Pool) lend(t *Ticket, reads int) {
	p.mu.Lock()
	defer p.mu.Unlock()
	was := min(t.reads, 1)
	if t.reads += reads; t.list == &p.running {
		p.lent += min(t.reads, 1) - was
		p.startQueued()
	}
}

// Crowded reports whether the waiting job could be holding up a load on another
// instance that it waits for: it loads several keys, or its pool has no free slot.
func (w *Wait) Crowded() bool {
	running, _ := w.ticket.pool.Usage()
	return w.ticket.keys > 1 || running >= w.ticket.pool.slots
}

// A Cycle says whether waiting for a flight would be waiting for oneself.
type Cycle uint8

// The answers of [Wait.For].
const (
	NoCycle Cycle = iota
	// ThroughBatch is a cycle that passes a job of several keys. Those keys may
	// not need each other, so loading the flight's key by itself may break it.
	ThroughBatch
	// TrueCycle is one in which each key needs the next.
	TrueCycle
)

// For records that w waits for the flight with this turn, unless that closes a cycle.
func (w *Wait) For(turn *Turn) Cycle {
	waitsMu.Lock()
	defer waitsMu.Unlock()
	switch from := turn.Load(); {
	case !from.leadsTo(w.ticket, true, map[*Ticket]bool{}):
		w.turns = append(w.turns, turn)
		return NoCycle
	case from.leadsTo(w.ticket, false, map[*Ticket]bool{}):
		return TrueCycle
	}
	return ThroughBatch
}

// leadsTo reports whether t is goal, or waits for it through other jobs.
func (t *Ticket) leadsTo(goal *Ticket, throughBatches bool, seen map[*Ticket]bool) bool {
	if t == nil || seen[t] || t.keys > 1 && !throughBatches {
		return false
	}
	if t == goal {
		return true
	}
	seen[t] = true
	for w := range t.waits {
		for _, turn := range w.turns {
			if turn.Load().leadsTo(goal, throughBatches, seen) {
				return true
			}
		}
	}
	return false
}
