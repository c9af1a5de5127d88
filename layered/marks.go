package layered

import (
	"errors"
	"math/rand/v2"
	"time"

	"example.com/layercache/internal/clock"
	"example.com/layercache/internal/coherence"
	"example.com/layercache/internal/wait"
)

var errMarksLapse = errors.New("the transaction's marks could not be renewed in time")

// marks are what a transaction has marked in one cache. It keeps them from lapsing,
// or else cancels the transaction first. All but the first three fields need tx.mu.
type marks struct {
	tx    *transaction
	cache target
	blank coherence.Invalidation // with no keys or tags

	// Whether each mark was placed. One that was not is only lifted, since its
	// caller has had the error, and may have chosen to commit all the same.
	keys map[string]bool
	tags map[coherence.Tag]bool

	oldest clock.Instant // no placed mark was last sent before this
	newer  clock.Instant // the same for those placed since the current renewal began
	alarm  *time.Timer   // cancels the transaction; nil until a mark is placed
}

func newMarks(tx *transaction, cache target, inv coherence.Invalidation) *marks {
	return &marks{
		tx: tx, cache: cache, blank: coherence.Invalidation{Cache: inv.Cache, Tx: tx.id, Window: inv.Window},
		keys: map[string]bool{}, tags: map[coherence.Tag]bool{}, oldest: clock.Never, newer: clock.Never,
	}
}

// note adds the keys and tags of inv. tx.mu is held.
func (m *marks) note(inv coherence.Invalidation, placed bool) {
	for _, key := range inv.Keys {
		m.keys[key.ID] = m.keys[key.ID] || placed
	}
	for _, tag := range inv.Tags {
		m.tags[tag] = m.tags[tag] || placed
	}
}

// all returns one invalidation that renews the placed marks, or lifts every mark.
func (m *marks) all(action coherence.Action) coherence.Invalidation {
	m.tx.mu.Lock()
	defer m.tx.mu.Unlock()
	inv := m.blank
	inv.Action, m.newer = action, clock.Never
	for id, placed := range m.keys {
		if placed || action == coherence.Lift {
			inv.Keys = append(inv.Keys, coherence.Key{ID: id})
		}
	}
	for tag, placed := range m.tags {
		if placed || action == coherence.Lift {
			inv.Tags = append(inv.Tags, tag)
		}
	}
	return inv
}

// place marks the keys and tags of inv, and from then on renews them.
func (m *marks) place(inv coherence.Invalidation) error {
	inv.Action, inv.Tx = coherence.Mark, m.tx.id
	sent := clock.Now()
	if err := m.cache.invalidate(inv); err != nil || m.cache.storeTiming().Lease == 0 {
		return err
	}
	m.tx.mu.Lock()
	defer m.tx.mu.Unlock()
	m.note(inv, true)
	if m.alarm == nil {
		m.alarm = time.AfterFunc(forever, m.cancel)
		m.tx.work.Go(func() { m.renew(sent) })
	}
	m.newer = min(m.newer, sent)
	m.setOldest(min(m.oldest, sent))
	return nil
}

// setOldest sets the alarm for a little before the oldest mark lapses. tx.mu is held.
func (m *marks) setOldest(sent clock.Instant) {
	timing := m.cache.storeTiming()
	m.oldest = sent
	left := sent.Add(timing.Lease - timing.Renew()/2).Sub(clock.Now())
	if m.alarm.Reset(left); left <= 0 {
		m.cancel() // before the caller can go on to commit
	}
}

func (m *marks) cancel() { m.tx.cancel(m.cache.unavailable(errMarksLapse)) }

func (m *marks) stopAlarm() {
	if m.alarm != nil {
		m.alarm.Stop()
	}
}

// renew places the marks again, which were first sent at sent, until the transaction ends.
func (m *marks) renew(sent clock.Instant) {
	every := m.cache.storeTiming().Renew()
	for next := sent.Add(every); wait.Sleep(m.tx.renewing, next.Sub(clock.Now()), nil); {
		sent = clock.Now()
		if m.cache.invalidate(m.all(coherence.Mark)) != nil {
			next = clock.Now().Add(every/4 + rand.N(every/4))
			continue
		}
		next = sent.Add(every)
		m.tx.mu.Lock()
		m.setOldest(min(sent, m.newer))
		m.tx.mu.Unlock()
	}
}
