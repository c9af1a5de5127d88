package layered

import (
	"context"
	"errors"
	"time"

	"example.com/layercache/internal/clock"
	"example.com/layercache/internal/coherence"
	"example.com/layercache/internal/flight"
	"example.com/layercache/internal/slots"
)

// A purpose is why a read goes past L1.
type purpose uint8

const (
	getting         purpose = iota // an entry, or else a load
	peeking                        // an entry or nothing
	refreshing                     // a load that begins after the call
	ahead                          // a newer entry, in the background
	setting                        // not a read: the lease and fill of a Set
	loadingDirectly                // a load on the caller's goroutine, with no flight; see direct.go
)

// A loadSpec is what a flight takes over from the read that starts it. It holds
// nothing of the caller's context, which may be reused once the call returns.
type loadSpec[K comparable, V any] struct {
	purpose   purpose
	load      loader[K, V]
	values    context.Context // what the loader sees
	budget    time.Duration   // for the store to answer in
	observed  *observation    // of the read, if the cache has an observer
	secondTry bool            // it follows a read for which the store was too slow
}

// A read is one call's way past L1, for one key or many.
type read[K comparable, V any] struct {
	loadSpec[K, V]
	merges bool        // its load may share a call of LoadMany with other reads'
	caller *call       // the loader that makes it, if one does
	wait   *slots.Wait // the caller's, while the read lasts

	// What the instance knew when the read began.
	began when
	tick  coherence.Tick
}

func (c *Cache[K, V]) newRead(ctx context.Context, sc scope, p purpose, load loader[K, V], at when) read[K, V] {
	r := read[K, V]{loadSpec: loadSpec[K, V]{purpose: p, load: load, values: context.Background(), budget: c.timing.Call}}
	r.began, r.tick = at, coherence.Now()
	if p != peeking {
		r.caller = sc.call
	}
	if c.opts.LoadContext != nil && load.exists() {
		r.values = context.WithoutCancel(c.opts.LoadContext(ctx))
	}
	return r
}

// beginWait records that the loader that makes r, if one does, waits for this cache until endWait.
func (c *Cache[K, V]) beginWait(r *read[K, V]) {
	if r.caller != nil {
		r.wait = r.caller.ticket.Wait(c.slots)
	}
}

func (r *read[K, V]) endWait(ctx context.Context) {
	if r.wait != nil {
		r.wait.End(ctx.Done())
	}
}

// A keyRead is one key of a read.
type keyRead[K comparable, V any] struct {
	key       K
	newerThan int64 // entries up to this version are a miss

	lock     *flight.Key[*miss[K, V]] // pinned from attend to depart
	miss     *miss[K, V]              // the flight that it waits for
	observed *observation             // while it is in the cache's audience
	own      bool                     // this read started that flight
	answer   answer[V]                // once it has one
}

// attend counts the read as waiting for k's key, and reports how many do now. If
// the read cannot go on, it gives k the reason for an answer, and reports 0.
func (c *Cache[K, V]) attend(ctx context.Context, r *read[K, V], k *keyRead[K, V]) (readers int32) {
	id, err := c.admit(ctx, k.key, r.purpose != peeking && !r.load.exists())
	if err != nil {
		k.answer = failure[V](err)
		return 0
	}
	if r.observed != nil && r.purpose != peeking {
		k.observed = r.observed
		c.audience.add(k.key, k.observed)
	}
	k.lock = c.flights.Pin(id)
	return k.lock.Readers.Add(1)
}

// admit returns key's encoding, or why a read of it cannot go on.
func (c *Cache[K, V]) admit(ctx context.Context, key K, lacksLoader bool) (string, error) {
	switch {
	case c.closing.Load():
		return "", c.errs.closed
	case ctx.Err() != nil:
		return "", ctx.Err()
	case lacksLoader:
		return "", wrap(c.opts.Name, errNoLoader)
	}
	id, err := c.keys.Encode(key)
	if err != nil {
		return "", wrap(c.opts.Name, err)
	}
	return id, nil
}

// admission is the answer of a peek that looks nowhere: a miss, or an error of admit.
func (c *Cache[K, V]) admission(ctx context.Context, key K) answer[V] {
	if _, err := c.admit(ctx, key, false); err != nil {
		return failure[V](err)
	}
	return answer[V]{outcome: missed}
}

func failure[V any](err error) answer[V] { return answer[V]{err: err, outcome: failed} }

// depart ends attend. If the last reader has given up, flights that still wait for
// their turn are dropped.
func (c *Cache[K, V]) depart(k *keyRead[K, V]) {
	if k.observed != nil {
		c.audience.remove(k.key, k.observed)
	}
	lock := k.lock
	if k.lock = nil; lock.Readers.Add(-1) == 0 && k.answer.err != nil {
		var queued []*slots.Ticket
		lock.Lock()
		for m := range lock.Flights {
			m.wake()
			if ticket := m.turn.Load(); ticket != nil {
				queued = append(queued, ticket)
			}
		}
		lock.Unlock()
		for _, ticket := range queued {
			ticket.Job().(*load[K, V]).dropIfUnwanted()
		}
	}
	lock.Unpin()
}

// await waits for ready. If the read ends first, it gives k its answer and reports false.
func await[K comparable, V, T any](ctx context.Context, c *Cache[K, V], r *read[K, V], k *keyRead[K, V], ready <-chan T) (result T, ok bool) {
	select {
	case result = <-ready:
		return result, true
	default:
	}
	soft := c.opts.SoftTimeout > 0 && r.purpose == getting
	for {
		var impatient <-chan time.Time
		if soft {
			left := r.began.now.Add(c.opts.SoftTimeout).Sub(clock.Now())
			if left <= 0 {
				if c.takeStale(k) {
					return result, false
				}
				left = max(c.opts.SoftTimeout, time.Millisecond) // the store may yet bring a stale value
			}
			impatient = time.After(left)
		}
		select {
		case result = <-ready:
			return result, true
		case <-impatient:
		case <-ctx.Done():
			if !soft || !errors.Is(ctx.Err(), context.DeadlineExceeded) || !c.takeStale(k) {
				k.answer = failure[V](ctx.Err())
			}
			return result, false
		}
	}
}

// deliver gives k the answer of its flight, which has landed. It reports false if
// the read must start again.
func (c *Cache[K, V]) deliver(r *read[K, V], k *keyRead[K, V]) bool {
	m := k.miss
	if !c.accepts(r, k) {
		if !r.began.trusted { // or it would refuse what has been vouched for since
			r.began, r.tick = c.now(), coherence.Now()
		}
		return false
	}
	switch {
	case m.err != nil:
		if r.purpose == getting && !m.closed() && c.takeStale(k) {
			return true
		}
		k.answer = answer[V]{err: m.err, basis: m.basis, outcome: failed}
		return !errors.Is(m.err, errBackingOff)
	case m.entry == nil:
		k.answer = answer[V]{outcome: missed}
	case k.own:
		k.answer = c.found(m.entry, m.source, r.began.now)
	default:
		k.answer = c.found(m.entry, coalesced, r.began.now)
	}
	return true
}
