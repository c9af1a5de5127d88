package layered

import (
	"errors"
	"sync/atomic"

	"example.com/layercache/internal/clock"
	"example.com/layercache/internal/flight"
	"example.com/layercache/internal/slots"
	"example.com/layercache/internal/tier"
)

// This file has the bookkeeping behind the steps of miss.go.

// latest returns the newest entry that this instance has for k's key: that of a
// flight whose fill is on its way, or else L1's. The key's mutex is held.
func (c *Cache[K, V]) latest(k *keyRead[K, V]) *entry[V] {
	for m := range k.lock.Flights {
		if m.Landed() && m.kept && !m.Voided() {
			return m.entry
		}
	}
	return c.local.Peek(k.key)
}

// landedWith returns a flight that has its answer already, and is never listed.
func landedWith[K comparable, V any](e *entry[V], err error) *miss[K, V] {
	return &miss[K, V]{Flight: flight.Landed[*miss[K, V]](), entry: e, err: err, source: fromL1}
}

// promote raises the priority of the flight's load, before or after it is queued.
// The key's mutex is held.
func (m *miss[K, V]) promote(to slots.Priority) {
	if uint32(to) <= m.priority.Load() {
		return
	}
	m.priority.Store(uint32(to))
	if ticket := m.turn.Load(); ticket != nil {
		ticket.Promote(to)
	}
}

// noteGrant records whether the flight has got the lease, or err.
func (m *miss[K, V]) noteGrant(now clock.Instant, err error) {
	c := m.cache
	if err != nil {
		c.counters.storeErrors.Add(1)
		m.slow.Store(errors.Is(err, tier.ErrSlow))
	}
	if m.status == tier.Leased {
		c.missing.note(true)
		m.leasedAt.Store(int64(now))
		return
	}
	m.unleased.Store(true)
	if m.status == tier.Marked {
		// The commit may come at any moment, and if the writer dies no record follows it.
		m.lock.Lock()
		c.void(m)
		m.lock.Unlock()
	}
}

// landHit lands the flight with the store's entry.
func (m *miss[K, V]) landHit() {
	if m.source = fromL2; m.purpose == refreshing {
		m.BeginLoad(m.sleep.holderSeen) // the entry is from a load that began after that
	}
	if m.land(&m.made, nil, putInL1); m.publishing() {
		go m.cache.publish([]*miss[K, V]{m})
	}
}

// fail lands the flight with err, and releases its lease.
func (m *miss[K, V]) fail(err error) {
	m.leaveStore(clock.Now(), nil)
	m.cache.conclude([]*miss[K, V]{m}, []result{{err: err}}, nil)
}

// closed reports whether the flight has landed because its own cache was closed.
func (m *miss[K, V]) closed() bool { return m.cache != nil && errors.Is(m.err, m.cache.errs.closed) }

func (m *miss[K, V]) madeUnless(err error) *entry[V] {
	if err != nil {
		return nil
	}
	return &m.made
}

// answer wakes the flight's readers, unless that has been done. The key's mutex is held.
func (m *miss[K, V]) answer(e *entry[V], err error) {
	if !m.Landed() {
		m.entry, m.err = e, err
		m.Land()
	}
}

// An l1Change is what a flight does to its key's place in L1.
type l1Change uint8

const (
	leaveL1 l1Change = iota
	putInL1
	takeFromL1 // the key has no storable value now, so its older entry goes
)

// changeL1 runs with the key's mutex held.
func (m *miss[K, V]) changeL1(e *entry[V], change l1Change) {
	c := m.cache
	switch change {
	case leaveL1:
		return
	case putInL1:
		m.kept = true
		c.local.Set(m.key, *e, m.size)
	case takeFromL1:
		c.local.Delete(m.key)
	}
	if m.source != loaded {
		return
	}
	// A flight that read the store before this load must not land its older entry
	// after it. Nor may a load that began during a Set overwrite the Set's value.
	for other := range m.lock.Flights {
		if other != m && (m.purpose == setting || other.Landed() || other.mayHit()) {
			c.void(other)
		}
	}
}

// retract takes the flight's entry out of L1 again, because the fence has refused it.
func (m *miss[K, V]) retract() {
	c := m.cache
	m.lock.Lock()
	defer m.lock.Unlock()
	if held := c.local.Peek(m.key); held != nil && held.confirmed && held.version == m.made.version {
		c.local.Delete(m.key)
	}
	c.void(m)
}

// mayHit reports whether the flight may yet land with an entry from the store.
func (m *miss[K, V]) mayHit() bool {
	return m.leasedAt.Load() == 0 && !m.unleased.Load() && m.purpose != setting && m.cache.opts.Store != nil
}

// unlist ends the flight, and wakes those of its key that sleep. The key's mutex
// is held, and the caller must then unpin the key.
func (m *miss[K, V]) unlist() {
	m.lock.Unlist(&m.Flight)
	for other := range m.lock.Flights {
		other.wake()
	}
	if s := m.sleep; s != nil && s.slept > 0 {
		m.cache.counters.leaseWait.observe(s.slept)
	}
}

// leave is unlist for a caller that does not hold the key's mutex.
func (m *miss[K, V]) leave() {
	m.lock.Lock()
	m.unlist()
	m.lock.Unlock()
	m.lock.Unpin()
}

// A missRate follows whether most of a cache's recent reads of the store missed.
type missRate struct{ level atomic.Int32 }

// missLevels is about how many reads it takes to change the verdict.
const missLevels = 16

func (r *missRate) high() bool { return r.level.Load() > missLevels/2 }

// note writes nothing while reads all hit or all miss. Racing notes may be lost.
func (r *missRate) note(missed bool) {
	if level := r.level.Load(); missed && level < missLevels {
		r.level.Store(level + 1)
	} else if !missed && level > 0 {
		r.level.Store(level - 1)
	}
}
