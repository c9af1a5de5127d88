package redisstore

import (
	"slices"
	"time"

	"example.com/layercache/internal/clock"
)

// This file has the ways in which a lane's ops end without a reply: their deadline
// comes, the server's circuit breaker opens, or the lane ends.

// expire fails the ops whose deadline has come.
func (l *lane) expire() {
	now := clock.Now()
	l.mu.Lock()
	l.alarm = clock.Never
	due := l.remove(func(o *op) bool {
		if o.deadline > now && !o.settled.Load() {
			l.alarm = min(l.alarm, o.deadline)
		}
		return o.deadline <= now
	})
	if l.alarm != clock.Never {
		l.timer.Reset(max(l.alarm.Sub(now), time.Millisecond))
	}
	l.mu.Unlock()
	failAll(due, errSlow)
}

// remove returns the chosen ops that have yet to be settled, for the caller to fail.
// It takes those that are queued out of their queue.
func (l *lane) remove(chosen func(*op) bool) (ops []*op) {
	take := func(o *op) bool {
		if !chosen(o) || o.settled.Swap(true) {
			return false
		}
		ops = append(ops, o)
		return true
	}
	l.fills = slices.DeleteFunc(l.fills, take)
	for _, o := range ops {
		l.bytes -= o.bytes
	}
	l.quick = slices.DeleteFunc(l.quick, take)
	for _, w := range l.senders {
		for _, o := range w.ops {
			take(o)
		}
	}
	return ops
}

// report sets the circuit breaker, and reports whether that changed it. A failure
// also fails every op that is waiting.
func (l *lane) report(err error) (changed bool) {
	l.mu.Lock()
	if err == nil {
		defer l.mu.Unlock()
		return !l.ended && l.down.Swap(nil) != nil
	}
	changed = l.down.Swap(&err) == nil
	ops := l.remove(func(*op) bool { return true })
	l.mu.Unlock()
	failAll(ops, err)
	return changed
}

// busy reports whether any op is queued or under way.
func (l *lane) busy() bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	waiting := func(o *op) bool { return !o.settled.Load() }
	return len(l.quick)+len(l.fills) > 0 || slices.ContainsFunc(l.senders, func(w *sender) bool { return slices.ContainsFunc(w.ops, waiting) })
}

// end fails the lane's ops with err, and ends its senders.
func (l *lane) end(err error) {
	l.mu.Lock()
	l.ended = true
	l.patience.Stop()
	l.timer.Stop()
	for _, w := range l.idle {
		close(w.wake)
	}
	l.idle = nil
	l.mu.Unlock()
	l.report(err)
}
