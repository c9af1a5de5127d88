package layered

import (
	"sync/atomic"

	"example.com/layercache/internal/keylock"
	"example.com/layercache/internal/tier"
)

// A keyLock is a key's mutex. It guards the key's list of flights and its place in L1.
type keyLock[K comparable, V any] = keylock.Lock[keyState[K, V]]

type keyState[K comparable, V any] struct {
	flights *flight[K, V]
	readers atomic.Int32 // callers waiting for the key
}

// A flight is one attempt to answer a key. From boarding until it lands it is
// listed under the key's mutex, where invalidations find it and readers join it.
type flight[K comparable, V any] struct {
	key     K
	job     *job[K, V]
	lock    *keyLock[K, V]
	role    role
	seq     int64      // the cache's sequence at boarding
	oldTags []tier.Tag // of the entry that it replaces

	// Guarded by lock, and fixed once landed.
	next     *flight[K, V]
	news     chan struct{} // closed when it lands or stalls; made by the first to wait
	voidedAt uint64        // the tick of the invalidation that overtook it
	cold     bool          // it is a refresh, and the store has no entry to serve meanwhile
	sharers  *int          // after a takeover, how many listed flights have its token

	taken      atomic.Pointer[job[K, V]]  // by its own job, to load; or by another, which takes over
	call       atomic.Pointer[loaderCall] // set when its loader starts
	woken      atomic.Bool                // the lease that it waits for may have ended
	unstorable atomic.Bool                // and its holder could not store the result
	landed     atomic.Bool

	// The job's until landed, and then fixed. The claim's Key and Token never change.
	claim  tier.Claim
	rounds int   // how many other loads it has seen hold the lease
	holder int64 // the last one's stamp
	prior  *entry[V]
	entry  *entry[V]
	err    error
	source outcome
}

// A role is how a flight stands to the others of its key.
type role uint8

const (
	shared role = iota // readers may join it
	glance             // it only looks in the store, or is a Set's
	alone              // it loads beside the shared one, and waits for no lease
)

// open reports whether r began before any invalidation that overtook f.
func (f *flight[K, V]) open(r *read[K, V]) bool { return f.voidedAt == 0 || r.tick < f.voidedAt }

// take decides, once, which job ends f's lease. It reports whether that is j.
func (f *flight[K, V]) take(j *job[K, V]) bool {
	return f.taken.CompareAndSwap(nil, j) || f.taken.Load() == j
}

// ceded reports whether another job has taken over.
func (f *flight[K, V]) ceded() bool {
	j := f.taken.Load()
	return j != nil && j != f.job
}

// tell wakes the readers that wait for f. The key's mutex is held.
func (f *flight[K, V]) tell() {
	if f.news != nil {
		close(f.news)
		f.news = nil
	}
}

// wake makes f's job look at it again.
func (f *flight[K, V]) wake() {
	f.woken.Store(true)
	f.job.signal.Notify()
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
	f.lock.Lock()
	last := f.unlist()
	kept = c.leaveInL1(f, leave)
	f.landed.Store(true)
	f.tell()
	f.lock.Unlock()
	f.lock.Unpin()
	if last { // any of them may have taken the lease after the others were done
		_ = c.tier.Fill([]*tier.Claim{{Key: f.claim.Key, Token: f.claim.Token}}, 0)
	}
	return kept
}

// unlist reports whether f was the last of several flights with one token.
func (f *flight[K, V]) unlist() bool {
	link := &f.lock.State.flights
	for *link != f {
		link = &(*link).next
	}
	if *link, f.next = f.next, nil; f.sharers == nil {
		return false
	}
	*f.sharers--
	return *f.sharers == 0
}

func (c *Cache[K, V]) leaveInL1(f *flight[K, V], leave residue) (kept bool) {
	kind := f.job.read.kind
	switch {
	case f.voidedAt != 0 || leave == leaveAlone:
	case leave == leaveNothing:
		c.local.Delete(f.key)
	case kind == setting: // a load that began during the Set must not overwrite it
		c.void(f.claim.Key, f.lock)
		kept = true
	case f.role == shared:
		kept = true
	default: // the shared flight may have landed something newer
		e := c.local.Peek(f.key)
		kept = e == nil || e.version <= f.entry.version || !c.current(e)
	}
	if kept {
		c.local.Set(f.key, *f.entry, f.entry.size)
	} else if kind == ahead {
		c.backOff(f.key)
	}
	return kept
}

// void keeps a key's flights out of L1, and later readers out of them. The key's
// mutex is held.
func (c *Cache[K, V]) void(id string, lock *keyLock[K, V]) {
	for f := lock.State.flights; f != nil; f = f.next {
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

// eachFlight calls visit for a key's flights, with its mutex held.
func (c *Cache[K, V]) eachFlight(id string, visit func(*flight[K, V])) {
	c.locks.With(id, func(lock *keyLock[K, V]) {
		for f := lock.State.flights; f != nil; f = f.next {
			visit(f)
		}
	})
}

// drop invalidates one key on this instance.
func (c *Cache[K, V]) drop(id string) {
	key, ok := c.keys.Decode(id)
	if !ok { // from a release with another key type
		return
	}
	c.bloom.add(key)
	c.locks.With(id, func(lock *keyLock[K, V]) {
		c.local.Delete(key)
		c.void(id, lock)
	})
}

// flush follows a change of generation, which has already invalidated all of L1.
func (c *Cache[K, V]) flush() {
	for _, id := range c.locks.Keys() {
		c.locks.With(id, func(lock *keyLock[K, V]) { c.void(id, lock) })
	}
	c.flushed.Notify()
	c.bloom.rebuild()
}

// wake tells a key's flights that the lease they wait for has ended.
func (c *Cache[K, V]) wake(id string, storable bool) {
	c.eachFlight(id, func(f *flight[K, V]) {
		f.unstorable.Store(!storable)
		f.wake()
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
	c.eachFlight(id, func(f *flight[K, V]) {
		call := f.call.Load()
		overdue := !r.trusted && call != nil && r.began > call.began.Add(c.timing.MaxLag)
		if f.open(r) && (overdue || c.view.Outdated(f.oldTags, f.seq)) {
			c.voidFlight(f)
			r.tick = max(r.tick, f.voidedAt)
		}
	})
}

// attend counts a caller as waiting for a key, until depart.
func (c *Cache[K, V]) attend(id string) *keyLock[K, V] {
	lock := c.locks.Pin(id)
	lock.State.readers.Add(1)
	return lock
}

// depart ends attend. If the last caller has given up, flights that still wait
// for their turn are dropped.
func (c *Cache[K, V]) depart(id string, lock *keyLock[K, V], gaveUp bool) {
	if lock.State.readers.Add(-1) == 0 && gaveUp {
		c.eachFlight(id, func(f *flight[K, V]) { f.job.signal.Notify() })
	}
	lock.Unpin()
}
