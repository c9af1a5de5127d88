package layered

import (
	"errors"
	"math/rand/v2"
	"time"

	"example.com/layercache/internal/clock"
)

const (
	// A key whose load failed rests for minBackoff, doubling up to maxBackoff.
	minBackoff = 100 * time.Millisecond
	maxBackoff = 30 * time.Second

	// pauseBytes bounds the pauses that a cache remembers: about 20,000. In a group it has less.
	pauseBytes = 4 << 20
)

// standsIn reports whether e may be returned in place of a failed load.
func (c *Cache[K, V]) standsIn(e *entry[V], at when) bool {
	return e != nil && c.opts.StaleIfError > 0 && at.now < min(e.expires.Add(c.opts.StaleIfError), e.keep) && c.valid(e, at)
}

// takeStale answers k with an expired entry, if there is one that stands in. Any
// load of the key that is under way goes on without the reader.
func (c *Cache[K, V]) takeStale(k *keyRead[K, V]) bool {
	if c.opts.StaleIfError == 0 {
		return false
	}
	at := c.now()
	k.lock.Lock()
	defer k.lock.Unlock()
	e := c.local.Peek(k.key)
	consider := func(m *miss[K, V]) {
		if m != nil && !m.Voided() && !c.standsIn(e, at) {
			e = m.stale
		}
	}
	consider(k.miss)
	for m := range k.lock.Flights {
		consider(m)
	}
	if !c.standsIn(e, at) {
		return false
	}
	for m := range k.lock.Flights {
		m.wanted.Store(true)
	}
	k.answer = answer[V]{entry: e, outcome: stale}
	return true
}

// keepStale holds on to the expired entry that the flight has found in the store.
// It reports whether to go on to a load; if not, the key is backing off.
func (m *miss[K, V]) keepStale(now clock.Instant) bool {
	c, e := m.cache, new(m.made)
	m.replaces = predecessor[V]{e, e.tick}
	m.lock.Lock()
	defer m.lock.Unlock()
	if m.Voided() || !c.standsIn(e, when{now: now}) {
		return true
	}
	m.stale = e
	if held := c.local.Peek(m.key); held == nil || held.version < e.version || !c.current(held) {
		c.local.Set(m.key, *e, m.size)
	}
	if m.retrying {
		return true
	}
	if c.backingOff(m.key, e, now) {
		return false
	}
	m.retrying = c.beginRetry(m.key, e)
	return true
}

// noteFailure starts a pause after a load that failed, if the flight has a stale
// entry to serve meanwhile. It reports whether err is such a failure.
func (m *miss[K, V]) noteFailure(err error) bool {
	if errors.Is(err, m.cache.errs.closed) {
		return false
	}
	failed := !errors.Is(err, errAbandoned) && !errors.Is(err, errBackingOff)
	m.lock.Lock()
	e := m.stale
	m.lock.Unlock()
	if e != nil && (failed || m.retrying) {
		m.cache.backOff(m.key, e.version, failed)
	}
	return failed
}

// A pause is a time in which no load is started to replace one entry.
type pause struct {
	version  int64 // of that entry
	until    clock.Instant
	failures int // in a row
}

// forgotten reports whether p is so long over that the next failure is a first one.
func (p *pause) forgotten(now clock.Instant) bool { return now >= p.until.Add(2*maxBackoff) }

func (c *Cache[K, V]) pauseOf(key K, version int64) pause {
	if p := c.pauses.Get(key); p != nil && p.version == version {
		return *p
	}
	return pause{version: version}
}

// backingOff reports whether e is to be served without an attempt to replace it.
func (c *Cache[K, V]) backingOff(key K, e *entry[V], now clock.Instant) bool {
	p := c.pauseOf(key, e.version)
	return p.failures > 0 && now < p.until
}

// beginRetry reports whether the last attempt to replace e failed. If so, other
// readers go on getting e while this attempt is made.
func (c *Cache[K, V]) beginRetry(key K, e *entry[V]) bool {
	p := c.pauseOf(key, e.version)
	if p.failures > 0 {
		c.pauseForLoad(key, p)
	}
	return p.failures > 0
}

// pauseForLoad extends p until the load that is about to start has ended.
func (c *Cache[K, V]) pauseForLoad(key K, p pause) {
	p.until = clock.Now().Add(c.opts.LoadTimeout)
	c.pauses.Set(key, p, c.keys.Size(key))
}

// backOff follows an attempt that left an entry in place.
func (c *Cache[K, V]) backOff(key K, version int64, failed bool) {
	p := c.pauseOf(key, version)
	rest := min(minBackoff<<p.failures, maxBackoff)
	if failed && rest < maxBackoff {
		p.failures++
	}
	p.until = clock.Now().Add(rest + rand.N(rest/2))
	c.pauses.Set(key, p, c.keys.Size(key))
}

// endPause follows a load that succeeded.
func (c *Cache[K, V]) endPause(key K) {
	if c.pauses.Peek(key) != nil {
		c.pauses.Delete(key)
	}
}
