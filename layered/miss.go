package layered

import (
	"context"
	"math/rand/v2"
	"sync/atomic"

	"golang.org/x/sync/singleflight"

	"example.com/layercache/internal/clock"
	"example.com/layercache/internal/coherence"
	"example.com/layercache/internal/flight"
	"example.com/layercache/internal/slots"
	"example.com/layercache/internal/tier"
)

// This file follows one miss from top to bottom:
//
//	singleflight → key mutex and double check → read the store → lease → slot → loader → answer → fill
//
// The caller only boards a flight and waits. From there each step hands the flight
// to the next, on the store's goroutines and then on a loader's, so one step at a
// time owns it. GetMany, refreshes and Set board the same flights.

// A miss is a flight, with all that the cache knows of it.
type miss[K comparable, V any] struct {
	flight.Flight[*miss[K, V]]
	loadSpec[K, V]
	cache   *Cache[K, V]
	key     K
	lock    *flight.Key[*miss[K, V]]
	oldTags coherence.Cells // of the entry that it replaces
	bulk    bool            // it is one of the later keys of a large read
	alone   bool            // it loads beside the key's other flights, and waits for none

	// Owned by the current step.
	request   [1]tier.Request
	newerThan int64
	asked     clock.Instant // when it began to ask the store; 0 once that is over

	replaces  predecessor[V]
	stores    bool        // its result is fit to store
	retrying  bool        // its key has failed before, and this is the next attempt
	status    tier.Status // of the store's final reply
	grant     tier.Grant
	batch     *batch[K, V] // gathers its load with others'
	publishes *publication
	made      entry[V] // room for its result
	size      int64    // the heap behind made

	turn     slots.Turn
	priority atomic.Uint32
	leasedAt atomic.Int64 // a clock.Instant, or 0 without a lease
	proven   atomic.Int64 // a clock.Instant; set when its load begins
	unleased atomic.Bool  // it is to load without a lease
	wanted   atomic.Bool  // it goes on although its readers have left
	slow     atomic.Bool  // the store did not answer in time

	// Guarded by lock.
	stale  *entry[V]   // may stand in if its load fails
	nested *slots.Wait // a loader's read that waits for it
	sleep  *sleep
	woken  bool
	kept   bool // it has put its entry in L1

	// Fixed once it has landed.
	entry  *entry[V]
	err    error
	basis  *entry[V] // if its loader failed: an entry with no value, for what that had read
	source outcome
}

// fetch takes one key past L1.
func (c *Cache[K, V]) fetch(ctx context.Context, r *read[K, V], key K, newerThan int64) answer[V] {
	k := &keyRead[K, V]{key: key, newerThan: newerThan}
	if r.observed = c.observeRead(ctx, r.purpose, 1, key); r.observed != nil {
		defer r.observed.end()
		defer func() { r.observed.note(k.answer.outcome, k.answer.err) }()
	}
	readers := c.attend(ctx, r, k)
	if readers == 0 {
		return k.answer
	}
	c.beginWait(r)
	defer r.endWait(ctx)
	defer c.depart(k)

	for landed := false; ; readers = k.lock.Readers.Load() {
		// A loader's read goes by itself, since it must show what it waits for.
		if readers > 1 && r.caller == nil {
			landed = c.collapse(ctx, r, k)
		} else {
			c.findFlight(r, k)
			_, landed = await(ctx, c, r, k, k.miss.Done())
		}
		if !landed || c.deliver(r, k) {
			return k.answer
		}
	}
}

