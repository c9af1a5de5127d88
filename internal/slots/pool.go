// Package slots limits how many loaders run at once. It queues the others, sheds
// what cannot wait, and where loaders could deadlock, lends the slot of one that is
// waiting for a read. It does no I/O.
//
// Each cache has a [Queue]. Its jobs run in the slots of a [Pool], which is its own or its group's.
package slots

import (
	"slices"
	"sync"
)

const (
	// maxIdle is how many goroutines wait for a next job. Reusing one spares the job
	// the growing of a new stack.
	maxIdle = 32

	// A queue that shares its pool has at most so many slots for each that stays free.
	slotsPerFree = 3
)

// A Pool is the slots of one or more queues. It is safe for concurrent use.
type Pool struct {
	slots  int
	shared bool

	mu       sync.Mutex // also guards its queues
	queues   []*Queue   // that are open
	waiting  int        // jobs in all of them
	active   int        // running jobs that have not lent their slot
	resuming []*Ticket  // jobs that have lent their slot and want it back
	idle     []chan *Ticket
}

// NewShared returns a pool for several queues, which runs slots jobs at once.
func NewShared(slots int) *Pool { return &Pool{slots: slots, shared: true} }

// hasRoom reports whether a job of q may start.
//
// A lent slot is free for other queues. In its own queue only a job that a loader waits
// for may use it, and only where loaders could otherwise fill every slot and all wait for one more.
//
// A queue that shares its pool leaves some free. Of 16 slots one busy queue gets 12, and two get 7 and 6.
func (q *Queue) hasRoom(priority Priority) bool {
	p, held := q.pool, q.running.jobs
	free := p.slots - p.active - q.lent
	if priority == Own || priority == Foreign && q.entangled.Load() {
		held, free = held-q.lent, free+q.lent
	}
	fair := held == 0 || len(p.queues) == 1 || held+1 <= slotsPerFree*(free-1)
	return free > 0 && held < q.limit && fair
}

// startQueued gives out the slots that are free: first back to the jobs that lent
// theirs, and then each to the queue that has the fewest.
func (p *Pool) startQueued() {
	for i := 0; i < len(p.resuming); {
		if t := p.resuming[i]; t.queue.hasRoom(Own) {
			t.endLoan() // which takes it off the list
		} else {
			i++
		}
	}
	for p.waiting > 0 {
		var next *Ticket
		for _, q := range p.queues {
			if t := q.next(); t != nil && (next == nil || t.goesBefore(next)) {
				next = t
			}
		}
		if next == nil {
			return
		}
		next.dequeue()
		next.queue.bulkTurn = next.priority != Bulk
		next.start()
	}
}

// goesBefore orders jobs of two queues. Between queues with as many slots, the job that came first goes first.
func (t *Ticket) goesBefore(other *Ticket) bool {
	a, b := t.queue, other.queue
	if more := (a.running.jobs - a.lent) - (b.running.jobs - b.lent); more != 0 {
		return more < 0
	}
	return t.deadline.Add(-a.timeout) < other.deadline.Add(-b.timeout)
}

func (t *Ticket) start() {
	p := t.queue.pool
	t.queue.enter(&t.queue.running, t)
	p.active++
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
			t.free()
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
	t.free()
	if len(p.queues) == 0 || len(p.idle) >= maxIdle {
		close(next)
	} else {
		p.idle = append(p.idle, next)
	}
	p.startQueued()
}

// free returns t's slot to the pool, unless that has been done.
func (t *Ticket) free() {
	q := t.queue
	if t.list != &q.running {
		return
	}
	t.reads = 0 // any that outlast the job lend nothing
	t.endLoan()
	q.running.remove(t)
	q.pool.active--
}

// drop forgets q, which has no jobs left. The idle goroutines end with the last queue.
func (p *Pool) drop(q *Queue) {
	if p.queues = slices.DeleteFunc(p.queues, func(other *Queue) bool { return other == q }); len(p.queues) == 0 {
		for _, next := range p.idle {
			close(next)
		}
		p.idle = nil
	}
	p.startQueued()
}
