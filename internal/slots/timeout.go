package slots

import (
	"slices"
	"time"

	"example.com/layercache/internal/clock"
)

// enter adds t to l. Every job gets the same time, so each list is in the order
// of its deadlines, and one timer can watch them all.
func (p *Pool) enter(l *list, t *Ticket) {
	t.deadline = clock.Now().Add(p.timeout)
	l.add(t)
	p.arm(p.timeout)
}

func (p *Pool) arm(after time.Duration) {
	switch {
	case p.armed:
	case p.timer == nil:
		p.timer = time.AfterFunc(after, p.expire)
	default:
		p.timer.Reset(after)
	}
	p.armed = true
}

// expire sheds the jobs that have waited too long, and takes the slots of those
// that have run too long. Their goroutines are left to return when they can.
func (p *Pool) expire() {
	now := clock.Now()
	p.mu.Lock()
	shed := slices.Concat(p.takeDue(&p.queues[Normal], now), p.takeDue(&p.queues[Foreign], now), p.takeDue(&p.queues[Own], now))
	overdue := p.takeDue(&p.running, now)
	p.startQueued()

	next := clock.Never
	for _, t := range [...]*Ticket{p.queues[Normal].first, p.queues[Foreign].first, p.queues[Own].first, p.running.first} {
		if t != nil {
			next = min(next, t.deadline)
		}
	}
	if p.armed = false; next != clock.Never {
		p.arm(next.Sub(now))
	}
	p.mu.Unlock()
	abort(shed, ErrShed)
	abort(overdue, ErrTimeout)
}

// takeDue removes the jobs of l whose deadline has come at now.
func (p *Pool) takeDue(l *list, now clock.Instant) (due []*Ticket) {
	for t := l.first; t != nil && t.deadline <= now; t = l.first {
		if !p.dequeue(t) {
			p.free(t)
		}
		due = append(due, t)
	}
	return due
}
