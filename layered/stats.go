package layered

import "time"

// Stats is a snapshot of one cache on one instance. Counts only grow; fields
// described as "now" also fall. Redis work is counted by the cache that asked
// for it, so sums over caches that share a [Store] count nothing twice.
type Stats struct {
	Name          string // Options.Name
	Reads         ReadStats
	Loads         LoadStats
	Invalidations InvalidationStats
	Local         LocalStats
	Store         StoreStats

	CodecErrors uint64 // values that did not encode, and entries that did not decode
	Oversized   uint64 // values over 16 MiB, which are not stored
	BloomReady  bool   // whether the Bloom filter is rejecting keys now
	Disabled    bool   // whether the cache or its group is switched off now

	// UnannouncedChanges counts the reloads that found another value than the entry that they
	// replaced, with no invalidation of it within MaxLag (2 s without a store). Each shows a write
	// that forgot to invalidate, or data that the cache is meant to follow by TTL alone. Values
	// are compared by their method Equal if they have one, and otherwise field by field.
	UnannouncedChanges uint64
}

// ReadStats counts reads by outcome. Each read has exactly one, and each
// distinct key of a GetMany is a read.
type ReadStats struct {
	L1        uint64 // a fresh value from this process
	L2        uint64 // a fresh value from the store
	Loaded    uint64 // ran the loader, which gave a value or absence
	Coalesced uint64 // shared the answer of another read in this process
	Absent    uint64 // a remembered absence, from either tier
	Rejected  uint64 // turned away by the Bloom filter
	Stale     uint64 // an expired value, under StaleWhileRevalidate or StaleIfError
	Missed    uint64 // GetIfPresent found nothing
	Failed    uint64 // any error other than absence
}

// Total returns the number of reads.
func (r ReadStats) Total() uint64 {
	return r.L1 + r.L2 + r.Loaded + r.Coalesced + r.Absent + r.Rejected + r.Stale + r.Missed + r.Failed
}

// LoadStats counts loader calls. One call of LoadMany is one load.
type LoadStats struct {
	OK       uint64 // returned at least one value
	Absent   uint64 // returned only absence
	Failed   uint64 // returned an error or panicked
	TimedOut uint64 // ran past LoadTimeout
	Shed     uint64 // never ran, and gave ErrOverloaded

	Running int // loaders running now
	Queued  int // keys waiting for a loader now

	Refreshes uint64    // loads, among those above, that rebuilt an entry in the background or for Refresh
	Fenced    uint64    // loaded keys that were not stored because an invalidation overtook them
	Time      Histogram // of loader calls
	LeaseWait Histogram // of waits for another instance's load
}

// InvalidationStats counts invalidated keys and tags. Clear counts as one.
type InvalidationStats struct {
	Sent     uint64 // written by this instance
	Received uint64 // heard from other instances
	Pending  int    // awaiting a retry now, because the store did not answer or has lost them
}

// LocalStats describes L1.
type LocalStats struct {
	Entries   int    // held now
	Bytes     int64  // charged against LocalBytes now
	Evictions uint64 // entries dropped for lack of room
	KeyLocks  int    // per-key mutexes in use now
}

// StoreStats describes a cache's use of its [Store]. It is zero without one.
type StoreStats struct {
	Configured bool          // whether the cache has a store
	Up         bool          // whether the store, and each shard that its client shows, answers now
	FeedUp     bool          // whether invalidations arrive as they are made now, rather than with each proof
	Behind     time.Duration // now: since this instance last proved that it had applied the whole log
	Gaps       uint64        // times that this instance lost its place in the log, so L1 was dropped
	Errors     uint64        // reads of a key, fills and writes that failed or timed out
	CallTime   Histogram     // of the waits for the store, of each key that was read and of each write
}

// A Histogram counts durations in buckets.
type Histogram struct {
	Buckets []Bucket // by ascending bound
	Count   uint64   // all durations, those past the last bound too
	Sum     time.Duration
}

// A Bucket counts all durations of at most UpTo, those of earlier buckets too.
type Bucket struct {
	UpTo  time.Duration
	Count uint64
}
