package layered

import (
	"context"
	"errors"

	"example.com/layercache/internal/clock"
)

// Get returns key's value from L1, from the store, or from the loader. However
// many callers on however many instances miss together, the loader runs once.
// The value is the caller's own copy. An absent key gives [ErrNotFound].
//
// Get returns when ctx ends; a load that it started goes on for the others.
func (c *Cache[K, V]) Get(ctx context.Context, key K) (V, error) {
	return c.GetOrLoad(ctx, key, nil)
}

// GetOrLoad is [Cache.Get] with load, unless nil, in place of the cache's loader.
// Callers of one key share a load, so their loaders must be interchangeable, and
// load may run in the background after GetOrLoad has returned.
func (c *Cache[K, V]) GetOrLoad(ctx context.Context, key K, load func(context.Context, K) (V, error)) (V, error) {
	now := clock.Now()
	e := c.local.Get(key)
	if e == nil || now >= e.refreshAt || now >= e.expires || e.absent || !c.current(e) || !c.proven(e, now) || bypassed(ctx) {
		return c.handOut(c.get(ctx, key, e, now, load))
	}
	// The plain hit: no lock and no allocation.
	c.counters.reads[fromL1].Inc()
	switch {
	case c.flat:
		return e.held.Value, nil
	case c.opts.Clone != nil:
		return c.opts.Clone(e.held.Value), nil
	}
	return c.handOut(e, nil)
}

// GetIfPresent returns key's value if either tier has it fresh. It never loads,
// and a store that does not answer is a miss.
func (c *Cache[K, V]) GetIfPresent(ctx context.Context, key K) (value V, ok bool, err error) {
	var e *entry[V]
	if !bypassed(ctx) {
		e = c.nearby(key, c.local.Get(key), clock.Now(), loader[K, V]{})
	}
	if e == nil {
		e, err = c.fetchOne(ctx, c.newRead(ctx, peeking, loader[K, V]{}), key)
	}
	if err != nil || e == nil || e.absent {
		return value, false, err
	}
	value, err = c.handOut(e, nil)
	return value, err == nil, err
}

// get answers all but the plain hit. e is what L1 had at now, if anything.
func (c *Cache[K, V]) get(ctx context.Context, key K, e *entry[V], now clock.Instant, one func(context.Context, K) (V, error)) (*entry[V], error) {
	load := c.loader
	if one != nil {
		load = loader[K, V]{one: one}
	}
	if bypassed(ctx) {
		return c.fetchOne(ctx, c.newRead(ctx, getting, load), key)
	}
	if e = c.nearby(key, e, now, load); e == nil {
		return c.collapse(ctx, c.newRead(ctx, getting, load), key)
	}
	if e.due(now) {
		c.refreshAhead(ctx, load, keyed[K, V]{key, e})
	}
	return e, nil
}

// nearby answers from L1's entry e, or from the Bloom filter, and then counts the read.
func (c *Cache[K, V]) nearby(key K, e *entry[V], now clock.Instant, load loader[K, V]) *entry[V] {
	switch {
	case e != nil && c.servable(e, now, load):
		c.count(fromL1, e, now)
		return e
	case c.bloom.rejects(key, now):
		c.counters.reads[rejected].Inc()
		return c.rejected
	}
	return nil
}

// collapse lets one of the callers that missed key find the answer for all.
func (c *Cache[K, V]) collapse(ctx context.Context, r *read[K, V], key K) (*entry[V], error) {
	if r.lender != nil { // a loader's own read must not wait behind a leader that it cannot see
		return c.fetchOne(ctx, r, key)
	}
	id, err := c.admit(ctx, r, key)
	if err != nil {
		c.counters.reads[failed].Inc()
		return nil, err
	}
	lock := c.attend(id)
	var f *flight[K, V]
	for !c.accepts(r, f) {
		if err := ctx.Err(); err != nil {
			c.depart(id, lock, true)
			c.counters.reads[failed].Inc()
			return nil, err
		}
		if c.retireFlights(r, id); lock.State.readers.Load() == 1 {
			f = c.lead(r, key, id, ctx.Done()) // alone so far, it needs no goroutine
			continue
		}
		select {
		case result := <-c.group.DoChan(id, func() (any, error) { return c.lead(r, key, id, nil), nil }):
			f = result.Val.(*flight[K, V])
		case <-ctx.Done():
			f = nil
		}
	}
	c.depart(id, lock, false)
	if f.err == nil && f.entry.due(r.began) {
		c.refreshAhead(ctx, r.load, keyed[K, V]{key, f.entry})
	}
	return c.deliver(r, f)
}

// lead takes the key's mutex and checks L1 again. Then it joins the key's flight,
// or takes a new one through the store and the loader; see job.start.
func (c *Cache[K, V]) lead(r *read[K, V], key K, id string, cancel <-chan struct{}) *flight[K, V] {
	j := c.newJob(r, 1)
	f, news := j.board(key, id)
	if len(j.flights) > 0 {
		news = j.start(cancel)
	}
	if news != nil {
		select {
		case <-news:
		case <-cancel:
		}
	}
	return f
}

// accepts reports whether f's answer is right for r: nothing that r's instance
// had heard when r began may have invalidated it.
func (c *Cache[K, V]) accepts(r *read[K, V], f *flight[K, V]) bool {
	switch {
	case f == nil || !f.landed.Load() || errors.Is(f.err, errAbandoned):
		return false
	case f.job.read == r: // its own flight began after it did
		return true
	case r.kind == refreshing || !f.open(r):
		return false
	case f.err != nil: // a failed Refresh fails nobody else
		return f.job.read.kind != refreshing
	}
	e := f.entry
	return e.version > r.newerThan && r.began < e.keep &&
		e.generation >= r.generation &&
		(r.tagSeq <= e.seq || c.current(e)) &&
		(r.trusted || r.began <= e.proven)
}

// deliver counts a read that f has answered, and applies StaleIfError.
func (c *Cache[K, V]) deliver(r *read[K, V], f *flight[K, V]) (*entry[V], error) {
	switch {
	case r.kind == refreshing:
		return f.entry, f.err
	case f.err != nil:
		if e := c.fallback(f); e != nil {
			c.counters.reads[stale].Inc()
			return e, nil
		}
		c.counters.reads[failed].Inc()
	case f.entry == nil:
		c.counters.reads[missed].Inc()
	case f.job.read != r:
		c.count(coalesced, f.entry, r.began)
	default:
		c.count(f.source, f.entry, r.began)
	}
	return f.entry, f.err
}

// fallback returns the expired entry that may stand in for f's failed load.
func (c *Cache[K, V]) fallback(f *flight[K, V]) *entry[V] {
	e := f.prior
	if e == nil || c.opts.StaleIfError == 0 || f.voidedAt != 0 || errors.Is(f.err, ErrClosed) {
		return nil
	}
	if now := clock.Now(); now >= min(e.expires.Add(c.opts.StaleIfError), e.keep) || !c.current(e) || !c.proven(e, now) {
		return nil
	}
	return e
}

// handOut returns the caller's own copy of an entry's value.
func (c *Cache[K, V]) handOut(e *entry[V], err error) (value V, _ error) {
	switch {
	case err != nil:
		return value, err
	case e.absent:
		return value, c.errs.absent
	}
	if value, err = c.keeper.Copy(&e.held); err != nil {
		return value, wrap(c.opts.Name, err)
	}
	return value, nil
}
