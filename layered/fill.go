package layered

import (
	"time"

	"example.com/layercache/internal/clock"
	"example.com/layercache/internal/tier"
)

// load runs the loader for flights, stores what it gives, and lands them.
func (j *job[K, V]) load(flights []*flight[K, V], budget time.Duration) {
	products, began, err := j.callLoader(flights)
	if err != nil {
		products = failures[V](len(flights), err)
	}
	_ = j.fill(flights, products, began, budget) // a reader has its value whatever the store says
}

// fail lands flights with err, and releases their leases.
func (j *job[K, V]) fail(flights []*flight[K, V], err error) {
	_ = j.fill(flights, failures[V](len(flights), err), 0, 0)
}

// fill ends the flights' leases with the products of a load that started at
// began, waiting at most wait for the store. Then it lands them.
func (j *job[K, V]) fill(flights []*flight[K, V], products []product[V], began clock.Instant, wait time.Duration) (err error) {
	c, now := j.cache, clock.Now()
	leaves := make([]residue, len(flights))
	var leases []*tier.Claim
	for i, f := range flights {
		leaves[i] = c.conclude(f, products[i], began, now)
		if f.claim.Status == tier.Leased {
			leases = append(leases, &f.claim)
		}
	}
	if len(leases) > 0 && wait <= 0 && c.opts.Store != nil {
		err = c.tier.Fill(leases, 0) // not waiting is no fault of the store's
	} else if len(leases) > 0 {
		_, err = c.timed(func() error { return c.tier.Fill(leases, wait) })
	}

	for i, f := range flights {
		leave := leaves[i]
		if leave == leaveEntry {
			f.entry.confirmed = f.claim.Status == tier.Stored
			if f.claim.Status == tier.Fenced {
				leave = leaveAlone
			}
		}
		if kept := c.land(f, leave); !kept && leaves[i] == leaveEntry {
			c.counters.fenced.Add(1)
		}
	}
	if len(leases) > 0 && wait > 0 && isSlow(err) {
		c.confirmBehind(flights)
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
	if window := c.opts.DoubleDelete; window > 0 {
		if _, at := c.view.Last(append(e.tags[:len(e.tags):len(e.tags)], tier.All)...); began < at.Add(window) {
			limit = min(limit, at.Add(window))
		}
	}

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
		claim.Entry = tier.Entry{Payload: h.encode(p.data), Version: e.version, Expires: e.expires, Keep: e.keep}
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
		e, err = c.newEntry(key, data, h.absent, h.tags)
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
