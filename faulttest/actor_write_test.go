package faulttest

import (
	"context"
	"errors"
	"math/rand/v2"
	"sync"
	"time"

	"example.com/layercache/layered"
)

func (a *actor) commit(keys ...int) []change {
	changes := make([]change, len(keys))
	for i, key := range keys {
		changes[i] = a.ledger.commit(key)
	}
	return changes
}

// wrote raises the floors that a write has earned. One that Redis did not
// confirm binds this instance at once, and the others after its retry.
func (a *actor) wrote(e event, changes []change, confirmed bool, err error) {
	a.excuse(e, changes[0].key, err, layered.ErrUnavailable)
	e.err = err
	a.ledger.note(e, changes)
	if err != nil {
		defer a.countFailedWrite()
	}
	if errors.Is(err, layered.ErrClosed) {
		return
	}

	a.mu.Lock()
	defer a.mu.Unlock()
	for _, c := range changes {
		a.floor[c.key] = max(a.floor[c.key], c.version)
	}
	if confirmed {
		a.ledger.acknowledge(changes)
	} else {
		a.undelivered = append(a.undelivered, changes...)
	}
	if len(a.undelivered) > 0 && a.cache.Stats().Invalidations.Pending == 0 && !a.closed.Load() {
		a.ledger.acknowledge(a.undelivered)
		a.undelivered = nil
	}
}

// countFailedWrite also pauses. Writes fail at once while Redis is down, and
// would soon rewrite every key, hiding whatever the fault has left stale.
func (a *actor) countFailedWrite() {
	a.failedWrites.Add(1)
	time.Sleep(20 * time.Millisecond)
}

func (a *actor) delete(rng *rand.Rand, e event) { a.rewrite(e, pickSome(rng, 2, notSettable)...) }

func (a *actor) rewrite(e event, keys ...int) {
	changes := a.commit(keys...)
	err := a.cache.Delete(a.ctx, keys...)
	a.wrote(e, changes, err == nil, err)
}

// overtake has some instance write a cold key in the middle of its load. Chance
// does that only to hot keys, where the next write soon hides a stale fill.
func (a *actor) overtake(rng *rand.Rand, e event) {
	key := pickCold(rng)
	reached, overtaken := make(chan struct{}), make(chan struct{})
	reach := sync.OnceFunc(func() { close(reached) })
	load := func(ctx context.Context, key int) (row, error) {
		r, err := a.load(ctx, key)
		reach()
		<-overtaken
		return r, err
	}
	var reader sync.WaitGroup
	reader.Go(func() {
		defer reach()
		a.read(e, key, func() (row, error) { return a.cache.GetOrLoad(a.ctx, key, load) })
	})
	<-reached
	writer := a.actors[rng.IntN(instances)].Load()
	writer.rewrite(writer.begin("Delete"), key)
	close(overtaken)
	reader.Wait()
}

// set is the single writer of a settable key, and sometimes deletes instead.
func (a *actor) set(rng *rand.Rand, e event) {
	key := pick(rng, settable)
	for !a.ledger.keys[key].writer.TryLock() {
		key = pick(rng, settable)
	}
	defer a.ledger.keys[key].writer.Unlock()
	changes := a.commit(key)
	var err error
	if rng.IntN(4) == 0 {
		e.what, err = "Delete", a.cache.Delete(a.ctx, key)
	} else {
		r := rowAt(key, changes[0].version)
		err = a.cache.Set(a.ctx, key, r)
		r.scribble()
	}
	a.wrote(e, changes, err == nil, err)
}

// pickGroup returns a tag and its keys, which are all of one kind.
func pickGroup(rng *rand.Rand) (tag string, keys []int) {
	first := pick(rng, taggable) % groups
	for key := first; key < ledgerKeys; key += groups {
		keys = append(keys, key)
	}
	return groupTag(first), keys
}

func (a *actor) invalidateTags(rng *rand.Rand, e event) {
	tag, keys := pickGroup(rng)
	changes := a.commit(keys...)
	err := a.cache.InvalidateTags(a.ctx, tag)
	a.wrote(e, changes, err == nil, err)
}

func (a *actor) clear(rng *rand.Rand, e event) {
	changes := a.commit(pickSome(rng, 200, notSettable)...)
	err := a.cache.Clear(a.ctx)
	a.wrote(e, changes, err == nil, err)
}

// update invalidates first and commits afterwards, as a transaction does.
func (a *actor) update(rng *rand.Rand, e event) {
	var changes []change
	keys := pickSome(rng, 2, notSettable)
	err := layered.Update(a.ctx, func(ctx context.Context) error {
		err := a.cache.Delete(ctx, keys...)
		if err == nil && rng.IntN(4) == 0 {
			tag, tagged := pickGroup(rng)
			keys, err = append(keys, tagged...), a.cache.InvalidateTags(ctx, tag)
		}
		if err == nil {
			time.Sleep(time.Duration(rng.IntN(4)/3) * time.Millisecond)
			changes = a.commit(keys...)
			if rng.IntN(4) == 0 {
				a.readOwnWrite(ctx, changes[rng.IntN(len(changes))])
			}
		}
		return err
	})
	if err != nil {
		a.countFailedWrite()
		a.excuse(e, keys[0], err, layered.ErrUnavailable)
		return
	}
	// Update does not say whether its marks were lifted; Stats does.
	a.wrote(e, changes, false, nil)
}