// collapse sends the callers that meet on a key through singleflight, so that one
// goroutine goes on for them all. It reports whether k's flight has landed.
func (c *Cache[K, V]) collapse(ctx context.Context, r *read[K, V], k *keyRead[K, V]) bool {
	k.lock.Lock()
	c.retire(r, k.lock)
	k.lock.Unlock()

	// The goroutine may outlive this caller, so it gets copies, and a pin of its own.
	id, mine, leader := k.lock.ID, new(*r), &keyRead[K, V]{key: k.key, newerThan: k.newerThan}
	result, ok := await(ctx, c, r, k, c.singleflight(r.purpose).DoChan(id, func() (any, error) {
		leader.lock = c.flights.Pin(id)
		defer leader.lock.Unpin()
		c.findFlight(mine, leader)
		<-leader.miss.Done()
		return leader, nil
	}))
	if ok {
		led := result.Val.(*keyRead[K, V])
		k.miss, k.own = led.miss, led == leader && led.own
	}
	return ok
}

func (c *Cache[K, V]) singleflight(p purpose) *singleflight.Group {
	if p == peeking {
		return &c.peeks
	}
	return &c.gets
}

// findFlight finds k a flight, and starts it if it is new.
func (c *Cache[K, V]) findFlight(r *read[K, V], k *keyRead[K, V]) {
	if !c.board(r, k, slots.Normal) {
		return
	}
	m := k.miss
	if r.merges && !m.alone {
		m.batch = c.window.join(c)
		defer m.batch.release(nil)
	}
	if m.start(clock.Now()) {
		c.tier.Ask(m.request[:])
	}
}

// board takes the key's mutex, and looks in L1 again, since a flight may have
// landed after the read missed. Then it gives k a flight: one that is under way, or
// else a new one, which the caller must start. It reports whether the flight is new.
func (c *Cache[K, V]) board(r *read[K, V], k *keyRead[K, V], priority slots.Priority) bool {
	k.lock.Lock()
	defer k.lock.Unlock()
	held := c.latest(k)
	if held != nil && r.purpose != refreshing && held.version > k.newerThan && c.servable(held, c.now(), r.purpose == getting) {
		k.miss, k.own = landedWith[K](held, nil), true
		return false
	}

	var chosen *miss[K, V]
	cycle := slots.NoCycle
	if r.purpose != peeking {
		c.retire(r, k.lock)
		chosen = c.choose(r, k)
	}
	if r.wait != nil {
		priority, cycle = r.wait.Priority(), c.cycle(r, k, chosen)
	}
	switch {
	case cycle == slots.TrueCycle:
		k.miss, k.own = landedWith[K, V](nil, wrap(c.opts.Name, errOwnKey)), true
		return false
	case cycle == slots.NoCycle && chosen != nil:
		chosen.promote(priority)
		k.miss, k.own = chosen, false
		return false
	}

	m := c.newMiss(r.loadSpec, k)
	m.alone, m.nested, m.oldTags = cycle == slots.ThroughBatch, r.wait, held.cells()
	m.promote(priority)
	if r.wait != nil {
		r.wait.For(&m.turn)
	}
	m.replaces = predecessor[V]{held, r.tick}
	if r.purpose == getting && c.standsIn(held, r.began) {
		m.stale = held
		m.retrying = c.beginRetry(k.key, held)
	}
	return true
}

// newMiss lists a new flight for k. The key's mutex is held.
func (c *Cache[K, V]) newMiss(o loadSpec[K, V], k *keyRead[K, V]) *miss[K, V] {
	m := &miss[K, V]{loadSpec: o, cache: c, key: k.key, lock: k.lock, newerThan: k.newerThan}
	m.request[0] = tier.Request{Key: k.lock.ID, Token: rand.Uint64(), Seen: k.newerThan, To: m}
	for other := range k.lock.Flights {
		if other.Landed() && other.leasedAt.Load() != 0 && (other.err != nil || !other.stores) {
			m.request[0].Ended = other.request[0].Token
		}
	}
	if o.purpose == refreshing || o.purpose == setting {
		m.publishes = newPublication()
	}
	k.lock.List(&m.Flight, m)
	k.miss, k.own = m, true
	return m
}

