package tier

import (
	"context"
	"errors"
	"time"

	"example.com/layercache/internal/coherence"
)

// A Query is a read by package httpcache. HTTP judges freshness for itself, so it
// needs an entry's age, can ask for a newer entry, and wants no background refresh.
type Query[V any] struct {
	Reach Reach
	// NewerThan makes an entry of this version, or an earlier one, a miss.
	NewerThan int64
	// Load, if not nil, loads a miss as for GetOrLoad: on another goroutine, which
	// may start or go on after the read has returned. If it makes its value from an
	// earlier one, it returns that one's tags too.
	Load func(context.Context) (V, coherence.Cells, error)
}

// Reach is how far a Query looks.
type Reach uint8

// The reaches of a Query. The first two take no lock and allocate nothing.
const (
	Nowhere Reach = iota // it only finds out whether the cache is bypassed
	Local
	Everywhere
)

// A Versioned value is the answer to a Query.
type Versioned[V any] struct {
	Value   V
	Age     time.Duration // since the entry's load ended, on whichever instance
	Version int64         // positive, and greater for a later load of the same key
	Tags    coherence.Cells
}

// ErrBypassed answers a Query whose context is under Bypass or Update.
var ErrBypassed = errors.New("the cache is bypassed")

// A Purged key is one of several entries for the same thing, as a page has variants. An
// operator's delete of it invalidates these tags, which they all have.
type Purged interface{ PurgeTags() []string }
