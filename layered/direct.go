package layered

import (
	"cmp"
	"context"
	"slices"

	"example.com/layercache/internal/clock"
)

// This file has the reads under Bypass and inside Update. They load on the caller's
// goroutine and context, keep nothing, and return the loader's value untouched.

// maxDepth stops loaders that read in a circle under Bypass, before the stack overflows.
const maxDepth = 1000

type depthKey struct{}

func (c *Cache[K, V]) getDirectly(ctx context.Context, sc scope, key K, load loader[K, V]) (V, error) {
	found := make(map[K]V, 1)
	err := c.getManyDirectly(ctx, sc, []K{key}, load, found)
	value, ok := found[key]
	if err == nil && !ok {
		err = c.errs.absent
	}
	return value, err
}

// getManyDirectly puts the values of distinct keys in found.
func (c *Cache[K, V]) getManyDirectly(ctx context.Context, sc scope, keys []K, load loader[K, V], found map[K]V) (failure error) {
	if !sc.bypass {
		keys, failure = c.takeUntouched(ctx, sc, keys, found)
	}
	depth, _ := ctx.Value(depthKey{}).(int)
	ctx = context.WithValue(ctx, depthKey{}, depth+1)
	keys = slices.DeleteFunc(keys, func(key K) bool {
		_, err := c.admit(ctx, key, !load.exists())
		if err == nil && depth >= maxDepth {
			err = wrap(c.opts.Name, errOwnKey)
		}
		if failure = cmp.Or(failure, err); err != nil {
			c.counters.reads[failed].Inc()
		}
		return err != nil
	})

	if len(keys) == 0 {
		return failure
	}
	spec := loadSpec[K, V]{purpose: loadingDirectly, load: load, observed: c.observeRead(ctx, loadingDirectly, len(keys), keys[0])}
	defer spec.observed.end()
	var err error // once a call has failed, the rest are spared
	for keys := range slices.Chunk(keys, load.batchSize()) {
		if err == nil {
			err = c.loadDirectly(ctx, sc, keys, &spec, found)
		}
		a := answer[V]{outcome: loaded}
		if err != nil {
			a.outcome = failed
		}
		for _, key := range keys {
			c.record(sc, key, a)
			spec.observed.note(a.outcome, err)
		}
	}
	return cmp.Or(failure, err)
}

func (c *Cache[K, V]) loadDirectly(ctx context.Context, sc scope, keys []K, spec *loadSpec[K, V], found map[K]V) error {
	c.counters.running.Add(1)
	defer c.counters.running.Add(-1)
	began, before := clock.Now(), len(found)
	err := c.callLoader(ctx, spec, keys, func(i int, value V, p presence) {
		if p != present {
			return
		}
		if found[keys[i]] = value; sc.tracks() {
			sc.dependOn(c.view.NamedCells(c.tagsOf(keys[i], value)))
		}
	})
	return c.countLoad(getting, began, len(found) > before, false, err)
}

// takeUntouched puts in found the fresh entries of keys that sc's transaction has
// not invalidated, and returns the other keys.
func (c *Cache[K, V]) takeUntouched(ctx context.Context, sc scope, keys []K, found map[K]V) (rest []K, failure error) {
	take := func(key K, a answer[V]) {
		if a = c.untouched(sc, key, a); a.entry == nil {
			rest = append(rest, key)
			return
		}
		c.record(sc, key, a)
		failure = cmp.Or(failure, c.addTo(found, key, a))
	}
	var missing []keyRead[K, V]
	at := c.now()
	for _, key := range keys {
		switch e := c.local.Get(key); {
		case c.touched(sc.tx, key, nil):
			rest = append(rest, key)
		case c.servable(e, at, false):
			take(key, c.found(e, fromL1, at.now))
		default:
			missing = append(missing, keyRead[K, V]{key: key})
		}
	}
	if len(missing) > 0 {
		r := c.newRead(ctx, sc, peeking, loader[K, V]{}, at)
		c.fetchMany(ctx, &r, missing, func(k *keyRead[K, V]) { take(k.key, k.answer) })
	}
	return rest, failure
}

// untouched returns a, or a miss if sc's transaction has invalidated a's entry. Its
// marks keep such entries out of the cache, but only if they could be placed.
func (c *Cache[K, V]) untouched(sc scope, key K, a answer[V]) answer[V] {
	if sc.tx != nil && a.entry != nil && c.touched(sc.tx, key, a.entry) {
		return answer[V]{outcome: missed}
	}
	return a
}

// touched reports whether tx has invalidated key, or one of the tags of e, which may be nil.
func (c *Cache[K, V]) touched(tx *transaction, key K, e *entry[V]) bool {
	id, _ := c.keys.Encode(key)
	return tx.touched(e.cells(), c.clear.Tag(), c.watch.AnyKey.Key(id))
}
