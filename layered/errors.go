package layered

import (
	"context"
	"errors"
	"fmt"
	"runtime/debug"
)

// Match these with [errors.Is]; a cache wraps them to add its name and the cause.
var (
	// ErrNotFound means that the key is absent. A loader returns it to say so.
	ErrNotFound = errors.New("layered: not found")

	// ErrUnavailable means that a write did not reach the store. This instance
	// has dropped the old value, and keeps retrying for the others. Inspect also
	// returns it if the store does not answer.
	ErrUnavailable = errors.New("layered: store unavailable")

	// ErrOverloaded means that too many loads were waiting, and this one never ran.
	ErrOverloaded = errors.New("layered: overloaded")

	// ErrClosed means that the cache has been closed.
	ErrClosed = errors.New("layered: closed")
)

var (
	errNoLoader = errors.New("no loader: set Options.Load or Options.LoadMany, or call GetOrLoad")
	errOwnKey   = errors.New("a loader asked for the key that it is loading")

	errLoadTimeout = fmt.Errorf("no answer within LoadTimeout: %w", context.DeadlineExceeded)

	// errAbandoned ends a flight without an answer. Any readers that it has start again.
	errAbandoned = errors.New("abandoned")

	// errBackingOff ends a flight whose key has failed lately. Its readers take the stale entry.
	errBackingOff = errors.New("backing off")
)

// wrap names the cache in an error.
func wrap(name string, err error) error { return fmt.Errorf("layered: cache %q: %w", name, err) }

// mention names the cache in one of the exported errors.
func mention(kind error, name string) error { return fmt.Errorf("%w: cache %q", kind, name) }

// catch, deferred, turns a panic in users' code into an error with its stack.
func catch(err *error) {
	switch p := recover().(type) {
	case nil:
	case error:
		*err = fmt.Errorf("panic: %w\n\n%s", p, debug.Stack())
	default:
		*err = fmt.Errorf("panic: %v\n\n%s", p, debug.Stack())
	}
}
