package slots

import "sync/atomic"

// A Turn is where a flight's ticket appears, once the flight has one.
type Turn = atomic.Pointer[Ticket]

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
	case !w.circular.Load(),
		!from.leadsTo(w.ticket, true, map[*Ticket]bool{}):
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
