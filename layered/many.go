package layered

import (
	"cmp"
	"context"
	"slices"

	"example.com/layercache/internal/clock"
	"example.com/layercache/internal/slots"
	"example.com/layercache/internal/tier"
)

// batchesAhead is how many batches of one read are under way at once.
const batchesAhead = 4

// GetMany is [Cache.Get] for many keys at once: they share round trips to the
// store, and LoadMany is called once per 1,000 that are missing. Duplicates are
// fine, and absent keys are left out. On an error, the map has what was found.
func (c *Cache[K, V]) GetMany(ctx context.Context, keys []K) (map[K]V, error) {
	found := make(map[K]V, len(keys))
	sc := scopeOf(ctx)
	if sc.direct() {
		return found, c.getManyDirectly(ctx, sc, distinct(keys), c.loader, found)
	}

	var missing, due []keyRead[K, V]
	var failure error
	at := c.now()
	collect := func(key K, a answer[V]) {
		c.record(sc, key, a)
		if c.wantsRefresh(key, a, at.now) {
			due = append(due, keyRead[K, V]{key: key, newerThan: a.entry.version})
		}
		failure = cmp.Or(failure, c.addTo(found, key, a))
	}

	var others map[K]struct{} // keys that were seen but are not in found
	for i, key := range keys {
		_, isFound := found[key]
		if _, isOther := others[key]; isFound || isOther {
			continue
		}
		if i%256 == 255 {
			at = c.now()
		}
		a, ok := c.nearby(key, c.local.Get(key), at, c.loader.exists())
		if ok {
			if collect(key, a); !a.entry.absent {
				continue
			}
		} else {
			missing = append(slices.Grow(missing, len(keys)-i), keyRead[K, V]{key: key})
		}
		if others == nil {
			others = make(map[K]struct{}, len(keys)-i)
		}
		others[key] = struct{}{}
	}

	if len(missing) > 0 {
		r := c.newRead(ctx, sc, getting, c.loader, at)
		c.fetchMany(ctx, &r, missing, func(k *keyRead[K, V]) { collect(k.key, k.answer) })
	}
	if len(due) > 0 {
		c.refreshAhead(ctx, c.loader, due)
	}
	return found, failure
}

// addTo puts the caller's copy of a's value in found, if a has one.
func (c *Cache[K, V]) addTo(found map[K]V, key K, a answer[V]) error {
	if a.err != nil || a.entry.absent {
		return a.err
	}
	value, err := c.handOut(a.entry, nil)
	if err == nil {
		found[key] = value
	}
	return err
}

func distinct[K comparable](keys []K) []K {
	seen := make(map[K]bool, len(keys))
	return slices.DeleteFunc(slices.Clone(keys), func(key K) bool {
		repeated := seen[key]
		seen[key] = true
		return repeated
	})
}

// fetchMany is fetch for distinct keys. It calls answered once for each key.
func (c *Cache[K, V]) fetchMany(ctx context.Context, r *read[K, V], keyReads []keyRead[K, V], answered func(*keyRead[K, V])) {
	if len(keyReads) > 0 && r.purpose != ahead && !r.secondTry {
		r.observed = c.observeRead(ctx, r.purpose, len(keyReads), keyReads[0].key)
		defer r.observed.end()
	}
	c.beginWait(r)
	defer r.endWait(ctx)
	// If answered panics, the keys that are still attended must not stay pinned.
	defer func() {
		for i := range keyReads {
			if keyReads[i].lock != nil {
				c.depart(&keyReads[i])
			}
		}
	}()

	for len(keyReads) > 0 {
		var again []keyRead[K, V]
		boarded := 0
		for i := range keyReads {
			for ; boarded < len(keyReads) && boarded < (i/maxBatch+batchesAhead)*maxBatch; boarded += maxBatch {
				c.boardMany(ctx, r, keyReads[boarded:min(boarded+maxBatch, len(keyReads))], boarded)
			}
			if k := &keyReads[i]; k.lock == nil || c.collect(ctx, r, k) {
				r.observed.note(k.answer.outcome, k.answer.err)
				answered(k)
			} else {
				again = append(again, keyRead[K, V]{key: k.key, newerThan: k.newerThan})
			}
			keyReads[i] = keyRead[K, V]{} // its flight is garbage now
		}
		keyReads = again
	}
}

// boardMany finds each key a flight, and asks the store for the new ones together.
// before is how many keys of the read came before them.
func (c *Cache[K, V]) boardMany(ctx context.Context, r *read[K, V], keyReads []keyRead[K, V], before int) {
	var gathered *batch[K, V]
	if r.load.many != nil {
		gathered = c.newBatch()
		defer gathered.release(nil)
	}
	requests, now := make([]tier.Request, 0, len(keyReads)), clock.Now()
	for i := range keyReads {
		// With a loader of single keys, a read's first keys queue as Gets do, and the rest take turns with them.
		k, priority := &keyReads[i], slots.Normal
		if gathered == nil && before+i >= c.opts.MaxLoads {
			priority = slots.Bulk
		}
		if c.attend(ctx, r, k) == 0 || !c.board(r, k, priority) {
			continue
		}
		if k.miss.bulk = priority == slots.Bulk; !k.miss.alone {
			k.miss.batch = gathered
		}
		if k.miss.start(now) {
			requests = append(requests, k.miss.request[0])
		}
	}
	if r.budget > 0 {
		c.tier.Ask(requests)
		return
	}
	for _, skipped := range requests {
		skipped.To.Answered(&tier.Reply{Status: tier.Unavailable})
	}
}

// collect waits for k's flight. It reports false if the key must be read again.
func (c *Cache[K, V]) collect(ctx context.Context, r *read[K, V], k *keyRead[K, V]) bool {
	defer c.depart(k)
	if _, landed := await(ctx, c, r, k, k.miss.Done()); !landed {
		return true
	}
	if k.miss.slow.Load() { // a read waits for a hung store only once
		r.budget = 0
	}
	return c.deliver(r, k)
}
