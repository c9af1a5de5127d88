package layered

import (
	"cmp"
	"context"
	"time"

	"example.com/layercache/internal/coherence"
	"example.com/layercache/internal/tier"
)

// Refresh loads keys now and replaces their entries on every instance. Readers
// keep the old values meanwhile, and also if the load fails. Calls that overlap
// share the next load. Use it to warm hot keys; after changing data, use
// [Cache.Delete]. Under [Update] it acts as Delete.
func (c *Cache[K, V]) Refresh(ctx context.Context, keys ...K) error {
	sc := scopeOf(ctx)
	if sc.tx != nil || c.power.off.Load() {
		return c.Delete(ctx, keys...)
	}
	var keyReads []keyRead[K, V]
	for _, key := range distinct(keys) {
		keyReads = append(keyReads, keyRead[K, V]{key: key})
	}
	var failure error
	var published []*publication
	r := c.newRead(ctx, sc, refreshing, c.loader, c.now())
	c.fetchMany(ctx, &r, keyReads, func(k *keyRead[K, V]) {
		if failure = cmp.Or(failure, k.answer.err); k.answer.err == nil {
			published = append(published, k.miss.publishes)
		}
	})
	for _, p := range published {
		select {
		case <-p.done:
			failure = cmp.Or(failure, p.err)
		case <-ctx.Done():
			return cmp.Or(failure, ctx.Err())
		}
	}
	return failure
}

// A publication is the last step of a Refresh or a Set: once the store has the
// new entry, every instance is told that the older ones are void.
type publication struct {
	leased chan error    // gets the store's final reply, for a Set
	filled chan error    // gets the outcome of the fill
	done   chan struct{} // closed once err is set
	err    error
}

func newPublication() *publication {
	return &publication{leased: make(chan error, 1), filled: make(chan error, 1), done: make(chan struct{})}
}

// publishing reports whether the flight, which has landed, goes on to publish.
func (m *miss[K, V]) publishing() bool { return m.publishes != nil && m.err == nil }

// publish waits for the fills of misses, and then voids their keys' older entries.
func (c *Cache[K, V]) publish(misses []*miss[K, V]) {
	patience := time.NewTimer(misses[0].budget)
	defer patience.Stop()
	inv := coherence.Invalidation{Cache: c.opts.Name}
	for _, m := range misses {
		if m.status == tier.Leased {
			select {
			case m.publishes.err = <-m.publishes.filled:
			case <-patience.C:
				patience.Reset(0)
				m.publishes.err = tier.ErrSlow
			}
		}
		void := coherence.Key{ID: m.request[0].Key}
		if m.entry.confirmed {
			void.Version = m.entry.version - 1
		} else { // with no lease, the store keeps whatever it has, so that must go
			inv.Window = c.opts.DoubleDelete
		}
		inv.Keys = append(inv.Keys, void)
	}

	undelivered := c.invalidate(inv)
	for _, m := range misses {
		p := m.publishes
		if m.purpose == refreshing { // its promise is that the old value goes
			p.err = nil
		}
		p.err = cmp.Or(undelivered, c.unavailable(p.err))
		m.leave()
		c.writing.Add(-1)
		close(p.done)
	}
}
