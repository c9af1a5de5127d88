package tier

import (
	"context"
	"math"
	"slices"
	"sync/atomic"
	"time"

	"example.com/layercache/internal/clock"
	"example.com/layercache/internal/coherence"
)

// soloJournalBytes bounds what a cache without a store remembers of its writes.
// It needs them only for loads that are under way, and for DoubleDelete.
const soloJournalBytes = 2 << 20

// Solo is the Tier of a cache without a store. It holds no entries and grants
// every lease, since flights already order loads within a process. So the cache
// has one load path, with a store or without.
type Solo struct {
	cfg    Config
	view   *coherence.View
	anyKey coherence.Tag
	stamps atomic.Int64
}

// NewSoloView returns a view for caches without a store. Those that share one share their tags.
func NewSoloView() *coherence.View {
	view := coherence.NewView(soloJournalBytes)
	view.Trust(clock.Never)
	return view
}

// NewSolo returns the Tier of a cache without a store. With a nil view it makes its own.
func NewSolo(cfg Config, view *coherence.View) *Solo {
	if view == nil {
		view = NewSoloView()
	}
	return &Solo{cfg: cfg, view: view, anyKey: cfg.Attach(view).AnyKey}
}

// Ask implements [Tier].
func (s *Solo) Ask(requests []Request) {
	now := clock.Now()
	for _, r := range requests {
		reply := Reply{Status: Missing, At: now}
		switch marked, written := s.view.Recall(s.anyKey.Key(r.Key)); {
		case r.Want == Look:
		case marked:
			reply.Status = Marked
		default:
			// Stamps begin at 2, since an invalidation up to version 0 is one of every version.
			reply.Status, reply.Grant = Leased, Grant{Stamp: s.stamps.Add(1) + 1, At: now, Until: clock.Never}
			if end := written.Add(s.cfg.DoubleDelete); end > now {
				reply.Grant.Until = end
			}
		}
		r.To.Answered(&reply)
	}
}

// Fill implements [Tier].
func (*Solo) Fill(fills []Fill) {
	for _, f := range fills {
		f.To.Filled(false, nil)
	}
}

// Invalidate implements [Tier]. With no entry to put a key's mark in, it marks the key's tag.
func (s *Solo) Invalidate(inv coherence.Invalidation) error {
	if inv.Action != coherence.Plain {
		inv.Tags = slices.Clip(inv.Tags)
		for _, key := range inv.Keys {
			inv.Tags = append(inv.Tags, s.anyKey.Key(key.ID))
		}
	}
	s.view.Invalidate(inv)
	return nil
}

// Lookup implements [Tier]. No entry comes from Solo, so none needs it.
func (*Solo) Lookup(_ coherence.Cells, _ clock.Instant, done func(error)) { done(nil) }

// Inspect implements [Tier].
func (s *Solo) Inspect(_ context.Context, key string, _ bool) (Inspection, error) {
	marked, _ := s.view.Recall(s.anyKey.Key(key))
	return Inspection{Marked: marked}, nil
}

// Renew implements [Tier].
func (*Solo) Renew(string, uint64) {}

// KeepKeyStamps implements [Tier].
func (*Solo) KeepKeyStamps() {}

// Timing implements [Tier]. Solo answers at once, so any time is enough for it.
func (*Solo) Timing() Timing {
	return Timing{Call: time.Second, Write: time.Second, Lag: math.MaxInt64}
}

// Health implements [Tier].
func (*Solo) Health() Health { return Health{} }

// Close implements [Tier].
func (*Solo) Close() error { return nil }
