package coherence

import (
	"maps"
	"slices"
	"sync/atomic"
	"weak"

	"example.com/layercache/internal/clock"
)

// A Cell holds the last invalidation of one tag. Entries in L1 point to the cells
// of their tags, so that a hit checks them without a lock or a map. The view keeps
// a cell up to date for as long as anything points to it.
type Cell struct {
	tick atomic.Uint64
	tag  Tag
	view *View
	name atomic.Pointer[string] // see names.go

	// Guarded by view.mu. Unless exact is set, stamp and at are upper bounds: the
	// journal does not reach back to the last invalidation, and the store knows it.
	stamp int64
	at    clock.Instant
	exact bool
}

// Tag returns the cell's tag.
func (c *Cell) Tag() Tag { return c.tag }

// View returns the view that keeps the cell.
func (c *Cell) View() *View { return c.view }

// Current reports whether the tag has not been invalidated after tick, and is not marked.
func (c *Cell) Current(tick Tick) bool { return Tick(c.tick.Load()) <= tick }

// Marked reports whether a transaction has marked the tag.
func (c *Cell) Marked() bool { return Tick(c.tick.Load()) == always }

// Cells are the tags of one entry.
type Cells []*Cell

// Tags returns the tags of cells.
func (cells Cells) Tags() []Tag {
	tags := make([]Tag, len(cells))
	for i, c := range cells {
		tags[i] = c.tag
	}
	return tags
}

// Current reports whether every cell is current.
func (cells Cells) Current(tick Tick) bool {
	for _, c := range cells {
		if !c.Current(tick) {
			return false
		}
	}
	return true
}

// Trusted reports whether the view of every cell is trusted at now.
func (cells Cells) Trusted(now clock.Instant) bool {
	return !slices.ContainsFunc(cells, func(c *Cell) bool { return now >= c.view.Trusted() })
}

// LastInvalidated returns an instant after which none of the tags was invalidated.
func (cells Cells) LastInvalidated() (at clock.Instant) {
	for _, c := range cells {
		c.view.mu.RLock()
		at = max(at, c.at)
		c.view.mu.RUnlock()
	}
	return at
}

const (
	// keptLookups is how many looked-up cells stay although no entry points to
	// them, so that a cache with little or no L1 does not ask for them again.
	keptLookups = 1 << 14

	// leastSweep spares a small table of cells from frequent sweeps.
	leastSweep = 1 << 10
)

// Cell returns the cell of tag.
func (v *View) Cell(tag Tag) *Cell {
	v.mu.RLock()
	c := v.cells[tag].Value()
	v.mu.RUnlock()
	if c != nil {
		return c
	}
	v.mu.Lock()
	defer v.mu.Unlock()
	return v.cell(tag)
}

// Cells returns the cells of tags.
func (v *View) Cells(tags []Tag) Cells {
	cells := make(Cells, len(tags))
	for i, tag := range tags {
		cells[i] = v.Cell(tag)
	}
	return cells
}

// cell is Cell with v.mu held.
func (v *View) cell(tag Tag) *Cell {
	if c := v.cells[tag].Value(); c != nil {
		return c
	}
	if len(v.cells) >= v.sweepAt {
		maps.DeleteFunc(v.cells, func(_ Tag, held weak.Pointer[Cell]) bool { return held.Value() == nil })
		v.sweepAt = max(2*len(v.cells), leastSweep)
	}
	c := &Cell{tag: tag, view: v}
	v.recall(c)
	v.cells[tag] = weak.Make(c)
	return c
}

// recall sets c to what the journal and the marks say of its tag.
func (v *View) recall(c *Cell) {
	n, noted := v.journal.notes[c.tag]
	if !noted {
		n = v.journal.floor
	}
	// A note with no position is of an invalidation that has yet to reach the log.
	c.stamp, c.at, c.exact = n.position, n.at, noted && n.position > 0
	if !c.exact {
		c.stamp = v.journal.floor.position
	}
	if len(v.marks[c.tag]) > 0 {
		n.tick = always
	}
	c.tick.Store(uint64(n.tick))
}

// A Lookup is a question to the store about the stamps of some cells.
type Lookup struct {
	view  *View
	joins uint64
}

// Lookup begins a lookup. Its cells must exist before the store is asked.
func (v *View) Lookup() Lookup { return Lookup{v, v.joins.Load()} }

// Learn takes the store's answer on when c's tag was last invalidated. An answer
// can be outdated on its way. Then the invalidation has already made c exact, or
// the view has had to start afresh, and the answer is ignored.
func (l Lookup) Learn(c *Cell, stamp int64, at clock.Instant) {
	v := l.view
	v.mu.Lock()
	defer v.mu.Unlock()
	if c.exact || v.joins.Load() != l.joins {
		return
	}
	c.stamp, c.at, c.exact = stamp, min(c.at, at), true
	if len(v.lookedUp) < keptLookups {
		v.lookedUp = append(v.lookedUp, c)
		return
	}
	v.lookedUp[v.nextLookup] = c
	v.nextLookup = (v.nextLookup + 1) % keptLookups
}
