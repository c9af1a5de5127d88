package coherence

import (
	"slices"
	"sync"
	"sync/atomic"
	"weak"

	"example.com/layercache/internal/clock"
)

// A View is what one instance knows of one store's invalidations. It is safe for
// concurrent use.
type View struct {
	trusted   atomic.Int64
	position  atomic.Int64 // of applied; published once its record has had all its effects
	epoch     atomic.Int64
	joins     atomic.Uint64
	distrusts atomic.Bool // see DistrustShards

	_ [64]byte // keeps writers off the cache line that every hit reads

	// mu comes before any key's mutex, since watchers are called with it held.
	mu      sync.RWMutex
	applied Link
	least   int64 // since a rollback, the log must go on from here; see Rewind
	journal journal
	backlog backlog
	marks   map[Tag]map[uint64]struct{} // the transactions that have marked each tag
	watches []*Watch

	unlifted map[Tag]*unlifted

	cells      map[Tag]weak.Pointer[Cell]
	sweepAt    int     // the size at which cells is rid of those that are gone
	lookedUp   []*Cell // a ring; see keptLookups
	nextLookup int
}

// NewView returns a view whose journal takes at most journalBytes.
func NewView(journalBytes int) *View {
	return &View{
		journal: journal{limit: journalBytes, notes: map[Tag]note{}},
		backlog: newBacklog(),
		marks:   map[Tag]map[uint64]struct{}{},
		cells:   map[Tag]weak.Pointer[Cell]{},

		unlifted: map[Tag]*unlifted{},
	}
}

// Trusted returns the instant until which no invalidation can have been missed
// for longer than is promised. Read it before the entry that it is to vouch for.
func (v *View) Trusted() clock.Instant { return clock.Instant(v.trusted.Load()) }

// Trust sets Trusted.
func (v *View) Trust(until clock.Instant) { v.trusted.Store(int64(until)) }

// Position returns how far the log has been applied.
func (v *View) Position() int64 { return v.position.Load() }

// Begin returns the moment of a load that is about to begin.
func (v *View) Begin() Moment {
	position := v.Position()
	return Moment{position, Next()}
}

// A Watcher is a cache, as a view sees it. Its methods must not call the view.
type Watcher interface {
	// Drop removes a key's entry from L1, and voids its flights.
	Drop(Key)
	// Flush voids every flight. The cache's entries go with its Clear cell.
	Flush()
}

// A Watch connects one cache to a view.
type Watch struct {
	Clear    *Cell         // of the tag that all of the cache's entries have
	AnyKey   Tag           // see [AnyKeyOf]
	Received atomic.Uint64 // keys and tags that other instances of the cache invalidated

	cache   string
	watcher Watcher
}

// Watch tells watcher of the invalidations of the cache with this name, until Unwatch.
func (v *View) Watch(cache string, watcher Watcher) *Watch {
	v.mu.Lock()
	defer v.mu.Unlock()
	w := &Watch{Clear: v.cell(ClearOf(cache)), AnyKey: AnyKeyOf(cache), cache: cache, watcher: watcher}
	v.watches = append(v.watches, w)
	return w
}

// Unwatch ends w.
func (v *View) Unwatch(w *Watch) {
	v.mu.Lock()
	defer v.mu.Unlock()
	v.watches = slices.DeleteFunc(v.watches, func(other *Watch) bool { return other == w })
}

// Invalidate applies an invalidation that has no log to go through.
func (v *View) Invalidate(inv Invalidation) {
	v.mu.Lock()
	defer v.mu.Unlock()
	v.invalidate(item{Record: Record{Invalidation: inv}}, clock.Now())
}

// invalidate gives p all its effects on this instance. v.mu is held.
//
// A load that begins after p's tick counts as having seen p. So whatever p
// invalidates must be unreadable before the tick is drawn: otherwise the load
// could still read it, and its result would be built on a void entry.
func (v *View) invalidate(p item, at clock.Instant) {
	v.notify(&p.Record)
	var held Cells
	for tag := range p.Stamped() {
		v.forgetVoided(tag)
		if c := v.cells[tag].Value(); c != nil {
			c.tick.Store(uint64(always))
			held = append(held, c)
		}
	}
	v.remark(&p.Invalidation)

	p.note = note{tick: Next(), at: at}
	if p.inLog {
		p.note.position = max(p.Position, v.least)
	}
	v.journal.add(p)
	for _, c := range held {
		v.update(c, p.note)
	}
	v.journal.trim(at)
}

func (v *View) notify(r *Record) {
	for _, w := range v.watches {
		if slices.Contains(r.Tags, w.Clear.tag) {
			w.watcher.Flush()
		}
		if w.cache != r.Cache {
			continue
		}
		if r.Foreign {
			w.Received.Add(uint64(len(r.Keys) + len(r.Tags)))
		}
		for _, key := range r.Keys {
			w.watcher.Drop(key)
		}
	}
}

// update gives c a new invalidation of its tag.
func (v *View) update(c *Cell, n note) {
	if c.at = max(c.at, n.at); n.position > 0 {
		c.stamp, c.exact = max(c.stamp, n.position), true
	}
	if len(v.marks[c.tag]) > 0 {
		n.tick = always
	}
	c.tick.Store(uint64(n.tick))
}

// remark places or lifts inv's marks on its tags.
func (v *View) remark(inv *Invalidation) {
	for _, tag := range inv.Tags {
		switch inv.Action {
		case Mark:
			v.mark(Marking{inv.Tx, tag})
		case Lift:
			if delete(v.marks[tag], inv.Tx); len(v.marks[tag]) == 0 {
				delete(v.marks, tag)
			}
		}
	}
}

func (v *View) mark(m Marking) {
	if v.marks[m.Tag] == nil {
		v.marks[m.Tag] = map[uint64]struct{}{}
	}
	v.marks[m.Tag][m.Tx] = struct{}{}
}

// Recall reports whether tag is marked, and an instant after which it was not invalidated.
func (v *View) Recall(tag Tag) (marked bool, at clock.Instant) {
	v.mu.RLock()
	defer v.mu.RUnlock()
	c := Cell{tag: tag}
	v.recall(&c)
	return c.Marked(), c.at
}

// LastMarked returns when a transaction last placed or renewed a mark on tag, or 0.
// A key's marks are in its entry, so this is all that the view knows of them.
func (v *View) LastMarked(tag Tag) clock.Instant {
	v.mu.RLock()
	defer v.mu.RUnlock()
	return v.journal.notes[tag].marked
}
