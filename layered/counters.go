package layered

import (
	"slices"
	"sync/atomic"
	"time"

	"example.com/layercache/internal/clock"
	"example.com/layercache/internal/tally"
)

// An outcome is a field of ReadStats.
type outcome uint8

const (
	fromL1 outcome = iota
	fromL2
	loaded
	coalesced
	absent
	rejected
	stale
	missed
	failed
	outcomes
)

type counters struct {
	reads [outcomes]tally.Counter

	loadsOK, loadsAbsent, loadsFailed, loadsTimedOut, shed atomic.Uint64
	refreshes, fenced, sent                                atomic.Uint64
	codecErrors, oversized, storeErrors                    atomic.Uint64
	running                                                atomic.Int64
	loadTime, leaseWait, callTime                          histogram
}

// found returns the answer of a read that began at now, and got e from source.
func (c *Cache[K, V]) found(e *entry[V], source outcome, now clock.Instant) answer[V] {
	switch {
	case source == loaded:
	case now >= e.expires && c.opts.StaleWhileRevalidate > 0:
		source = stale
	case e.absent && source != coalesced:
		source = absent
	}
	return answer[V]{entry: e, outcome: source}
}

// countCall records how long a key or a write waited for the tier, if that is a store.
func (c *Cache[K, V]) countCall(took time.Duration) {
	if c.opts.Store != nil {
		c.counters.callTime.observe(took)
	}
}

// countFill records how the store took m's result.
func (c *Cache[K, V]) countFill(m *miss[K, V], stored bool, err error) {
	switch {
	case err != nil:
		c.counters.storeErrors.Add(1)
	case m.stores && !stored && (c.opts.Store != nil || !m.kept):
		c.counters.fenced.Add(1)
	}
}

// Stats returns the cache's statistics. It is cheap enough to call on every scrape.
func (c *Cache[K, V]) Stats() Stats {
	n, local, health := &c.counters, c.local.Stats(), c.tier.Health()
	_, queued := c.slots.Usage()
	s := Stats{
		Name:  c.opts.Name,
		Reads: readStats(func(o outcome) uint64 { return n.reads[o].Load() }),
		Loads: LoadStats{
			OK: n.loadsOK.Load(), Absent: n.loadsAbsent.Load(), Failed: n.loadsFailed.Load(),
			TimedOut: n.loadsTimedOut.Load(), Shed: n.shed.Load(),
			Running: int(n.running.Load()), Queued: queued,
			Refreshes: n.refreshes.Load(), Fenced: n.fenced.Load(),
			Time: n.loadTime.snapshot(), LeaseWait: n.leaseWait.snapshot(),
		},
		Invalidations: InvalidationStats{Sent: n.sent.Load(), Received: c.watch.Received.Load(), Pending: health.Pending},
		Local: LocalStats{
			Entries: local.Entries, Bytes: local.Bytes, Evictions: local.Evictions, KeyLocks: c.flights.Len(),
		},
		CodecErrors:        n.codecErrors.Load(),
		Oversized:          n.oversized.Load(),
		UnannouncedChanges: c.changes.count.Load(),
		Disabled:           c.power.off.Load(),
		BloomReady:         c.bloom.usable(c.now()) != nil,
	}
	if c.opts.Store != nil {
		s.Store = StoreStats{
			Configured: true, Up: health.Up, FeedUp: health.FeedUp, Behind: health.Behind,
			Gaps: health.Gaps, Errors: n.storeErrors.Load(), CallTime: n.callTime.snapshot(),
		}
	}
	return s
}

func readStats(count func(outcome) uint64) ReadStats {
	return ReadStats{
		L1: count(fromL1), L2: count(fromL2), Loaded: count(loaded), Coalesced: count(coalesced),
		Absent: count(absent), Rejected: count(rejected), Stale: count(stale), Missed: count(missed), Failed: count(failed),
	}
}

// bounds span a Redis call on loopback to a load at the default LoadTimeout.
var bounds = [...]time.Duration{
	100 * time.Microsecond, 250 * time.Microsecond, 500 * time.Microsecond,
	time.Millisecond, 2500 * time.Microsecond, 5 * time.Millisecond,
	10 * time.Millisecond, 25 * time.Millisecond, 50 * time.Millisecond,
	100 * time.Millisecond, 250 * time.Millisecond, 500 * time.Millisecond,
	time.Second, 2500 * time.Millisecond, 10 * time.Second, 30 * time.Second,
}

type histogram struct {
	counts [len(bounds) + 1]atomic.Uint64
	sum    atomic.Int64
}

func (h *histogram) observe(d time.Duration) {
	i, _ := slices.BinarySearch(bounds[:], d)
	h.counts[i].Add(1)
	h.sum.Add(int64(d))
}

func (h *histogram) snapshot() Histogram {
	s := Histogram{Buckets: make([]Bucket, len(bounds)), Sum: time.Duration(h.sum.Load())}
	for i, bound := range bounds {
		s.Count += h.counts[i].Load()
		s.Buckets[i] = Bucket{bound, s.Count}
	}
	s.Count += h.counts[len(bounds)].Load()
	return s
}
