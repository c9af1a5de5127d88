package layered

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	"example.com/layercache/internal/clock"
	"example.com/layercache/internal/tier"
)

// maxQueued is how many keys may wait for a loader.
const maxQueued = 10_000

// A loader is the user's way to load: either function, or both.
type loader[K comparable, V any] struct {
	one  func(context.Context, K) (V, error)
	many func(context.Context, []K) (map[K]V, error)
}

func (l loader[K, V]) exists() bool { return l.one != nil || l.many != nil }

// batchSize is the most keys that one call loads.
func (l loader[K, V]) batchSize() int {
	if l.many == nil {
		return 1
	}
	return tier.MaxClaims
}

// A loaderCall travels in a loader's context, so that reads made by the loader
// can use its slot. Otherwise loaders could fill every slot and wait for more.
type loaderCall struct {
	began  clock.Instant
	parent *loaderCall
	of     chan struct{} // its cache's slots
	slot   chan struct{} // the one that it passes down
	ended  atomic.Bool
}

type loaderCallKey struct{}

// slotsFor returns where loads queue that call asks of the cache with these slots.
func (call *loaderCall) slotsFor(slots chan struct{}) chan struct{} {
	for ; call != nil; call = call.parent {
		if call.of == slots && !call.ended.Load() {
			return call.slot
		}
	}
	return slots
}

// within reports whether call is outer, or was started by it.
func (call *loaderCall) within(outer *loaderCall) bool {
	for ; call != nil; call = call.parent {
		if call == outer {
			return !outer.ended.Load()
		}
	}
	return false
}

// callLoader waits for a slot and runs the loader on a goroutine of its own, so
// that one that panics, exits or never returns takes nothing else with it.
func (j *job[K, V]) callLoader(flights []*flight[K, V]) ([]product[V], clock.Instant, error) {
	c, r := j.cache, j.read
	taken, err := j.takeSlot(len(flights))
	if err != nil {
		return nil, 0, err
	}
	if taken {
		defer func() { <-r.slots }()
	}

	call := &loaderCall{began: clock.Now(), parent: r.parent, of: c.slots, slot: make(chan struct{}, 1)}
	defer call.ended.Store(true)
	for _, f := range flights {
		f.call.Store(call)
	}
	ctx, cancel := context.WithTimeout(context.WithValue(r.values, loaderCallKey{}, call), c.opts.LoadTimeout)
	defer cancel()

	products, err := c.counted(ctx, r.kind, func() ([]product[V], error) {
		type result struct {
			products []product[V]
			err      error
		}
		done := make(chan result, 1)
		go func() {
			res := result{err: errGoexit}
			defer func() { done <- res }()
			res.products, res.err = c.produce(ctx, r.load, flights)
		}()
		select {
		case res := <-done:
			return res.products, res.err
		case <-ctx.Done():
			return nil, fmt.Errorf("no answer within LoadTimeout (%v): %w", c.opts.LoadTimeout, ctx.Err())
		case <-c.ctx.Done():
			return nil, ErrClosed
		}
	})
	return products, call.began, err
}

// takeSlot waits for the job's turn to load this many keys.
func (j *job[K, V]) takeSlot(keys int) (taken bool, err error) {
	c, r := j.cache, j.read
	select {
	case r.slots <- struct{}{}:
		return true, nil
	default:
	}
	queued := c.counters.queued.Add(int64(keys))
	defer c.counters.queued.Add(-int64(keys))
	timer := time.NewTimer(c.opts.LoadTimeout)
	defer timer.Stop()
	for shed := queued > maxQueued; !j.urgent.Load(); {
		if shed {
			c.counters.shed.Add(1)
			return false, c.errs.overloaded
		}
		select {
		case r.slots <- struct{}{}:
			return true, nil
		case <-timer.C:
			shed = true
		case <-j.signal:
		case <-r.gone:
		case <-c.ctx.Done():
		}
		if err := j.interrupted(); err != nil {
			return false, err
		}
	}
	return false, nil
}

// loadDirectly answers reads under Bypass: on the caller's goroutine and context,
// with neither tier touched.
func (j *job[K, V]) loadDirectly(ctx context.Context, flights []*flight[K, V]) {
	c, r := j.cache, j.read
	var err error
	for group := range slices.Chunk(flights, r.load.batchSize()) {
		products := failures[V](len(group), err)
		if err == nil && r.loads() {
			if products, err = c.counted(ctx, r.kind, func() ([]product[V], error) { return c.produce(ctx, r.load, group) }); err != nil {
				products = failures[V](len(group), err)
			}
		}
		for i, f := range group {
			f.entry, f.err, f.source = products[i].entry, products[i].err, loaded
			f.landed.Store(true)
		}
	}
}

// counted keeps the statistics of one loader call.
func (c *Cache[K, V]) counted(ctx context.Context, kind purpose, call func() ([]product[V], error)) ([]product[V], error) {
	n, began := &c.counters, clock.Now()
	n.running.Add(1)
	defer n.running.Add(-1)
	products, err := call()
	n.loadTime.observe(clock.Now().Sub(began))
	if kind != getting {
		n.refreshes.Add(1)
	}
	switch {
	case err != nil && errors.Is(ctx.Err(), context.DeadlineExceeded):
		n.loadsTimedOut.Add(1)
	case err != nil:
		n.loadsFailed.Add(1)
	case slices.ContainsFunc(products, func(p product[V]) bool { return p.err != nil || !p.entry.absent }):
		n.loadsOK.Add(1)
	default:
		n.loadsAbsent.Add(1)
	}
	if err != nil {
		return nil, wrap(c.opts.Name, fmt.Errorf("load: %w", err))
	}
	return products, nil
}
