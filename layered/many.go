package layered

import (
	"cmp"
	"context"
	"slices"

	"example.com/layercache/internal/clock"
)

// GetMany is [Cache.Get] for many keys at once: they share round trips to the
// store, and LoadMany is called once per 1,000 that are missing. Duplicates are
// fine, and absent keys are left out. On an error, the map has what was found.
func (c *Cache[K, V]) GetMany(ctx context.Context, keys []K) (map[K]V, error) {
	found := make(map[K]V, len(keys))
	var missing []K
	var due []keyed[K, V]
	var failure error
	now, direct := clock.Now(), bypassed(ctx)
	collect := func(key K, e *entry[V]) {
		if e.due(now) {
			due = append(due, keyed[K, V]{key, e})
		}
		if e.absent {
			return
		}
		if value, err := c.handOut(e, nil); err != nil {
			failure = err
		} else {
			found[key] = value
		}
	}

	others := map[K]struct{}{} // keys that were seen but are not in found
	for i, key := range keys {
		if _, ok := found[key]; ok {
			continue
		}
		if _, ok := others[key]; ok {
			continue
		}
		if i%256 == 255 {
			now = clock.Now()
		}
		var e *entry[V]
		if !direct {
			e = c.judge(key, c.local.Get(key), now, c.loader)
		}
		if e == nil {
			missing = append(missing, key)
		} else {
			collect(key, e)
		}
		if e == nil || e.absent {
			others[key] = struct{}{}
		}
	}

	if len(missing) > 0 {
		err := c.fetch(ctx, c.newRead(ctx, getting, c.loader), missing, collect)
		failure = cmp.Or(err, failure)
	}
	if len(due) > 0 {
		c.refreshAhead(ctx, c.loader, due...)
	}
	return found, failure
}

// fetchOne is fetch for one key. The entry is nil if a peek found none.
func (c *Cache[K, V]) fetchOne(ctx context.Context, r *read[K, V], key K) (e *entry[V], err error) {
	err = c.fetch(ctx, r, []K{key}, func(_ K, answer *entry[V]) { e = answer })
	return e, err
}

// fetch takes distinct keys past L1, and collects those that get an entry. It
// counts each as a read, and returns the first error.
func (c *Cache[K, V]) fetch(ctx context.Context, r *read[K, V], keys []K, collect func(K, *entry[V])) (failure error) {
	fail := func(err error) {
		if failure = cmp.Or(failure, err); r.kind != refreshing {
			c.counters.reads[failed].Inc()
		}
	}
	direct := r.kind != refreshing && bypassed(ctx)
	for len(keys) > 0 {
		j := c.newJob(r, len(keys))
		flights, waits := make([]*flight[K, V], 0, len(keys)), []<-chan struct{}(nil)
		for _, key := range keys {
			id, err := c.admit(ctx, r, key)
			switch {
			case err != nil:
				fail(err)
			case direct:
				flights = append(flights, &flight[K, V]{key: key, job: j})
			default:
				c.retireFlights(r, id)
				f, done := j.board(key, id)
				if flights = append(flights, f); done != nil {
					waits = append(waits, done)
				}
			}
		}
		if direct {
			j.loadDirectly(ctx, flights)
		} else {
			awaitAll(ctx, slices.Insert(waits, 0, j.start()))
		}

		keys = nil
		for _, f := range flights {
			if !f.landed.Load() || !c.accepts(r, f) {
				keys = append(keys, f.key) // if ctx has ended, admit says so
			} else if e, err := c.deliver(r, f); err != nil {
				failure = cmp.Or(failure, err)
			} else if e != nil {
				collect(f.key, e)
			}
		}
	}
	return failure
}

func awaitAll(ctx context.Context, waits []<-chan struct{}) {
	for _, done := range waits {
		select {
		case <-done:
		case <-ctx.Done():
			return
		}
	}
}
