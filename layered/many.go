package layered

import (
	"cmp"
	"context"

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
	collect := func(key K, e *entry[V], fallback bool) {
		if e.due(now) && !fallback {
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
			e = c.nearby(key, c.local.Get(key), now, c.loader)
		}
		if e == nil {
			missing = append(missing, key)
		} else {
			collect(key, e, false)
		}
		if e == nil || e.absent {
			others[key] = struct{}{}
		}
	}

	if len(missing) > 0 {
		err := c.fetch(ctx, c.newRead(ctx, getting, c.loader), missing, func(f *flight[K, V], e *entry[V]) {
			collect(f.key, e, f.err != nil)
		})
		failure = cmp.Or(err, failure)
	}
	if len(due) > 0 {
		c.refreshAhead(ctx, c.loader, due...)
	}
	return found, failure
}

// fetchOne is fetch for one key. The entry is nil if a peek found none.
func (c *Cache[K, V]) fetchOne(ctx context.Context, r *read[K, V], key K) (e *entry[V], err error) {
	err = c.fetch(ctx, r, []K{key}, func(_ *flight[K, V], answer *entry[V]) { e = answer })
	return e, err
}

// fetch takes distinct keys past L1, and collects those that get an entry. It
// counts each as a read, and returns the first error.
func (c *Cache[K, V]) fetch(ctx context.Context, r *read[K, V], keys []K, collect func(*flight[K, V], *entry[V])) (failure error) {
	for len(keys) > 0 {
		admitted, ids := make([]K, 0, len(keys)), make([]string, 0, len(keys))
		for _, key := range keys {
			if id, err := c.admit(ctx, r, key); err == nil {
				admitted, ids = append(admitted, key), append(ids, id)
			} else if failure = cmp.Or(failure, err); r.kind != refreshing {
				c.counters.reads[failed].Inc()
			}
		}
		keys = nil
		for i, f := range c.newJob(r, len(ids)).fly(ctx, admitted, ids) {
			if !c.accepts(r, f) {
				keys = append(keys, admitted[i]) // if ctx has ended, admit says so
			} else if e, err := c.deliver(r, f); err != nil {
				failure = cmp.Or(failure, err)
			} else if e != nil {
				collect(f, e)
			}
		}
	}
	return failure
}

// fly returns a flight for each key, once there is news of them all or ctx has ended.
func (j *job[K, V]) fly(ctx context.Context, keys []K, ids []string) []*flight[K, V] {
	c, r := j.cache, j.read
	if r.kind != refreshing && bypassed(ctx) {
		return j.loadDirectly(ctx, keys)
	}
	flights := make([]*flight[K, V], len(keys))
	if r.lender != nil && !j.borrow(ctx.Done()) {
		return flights
	}

	locks, waits := make([]*keyLock[K, V], len(keys)), []<-chan struct{}(nil)
	for i, id := range ids {
		locks[i] = c.attend(id)
		c.retireFlights(r, id)
		var news <-chan struct{}
		if flights[i], news = j.board(keys[i], id); news != nil {
			waits = append(waits, news)
		}
	}
	if done := j.start(ctx.Done()); done != nil {
		waits = append(waits, done)
	}
	for _, news := range waits {
		select {
		case <-news:
		case <-ctx.Done():
		}
	}
	for i, id := range ids {
		c.depart(id, locks[i], ctx.Err() != nil)
	}
	return flights
}