// start readies the flight's request to the store, and reports whether to send it.
// A plain read costs the store least, but puts a round trip before a load. So while
// most reads miss, a flight opens with the lease script, which also returns entries.
func (m *miss[K, V]) start(now clock.Instant) bool {
	c := m.cache
	if m.purpose == refreshing && m.followsAnother() {
		return false
	}
	m.asked, m.request[0].Deadline = now, now.Add(m.budget)
	m.batch.hold()
	switch {
	case c.power.off.Load():
		m.Answered(&tier.Reply{Status: tier.Skipped})
		return false
	case m.purpose == setting:
		m.want(tier.Replace)
	case m.purpose == refreshing && m.newerThan == 0:
		m.want(tier.Force)
	case m.purpose == peeking, m.purpose == getting && m.newerThan == 0 && c.opts.Store != nil && !c.missing.high():
		m.want(tier.Look)
	default:
		m.want(tier.Lease)
	}
	return true
}

func (m *miss[K, V]) want(want tier.Want) {
	if m.request[0].Want = want; want != tier.Look {
		m.request[0].Stamp = max(m.request[0].Stamp, m.cache.view.Stamp(m.cache.clear, m.oldTags))
	}
}

// Answered implements [tier.Receiver]. It acts on the store's reply.
func (m *miss[K, V]) Answered(reply *tier.Reply) {
	m.status, m.grant = reply.Status, reply.Grant
	switch reply.Status {
	case tier.Found:
		m.request[0].Seen = reply.Seen
		m.examine(reply.Entry, reply.At)
	case tier.Missing:
		m.request[0].Seen = reply.Seen
		m.askForLease()
	case tier.Busy:
		m.awaitHolder(reply.At)
	default:
		m.queue(reply.Err)
	}
}

// examine decodes a stored entry, unless it is too old to be of use.
func (m *miss[K, V]) examine(stored tier.Entry, now clock.Instant) {
	c, useful := m.cache, stored.Expires
	if m.purpose == getting {
		useful = min(stored.Expires.Add(c.opts.grace()), stored.Keep)
	}
	if stored.Version > m.newerThan && now < useful {
		if began, err := m.decode(stored); err != nil {
			c.counters.codecErrors.Add(1)
		} else if !c.power.predates(began) {
			m.judge(stored.Epoch, stored.Position, now)
			return
		}
	}
	m.askForLease()
}

// judge lands the flight with the entry that examine decoded, if that is fresh and
// nothing has invalidated it. It may first have to look up the stamps of its tags.
func (m *miss[K, V]) judge(epoch, position int64, now clock.Instant) {
	c, e := m.cache, &m.made
	e.proven = c.view.Trusted()
	verdict := c.view.Judge(coherence.Stored{
		Key: c.watch.AnyKey.Key(m.request[0].Key), Version: e.version, Epoch: epoch, Position: position, Clear: c.clear, Cells: e.cells(),
	})
	e.tick = verdict.Tick
	switch {
	case len(verdict.Unknown) > 0:
		c.tier.Lookup(verdict.Unknown, m.request[0].Deadline, func(err error) {
			if err != nil {
				m.Answered(&tier.Reply{Status: tier.Unavailable, Err: err})
			} else {
				m.judge(epoch, position, clock.Now())
			}
		})
	case !verdict.Valid:
		m.request[0].Stamp = max(m.request[0].Stamp, c.view.Stamp(c.clear, e.cells()))
		m.askForLease()
	case now < c.servedUntil(e.expires, e.keep, m.purpose == getting):
		c.missing.note(false)
		m.leaveStore(now, nil)
		m.landHit()
	case m.keepStale(now):
		m.askForLease()
	default:
		m.fail(errBackingOff)
	}
}

// askForLease follows a read of the store that found nothing to serve.
func (m *miss[K, V]) askForLease() {
	if m.purpose == peeking {
		m.queue(nil)
		return
	}
	m.want(tier.Lease)
	m.cache.tier.Ask(m.request[:])
}

