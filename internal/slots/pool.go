// Package slots limits how many of a cache's loaders run at once. It queues the
// others, sheds what cannot wait, and lends the slot of a loader that is itself
// waiting for a read. It does no I/O.
package slots

import (
	"errors"
	"sync"
	"time"

	"example.com/layercache/internal/clock"
)

// The reasons for Job.Abort.
var (
	ErrShed    = errors.New("the job never had a slot")
	ErrTimeout = errors.New("the job ran for too long")
	ErrExited  = errors.New("the goroutine exited without returning")
	ErrClosed  = errors.New("the pool is closed")
)

// maxIdle is how many goroutines wait for a next job. Reusing one spares the job
// the growing of a new stack.
const maxIdle = 32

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

// Bulk and Normal jobs take turns. Nested ones go first.
const (
	// Bulk is for the later keys of a large read. They may wait for any time.
	Bulk Priority = iota
	Normal
	// Nested is for a job that a running loader waits for. It may borrow a slot.
	Nested
	priorities
)

// A Pool is one cache's slots. It is safe for concurrent use.
type Pool struct {
	slots     int
	maxQueued int
	timeout   time.Duration

	mu       sync.Mutex
	closed   bool
	queues   [priorities]list
	running  list
	lent     int  // running jobs that wait for a read
	bulkTurn bool // whether Bulk comes before Normal next time
	idle     []chan *Ticket
	timer    *time.Timer
	armed    bool
}

// New returns a pool that runs slots jobs at once, and lets jobs for
// maxQueued keys wait. A job may wait for timeout, and then run for as long.
func New(slots, maxQueued int, timeout time.Duration) *Pool {
	return &Pool{slots: slots, maxQueued: maxQueued, timeout: timeout}
}

// Submit runs t's job when it has a slot, or aborts it. It reports whether the job has to wait.
func (p *Pool) Submit(t *Ticket, priority Priority) (queued bool) {
	var refusal error
	p.mu.Lock()
	t.priority = max(t.priority, priority)
	switch {
	case p.closed:
		refusal = ErrClosed
	case p.hasRoom(t.priority):
		p.start(t)
	case t.counted > 0 && p.queues[Normal].counted+p.queues[Nested].counted+t.counted > p.maxQueued:
		refusal = ErrShed
	default:
		p.enter(&p.queues[t.priority], t)
		queued = true
	}
	p.mu.Unlock()
	if refusal != nil {
		t.job.Abort(refusal)
	}
	return queued
}

// Promote raises t's priority, before or after Submit.
func (t *Ticket) Promote(to Priority) {
	p := t.pool
	p.mu.Lock()
	defer p.mu.Unlock()
	if to <= t.priority {
		return
	}
	if t.priority = to; p.dequeue(t) {
		p.enter(&p.queues[to], t)
		p.startQueued()
	}
}

// Withdraw takes t out of the queue, and reports whether it was there.
func (t *Ticket) Withdraw() bool {
	t.pool.mu.Lock()
	defer t.pool.mu.Unlock()
	return t.pool.dequeue(t)
}

func (p *Pool) dequeue(t *Ticket) bool {
	if t.list == nil || t.list == &p.running {
		return false
	}
	t.list.remove(t)
	return true
}

// Usage returns how many jobs are running, and how many keys wait.
func (p *Pool) Usage() (running, queued int) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for i := range p.queues {
		queued += p.queues[i].keys
	}
	return p.running.jobs, queued
}

// Close aborts every job, without waiting for those that are running.
func (p *Pool) Close() {
	p.mu.Lock()
	p.closed = true
	aborted := p.takeDue(&p.running, clock.Never)
	for i := range p.queues {
		aborted = append(aborted, p.takeDue(&p.queues[i], clock.Never)...)
	}
	for _, next := range p.idle {
		close(next)
	}
	if p.idle = nil; p.timer != nil {
		p.timer.Stop()
	}
	p.mu.Unlock()
	abort(aborted, ErrClosed)
}

// hasRoom reports whether a job may start. A loader that waits for a read does no
// work, so a Nested job may use its slot. Otherwise loaders could fill every slot,
// of one cache or of two that read each other, and all wait for one more.
func (p *Pool) hasRoom(priority Priority) bool {
	if priority == Nested {
		return p.running.jobs-p.lent < p.slots
	}
	return p.running.jobs < p.slots
}

// next takes the queued job whose turn it is, if it may start.
func (p *Pool) next() *Ticket {
	order := [...]Priority{Nested, Normal, Bulk}
	if p.bulkTurn {
		order = [...]Priority{Nested, Bulk, Normal}
	}
	for _, priority := range order {
		if t := p.queues[priority].first; t != nil && p.hasRoom(priority) {
			t.list.remove(t)
			p.bulkTurn = priority != Bulk
			return t
		}
	}
	return nil
}

func (p *Pool) startQueued() {
	for t := p.next(); t != nil; t = p.next() {
		p.start(t)
	}
}

func (p *Pool) start(t *Ticket) {
	p.enter(&p.running, t)
	if n := len(p.idle); n > 0 {
		p.idle[n-1] <- t
		p.idle = p.idle[:n-1]
		return
	}
	go p.work(t)
}

// work runs jobs until it is one goroutine too many.
func (p *Pool) work(t *Ticket) {
	defer func() {
		if t != nil { // the job called runtime.Goexit
			p.mu.Lock()
			p.free(t)
			p.startQueued()
			p.mu.Unlock()
			t.job.Abort(ErrExited)
		}
	}()
	next := make(chan *Ticket, 1)
	for t != nil {
		t.job.Run()
		p.finish(t, next)
		t = nil // an idle goroutine must not keep the job's values alive
		t = <-next
	}
}

// finish frees t's slot, and offers its goroutine for the next job.
func (p *Pool) finish(t *Ticket, next chan *Ticket) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.free(t)
	if p.closed || len(p.idle) >= maxIdle {
		close(next)
	} else {
		p.idle = append(p.idle, next)
	}
	p.startQueued()
}

// free takes t's slot back, unless that has been done.
func (p *Pool) free(t *Ticket) {
	if t.list != &p.running {
		return
	}
	p.running.remove(t)
	if t.reads > 0 {
		p.lent--
	}
}

func abort(tickets []*Ticket, reason error) {
	for _, t := range tickets {
		t.job.Abort(reason)
	}
}
