package slots

import (
	"errors"
	"sync/atomic"
	"time"

	"example.com/layercache/internal/clock"
)

// The reasons for Job.Abort.
var (
	ErrShed    = errors.New("the job never had a slot")
	ErrTimeout = errors.New("the job ran for too long")
	ErrExited  = errors.New("the goroutine exited without returning")
	ErrClosed  = errors.New("the queue is closed")
)

// A Job is one call of a loader.
type Job interface {
	// Run does the job in a slot.
	Run()
	// Abort ends a job that will never run, or whose slot has been taken back. It
	// may come while Run is still going, or just after it has returned.
	Abort(reason error)
}

// A Priority is a job's place in the queue.
type Priority uint8

// Own jobs go first. Normal and Foreign ones go in the order in which they came, and
// take turns with Bulk ones.
const (
	// Bulk is for the later keys of a large read. They may wait for any time.
	Bulk Priority = iota
	Normal
	// Foreign is for a job that a loader of another cache waits for.
	Foreign
	// Own is for a job that a loader of this cache waits for.
	Own
	priorities
)

// A Queue is one cache's jobs. It is safe for concurrent use.
type Queue struct {
	pool      *Pool
	limit     int // of running jobs
	maxQueued int
	timeout   time.Duration

	readsFrom map[*Queue]struct{} // the queues of the other caches that its jobs have read; guarded by waitsMu
	entangled atomic.Bool         // one of those, or one that they read, reads this one

	// Guarded by pool.mu.
	closed   atomic.Bool // may be read without it
	waiting  [priorities]list
	running  list
	lent     int  // running jobs whose slot others may use
	bulkTurn bool // whether Bulk comes before Normal next time
	timer    *time.Timer
	armed    bool
}

// New returns a queue that runs at most limit jobs at once in pool, or in a pool of its own
// if that is nil. It lets jobs for maxQueued keys wait. A job may wait for timeout, and then run for as long.
func New(pool *Pool, limit, maxQueued int, timeout time.Duration) *Queue {
	if pool == nil {
		pool = &Pool{slots: limit}
	}
	q := &Queue{pool: pool, limit: limit, maxQueued: maxQueued, timeout: timeout}
	pool.mu.Lock()
	defer pool.mu.Unlock()
	pool.queues = append(pool.queues, q)
	return q
}

// Submit runs t's job when it has a slot, or aborts it. It reports whether the job has to wait.
func (q *Queue) Submit(t *Ticket, priority Priority) (queued bool) {
	var refusal error
	q.pool.mu.Lock()
	t.priority = max(t.priority, priority)
	switch {
	case q.closed.Load():
		refusal = ErrClosed
	case q.hasRoom(t.priority):
		t.start()
	case t.counted > 0 && q.waiting[Normal].counted+q.waiting[Foreign].counted+q.waiting[Own].counted+t.counted > q.maxQueued:
		refusal = ErrShed
	default:
		t.enqueue()
		queued = true
	}
	q.pool.mu.Unlock()
	if refusal != nil {
		t.job.Abort(refusal)
	}
	return queued
}

// Promote raises t's priority, before or after Submit.
func (t *Ticket) Promote(to Priority) {
	p := t.queue.pool
	p.mu.Lock()
	defer p.mu.Unlock()
	if to <= t.priority {
		return
	}
	if t.priority = to; t.dequeue() {
		t.enqueue()
		p.startQueued()
	}
}

// Withdraw takes t out of the queue, and reports whether it was there.
func (t *Ticket) Withdraw() bool {
	t.queue.pool.mu.Lock()
	defer t.queue.pool.mu.Unlock()
	return t.dequeue()
}

func (t *Ticket) enqueue() {
	t.queue.enter(&t.queue.waiting[t.priority], t)
	t.queue.pool.waiting++
}

func (t *Ticket) dequeue() bool {
	if t.list == nil || t.list == &t.queue.running {
		return false
	}
	t.list.remove(t)
	t.queue.pool.waiting--
	return true
}

// next returns the waiting job whose turn it is, if it may start.
func (q *Queue) next() *Ticket {
	older, newer := Normal, Foreign
	if a, b := q.waiting[older].first, q.waiting[newer].first; a != nil && b != nil && b.deadline < a.deadline {
		older, newer = newer, older
	}
	order := [...]Priority{Own, older, newer, Bulk}
	if q.bulkTurn {
		order = [...]Priority{Own, Bulk, older, newer}
	}
	for _, priority := range order {
		if t := q.waiting[priority].first; t != nil && q.hasRoom(priority) {
			return t
		}
	}
	return nil
}

// Usage returns how many jobs are running, and how many keys wait.
func (q *Queue) Usage() (running, queued int) {
	q.pool.mu.Lock()
	defer q.pool.mu.Unlock()
	for i := range q.waiting {
		queued += q.waiting[i].keys
	}
	return q.running.jobs, queued
}

// Close aborts every job, without waiting for those that are running.
func (q *Queue) Close() {
	q.pool.mu.Lock()
	q.closed.Store(true)
	aborted := takeDue(&q.running, clock.Never)
	for i := range q.waiting {
		aborted = append(aborted, takeDue(&q.waiting[i], clock.Never)...)
	}
	if q.pool.drop(q); q.timer != nil {
		q.timer.Stop()
	}
	q.pool.mu.Unlock()
	abort(aborted, ErrClosed)
}

func abort(tickets []*Ticket, reason error) {
	for _, t := range tickets {
		t.job.Abort(reason)
	}
}
