package slots

import "example.com/layercache/internal/clock"

// A Ticket is a job's place in a queue.
type Ticket struct {
	queue   *Queue
	job     Job
	keys    int
	counted int // how many of those count toward the limit of the queue

	// Guarded by its pool's mutex.
	priority   Priority
	deadline   clock.Instant
	list       *list // that it is in, if any
	prev, next *Ticket
	reads      int // that its job waits for, and lends its slot for
	lent       bool
	resumed    chan struct{} // while it is in Pool.resuming; closed when it leaves

	waits map[*Wait]struct{} // guarded by waitsMu
}

// Issue makes t the ticket of a job that loads so many keys. With bulk, they are
// later keys of a large read. Its caller bounds those, so they never fill the queue.
func (q *Queue) Issue(t *Ticket, job Job, keys int, bulk bool) {
	if t.queue, t.job, t.keys = q, job, keys; !bulk {
		t.counted = keys
	}
}

// Job returns t's job.
func (t *Ticket) Job() Job { return t.job }

// A list holds tickets in the order in which they were added.
type list struct {
	first, last         *Ticket
	jobs, keys, counted int
}

func (l *list) add(t *Ticket) {
	if t.list, t.prev, t.next = l, l.last, nil; l.last == nil {
		l.first = t
	} else {
		l.last.next = t
	}
	l.last = t
	l.jobs, l.keys, l.counted = l.jobs+1, l.keys+t.keys, l.counted+t.counted
}

func (l *list) remove(t *Ticket) {
	if t.prev == nil {
		l.first = t.next
	} else {
		t.prev.next = t.next
	}
	if t.next == nil {
		l.last = t.prev
	} else {
		t.next.prev = t.prev
	}
	t.list, t.prev, t.next = nil, nil, nil
	l.jobs, l.keys, l.counted = l.jobs-1, l.keys-t.keys, l.counted-t.counted
}
