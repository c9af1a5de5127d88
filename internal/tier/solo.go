package tier

import (
	"maps"
	"slices"
	"sync"
	"time"

	"example.com/layercache/internal/clock"
)

// maxLimits bounds the keys whose DoubleDelete window Solo tracks one by one.
const maxLimits = 1 << 16

// Solo is the Tier of a cache without a store. It holds no entries and grants
// every lease, since flights already order loads within a process. It keeps
// marks, tag stamps and DoubleDelete windows, so the cache has one load path.
type Solo struct {
	cfg Config

	mu       sync.Mutex
	seq      int64
	keyMarks map[string][]uint64
	tagMarks map[uint64][]Tag
	limits   map[string]clock.Instant
	limitAll clock.Instant // stands for limits that did not fit
}

// NewSolo returns the Tier of a cache without a store.
func NewSolo(cfg Config) *Solo {
	cfg.View.Trust(clock.Never)
	return &Solo{
		cfg:      cfg,
		keyMarks: map[string][]uint64{},
		tagMarks: map[uint64][]Tag{},
		limits:   map[string]clock.Instant{},
	}
}

// Acquire implements [Tier].
func (s *Solo) Acquire(claims []*Claim, _ time.Duration, _ <-chan struct{}) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, claim := range claims {
		s.answer(claim)
	}
	return nil
}

func (s *Solo) answer(claim *Claim) {
	claim.Basis = s.cfg.View.Basis()
	switch {
	case claim.Peek:
		claim.Status = Missing
	case len(s.keyMarks[claim.Key]) > 0:
		claim.Status = Marked
	default:
		s.seq++
		claim.Status, claim.Lease = Leased, Lease{Stamp: s.seq, Limit: clock.Never}
		if limit := max(s.limits[claim.Key], s.limitAll); limit > 0 && limit > clock.Now() {
			claim.Lease.Limit = limit
		}
	}
}

// Fill implements [Tier].
func (s *Solo) Fill(claims []*Claim, _ time.Duration) error {
	for _, claim := range claims {
		claim.Status = Stored
	}
	return nil
}

// Invalidate implements [Tier].
func (s *Solo) Invalidate(inv Invalidation, _ time.Duration) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	now := clock.Now()
	for _, key := range inv.Keys {
		s.markKey(key, inv)
		s.limit(key, now)
	}
	s.seq++
	for _, tag := range inv.Tags {
		s.cfg.View.Merge(Bucket{Tag: tag, Stamp: s.seq, At: now})
	}
	s.markTags(inv)
	s.cfg.View.Advance(s.seq)
	if inv.Claim != nil {
		s.answer(inv.Claim)
	}
	return nil
}

func (s *Solo) markKey(key string, inv Invalidation) {
	if inv.Mark == 0 {
		return
	}
	marks := slices.DeleteFunc(s.keyMarks[key], func(mark uint64) bool { return mark == inv.Mark })
	if !inv.Lift {
		marks = append(marks, inv.Mark)
	}
	s.keyMarks[key] = marks
	if len(marks) == 0 {
		delete(s.keyMarks, key)
	}
}

func (s *Solo) markTags(inv Invalidation) {
	if inv.Mark == 0 {
		return
	}
	s.tagMarks[inv.Mark] = append(s.tagMarks[inv.Mark], inv.Tags...)
	if inv.Lift {
		delete(s.tagMarks, inv.Mark)
	}
	s.cfg.View.SetMarked(slices.Concat(slices.Collect(maps.Values(s.tagMarks))...))
}

func (s *Solo) limit(key string, now clock.Instant) {
	if s.cfg.DoubleDelete <= 0 {
		return
	}
	if len(s.limits) >= maxLimits {
		maps.DeleteFunc(s.limits, func(_ string, limit clock.Instant) bool { return limit <= now })
		if len(s.limits) >= maxLimits/2 {
			s.limitAll = now.Add(s.cfg.DoubleDelete)
			clear(s.limits)
		}
	}
	s.limits[key] = now.Add(s.cfg.DoubleDelete)
}

// Renew implements [Tier].
func (*Solo) Renew([]*Claim) {}

// Announce implements [Tier].
func (*Solo) Announce([]*Claim, time.Duration) error { return nil }

// Timing implements [Tier].
func (*Solo) Timing() Timing { return Timing{} }

// Health implements [Tier].
func (*Solo) Health() Health { return Health{} }

// Close implements [Tier].
func (*Solo) Close() error { return nil }
