package coherence

import (
	"maps"

	"example.com/layercache/internal/clock"
)

// Epoch returns the position at which the log began, or 0 before Join. Entries
// of any other epoch are void.
func (v *View) Epoch() int64 { return v.epoch.Load() }

// Applied returns the last record that was applied.
func (v *View) Applied() Link {
	v.mu.RLock()
	defer v.mu.RUnlock()
	return v.applied
}

// Least returns the position that the log must reach before the view is trusted again.
func (v *View) Least() int64 {
	v.mu.RLock()
	defer v.mu.RUnlock()
	return v.least
}

// Has reports whether the view has applied the record link, and still remembers that.
func (v *View) Has(link Link) bool {
	v.mu.RLock()
	defer v.mu.RUnlock()
	return v.journal.has(link)
}

// Reach returns the position after which the view remembers every record.
func (v *View) Reach() int64 {
	v.mu.RLock()
	defer v.mu.RUnlock()
	return v.journal.base.Position
}

// After returns the remembered records after position.
func (v *View) After(position int64) (records []Record) {
	v.mu.RLock()
	defer v.mu.RUnlock()
	for _, p := range v.journal.after(position) {
		records = append(records, p.Record)
	}
	return records
}

// Apply takes consecutive records, and skips those that it already has. It
// reports false if they do not continue from what was applied: the log has been
// trimmed past that, or has rolled back.
func (v *View) Apply(records []Record) bool {
	for i := range records {
		if !v.applyOne(&records[i]) {
			return false
		}
	}
	return true
}

// applyOne takes the lock for one record, so that a long catch-up holds up no read.
func (v *View) applyOne(r *Record) bool {
	v.mu.Lock()
	defer v.mu.Unlock()
	if r.Position <= v.applied.Position {
		return true
	}
	if r.Prev != v.applied || v.Epoch() == 0 {
		return false
	}
	v.invalidate(item{Record: *r, inLog: true}, r.At)
	v.noteMarks(r)
	v.moveTo(r.Link)
	return true
}

func (v *View) moveTo(link Link) {
	v.applied = link
	v.position.Store(link.Position)
}

// A Start is the state of a log, for a view that has nothing to go on from.
type Start struct {
	Epoch   int64
	Head    Link
	History []Record  // the last records up to Head, oldest first; may be empty
	Marks   []Marking // as read after Head; the records after Head correct them
}

// Join starts the view afresh. It cannot know what it has missed, so every entry in L1 goes.
func (v *View) Join(s Start) {
	v.mu.Lock()
	defer v.mu.Unlock()
	for _, w := range v.watches {
		w.watcher.Flush()
	}
	var held Cells
	for _, weakCell := range v.cells {
		if c := weakCell.Value(); c != nil {
			c.tick.Store(uint64(always))
			held = append(held, c)
		}
	}

	j, baseAt := journal{limit: v.journal.limit, notes: map[Tag]note{}, base: s.Head}, clock.Now()
	if len(s.History) > 0 {
		j.base, baseAt = s.History[0].Prev, s.History[0].At
	}
	if j.floor = (note{tick: Next()}); j.base.Position > s.Epoch {
		j.floor.position, j.floor.at = j.base.Position, baseAt
	}
	for _, r := range s.History {
		j.add(item{Record: r, inLog: true, note: note{position: r.Position, tick: Next(), at: r.At}})
		v.noteMarks(&r)
	}
	v.journal, v.least = j, 0
	v.setMarks(s.Marks)
	for _, c := range held {
		v.recall(c)
	}
	v.epoch.Store(s.Epoch)
	v.joins.Add(1)
	v.moveTo(s.Head)
}

// Gaps returns how often the view has had to start afresh.
func (v *View) Gaps() uint64 { return max(v.joins.Load(), 1) - 1 }

func (v *View) setMarks(marks []Marking) {
	v.marks = map[Tag]map[uint64]struct{}{}
	for _, m := range marks {
		v.mark(m)
	}
}

// Rewind follows a log that has rolled back to fork, which the view must have. It
// returns the records that were lost, to be appended again. L1 stays, and the
// view goes on refusing what those records named.
//
// Entries may carry positions from the lost part. New stamps must be later than
// those even if the new server's clock is behind, so Least is raised past them.
func (v *View) Rewind(fork Link, marks []Marking) (lost []Record) {
	v.mu.Lock()
	defer v.mu.Unlock()
	for _, p := range v.journal.after(fork.Position) {
		p.inLog = false
		lost = append(lost, p.Record)
	}
	v.least = max(v.least, v.applied.Position+1)
	v.moveTo(fork)

	// A mark that the log has lost would never be lifted, and one whose lift it has lost stands again.
	changed := v.marks
	v.setMarks(marks)
	maps.Copy(changed, v.marks)
	var inv Invalidation
	for tag := range changed {
		inv.Tags = append(inv.Tags, tag)
	}
	v.invalidate(item{Record: Record{Invalidation: inv}}, clock.Now())
	return lost
}
