package layered

import (
	"cmp"
	"context"

	"example.com/layercache/internal/clock"
	"example.com/layercache/internal/coherence"
	"example.com/layercache/internal/flight"
	"example.com/layercache/internal/tier"
)

// Delete invalidates keys, and the entries that were built from them; call it after
// changing their data. Once it returns nil, no later read on this instance gives the
// old value, and other instances follow within moments, or MaxLag at worst. A load
// that it overtakes is not kept.
//
// Delete goes ahead even if ctx has ended, since the data has changed regardless.
// If the store does not answer, it returns [ErrUnavailable] and keeps retrying.
// [Update] ties it to a database transaction.
func (c *Cache[K, V]) Delete(ctx context.Context, keys ...K) error {
	inv := coherence.Invalidation{Keys: make([]coherence.Key, 0, len(keys))}
	var refused error // a key that is too long has no entry, and must not save the others'
	for _, key := range keys {
		if id, err := c.keys.Encode(key); err != nil {
			refused = wrap(c.opts.Name, err)
		} else {
			inv.Keys = append(inv.Keys, coherence.Key{ID: id})
		}
	}
	return cmp.Or(c.write(ctx, inv), refused)
}

// InvalidateTags is [Cache.Delete] for every entry that has one of tags, in every
// cache of the store. It costs the same however many there are.
func (c *Cache[K, V]) InvalidateTags(ctx context.Context, tags ...string) error {
	return c.write(ctx, coherence.Invalidation{Tags: writtenTags(tags)})
}

// Clear is [Cache.Delete] for every entry of this cache. It costs the same however many there are.
func (c *Cache[K, V]) Clear(ctx context.Context) error {
	return c.write(ctx, coherence.Invalidation{Tags: []coherence.Tag{c.clear.Tag()}})
}

// Set is [Cache.Delete] followed by storing a copy of value, unless another write
// of the key comes in between. It suits values with a single writer. Two writers'
// Sets may arrive in another order than their commits, so they should use Delete.
// Under [Update] it acts as Delete, and so it does if value cannot be stored.
func (c *Cache[K, V]) Set(ctx context.Context, key K, value V) error {
	if scopeOf(ctx).tx != nil {
		return c.Delete(ctx, key)
	}
	id, err := c.admit(context.Background(), key, false)
	if err != nil {
		return err
	}
	var made entry[V]
	r := c.prepare(&made, key, value, present)
	if r.ttl <= 0 {
		return cmp.Or(c.Delete(ctx, key), r.refused)
	}
	c.counters.sent.Add(1)

	// Set takes a lease and fills it as a load does. Were it one command, a copy
	// that the client had given up on could bring its value back after a Delete.
	from := origin{began: clock.Now(), moment: c.view.Begin()}
	from.inherited.proven = from.began.Add(c.timing.Lag)
	var m *miss[K, V]
	c.flights.With(id, func(lock *flight.Key[*miss[K, V]]) {
		m = c.newMiss(loadSpec[K, V]{purpose: setting, budget: c.timing.Write}, &keyRead[K, V]{key: key, lock: lock})
	})
	if m.start(from.began) {
		c.tier.Ask(m.request[:])
	}

	err = <-m.publishes.leased
	m.made = made
	if c.conclude([]*miss[K, V]{m}, []result{r}, &from); m.err != nil { // the cache has been closed
		return m.err
	}
	<-m.publishes.done
	return cmp.Or(m.publishes.err, c.unavailable(err))
}

// write makes an invalidation, as part of ctx's transaction if there is one.
func (c *Cache[K, V]) write(ctx context.Context, inv coherence.Invalidation) error {
	if c.closing.Load() {
		return c.errs.closed
	}
	count := len(inv.Keys) + len(inv.Tags)
	if count == 0 {
		return nil
	}
	c.counters.sent.Add(uint64(count))
	inv.Cache, inv.Window = c.opts.Name, c.opts.DoubleDelete
	if tx := scopeOf(ctx).tx; tx != nil {
		return tx.mark(c, inv)
	}
	return c.invalidate(inv)
}

// invalidate has the store apply inv. The view then drops it from this instance.
func (c *Cache[K, V]) invalidate(inv coherence.Invalidation) error {
	began := clock.Now()
	err := c.tier.Invalidate(inv)
	if c.countCall(clock.Now().Sub(began)); err != nil {
		c.counters.storeErrors.Add(1)
	}
	return c.unavailable(err)
}

func (c *Cache[K, V]) storeTiming() tier.Timing { return c.timing }
