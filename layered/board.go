package layered

import (
	"math/rand/v2"

	"example.com/layercache/internal/clock"
	"example.com/layercache/internal/tier"
)

// maxFlights caps the loads of one key. Each invalidation voids the key's flight
// and lets the next reader start another; past the cap, readers wait for one to end.
const maxFlights = 4

// board returns the flight that will answer key for the job's read. It has either
// landed, or is the job's own to run, or is another's and comes with a channel to
// wait on.
func (j *job[K, V]) board(key K, id string) (f *flight[K, V], news <-chan struct{}) {
	c := j.cache
	lock := c.locks.Pin(id)
	lock.Lock()
	f = j.newFlight(key, id)
	switch chosen := j.choose(f, lock.State.flights); {
	case chosen != f:
		if chosen.news == nil {
			chosen.news = make(chan struct{})
		}
		f, news = chosen, chosen.news
	case !f.landed.Load():
		j.enlist(f, lock)
		lock.Unlock()
		return f, nil // the pin is now the flight's
	}
	lock.Unlock()
	lock.Unpin()
	return f, news
}

func (j *job[K, V]) newFlight(key K, id string) *flight[K, V] {
	r := j.read
	f := &j.first
	if f.job != nil {
		f = new(flight[K, V])
	}
	f.key, f.job, f.prior = key, j, j.cache.local.Peek(key)
	f.claim = tier.Claim{Key: id, Token: rand.Uint64(), NewerThan: r.newerThan}
	switch r.kind {
	case getting:
		f.claim.Stale = j.cache.opts.StaleWhileRevalidate
	case refreshing:
		f.claim.NewerThan = tier.Newest
	case peeking, confirming, setting:
		f.role = glance
	}
	return f
}

// choose returns a listed flight to wait for, or else f, which it may land at once.
func (j *job[K, V]) choose(f, listed *flight[K, V]) *flight[K, V] {
	c, r, e := j.cache, j.read, f.prior
	// The double check: a flight may have landed since this read missed.
	if (r.kind == getting || r.kind == peeking) && e != nil && e.version > r.newerThan && c.servable(e, clock.Now(), r.load) {
		f.entry, f.source = e, fromL1
		f.landed.Store(true)
		return f
	}
	if f.role == glance {
		return f
	}

	var best, oldest *flight[K, V]
	count := 0
	for other := listed; other != nil; other = other.next {
		if r.parent.within(other.call.Load()) {
			f.err = wrap(c.opts.Name, errOwnKey)
			f.landed.Store(true)
			return f
		}
		if other.role != shared || other.ceded() {
			continue
		}
		// A voided flight that has yet to load may have the lease all the same, if it
		// asked after the invalidation. So a key never gets a second such flight.
		if count, oldest = count+1, other; other.open(r) || best == nil && other.taken.Load() == nil {
			best = other
		}
	}
	if best == nil && count >= maxFlights {
		best = oldest
	}
	if best == nil || j.sidestep(f, best) {
		return f
	}
	return best
}

// sidestep reports whether f should fly although it could join other, and readies it.
func (j *job[K, V]) sidestep(f, other *flight[K, V]) bool {
	r, nested := j.read, j.read.lender != nil
	switch {
	case r.kind == getting && other.job.read.kind != getting && !other.cold && j.cache.opts.Store != nil:
		// Readers keep the old value during a refresh, and the store may still have it.
		f.role = glance
	case other.job.stalled.Load() && j.takeOver(f, other):
	case nested && !other.job.single && other.call.Load() != nil && other.job.read.load.many != nil:
		// Two LoadMany calls could each read a key of the other's.
		f.role = alone
	default:
		return false
	}
	return true
}

// takeOver gives f the place of other, and its lease if it has one, unless other's
// loader has started. Other may be far down a batch, or queued for the very slot of
// the loader that is reading. Any other reader would gain nothing.
func (j *job[K, V]) takeOver(f, other *flight[K, V]) bool {
	gains := j.read.lender != nil || j.single && !other.job.single
	if !gains || !other.taken.CompareAndSwap(nil, j) {
		return false
	}
	j.cache.voidFlight(other)
	if other.sharers == nil {
		other.sharers = new(1)
	}
	*other.sharers++
	f.claim.Token, f.sharers = other.claim.Token, other.sharers
	return true
}

// enlist makes f the job's own. The key's mutex is held.
func (j *job[K, V]) enlist(f *flight[K, V], lock *keyLock[K, V]) {
	view := &j.cache.view
	f.lock, f.next, lock.State.flights = lock, lock.State.flights, f
	f.seq, f.claim.Peek = view.Basis().Seq, f.role == glance
	if e := f.prior; e != nil {
		if f.oldTags = e.tags; view.Outdated(e.tags, e.seq) {
			f.claim.MinSeq, _ = view.Last(e.tags...)
		}
	}
	j.flights = append(j.flights, f)
}
