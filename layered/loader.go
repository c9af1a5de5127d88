package layered

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"

	"example.com/layercache/internal/clock"
	"example.com/layercache/internal/tier"
)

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
	slots  chan struct{} // of its cache
	slot   chan struct{} // what it holds a token of: slots, or its job's ownSlot
	loan   chan struct{} // holds a token while one of its reads has its slot
	ended  atomic.Bool
}

type loaderCallKey struct{}

// lender returns the innermost running call, from call outward, of the cache with these slots.
func (call *loaderCall) lender(slots chan struct{}) *loaderCall {
	for call != nil && (call.slots != slots || call.ended.Load()) {
		call = call.parent
	}
	return call
}

// freeSlot gives call's slot back, once no load that it started is still using it.
func (call *loaderCall) freeSlot() {
	if len(call.loan) == 0 {
		<-call.slot
		return
	}
	go func() {
		call.loan <- struct{}{}
		<-call.slot
		<-call.loan
	}()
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

// callLoader runs the loader on a goroutine of its own, so that one that panics,
// exits or never returns takes nothing else with it. Then it frees the slot.
func (j *job[K, V]) callLoader(call *loaderCall, flights []*flight[K, V]) ([]product[V], error) {
	c, r := j.cache, j.read
	defer call.freeSlot()
	defer call.ended.Store(true)
	for _, f := range flights {
		f.call.Store(call)
	}
	ctx, cancel := context.WithTimeoutCause(context.WithValue(r.values, loaderCallKey{}, call), c.opts.LoadTimeout, errLoadTimeout)
	defer cancel()

	return c.counted(ctx, r.kind, func() ([]product[V], error) {
		type result struct {
			products []product[V]
			err      error
		}
		done := make(chan result, 1)
		go func() {
			growStack()
			res := result{err: errGoexit}
			defer func() { done <- res }()
			res.products, res.err = c.produce(ctx, r.load, flights)
		}()
		select {
		case res := <-done:
			return res.products, res.err
		case <-ctx.Done():
			return nil, errLoadTimeout
		case <-c.ctx.Done():
			return nil, ErrClosed
		}
	})
}

// maxDepth stops loaders that read in a circle under Bypass, before the stack overflows.
const maxDepth = 1000

type depthKey struct{}

// loadDirectly answers reads under Bypass: on the caller's goroutine and context,
// with neither tier touched.
func (j *job[K, V]) loadDirectly(ctx context.Context, keys []K) []*flight[K, V] {
	c, r, flights := j.cache, j.read, make([]*flight[K, V], len(keys))
	for i, key := range keys {
		flights[i] = &flight[K, V]{key: key, job: j}
	}
	var err error
	depth, _ := ctx.Value(depthKey{}).(int)
	if ctx = context.WithValue(ctx, depthKey{}, depth+1); depth >= maxDepth {
		err = wrap(c.opts.Name, errOwnKey)
	}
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
	return flights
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
	case err != nil && errors.Is(context.Cause(ctx), errLoadTimeout):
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
