package layered

import (
	"time"

	"example.com/layercache/internal/clock"
	"example.com/layercache/internal/coherence"
	"example.com/layercache/internal/flight"
	"example.com/layercache/internal/tier"
	"example.com/layercache/internal/wait"
)

// maxRounds is how many loads on other instances a flight waits for. A key that is
// invalidated without pause would starve it, so then it loads without storing.
const maxRounds = 2

// A sleep is a flight's wait for another load of its key. The key's mutex guards it.
type sleep struct {
	timer *time.Timer // nil while the flight is awake
	since clock.Instant
	fell  clock.Instant // when it last fell asleep on a lease
	slept time.Duration

	holder     int64 // the stamp of the lease that it waits for
	rounds     int   // how many leases that has been
	unstorable bool  // one of them ended with a result that could not be stored

	// For a Refresh: the tick before its last request, and before the last one that
	// found the first holder. Any later lease is of a load that began after that.
	asked, holderSeen coherence.Tick

	// The last wake-up, which may come before the reply that names the holder.
	ended int64
	how   tier.Ending
}

// sleeping returns the flight's sleep. The key's mutex is held.
func (m *miss[K, V]) sleeping() *sleep {
	if m.sleep == nil {
		m.sleep = new(sleep)
	}
	return m.sleep
}

// sleepOnLease puts the flight to sleep until the lease in m.grant ends. It reports
// false if the flight should rather load beside the holder.
func (m *miss[K, V]) sleepOnLease(now clock.Instant) bool {
	c := m.cache
	m.lock.Lock()
	s := m.sleeping()
	if s.rounds == 0 {
		s.since = now
	}
	if m.grant.Stamp != s.holder {
		s.holder, s.rounds = m.grant.Stamp, s.rounds+1
	}
	if m.purpose == refreshing && s.rounds == 1 {
		m.newerThan, s.holderSeen = s.holder, s.asked
	}
	patience := c.opts.LoadTimeout
	if m.nested != nil { // two instances' loaders could each hold what the other needs
		if possible, likely := m.nested.Crowded(); likely {
			patience = min(patience, c.timing.Renew())
		} else if possible {
			patience /= 3
		}
	}
	giveUp := s.since.Add(patience)
	waits := !m.alone && s.rounds <= maxRounds && !s.unstorable && now < giveUp
	s.fell = now
	m.lock.Unlock()
	if !waits {
		return false
	}

	m.leaveStore(now, nil)
	m.lock.Lock()
	defer m.lock.Unlock()
	// A wake-up can be lost and a holder can die, so the flight also asks again by itself.
	m.fallAsleep(min(now.Add(c.timing.Call), m.grant.Until.Add(time.Millisecond), giveUp).Sub(now))
	return true
}

// followsAnother puts a Refresh to sleep while this instance has an earlier flight
// for its key, and reports whether it did. Refreshes that come meanwhile join it.
func (m *miss[K, V]) followsAnother() bool {
	m.lock.Lock()
	defer m.lock.Unlock()
	m.sleeping().asked = coherence.Next()
	for other := range m.lock.Flights {
		if other != m && !m.alone && !other.Voided() && other.LoadTick() != 0 {
			m.fallAsleep(forever)
			return true
		}
	}
	return false
}

// fallAsleep has resume called after d, or after wake. The key's mutex is held.
func (m *miss[K, V]) fallAsleep(d time.Duration) {
	if m.woken {
		d = 0
	}
	m.sleeping().timer = time.AfterFunc(d, m.resume)
}

// wake ends the flight's sleep, or its next one. The key's mutex is held.
func (m *miss[K, V]) wake() {
	m.woken = true
	if s := m.sleep; s != nil && s.timer != nil && s.timer.Stop() {
		s.timer.Reset(0)
	}
}

// resume starts the flight again, if anyone still wants it.
func (m *miss[K, V]) resume() {
	c, now := m.cache, clock.Now()
	m.lock.Lock()
	s := m.sleep
	if s.timer, m.woken = nil, false; s.rounds > 0 {
		s.slept += now.Sub(s.fell)
	}
	if m.Voided() {
		m.stale = nil
		m.Restart()
	}
	heard := s.rounds > 0 && s.ended == s.holder
	s.unstorable = s.unstorable || heard && s.how == tier.Discard
	failing := m.stale
	if !heard || s.how != tier.Fail {
		failing = nil
	}
	m.lock.Unlock()

	switch {
	case c.closing.Load():
		m.fail(c.errs.closed)
	case m.unwanted():
		m.fail(errAbandoned)
	case failing != nil: // the other instance's attempt counts as this one's
		c.backOff(m.key, failing.version, true)
		m.fail(errBackingOff)
	case m.start(now):
		c.tier.Ask(m.request[:])
	}
}

// unwanted reports whether all of the flight's readers have given up.
func (m *miss[K, V]) unwanted() bool { return m.lock.Readers.Load() == 0 && !m.wanted.Load() }

// leaseEnded wakes the flights that wait for a lease.
func (c *Cache[K, V]) leaseEnded(id string, stamp int64, how tier.Ending) {
	c.flights.With(id, func(lock *flight.Key[*miss[K, V]]) {
		for m := range lock.Flights {
			s := m.sleeping()
			s.ended, s.how = stamp, how
			m.wake()
		}
	})
}

// renewLeases keeps the cache's leases from lapsing, from when they are granted
// until the store has taken their fills.
func (c *Cache[K, V]) renewLeases() {
	for every := c.timing.Renew(); wait.Sleep(c.ctx, every, nil); {
		var held []*tier.Request
		young := clock.Now().Add(-every / 2)
		c.flights.Each(func(lock *flight.Key[*miss[K, V]]) {
			for m := range lock.Flights {
				if at := clock.Instant(m.leasedAt.Load()); at != 0 && at < young {
					held = append(held, &m.request[0])
				}
			}
		})
		for _, request := range held {
			c.tier.Renew(request.Key, request.Token)
		}
	}
}
