package layered

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"example.com/layercache/internal/clock"
	"example.com/layercache/internal/coherence"
	"example.com/layercache/internal/slots"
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
	return maxBatch
}

// A presence is what a loader said of one key.
type presence uint8

const (
	present presence = iota
	notFound
	leftOut // by a LoadMany that returned keys it was not asked for; perhaps one of those was meant
)

// callLoader makes one call of the loader, and yields what it gave for each of keys.
func (c *Cache[K, V]) callLoader(ctx context.Context, spec *loadSpec[K, V], keys []K, yield func(int, V, presence)) (err error) {
	if c.observer != nil {
		defer catch(&err) // the observer's panic; the loader's is caught below, for the observer to see
		var end func(error)
		ctx, end = c.observeLoad(ctx, spec, keys)
		defer func() { end(err) }()
	}
	defer catch(&err)
	l := spec.load
	if len(keys) == 1 && l.one != nil {
		value, err := l.one(ctx, keys[0])
		switch {
		case err == nil:
			yield(0, value, present)
		case c.meansAbsent(err):
			yield(0, value, notFound)
		default:
			return err
		}
		return nil
	}

	found, err := l.many(ctx, slices.Clone(keys))
	if len(keys) > 1 && c.meansAbsent(err) {
		return errors.New(err.Error()) // it is not about every key, and no caller may take it so
	}
	if err != nil {
		return err
	}
	var missing []int
	for i, key := range keys {
		if value, ok := found[key]; ok {
			yield(i, value, present)
		} else {
			missing = append(missing, i)
		}
	}
	absence := notFound
	if len(missing) > 0 && len(found) > len(keys)-len(missing) {
		absence = leftOut
		c.warnStrayKey.Do(func() {
			c.opts.Logger.Warn("layered: LoadMany returned keys that it was not asked for, so the keys that it left out are not " +
				"remembered as absent; if the database compares keys loosely, as a case-blind column does, key the result by the keys that were given")
		})
	}
	var none V
	for _, i := range missing {
		yield(i, none, absence)
	}
	return nil
}

func (c *Cache[K, V]) meansAbsent(err error) bool {
	return errors.Is(err, ErrNotFound) || c.opts.NotFound != nil && errors.Is(err, c.opts.NotFound)
}

// An origin is what all results of one load have in common.
type origin struct {
	moment    coherence.Moment
	began     clock.Instant
	inherited inheritance
}

// A load is one call of the loader, for one flight or a batch of them.
type load[K comparable, V any] struct {
	call
	origin
	cache  *Cache[K, V]
	misses []*miss[K, V]
	scope  scope
	cancel context.CancelFunc // guarded by call.mu; nil until the load begins
	single [1]*miss[K, V]     // spares a load of one flight an allocation
}

// submit queues one load for misses, which have one loadSpec.
func (c *Cache[K, V]) submit(misses ...*miss[K, V]) {
	l := &load[K, V]{cache: c}
	l.misses = append(l.single[:0], misses...)
	c.slots.Issue(&l.ticket, l, len(misses), misses[0].bulk)
	priority := slots.Bulk
	for _, m := range misses {
		m.turn.Store(&l.ticket) // from here on, promote reaches the ticket
		priority = max(priority, slots.Priority(m.priority.Load()))
	}
	if c.slots.Submit(&l.ticket, priority) {
		l.dropIfUnwanted()
	}
}

// dropIfUnwanted takes the load out of the queue if all its readers have given up.
func (l *load[K, V]) dropIfUnwanted() {
	for _, m := range slices.Backward(l.misses) { // readers leave a batch in order
		if !m.unwanted() {
			return
		}
	}
	if l.ticket.Withdraw() {
		l.fail(errAbandoned)
	}
}

