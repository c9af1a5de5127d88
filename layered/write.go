package layered

import (
	"context"
	"fmt"
	"math/rand/v2"
	"time"

	"example.com/layercache/internal/clock"
	"example.com/layercache/internal/tier"
)

// Delete invalidates keys; call it after changing their data. Once it returns
// nil, no later read on this instance gives the old value, and other instances
// follow within moments, or MaxLag at worst. A load that it overtakes is not kept.
//
// Delete goes ahead even if ctx has ended, since the data has changed regardless.
// If the store does not answer, it returns [ErrUnavailable] and keeps retrying.
// [Update] ties it to a database transaction.
func (c *Cache[K, V]) Delete(ctx context.Context, keys ...K) error {
	ids := make([]string, 0, len(keys))
	var refused error // a key that is too long has no entry, and must not save the others'
	for _, key := range keys {
		if id, err := c.keys.Encode(key); err != nil {
			refused = wrap(c.opts.Name, err)
		} else {
			ids = append(ids, id)
		}
	}
	if err := c.write(ctx, tier.Invalidation{Keys: ids}); err != nil {
		return err
	}
	return refused
}

// InvalidateTags is [Cache.Delete] for every entry that has one of tags. It costs
// the same however many there are. An absence has no value, and so no tags.
func (c *Cache[K, V]) InvalidateTags(ctx context.Context, tags ...string) error {
	return c.write(ctx, tier.Invalidation{Tags: tier.HashTags(tags)})
}

// Clear is [Cache.Delete] for every entry. It costs the same however many there are.
func (c *Cache[K, V]) Clear(ctx context.Context) error {
	return c.write(ctx, tier.Invalidation{Tags: []tier.Tag{tier.All}})
}

// Set is [Cache.Delete] followed by storing a copy of value, unless another write
// of the key comes in between. It suits values with a single writer. Two writers'
// Sets may arrive in another order than their commits, so they should use Delete.
// Under [Update] it acts as Delete, and so it does if value cannot be stored.
func (c *Cache[K, V]) Set(ctx context.Context, key K, value V) error {
	if transactionOf(ctx) != nil {
		return c.Delete(ctx, key)
	}
	id, err := c.keys.Encode(key)
	if err != nil {
		return wrap(c.opts.Name, err)
	}
	p := c.prepare(key, value, true)
	if p.err = p.refused; len(p.data) > maxValueBytes {
		p.err = wrap(c.opts.Name, fmt.Errorf("a value of %d bytes is over the limit of 16 MiB", len(p.data)))
	}
	inv := tier.Invalidation{Keys: []string{id}}
	if p.err == nil && p.ttl > 0 {
		inv.Claim = &tier.Claim{Key: id, Token: rand.Uint64()}
	}
	began := clock.Now()
	if err := c.write(ctx, inv); err != nil {
		return err
	}
	if inv.Claim == nil {
		return p.err
	}

	j := c.newJob(c.newRead(ctx, setting, loader[K, V]{}), 1)
	f, _ := j.board(key, id)
	f.claim.Token, f.claim.Status, f.claim.Basis, f.claim.Lease = inv.Claim.Token, inv.Claim.Status, inv.Claim.Basis, inv.Claim.Lease
	return c.unavailable(j.fill(j.flights, []product[V]{p}, began, c.timing.Write))
}

// write makes an invalidation, as part of ctx's transaction if there is one.
func (c *Cache[K, V]) write(ctx context.Context, inv tier.Invalidation) error {
	if c.ctx.Err() != nil || !c.enter() {
		return c.errs.closed
	}
	defer c.leave()
	count := len(inv.Keys) + len(inv.Tags)
	if count == 0 {
		return nil
	}
	c.counters.sent.Add(uint64(count))
	if tx := transactionOf(ctx); tx != nil {
		return tx.mark(c, inv)
	}
	return c.invalidate(inv, c.timing.Write)
}

// invalidate drops the keys here twice: at once, and again when the store has
// dropped them, as a read in between may have copied the old entry back.
func (c *Cache[K, V]) invalidate(inv tier.Invalidation, timeout time.Duration) error {
	for _, id := range inv.Keys {
		c.drop(id)
	}
	_, err := c.timed(func() error { return c.tier.Invalidate(inv, timeout) })
	for _, id := range inv.Keys {
		c.drop(id)
	}
	return c.unavailable(err)
}

func (c *Cache[K, V]) storeTiming() tier.Timing { return c.timing }
