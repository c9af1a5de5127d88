// Package bridge gives httpcache the reads that HTTP needs and that package
// layered does not export: reads that tell an entry's age, can ask for a newer
// entry, and never start a load in the background.
package bridge

import (
	"context"
	"time"
)

// A Binder is a codec that wants its cache's Reader. layered.New calls Bind
// before it returns.
type Binder[K comparable, V any] interface {
	Bind(Reader[K, V])
}

// A Reader reads one cache. Each call that returns a Result or an error counts
// as one read in the cache's Stats.
type Reader[K comparable, V any] interface {
	// Local looks in L1 alone, without a lock or an allocation. A miss is not
	// counted, and neither is anything under layered.Bypass, which misses.
	Local(ctx context.Context, key K) (Result[V], bool)

	// Bypassed reports whether ctx is under layered.Bypass or layered.Update.
	Bypassed(ctx context.Context) bool

	// Read is GetOrLoad, except that an entry whose Version is newerThan or
	// less is a miss. With a nil load it is GetIfPresent, and a miss is
	// layered.ErrNotFound.
	//
	// As in GetOrLoad, load runs on another goroutine, and may start or go on
	// after Read has returned because ctx ended.
	Read(ctx context.Context, key K, newerThan int64, load func(context.Context, K) (V, error)) (Result[V], error)
}

// A Result is a value and what the cache knows of its entry.
type Result[V any] struct {
	Value V
	// Age is the time since the entry's load ended, on whichever instance.
	Age time.Duration
	// Version is positive, and greater for a later load of the same key.
	Version int64
}
