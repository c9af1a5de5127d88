// Package tier is the contract between a cache and what lies behind its L1:
// Redis, or for a cache without a store, [Solo].
package tier

import (
	"errors"
	"math"
	"time"

	"example.com/layercache/internal/clock"
)

// A Tier serves one cache on one instance. It is safe for concurrent use, keeps
// no argument past a call, and must not be called with a key's mutex held.
type Tier interface {
	// Acquire answers each claim with an entry or else a lease, atomically per
	// key. A lease with the claim's Token is the claim's own. It returns within
	// wait, or with context.Canceled once cancel is closed; then ask again, or a
	// lease may be left to lapse. Claims without an
	// answer keep their Status, and the error says why.
	Acquire(claims []*Claim, wait time.Duration, cancel <-chan struct{}) error

	// Renew extends those leases that still hold. It does not wait, and reads
	// only Key and Token.
	Renew(claims []*Claim)

	// Fill ends each lease, storing the claim's Entry if its Ending is Store and
	// the lease still holds. It sets Status to Stored, Fenced or Unavailable.
	// The work goes on when wait has passed.
	Fill(claims []*Claim, wait time.Duration) error

	// Invalidate drops entries, voids leases, updates the View and tells other
	// instances. After an error the tier retries by itself, and until it
	// succeeds answers no claim that the invalidation may concern.
	Invalidate(inv Invalidation, wait time.Duration) error

	// Announce tells other instances that these claims' entries replace older ones.
	// After an error the tier invalidates them instead.
	Announce(claims []*Claim, wait time.Duration) error

	Timing() Timing
	Health() Health

	// Close makes a last, bounded attempt at pending invalidations.
	Close() error
}

// MaxClaims is the most claims that one call of Acquire or Fill should carry.
const MaxClaims = 1000

// ErrSlow is the cause when a store that seems healthy did not answer in time.
var ErrSlow = errors.New("no answer in time")

// Config binds a Tier to its cache. The callbacks must not call the Tier.
type Config struct {
	Name         string
	Fingerprint  uint64 // entries with another are invisible
	DoubleDelete time.Duration
	View         *View

	Drop func(key string)                // another instance invalidated the key
	Wake func(key string, storable bool) // a lease that had waiters ended
}

// Timing is a Tier's time limits.
type Timing struct {
	Call   time.Duration // the longest a reader waits for the tier
	Write  time.Duration // the longest a writer does
	Renew  time.Duration // how often leases and marks need renewing; 0 is never
	MaxLag time.Duration // how long a value may be served without proof
}

// Health is what a Tier adds to its cache's statistics.
type Health struct {
	Up, FeedUp     bool
	Gaps, Received uint64
	Pending        int
}

// A Claim is one key's passage through a Tier: a question, the answer, and, if
// that was a lease, how the lease ends.
type Claim struct {
	Key       string
	Token     uint64        // random; names the lease
	Peek      bool          // take no lease
	NewerThan int64         // ignore entries up to this version
	MinSeq    int64         // ignore entries and leases that began before this sequence
	Stale     time.Duration // an entry that expired at most this long ago is a Hit

	Status Status
	Basis  Basis
	Lease  Lease
	Entry  Entry // the Hit, or else an expired entry, or the one to Store

	Ending Ending
}

// Newest is the NewerThan that ignores every entry.
const Newest int64 = math.MaxInt64 >> 8

// Status is a Tier's answer to a Claim.
type Status uint8

// The answers of Acquire, then of Fill.
const (
	Unavailable Status = iota
	Hit
	Leased
	Busy   // another load holds the lease, whose Stamp is set
	Marked // a transaction is changing the key
	Missing
	Changed // the entry changed while it was being read; ask again

	Stored
	Fenced
)

// Ending says how a lease ends.
type Ending uint8

// The endings of a lease.
const (
	Release Ending = iota // the load failed; an older entry stays
	Store
	Discard // the result cannot be stored; an older entry goes
)

// A Lease is the right to store one load's result.
type Lease struct {
	Stamp   int64         // when the store granted it; becomes the entry's Version
	Era     uint64        // the epoch and last Clear, as one number
	Asked   clock.Instant // not after Stamp
	Granted clock.Instant // not before Stamp
	Limit   clock.Instant // DoubleDelete: when the entry must be gone. If Busy: when the lease lapses
}

// An Entry is a stored value. Version is 0 if there is none.
type Entry struct {
	Header  []byte // to store: goes before Payload, and comes back as part of it
	Payload []byte // empty if it was corrupt
	Version int64
	Seq     int64
	Expires clock.Instant
	Keep    clock.Instant // when it may no longer be served even as stale
}

// An Invalidation names what a write changed.
type Invalidation struct {
	Keys []string
	Tags []Tag

	// Mark, if not 0, identifies a transaction. The invalidation places or
	// renews its marks, which refuse fills, or with Lift removes them.
	Mark uint64
	Lift bool

	// Claim, if set, is for the only key, and is answered Leased or Marked.
	Claim *Claim
}
