package layered

import (
	"cmp"
	"context"
	"math/rand/v2"
	"slices"
	"sync"
	"sync/atomic"

	"example.com/layercache/internal/coherence"
	"example.com/layercache/internal/tier"
)

// Update ties invalidations to the database transaction that write makes, in any
// number of caches. Call Delete, InvalidateTags or Clear with write's context
// before committing, and return their errors so that the transaction rolls back.
//
// Each such call marks its keys or tags in the store at once. While a mark stands,
// readers everywhere use the loader and keep nothing. The marks are lifted when
// the outermost Update returns or panics; if the process dies they lapse, with
// nothing stale behind them. If marks that were placed cannot be renewed, write's
// context is cancelled before they lapse, with a cause that matches [ErrUnavailable].
//
// Reads with write's context get fresh entries that the transaction has not
// invalidated, directly or through a dependency. Other keys are loaded as under
// [Bypass]. Update returns write's error.
func Update(ctx context.Context, write func(context.Context) error) error {
	sc := scopeOf(ctx)
	if sc.tx != nil {
		return write(ctx)
	}
	scopes.Add(1)
	defer scopes.Add(-1)

	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	sc.tx = &transaction{id: rand.Uint64() | 1, cancel: cancel, marks: map[target]*marks{}, tags: map[coherence.Tag]struct{}{}}
	sc.tx.renewing, sc.tx.stopRenewing = context.WithCancel(context.Background())
	defer sc.tx.lift()
	return write(sc.attach(ctx))
}

// A target is a cache of any type, as a transaction sees it.
type target interface {
	invalidate(coherence.Invalidation) error
	unavailable(error) error
	storeTiming() tier.Timing
}

// A transaction is one outermost Update.
type transaction struct {
	id           uint64
	cancel       context.CancelCauseFunc
	renewing     context.Context
	stopRenewing context.CancelFunc
	ended        atomic.Bool    // changes with mu held
	work         sync.WaitGroup // marks being placed or renewed, which the lift must follow

	mu    sync.Mutex
	marks map[target]*marks
	tags  map[coherence.Tag]struct{} // all that it has invalidated, in any cache
}

// marksPerStep is how many marks are placed before they are due for renewal. A
// larger call is renewing its first marks while it still places its last.
const marksPerStep = 4000

// mark places marks. After a failure the rest are tried too, so that this instance
// drops them all and the store retries them.
func (tx *transaction) mark(cache target, inv coherence.Invalidation) (failure error) {
	m := tx.remember(cache, inv)
	if m == nil { // the transaction has just ended
		return cache.invalidate(inv)
	}
	defer tx.work.Done()
	keys, tags := inv.Keys, inv.Tags
	for len(keys)+len(tags) > 0 {
		n := marksPerStep
		if failure != nil {
			n = len(keys) + len(tags)
		}
		inv.Keys, inv.Tags = keys[:min(n, len(keys))], tags[:min(n, len(tags))]
		keys, tags = keys[len(inv.Keys):], tags[len(inv.Tags):]
		failure = cmp.Or(failure, m.place(inv))
	}
	return failure
}

// remember notes inv for the lift, whether or not its marks come to stand.
func (tx *transaction) remember(cache target, inv coherence.Invalidation) *marks {
	tx.mu.Lock()
	defer tx.mu.Unlock()
	if tx.ended.Load() {
		return nil
	}
	m := tx.marks[cache]
	if m == nil {
		m = newMarks(tx, cache, inv)
		tx.marks[cache] = m
	}
	m.note(inv, false)
	for tag := range inv.Stamped() {
		tx.tags[tag] = struct{}{}
	}
	tx.work.Add(1)
	return m
}

// touched reports whether the transaction has invalidated any of cells or tags.
func (tx *transaction) touched(cells coherence.Cells, tags ...coherence.Tag) bool {
	tx.mu.Lock()
	defer tx.mu.Unlock()
	has := func(tag coherence.Tag) bool {
		_, ok := tx.tags[tag]
		return ok
	}
	return slices.ContainsFunc(tags, has) || slices.ContainsFunc(cells, func(c *coherence.Cell) bool { return has(c.Tag()) })
}

// lift invalidates everything once more and removes the marks. If that fails, the
// store retries the invalidation and the marks lapse, so there is nothing to report.
func (tx *transaction) lift() {
	tx.mu.Lock()
	tx.ended.Store(true)
	tx.mu.Unlock()
	tx.stopRenewing()
	tx.work.Wait()

	for cache, m := range tx.marks {
		m.stopAlarm()
		tx.work.Go(func() { _ = cache.invalidate(m.all(coherence.Lift)) })
	}
	tx.work.Wait()
}
