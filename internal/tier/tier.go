// Package tier is the contract between a cache and what lies behind its L1:
// Redis, or for a cache without a store, [Solo].
package tier

import (
	"context"
	"errors"
	"time"

	"example.com/layercache/internal/clock"
	"example.com/layercache/internal/coherence"
)

// A Tier serves one cache on one instance. It is safe for concurrent use. It may
// answer on the caller's goroutine, so it must not be called with a key's mutex held.
type Tier interface {
	// Ask answers each request once, by its deadline. It does not wait.
	Ask([]Request)

	// Lookup has the view learn the stamps of cells, and then calls done. It does not wait.
	Lookup(cells coherence.Cells, deadline clock.Instant, done func(error))

	// Renew extends a lease, if it still holds. It does not wait.
	Renew(key string, token uint64)

	// Fill ends each lease, and reports how once. It does not wait.
	Fill([]Fill)

	// Invalidate applies inv in the store and then in the view. After an error the
	// view has it all the same, and the tier retries by itself.
	Invalidate(inv coherence.Invalidation) error

	// KeepKeyStamps says that a stored entry may depend on this cache's keys.
	KeepKeyStamps()

	// Inspect reads what the store has for a key, and changes nothing. With searchLog, it also
	// looks for the key's last invalidation among those that the view does not remember.
	Inspect(ctx context.Context, key string, searchLog bool) (Inspection, error)

	Timing() Timing
	Health() Health

	// Close makes a last, bounded attempt at the cache's pending invalidations.
	Close() error
}

// ErrSlow is the cause when a store that seems healthy did not answer in time.
var ErrSlow = errors.New("no answer in time")

// Config binds a Tier to its cache.
type Config struct {
	Name         string
	Fingerprint  uint64 // values with another are invisible,
	Former       uint64 // but for those that format 1 stored with this one
	DoubleDelete time.Duration

	// Attach is called once, before any other use of the cache, with the tier's view.
	Attach func(*coherence.View) *coherence.Watch

	// Wake says that the lease with this stamp, which had waiters, has ended.
	Wake func(key string, stamp int64, how Ending)
}

// Timing is a Tier's time limits.
type Timing struct {
	Call  time.Duration // the longest that a reader waits for the tier
	Write time.Duration // the longest that a writer does
	Lease time.Duration // how long a lease or mark lasts unless renewed; 0 is for ever
	Lag   time.Duration // how long a value may be served without proof
}

// Renew returns how often leases and marks are renewed, or 0 if they need not be.
func (t Timing) Renew() time.Duration { return t.Lease / 3 }

// Health is what a Tier adds to its cache's statistics.
type Health struct {
	Up, FeedUp bool
	Behind     time.Duration
	Gaps       uint64
	Pending    int
}

// A Request asks for one key's entry or lease.
type Request struct {
	Key      string
	Want     Want
	Token    uint64 // random; names the lease
	Seen     int64  // for Lease: Reply.Seen of the last reply, or the version in L1
	Stamp    int64  // a lease whose load began before this position is taken over
	Ended    uint64 // and so is the one with this token, which is about to end with no value
	Deadline clock.Instant
	To       Receiver
}

// A Receiver gets the answers about one key. It must not block.
type Receiver interface {
	Answered(*Reply) // the reply is valid only during the call
	Filled(stored bool, err error)
}

// Want says what a Request is for. The values are those of the lease script.
type Want byte

// What a Request can want.
const (
	Look    Want = 'p' // the entry, and no lease
	Lease   Want = 'l' // the lease, or the entry if it is not the one that was Seen
	Force   Want = 'f' // the lease, whatever entry there is
	Replace Want = 's' // for Set: drop the entry, void its lease, and take a new one
)

// Unreadable is the Seen of bytes that are no entry. A Lease then acts as Force.
const Unreadable = -1

// A Reply answers a Request.
type Reply struct {
	Status Status
	At     clock.Instant // when it came
	Err    error         // why it is Unavailable
	Seen   int64         // if Found or Missing: identifies what the store holds
	Entry  Entry         // if Found
	Grant  Grant         // if Leased or Busy
}

// Status is the kind of a Reply.
type Status uint8

// The kinds of Reply.
const (
	Unavailable Status = iota
	Found
	Missing
	Leased
	Busy    // another load holds the lease
	Marked  // a transaction is changing the key
	Skipped // the cache is switched off, and has not asked
)

// An Entry is a stored value that has yet to be judged. It may have expired.
type Entry struct {
	Payload     []byte // the receiver's to keep
	Fingerprint uint64
	Version     int64 // the stamp of the lease that stored it
	Epoch       int64 // of the log when it was asked for
	Position    int64
	Expires     clock.Instant
	Keep        clock.Instant // when it may no longer be served even as stale
}

// An Inspection is what a store has for one key.
type Inspection struct {
	Entry       Entry
	Bytes       int64         // 0 if there is no entry
	Lease       time.Duration // what is left of one
	Marked      bool
	Invalidated clock.Instant // 0 if none was found
}

// A Grant describes a lease: the right to store one load's result.
type Grant struct {
	Stamp           int64         // when the store granted it, by the store's clock
	At              clock.Instant // not before Stamp
	Epoch, Position int64         // that the lease was taken with
	Until           clock.Instant // if Leased: when a DoubleDelete window ends. If Busy: when the lease lapses
	Alone           bool          // the key had no entry, so the lease is all that it has
}

// A Fill ends a lease.
type Fill struct {
	Key    string
	Token  uint64
	Grant  Grant
	Ending Ending
	To     Receiver

	// What Store stores. Header and Value come back as one payload.
	Header, Value []byte
	Position      int64
	Expires, Keep clock.Instant
}

// Ending says how a lease ends. The values are those of the fill script.
type Ending byte

// The endings of a lease.
const (
	Store   Ending = 'V'
	Release Ending = 'R' // with nothing to say; an older entry stays
	Fail    Ending = 'F' // the load failed; an older entry stays
	Discard Ending = 'U' // the result cannot be stored; an older entry goes
)
