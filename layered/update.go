package layered

import (
	"context"
	"maps"
	"math/rand/v2"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"example.com/layercache/internal/tier"
	"example.com/layercache/internal/wait"
)

// Update ties invalidations to the database transaction that write makes, in any
// number of caches. Call Delete, InvalidateTags or Clear with write's context
// before committing, and return their errors so that the transaction rolls back.
//
// Each such call marks its keys or tags in the store at once. While a mark stands,
// readers everywhere use the loader and keep nothing. The marks are lifted when
// the outermost Update returns or panics; if the process dies they lapse, with
// nothing stale behind them. If they cannot be renewed, write's context is
// cancelled with a cause that matches [ErrUnavailable].
//
// Reads with write's context behave as under [Bypass]. Update returns write's error.
func Update(ctx context.Context, write func(context.Context) error) error {
	if transactionOf(ctx) != nil {
		return write(ctx)
	}
	scopes.Add(1)
	defer scopes.Add(-1)

	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	tx := &transaction{id: rand.Uint64() | 1, cancel: cancel, marks: map[target]*marks{}}
	tx.renewing, tx.stopRenewing = context.WithCancel(context.Background())
	defer tx.lift()
	return write(context.WithValue(ctx, scopeKey{}, scope{tx: tx, bypass: scopeOf(ctx).bypass}))
}

// Bypass returns a context whose reads call the loader directly, with that
// context, and neither use nor change any entry. Use it to read your own
// uncommitted writes, or data that depends on who is asking.
func Bypass(ctx context.Context) context.Context {
	bypassUsed.Do(func() { scopes.Add(1) })
	return context.WithValue(ctx, scopeKey{}, scope{tx: scopeOf(ctx).tx, bypass: true})
}

// scopes is 0 while no context can have a live scope. A hit then skips the walk
// up its context, which would cost as much as the rest of it.
var (
	scopes     atomic.Int64
	bypassUsed sync.Once
)

type scopeKey struct{}

type scope struct {
	tx     *transaction
	bypass bool
}

func scopeOf(ctx context.Context) scope {
	s, _ := ctx.Value(scopeKey{}).(scope)
	if s.tx != nil && s.tx.ended.Load() {
		s.tx = nil
	}
	return s
}

func transactionOf(ctx context.Context) *transaction { return scopeOf(ctx).tx }

func bypassed(ctx context.Context) bool { return scopes.Load() != 0 && scopeOf(ctx) != scope{} }

// A target is a cache of any type, as a transaction sees it.
type target interface {
	invalidate(inv tier.Invalidation, timeout time.Duration) error
	storeTiming() tier.Timing
}

// A transaction is one outermost Update.
type transaction struct {
	id           uint64
	cancel       context.CancelCauseFunc
	renewing     context.Context
	stopRenewing context.CancelFunc
	ended        atomic.Bool
	work         sync.WaitGroup // marks being placed or renewed, which the lift must follow

	mu    sync.Mutex
	marks map[target]*marks
}

// marks are what a transaction has marked in one cache.
type marks struct {
	keys map[string]struct{}
	tags map[tier.Tag]struct{}
}

// mark places marks, and remembers them even if that fails, as some may stand.
func (tx *transaction) mark(cache target, inv tier.Invalidation) error {
	if tx.remember(cache, inv) {
		defer tx.work.Done()
		inv.Mark = tx.id
	}
	return cache.invalidate(inv, cache.storeTiming().Write)
}

func (tx *transaction) remember(cache target, inv tier.Invalidation) bool {
	tx.mu.Lock()
	defer tx.mu.Unlock()
	if tx.ended.Load() {
		return false
	}
	m := tx.marks[cache]
	if m == nil {
		m = &marks{map[string]struct{}{}, map[tier.Tag]struct{}{}}
		tx.marks[cache] = m
		tx.work.Go(func() { tx.renew(cache) })
	}
	for _, key := range inv.Keys {
		m.keys[key] = struct{}{}
	}
	for _, tag := range inv.Tags {
		m.tags[tag] = struct{}{}
	}
	tx.work.Add(1)
	return true
}

// marked returns one invalidation of all that is marked in cache.
func (tx *transaction) marked(cache target) tier.Invalidation {
	tx.mu.Lock()
	defer tx.mu.Unlock()
	m := tx.marks[cache]
	return tier.Invalidation{Keys: slices.Collect(maps.Keys(m.keys)), Tags: slices.Collect(maps.Keys(m.tags)), Mark: tx.id}
}

// renew places the marks again, well before they lapse, until the transaction ends.
func (tx *transaction) renew(cache target) {
	every := cache.storeTiming().Renew
	for every > 0 && wait.Sleep(tx.renewing, every, nil) {
		if err := cache.invalidate(tx.marked(cache), every); err != nil {
			tx.cancel(err)
			return
		}
	}
}

// lift invalidates everything once more and removes the marks. If that fails, the
// store retries the invalidation and the marks lapse, so there is nothing to report.
func (tx *transaction) lift() {
	tx.mu.Lock()
	tx.ended.Store(true)
	tx.mu.Unlock()
	tx.stopRenewing()
	tx.work.Wait()

	for cache := range tx.marks {
		tx.work.Go(func() {
			inv := tx.marked(cache)
			inv.Lift = true
			_ = cache.invalidate(inv, cache.storeTiming().Write)
		})
	}
	tx.work.Wait()
}
