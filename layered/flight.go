package layered

import (
	"sync/atomic"

	"example.com/layercache/internal/clock"
	"example.com/layercache/internal/keylock"
	"example.com/layercache/internal/tier"
)

// maxFlights caps the loads of one key. Each invalidation voids the key's flight
// and lets the next reader start another; past the cap, readers wait for one to end.
const maxFlights = 4

// A flight is one attempt to answer a key. From boarding until it lands it is
// listed under the key's mutex, where invalidations find it and readers join it.
type flight[K comparable, V any] struct {
	key     K
	job     *job[K, V]
	lock    *keylock.Lock[*flight[K, V]]
	shared  bool       // other readers may join
	seq     int64      // the cache's sequence at boarding
	oldTags []tier.Tag // of the entry that it replaces

	// Guarded by lock, and fixed once landed.
	next     *flight[K, V]
	done     chan struct{} // made by the first to wait
	voidedAt uint64        // the tick of the invalidation that overtook it

	call       atomic.Pointer[loaderCall] // set when its loader starts
	woken      atomic.Bool                // the lease that it waits for may have ended
	unstorable atomic.Bool                // and its holder could not store the result
	landed     atomic.Bool

	// The job's until landed, and then fixed.
	claim  tier.Claim
	rounds int   // how many other loads it has seen hold the lease
	holder int64 // the last one's stamp
	prior  *entry[V]
	entry  *entry[V]
	err    error
	source outcome
}

// open reports whether r began before any invalidation that overtook f.
func (f *flight[K, V]) open(r *read[K, V]) bool { return f.voidedAt == 0 || r.tick < f.voidedAt }

// board returns the flight that will answer key for the job's read. It has either
// landed, or is the job's own to run, or is another's and comes with a channel to
// wait on.
func (j *job[K, V]) board(key K, id string) (f *flight[K, V], done <-chan struct{}) {
	c, r := j.cache, j.read
	lock := c.locks.Pin(id)
	lock.Lock()
	f = &flight[K, V]{key: key, job: j, shared: r.loads(), prior: c.local.Peek(key)}
	other := j.consider(f, lock.State)
	switch {
	case f.landed.Load():
	case other != nil:
		if other.done == nil {
			other.done = make(chan struct{})
		}
		f, done = other, other.done
	default:
		j.enlist(f, id, lock)
		lock.Unlock()
		return f, nil // the pin is now the flight's
	}
	lock.Unlock()
	lock.Unpin()
	return f, done
}

// consider lands f at once if it can, or returns a listed flight to wait for instead.
func (j *job[K, V]) consider(f, listed *flight[K, V]) *flight[K, V] {
	c, r, e := j.cache, j.read, f.prior
	if r.kind == getting || r.kind == peeking {
		// The double check: a flight may have landed since this read missed.
		if e != nil && e.version > r.newerThan && c.servable(e, clock.Now(), r.load) {
			f.entry, f.source = e, fromL1
			f.landed.Store(true)
			return nil
		}
	}
	if !r.loads() {
		return nil
	}

	var open, oldest *flight[K, V]
	count := 0
	for other := listed; other != nil; other = other.next {
		if r.parent.within(other.call.Load()) {
			f.err = wrap(c.opts.Name, errOwnKey)
			f.landed.Store(true)
			return nil
		}
		if other.shared {
			if count, oldest = count+1, other; other.open(r) {
				open = other
			}
		}
	}
	if open == nil && count >= maxFlights {
		open = oldest
	}
	if open == nil || r.slots == c.slots || open.call.Load() != nil {
		return open
	}

	// A loader is reading, and the other flight may be queued for the very slot that
	// this loader holds. Lend it the slot; or, as a batch cannot be hurried, go alone.
	if open.job.single {
		open.job.urgent.Store(true)
		notify(open.job.signal)
		return open
	}
	f.shared, f.rounds = false, maxRounds
	return nil
}

// enlist makes f the job's own. The key's mutex is held.
func (j *job[K, V]) enlist(f *flight[K, V], id string, lock *keylock.Lock[*flight[K, V]]) {
	c, r, e := j.cache, j.read, f.prior
	f.lock, f.next, lock.State = lock, lock.State, f
	f.seq = c.view.Basis().Seq
	f.claim = tier.Claim{Key: id, Peek: !r.loads(), NewerThan: r.newerThan}
	if r.kind == getting {
		f.claim.Stale = c.opts.StaleWhileRevalidate
	}
	if e != nil {
		if f.oldTags = e.tags; c.view.Outdated(e.tags, e.seq) {
			f.claim.MinSeq, _ = c.view.Last(e.tags...)
		}
	}
	if r.kind == refreshing {
		f.claim.NewerThan = tier.Newest
	}
	j.flights = append(j.flights, f)
}

