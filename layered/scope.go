package layered

import (
	"context"
	"sync"
	"sync/atomic"

	"example.com/layercache/internal/slots"
)

// Bypass returns a context whose reads call the loader directly, with that
// context, and neither use nor change any entry. Use it to read your own
// uncommitted writes, or data that depends on who is asking.
func Bypass(ctx context.Context) context.Context {
	bypassUsed.Do(func() { scopes.Add(1) })
	sc := scopeOf(ctx)
	sc.bypass = true
	return sc.attach(ctx)
}

// Untracked returns a loader's context whose reads add no dependency: the loader's
// result stays when what they read is invalidated. Any other context is returned as it is.
func Untracked(ctx context.Context) context.Context {
	sc := scopeOf(ctx)
	if sc.call == nil {
		return ctx
	}
	sc.untracked = true
	return sc.attach(ctx)
}

// Tracks reports whether ctx is that of a running loader or cached handler, and not
// [Untracked]. A library that calls [AddTags] for its users can skip its work otherwise.
func Tracks(ctx context.Context) bool { return scopeOf(ctx).tracks() }

// Carry returns an [Options].LoadContext that gives loaders the caller's values for
// these keys, and no others. It copies them before the read returns, so a load that
// outlives its caller never touches a context that a framework has reused.
func Carry(keys ...any) func(context.Context) context.Context {
	return func(caller context.Context) context.Context {
		carried := context.Background()
		for _, key := range keys {
			if value := caller.Value(key); value != nil {
				carried = context.WithValue(carried, key, value)
			}
		}
		return carried
	}
}

// A scope is what a context says about the reads and writes made with it.
type scope struct {
	tx        *transaction // they are inside an Update
	call      *call        // a loader makes them
	bypass    bool
	untracked bool
}

// A call is a running loader, as the caches that it reads see it.
type call struct {
	ticket slots.Ticket
	ended  atomic.Bool // changes with mu held

	// enclosing is set for a cached handler that runs inside another loader. The handler
	// may go on after its own load has ended, and all that it reads goes into the outer result.
	enclosing *call

	mu    sync.Mutex
	reads dependencies
}

// scopes is 0 while no context can have a live scope. A hit then skips the walk
// up its context, which would cost as much as the rest of it.
var (
	scopes     atomic.Int64
	bypassUsed sync.Once
)

type scopeKey struct{}

func (sc scope) attach(ctx context.Context) context.Context {
	return context.WithValue(ctx, scopeKey{}, &sc)
}

// scoped reports whether ctx may have a live scope.
func scoped(ctx context.Context) bool { return scopes.Load() != 0 && ctx.Value(scopeKey{}) != nil }

// scopeOf returns ctx's scope, without a transaction or a loader that has ended.
func scopeOf(ctx context.Context) scope {
	if scopes.Load() == 0 {
		return scope{}
	}
	attached, ok := ctx.Value(scopeKey{}).(*scope)
	if !ok {
		return scope{}
	}
	sc := *attached
	if sc.tx != nil && sc.tx.ended.Load() {
		sc.tx = nil
	}
	for sc.call != nil && sc.call.ended.Load() {
		sc.call = sc.call.enclosing
	}
	return sc
}

// direct reports whether a miss is loaded on the caller's context, and not kept.
func (sc scope) direct() bool { return sc.bypass || sc.tx != nil }

// tracks reports whether reads are dependencies of a loader's result.
func (sc scope) tracks() bool { return sc.call != nil && !sc.untracked }