// awaitHolder follows the reply that another load holds the lease. The flight sleeps
// until that load ends, and then starts again; see sleep.go.
func (m *miss[K, V]) awaitHolder(now clock.Instant) {
	switch {
	case m.purpose == ahead:
		m.fail(errAbandoned)
	case m.retrying:
		m.fail(errBackingOff)
	case !m.sleepOnLease(now):
		m.queue(nil)
	}
}

// queue follows the store's final reply: the lease, a mark, or the failure err. The
// flight now waits for a slot, by itself or in a batch.
func (m *miss[K, V]) queue(err error) {
	c, now := m.cache, clock.Now()
	m.noteGrant(now, err)
	switch {
	case m.purpose == setting:
		m.leaveStore(now, nil)
		m.publishes.leased <- err
	case c.closing.Load():
		m.fail(c.errs.closed)
	case m.purpose == peeking:
		m.leaveStore(now, nil)
		m.land(nil, nil, leaveL1)
	case m.purpose == ahead && m.status == tier.Marked: // nothing could be stored, and nobody waits
		m.fail(errAbandoned)
	default:
		m.leaveStore(now, m)
	}
}

// leaveStore ends the flight's turn at the store. If it is to load, toLoad is m.
func (m *miss[K, V]) leaveStore(now clock.Instant, toLoad *miss[K, V]) {
	if m.asked == 0 {
		return
	}
	m.cache.countCall(now.Sub(m.asked))
	m.asked = 0
	if m.batch != nil {
		m.batch.release(toLoad)
	} else if toLoad != nil {
		m.cache.submit(toLoad)
	}
}

// Run implements [slots.Job]. It calls the loader in a slot, and lands the flights.
func (l *load[K, V]) Run() {
	ctx, ok := l.begin()
	if !ok {
		return
	}
	results, err := l.produce(ctx)
	if l.end(ctx, results, err) {
		l.cache.conclude(l.misses, results, &l.origin)
	}
}

// conclude answers each flight's readers with its result. They do not wait for the
// fill, which stores the value if the lease still holds.
func (c *Cache[K, V]) conclude(misses []*miss[K, V], results []result, from *origin) {
	now := clock.Now()
	fills := make([]tier.Fill, 0, len(misses))
	var published []*miss[K, V]
	for i, m := range misses {
		fill, change := m.finish(&results[i], from, now)
		if m.land(m.madeUnless(results[i].err), results[i].err, change); m.publishing() {
			published = append(published, m)
		}
		if m.status == tier.Leased {
			fills = append(fills, fill)
		}
	}
	c.tier.Fill(fills)
	if len(published) > 0 {
		go c.publish(published)
	}
	for _, m := range misses {
		if m.stores && m.publishes == nil {
			m.checkForChange()
		}
	}
}

// land publishes the flight's answer, and changes L1 unless an invalidation has
// overtaken the flight. The flight stays listed while the store has yet to take its result.
func (m *miss[K, V]) land(e *entry[V], err error, change l1Change) {
	c, lock := m.cache, m.lock
	lock.Lock()
	if !m.Landed() && !m.Voided() { // Close may have answered first
		m.changeL1(e, change)
	}
	m.answer(e, err)
	// Close waits for the fill, which ends in Filled, and for the publication, which ends in publish.
	if m.status == tier.Leased {
		c.writing.Add(1)
	}
	if m.publishing() {
		c.writing.Add(1)
	}
	done := m.status != tier.Leased && !m.publishing()
	if done {
		m.unlist()
	}
	lock.Unlock()
	if m.slow.Load() {
		c.fetchAgain(m)
	}
	if done {
		lock.Unpin()
	}
}

// Filled implements [tier.Receiver]. The store has taken the result, or refused it.
func (m *miss[K, V]) Filled(stored bool, err error) {
	m.cache.countFill(m, stored, err)
	m.leasedAt.Store(0)
	if m.stores && !stored && err == nil && m.cache.opts.Store != nil {
		m.retract()
	}
	if m.publishing() {
		m.publishes.filled <- err
	} else {
		m.leave()
	}
	m.cache.writing.Add(-1)
}
