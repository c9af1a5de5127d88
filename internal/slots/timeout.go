package slots

import (
	"slices"
	"time"

	"example.com/layercache/internal/clock"
)

// enter adds t to l. Every job gets the same time, so each list is in the order
// of its deadlines, and one timer can watch them all.
func (q *Queue) enter(l *list, t *Ticket) {
	t.deadline = clock.Now().Add(q.timeout)
	l.add(t)
	q.arm(q.timeout)
}

func (q *Queue) arm(after time.Duration) {
	switch {
	case q.armed:
	case q.timer == nil:
		q.timer = time.AfterFunc(after, q.expire)
	default:
		q.timer.Reset(after)
	}
	q.armed = true
}

// expire sheds the jobs that have waited too long, and takes the slots of those
// that have run too long. Their goroutines are left to return when they can.
func (q *Queue) expire() {
	now := clock.Now()
	q.pool.mu.Lock()
	shed := slices.Concat(takeDue(&q.waiting[Normal], now), takeDue(&q.waiting[Foreign], now), takeDue(&q.waiting[Own], now))
	overdue := takeDue(&q.running, now)
	q.pool.startQueued()

	next := clock.Never
	for _, t := range [...]*Ticket{q.waiting[Normal].first, q.waiting[Foreign].first, q.waiting[Own].first, q.running.first} {
		if t != nil {
			next = min(next, t.deadline)
		}
	}
	if q.armed = false; next != clock.Never {
		q.arm(next.Sub(now))
	}
	q.pool.mu.Unlock()
	abort(shed, ErrShed)
	abort(overdue, ErrTimeout)
}

// takeDue removes the jobs of l whose deadline has come at now.
func takeDue(l *list, now clock.Instant) (due []*Ticket) {
	for t := l.first; t != nil && t.deadline <= now; t = l.first {
		if !t.dequeue() {
			t.free()
		}
		due = append(due, t)
	}
	return due
}
