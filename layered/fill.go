package layered

import (
	"slices"
	"time"

	"example.com/layercache/internal/clock"
	"example.com/layercache/internal/tier"
	"example.com/layercache/internal/values"
)

// load waits for a slot, runs the loader for flights, stores what it gives, and lands them.
func (j *job[K, V]) load(flights []*flight[K, V]) {
	flights, call := j.takeSlot(flights)
	if len(flights) == 0 {
		return
	}
	products, err := j.callLoader(call, flights)
	if err != nil {
		products = failures[V](len(flights), err)
	}
	// The fill gets what is left of the one CallTimeout that a read may spend.
	budget := j.cache.timing.Call - time.Duration(j.spent.Load())
	if j.slow.Load() {
		budget = 0
	}
	_ = j.fill(flights, products, call.began, budget) // a reader has its value whatever the store says
}

// fail lands flights with err, and releases their leases.
func (j *job[K, V]) fail(flights []*flight[K, V], err error) {
	_ = j.fill(flights, failures[V](len(flights), err), 0, 0)
}

// fill ends the flights' leases with the products of a load that started at
// began, waiting at most budget for the store. Then it lands them.
func (j *job[K, V]) fill(flights []*flight[K, V], products []product[V], began clock.Instant, budget time.Duration) (err error) {
	c, now := j.cache, clock.Now()
	var leases []*tier.Claim
	for i, f := range flights {
		products[i].leave = c.conclude(f, products[i], began, now)
		if f.take(j) && f.claim.Status == tier.Leased {
			leases = append(leases, &f.claim)
		}
	}
	switch {
	case len(leases) == 0:
	case budget <= 0:
		err = c.tier.Fill(leases, 0) // not waiting is no fault of the store's
	default:
		_, err = j.ask(func() error { return c.tier.Fill(leases, budget) })
	}

	for i, f := range flights {
		leave := products[i].leave
		if leave != leaveEntry {
			c.land(f, leave)
			continue
		}
		if f.entry.confirmed = f.claim.Status == tier.Stored; f.claim.Status == tier.Fenced {
			leave = leaveAlone
		}
		inStore := f.entry.confirmed && c.opts.Store != nil
		if !c.land(f, leave) && !inStore {
			c.counters.fenced.Add(1)
		}
	}
	return err
}

// conclude gives f its answer and its lease's ending, and returns what it may leave in L1.
func (c *Cache[K, V]) conclude(f *flight[K, V], p product[V], began, now clock.Instant) residue {
	claim, e := &f.claim, p.entry
	f.entry, f.err, f.source = e, p.err, loaded
	claim.Ending, claim.Entry = tier.Release, tier.Entry{}
	if p.err != nil {
		return leaveAlone
	}

	e.generation, e.seq = claim.Basis.Generation, claim.Basis.Seq
	e.proven, e.loaded = began.Add(c.timing.MaxLag), now
	e.version = f.job.read.newerThan + 1
	e.expires, e.refreshAt = clock.Never, clock.Never // for its own readers, if it is not stored
	limit := clock.Never
	if claim.Status == tier.Leased {
		e.version, limit = claim.Lease.Stamp, claim.Lease.Limit
	}
	if f.job.read.kind == setting { // its value came from no replica
		limit = clock.Never
	} else if window := c.opts.DoubleDelete; window > 0 {
		if _, at := c.view.Last(append(slices.Clip(e.tags), tier.All)...); began < at.Add(window) {
			limit = min(limit, at.Add(window))
		}
	}
	e.keep = limit

	// Marks are read before stamps, as a lift stamps before it unmarks.
	switch {
	case claim.Status == tier.Busy || claim.Status == tier.Marked:
		return leaveAlone
	case p.ttl <= 0:
		claim.Ending = tier.Discard
		return leaveNothing
	case c.view.Marked(e.tags):
		claim.Ending = tier.Discard
		c.voidSelf(f)
		return leaveAlone
	case c.view.Outdated(e.tags, e.seq) || limit <= now:
		c.counters.fenced.Add(1)
		return leaveAlone
	}

	grace := max(c.opts.StaleWhileRevalidate, c.opts.StaleIfError)
	if e.absent {
		grace = 0
	}
	e.expires, e.keep = min(now.Add(p.ttl), limit), min(now.Add(p.ttl+grace), limit)
	h := header{absent: e.absent, final: e.expires == limit, ttl: e.expires.Sub(now), took: now.Sub(began), tags: e.tags}
	e.refreshAt = h.refreshAt(e.expires)
	claim.Ending = tier.Store
	if c.opts.Store != nil {
		claim.Entry = tier.Entry{Header: h.encode(), Payload: p.data, Version: e.version, Expires: e.expires, Keep: e.keep}
	}
	return leaveEntry
}

// voidSelf closes a flight to later readers because its key or a tag is marked. The
// commit may come at any moment, and if the writer dies no message follows it.
func (c *Cache[K, V]) voidSelf(f *flight[K, V]) {
	f.lock.Lock()
	defer f.lock.Unlock()
	c.voidFlight(f)
}

// adopt returns the entry that the store gave claim. If it is unusable, adopt
// returns nil and makes claim ask for a better one.
func (c *Cache[K, V]) adopt(key K, claim *tier.Claim) *entry[V] {
	stored := claim.Entry
	h, data, err := decodePayload(stored.Payload)
	if err == nil && c.view.Outdated(h.tags, stored.Seq) {
		claim.MinSeq, _ = c.view.Last(h.tags...)
		return nil
	}
	if claim.Basis.Generation != c.view.Generation() { // a new epoch may have wiped the stamp that outdates it
		return nil
	}
	var e *entry[V]
	if err == nil {
		e, err = c.newEntry(key, h.absent, h.tags, func(held *values.Held[V]) (int, error) {
			return len(data), c.keeper.Restore(held, data, c.keeper.Fingerprint)
		})
	}
	if err != nil {
		c.counters.codecErrors.Add(1)
		claim.NewerThan = stored.Version
		return nil
	}
	e.generation, e.seq, e.version = claim.Basis.Generation, stored.Seq, stored.Version
	e.confirmed, e.proven = true, claim.Basis.Trusted
	e.expires, e.keep, e.loaded = stored.Expires, stored.Keep, stored.Expires.Add(-h.ttl)
	e.refreshAt = h.refreshAt(e.expires)
	return e
}