// begin returns the loader's context, unless the load has been aborted.
func (l *load[K, V]) begin() (_ context.Context, ok bool) {
	c := l.cache
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.ended.Load() {
		return nil, false
	}
	scopes.Add(1)
	c.counters.running.Add(1)
	l.began, l.moment = clock.Now(), c.view.Begin()
	l.reads = newDependencies(c.view, c.opts.Store != nil, l.began.Add(c.tier.Timing().Lag))
	for _, m := range l.misses {
		m.proven.Store(int64(l.reads.proven))
		m.BeginLoad(l.moment.Tick)
	}
	l.scope.call = &l.call
	ctx := context.WithValue(l.misses[0].values, scopeKey{}, &l.scope)
	ctx, l.cancel = context.WithTimeoutCause(ctx, c.opts.LoadTimeout, errLoadTimeout)
	return ctx, true
}

// produce calls the loader, and takes in what it gives.
func (l *load[K, V]) produce(ctx context.Context) ([]result, error) {
	keys, results := make([]K, len(l.misses)), make([]result, len(l.misses))
	for i, m := range l.misses {
		keys[i] = m.key
	}
	return results, l.cache.callLoader(ctx, &l.misses[0].loadSpec, keys, func(i int, value V, p presence) {
		results[i] = l.cache.prepare(&l.misses[i].made, keys[i], value, p)
	})
}

// stop ends the loader's context, unless that is timing out by itself. It reports
// whether this call was the one to end the load, and whether the loader had begun.
func (l *load[K, V]) stop(timedOut bool) (first, begun bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.ended.Swap(true) {
		return false, false
	}
	if l.cancel == nil {
		return true, false
	}
	if !timedOut {
		l.cancel()
	}
	l.inherited = l.reads.sum(l.cache.clear, len(l.misses))
	l.reads = dependencies{}
	scopes.Add(-1)
	l.cache.counters.running.Add(-1)
	return true, true
}

// end follows the loader's return. It reports whether results are to be concluded.
func (l *load[K, V]) end(ctx context.Context, results []result, err error) bool {
	if first, _ := l.stop(false); !first {
		return false
	}
	gaveValue := slices.ContainsFunc(results, func(r result) bool { return !r.absent })
	timedOut := err != nil && errors.Is(context.Cause(ctx), errLoadTimeout)
	if err = l.cache.countLoad(l.misses[0].purpose, l.began, gaveValue, timedOut, err); err != nil {
		l.fail(err)
	}
	return err == nil
}

// Abort implements [slots.Job].
func (l *load[K, V]) Abort(reason error) {
	c := l.cache
	first, begun := l.stop(errors.Is(reason, slots.ErrTimeout))
	switch {
	case !first:
	case errors.Is(reason, slots.ErrClosed):
		l.fail(c.errs.closed)
	case !begun:
		c.counters.shed.Add(1)
		l.fail(c.errs.overloaded)
	case errors.Is(reason, slots.ErrTimeout):
		l.fail(c.countLoad(l.misses[0].purpose, l.began, false, true, errLoadTimeout))
	default:
		l.fail(c.countLoad(l.misses[0].purpose, l.began, false, false, reason))
	}
}

func (l *load[K, V]) fail(err error) {
	var from *origin
	if l.began != 0 {
		from = &l.origin
	}
	l.cache.conclude(l.misses, slices.Repeat([]result{{err: err}}, len(l.misses)), from)
}

// countLoad keeps the statistics of one loader call, and returns its error as callers get it.
func (c *Cache[K, V]) countLoad(p purpose, began clock.Instant, gaveValue, timedOut bool, err error) error {
	n := &c.counters
	n.loadTime.observe(clock.Now().Sub(began))
	if p != getting {
		n.refreshes.Add(1)
	}
	switch {
	case timedOut:
		n.loadsTimedOut.Add(1)
	case err != nil:
		n.loadsFailed.Add(1)
	case gaveValue:
		n.loadsOK.Add(1)
	default:
		n.loadsAbsent.Add(1)
	}
	if err != nil {
		return wrap(c.opts.Name, fmt.Errorf("load: %w", err))
	}
	return nil
}
