// Package slots limits how many of a cache's loaders run at once. It queues the
// others, sheds what cannot wait, and where loaders could deadlock, lends the slot of
// one that is waiting for a read. It does no I/O.
package slots

import (
	"errors"
	"sync"
	"sync/atomic"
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

// Own jobs go first. Normal and Foreign ones go in the order in which they came, and
// take turns with Bulk ones.
const (
	// Bulk is for the later keys of a large read. They may wait for any time.
	Bulk Priority = iota
	Normal
	// Foreign is for a job that a loader of another pool waits for.
	Foreign
	// Own is for a job that a loader of this pool waits for.
	Own
	priorities
)

// A Pool is one cache's slots. It is safe for concurrent use.
type Pool struct {
	slots     int
	maxQueued int
	timeout   time.Duration

	readsFrom map[*Pool]struct{} // the other pools whose caches its jobs have read; guarded by waitsMu
	entangled atomic.Bool        // one of those, or one that they read, reads this one

	mu       sync.Mutex
	closed   atomic.Bool // changes with mu held
	queues   [priorities]list
	running  list
	lent     int       // running jobs whose slot others may use
	resuming []*Ticket // those of them that want it back
	bulkTurn bool      // whether Bulk comes before Normal next time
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
	case p.closed.Load():
		refusal = ErrClosed
	case p.hasRoom(t.priority):
		p.start(t)
	case t.counted > 0 && p.queues[Normal].counted+p.queues[Foreign].counted+p.queues[Own].counted+t.counted > p.maxQueued:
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
	p.closed.Store(true)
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

// hasRoom reports whether a job may start. Only one that a loader waits for may use
// a slot that has been lent, and only where loaders could otherwise fill every slot
// and all wait for one more.
func (p *Pool) hasRoom(priority Priority) bool {
	if priority == Own || priority == Foreign && p.entangled.Load() {
		return p.running.jobs-p.lent < p.slots
	}
	return p.running.jobs < p.slots
}

// next takes the queued job whose turn it is, if it may start.
func (p *Pool) next() *Ticket {
	older, newer := Normal, Foreign
	if a, b := p.queues[older].first, p.queues[newer].first; a != nil && b != nil && b.deadline < a.deadline {
		older, newer = newer, older
	}
	order := [...]Priority{Own, older, newer, Bulk}
	if p.bulkTurn {
		order = [...]Priority{Own, Bulk, older, newer}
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

// startQueued gives out the slots that are free: first back to the jobs that lent theirs.
func (p *Pool) startQueued() {
	for len(p.resuming) > 0 && p.hasRoom(Own) {
		p.endLoan(p.resuming[0])
	}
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
	if p.closed.Load() || len(p.idle) >= maxIdle {
		close(next)
	} else {
		p.idle = append(p.idle, next)
	}
	p.startQueued()
}

// free returns t's slot to the pool, unless that has been done.
func (p *Pool) free(t *Ticket) {
	if t.list != &p.running {
		return
	}
	t.reads = 0 // any that outlast the job lend nothing
	p.endLoan(t)
	p.running.remove(t)
}

func abort(tickets []*Ticket, reason error) {
	for _, t := range tickets {
		t.job.Abort(reason)
	}
}
