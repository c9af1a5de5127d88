package layered

import (
	"cmp"
	"context"
)

// Get returns key's value from L1, from the store, or from the loader. However
// many callers on however many instances miss together, the loader runs once.
// The value is the caller's own copy. An absent key gives [ErrNotFound].
//
// Get returns when ctx ends; a load that it started goes on for the others. With
// a loader's context, the loader's result is invalidated whenever key is.
func (c *Cache[K, V]) Get(ctx context.Context, key K) (V, error) {
	return c.GetOrLoad(ctx, key, nil)
}

// GetOrLoad is [Cache.Get] with load, unless nil, in place of the cache's loader.
// Callers of one key share a load, so their loaders must be interchangeable, and
// load may run in the background after GetOrLoad has returned.
func (c *Cache[K, V]) GetOrLoad(ctx context.Context, key K, load func(context.Context, K) (V, error)) (V, error) {
	at := c.now()
	e := c.local.Get(key)
	if e == nil || e.due(at.now) || e.absent || !e.vouched(at) || !c.current(e) || scoped(ctx) {
		return c.get(ctx, key, e, at, load)
	}
	// The plain hit: no lock and no allocation.
	if c.hot.Wants(c.counters.reads[fromL1].Inc()) {
		c.hot.Sample(key)
	}
	switch {
	case c.keeper.Flat:
		return e.held.Value, nil
	case c.opts.Clone != nil:
		return c.opts.Clone(e.held.Value), nil
	}
	return c.handOut(e, nil)
}

// get answers all but the plain hit. e is what L1 had, if anything.
func (c *Cache[K, V]) get(ctx context.Context, key K, e *entry[V], at when, one func(context.Context, K) (V, error)) (V, error) {
	load, sc := c.loader, scopeOf(ctx)
	if one != nil {
		load = loader[K, V]{one: one}
	}
	if sc.direct() {
		return c.getDirectly(ctx, sc, key, load)
	}
	a, ok := c.nearby(key, e, at, load.exists())
	if !ok {
		r := c.newRead(ctx, sc, getting, load, at)
		r.merges = one == nil && c.opts.BatchWindow > 0
		a = c.fetch(ctx, &r, key, 0)
	}
	c.record(sc, key, a)
	if c.wantsRefresh(key, a, at.now) {
		c.refreshAhead(ctx, load, []keyRead[K, V]{{key: key, newerThan: a.entry.version}})
	}
	return c.handOut(a.entry, a.err)
}

// GetIfPresent returns key's value if either tier has it fresh. It never loads,
// and a store that does not answer is a miss.
func (c *Cache[K, V]) GetIfPresent(ctx context.Context, key K) (value V, ok bool, err error) {
	sc := scopeOf(ctx)
	a := c.peek(ctx, sc, key)
	c.record(sc, key, a)
	if a.err != nil || a.entry == nil || a.entry.absent {
		return value, false, a.err
	}
	value, err = c.handOut(a.entry, nil)
	return value, err == nil, err
}

// peek answers from either tier, or with a miss.
func (c *Cache[K, V]) peek(ctx context.Context, sc scope, key K) answer[V] {
	if sc.bypass {
		return c.admission(ctx, key)
	}
	at := c.now()
	a, ok := c.nearby(key, c.local.Get(key), at, false)
	if !ok {
		r := c.newRead(ctx, sc, peeking, loader[K, V]{}, at)
		a = c.fetch(ctx, &r, key, 0)
	}
	return c.untouched(sc, key, a)
}

// An answer is how a read of one key ends. A peek that missed has neither entry nor error.
type answer[V any] struct {
	entry   *entry[V]
	err     error
	basis   *entry[V] // see miss.basis; a loader can make its result from err
	outcome outcome
}

// nearby answers from L1's entry e, or from the Bloom filter, if it can.
func (c *Cache[K, V]) nearby(key K, e *entry[V], at when, loads bool) (_ answer[V], ok bool) {
	switch {
	case c.servable(e, at, loads):
		return c.found(e, fromL1, at.now), true
	case loads && c.standsIn(e, at) && c.backingOff(key, e, at.now):
		return answer[V]{entry: e, outcome: stale}, true
	case c.bloom.rejects(key, at) && !c.power.off.Load():
		return answer[V]{entry: c.rejected, outcome: rejected}, true
	}
	return answer[V]{}, false
}

// record counts a read, and if a loader made it, adds it to that loader's dependencies.
func (c *Cache[K, V]) record(sc scope, key K, a answer[V]) {
	if c.hot.Wants(c.counters.reads[a.outcome].Inc()) && a.outcome != failed {
		c.hot.Sample(key)
	}
	if sc.tracks() {
		c.track(sc.call, key, cmp.Or(a.entry, a.basis))
	}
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
