package layered

import (
	"slices"
	"time"

	"example.com/layercache/internal/clock"
)

// maxQueued is how many keys may wait for a loader.
const maxQueued = 10_000

// takeSlot waits for the job's turn to load flights. It returns those that are
// still to be loaded, having landed the others, and holds a slot if there are any.
func (j *job[K, V]) takeSlot(flights []*flight[K, V]) ([]*flight[K, V], *loaderCall) {
	if !j.single {
		flights = j.prune(flights)
	}
	if len(flights) == 0 {
		return nil, nil
	}
	var slot chan struct{}
	switch c := j.cache; {
	case tryPut(j.ownSlot):
		slot = j.ownSlot
	case tryPut(c.slots):
		slot = c.slots
	default:
		if flights, slot = j.queue(flights); slot == nil {
			return nil, nil
		}
	}
	if lost := func(f *flight[K, V]) bool { return !f.take(j) }; slices.ContainsFunc(flights, lost) {
		flights = j.abandon(flights, lost)
	}
	if len(flights) == 0 {
		<-slot
		return nil, nil
	}
	return flights, &loaderCall{began: clock.Now(), parent: j.read.parent, slots: j.cache.slots, slot: slot, loan: make(chan struct{}, 1)}
}

func tryPut(slots chan<- struct{}) bool {
	select {
	case slots <- struct{}{}:
		return true
	default:
		return false
	}
}

// queue is takeSlot when none is free. It returns no slot if it has landed all flights.
func (j *job[K, V]) queue(flights []*flight[K, V]) ([]*flight[K, V], chan struct{}) {
	c := j.cache
	shed := c.counters.queued.Add(int64(len(flights))) > maxQueued
	defer c.counters.queued.Add(-int64(len(flights)))
	j.stall()
	timer := time.NewTimer(c.opts.LoadTimeout)
	defer timer.Stop()
	for flights = j.prune(flights); len(flights) > 0; flights = j.prune(flights) {
		if shed {
			c.counters.shed.Add(1)
			j.fail(flights, c.errs.overloaded)
			return nil, nil
		}
		select {
		case j.ownSlot <- struct{}{}:
			return j.prune(flights), j.ownSlot
		case c.slots <- struct{}{}:
			return j.prune(flights), c.slots
		case <-timer.C:
			shed = true
		case <-j.signal.C():
		case <-c.ctx.Done():
		}
	}
	j.signal.Notify() // the job's other loads may be unwanted too
	return nil, nil
}

// borrow waits, for a loader's read, until the job has the loader's slot or a free one.
// It comes before boarding, so that no flight is listed without a slot to load in.
func (j *job[K, V]) borrow(cancel <-chan struct{}) bool {
	loan := j.read.lender.loan
	if j.borrowed = loan; !tryPut(loan) {
		select {
		case loan <- struct{}{}:
		case j.cache.slots <- struct{}{}:
			j.borrowed = j.cache.slots
		case <-cancel:
			return false
		}
	}
	j.ownSlot = make(chan struct{}, 1)
	return true
}

// repay ends borrow.
func (j *job[K, V]) repay() {
	if j.borrowed != nil {
		<-j.borrowed
	}
}
