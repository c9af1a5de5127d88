package layered

import (
	"errors"

	"example.com/layercache/internal/clock"
	"example.com/layercache/internal/coherence"
	"example.com/layercache/internal/flight"
	"example.com/layercache/internal/slots"
)

// The rules in this file say which flights a read may share.

// maxFlights caps the loads of one key. Each invalidation voids the key's flight
// and lets the next reader start another; past the cap, readers wait for one to end.
const maxFlights = 4

// accepts reports whether the answer of k's flight is right for r: nothing that the
// instance had heard when r began, or should have heard, may have invalidated it.
func (c *Cache[K, V]) accepts(r *read[K, V], k *keyRead[K, V]) bool {
	m, e := k.miss, k.miss.entry
	switch {
	case errors.Is(m.err, errAbandoned):
		return r.purpose == ahead // which tries again later
	case k.own, m.closed():
		return true
	case r.purpose == refreshing && m.purpose != refreshing: // other instances would not be told
		return false
	case r.purpose != refreshing && m.purpose == refreshing && m.err != nil: // a failed Refresh fails nobody else
		return false
	case r.tick < m.LoadTick(): // the load began after the read did
		// A load without a lease has no version from the store to compare.
		return e == nil || !e.confirmed || e.version > k.newerThan
	case r.purpose == refreshing || !m.OpenTo(r.tick):
		return false
	case e == nil:
		return m.basis == nil || c.current(m.basis)
	}
	vouched := r.began.trusted && (!e.foreign || e.tags.Trusted(r.began.now)) || r.began.now < e.proven
	return vouched && c.current(e) && e.version > k.newerThan && r.began.now < e.keep
}

// joinable reports whether m may come to an answer that r accepts. The key's mutex is held.
func (m *miss[K, V]) joinable(r *read[K, V]) bool {
	laterLoad := m.LoadTick() == 0 || r.tick < m.LoadTick()
	switch {
	case r.purpose == refreshing:
		return m.purpose == refreshing && laterLoad
	case r.purpose == getting && m.purpose != getting && m.cache.opts.Store != nil && !m.unleased.Load():
		return false // readers keep the old value during a refresh, and the store may still have it
	}
	return laterLoad || m.OpenTo(r.tick)
}

// shared reports whether m is a flight that other reads may wait for. The key's mutex is held.
func (m *miss[K, V]) shared() bool {
	return !m.Landed() && m.purpose != peeking && m.purpose != setting
}

// choose returns the flight of k's key that r should wait for, if there is one.
// The key's mutex is held.
func (c *Cache[K, V]) choose(r *read[K, V], k *keyRead[K, V]) (chosen *miss[K, V]) {
	var oldest *miss[K, V]
	count := 0
	for m := range k.lock.Flights {
		if !m.shared() || m.alone {
			continue
		}
		if count, oldest = count+1, m; m.joinable(r) && (chosen == nil || !m.Voided()) {
			chosen = m
		}
	}
	if chosen == nil && count >= maxFlights {
		return oldest
	}
	return chosen
}

// retire voids the loads whose result r would refuse although no invalidation has
// named their key, so that r does not wait for them. One has run for longer than
// MaxLag while the view is not trusted; another replaces an entry whose tags have
// been invalidated since it began. The key's mutex is held.
func (c *Cache[K, V]) retire(r *read[K, V], lock *flight.Key[*miss[K, V]]) {
	for m := range lock.Flights {
		began := m.LoadTick()
		if !m.shared() || began == 0 || r.tick < began || m.Voided() {
			continue
		}
		overdue := !r.began.trusted && r.began.now >= clock.Instant(m.proven.Load())
		if overdue || !m.oldTags.Current(began) {
			c.void(m)
			r.tick = coherence.Now()
		}
	}
}

// cycle records that the loader that makes r waits for the flights of k's key, and
// reports whether one of them is waiting for that loader. Even a flight that r does
// not join may hold the key's lease. The key's mutex is held.
func (c *Cache[K, V]) cycle(r *read[K, V], k *keyRead[K, V], chosen *miss[K, V]) (worst slots.Cycle) {
	for m := range k.lock.Flights {
		if m.shared() && (m == chosen || !m.Voided()) {
			m.nested = r.wait
			m.promote(r.wait.Priority())
			worst = max(worst, r.wait.For(&m.turn))
		}
	}
	return worst
}