// A residue is what a flight leaves in L1.
type residue uint8

const (
	leaveAlone residue = iota
	leaveEntry
	leaveNothing // the key has no storable value now, so its older entry goes
)

// land publishes f's answer, and changes L1 unless an invalidation overtook f.
func (c *Cache[K, V]) land(f *flight[K, V], leave residue) (kept bool) {
	lock, kind := f.lock, f.job.read.kind
	defer lock.Unpin()
	lock.Lock()
	defer lock.Unlock()
	for link := &lock.State; ; link = &(*link).next {
		if *link == f {
			*link, f.next = f.next, nil
			break
		}
	}

	switch {
	case f.voidedAt != 0 || leave == leaveAlone:
	case leave == leaveNothing:
		c.local.Delete(f.key)
	case kind == setting: // a load that began during the Set must not overwrite it
		c.void(f.claim.Key, lock)
		kept = true
	case f.shared:
		kept = true
	default: // it ran beside the shared flight, which may have landed something newer
		e := c.local.Peek(f.key)
		kept = e == nil || e.version <= f.entry.version || !c.current(e)
	}
	if kept {
		c.local.Set(f.key, *f.entry, f.entry.size)
	} else if kind == ahead {
		c.backOff(f.key)
	}

	f.landed.Store(true)
	if f.done != nil {
		close(f.done)
	}
	return kept
}

// void keeps a key's flights out of L1, and later readers out of them. The key's
// mutex is held.
func (c *Cache[K, V]) void(id string, lock *keylock.Lock[*flight[K, V]]) {
	for f := lock.State; f != nil; f = f.next {
		c.voidFlight(f)
	}
	c.group.Forget(id) // its leader may have its answer already, and no flight listed
}

func (c *Cache[K, V]) voidFlight(f *flight[K, V]) {
	if f.voidedAt == 0 {
		f.voidedAt = c.ticks.Add(1)
		c.group.Forget(f.claim.Key)
	}
	f.wake()
}

func (f *flight[K, V]) wake() {
	f.woken.Store(true)
	notify(f.job.signal)
}

// drop invalidates one key on this instance.
func (c *Cache[K, V]) drop(id string) {
	key, ok := c.keys.Decode(id)
	if !ok { // from a release with another key type
		return
	}
	c.bloom.add(key)
	c.locks.With(id, func(lock *keylock.Lock[*flight[K, V]]) {
		c.local.Delete(key)
		c.void(id, lock)
	})
}

// flush follows a change of generation, which has already invalidated all of L1.
func (c *Cache[K, V]) flush() {
	for _, id := range c.locks.Keys() {
		c.locks.With(id, func(lock *keylock.Lock[*flight[K, V]]) { c.void(id, lock) })
	}
	notify(c.flushed)
	c.bloom.rebuild()
}

// wake tells a key's flights that the lease they wait for has ended.
func (c *Cache[K, V]) wake(id string, storable bool) {
	c.locks.With(id, func(lock *keylock.Lock[*flight[K, V]]) {
		for f := lock.State; f != nil; f = f.next {
			f.unstorable.Store(!storable)
			f.wake()
		}
	})
}

// retireFlights voids the flights whose answer r would refuse, though no message
// named their key, so that r does not wait for them. One has loaded for longer than
// MaxLag while the feed is not trusted; another replaces an entry whose tag was
// invalidated since.
func (c *Cache[K, V]) retireFlights(r *read[K, V], id string) {
	if r.trusted && r.tagSeq == 0 {
		return
	}
	c.locks.With(id, func(lock *keylock.Lock[*flight[K, V]]) {
		for f := lock.State; f != nil; f = f.next {
			call := f.call.Load()
			overdue := !r.trusted && call != nil && r.began > call.began.Add(c.timing.MaxLag)
			if f.open(r) && (overdue || c.view.Outdated(f.oldTags, f.seq)) {
				c.voidFlight(f)
				r.tick = max(r.tick, f.voidedAt)
			}
		}
	})
}
