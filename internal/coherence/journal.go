package coherence

import (
	"slices"
	"time"

	"example.com/layercache/internal/clock"
)

const (
	// journalAge is how long a journal remembers an invalidation, if it has the room.
	journalAge = 10 * time.Minute

	// What a record, and each tag or key in it, is taken to cost beside its texts.
	recordBytes = 200
	noteBytes   = 100
)

// A journal remembers recent invalidations. It spares most entries a lookup of
// their stamps, and it is the witness when Redis forgets.
type journal struct {
	limit int // of bytes
	bytes int
	items []item       // oldest first
	notes map[Tag]note // the last invalidation of each tag in items

	base  Link // the log's record before the oldest in items
	floor note // no forgotten invalidation is later than this
}

// An item is one remembered invalidation.
type item struct {
	Record
	inLog bool // false if it has yet to reach the log, or the log has lost it
	note  note
}

type note struct {
	position int64
	version  int64 // of a key: the latest that is void
	unvoided int64 // of a key: the position of the last record that voided EveryVersion
	tick     Tick
	at       clock.Instant
	marked   clock.Instant // when a mark was last placed or renewed
}

func (n note) latest(other note) note {
	return note{
		max(n.position, other.position), max(n.version, other.version), max(n.unvoided, other.unvoided),
		max(n.tick, other.tick), max(n.at, other.at), max(n.marked, other.marked),
	}
}

// size is about what p costs in memory.
func (p *item) size() int { return recordBytes + noteBytes*(len(p.Tags)+len(p.Keys)) + p.Size() }

func (j *journal) add(p item) {
	for tag, version := range p.Stamped() {
		n := p.note
		if n.version = version; version == EveryVersion { // which must not carry over to the key's later records
			n.version, n.unvoided = 0, n.position
		}
		if p.Action == Mark {
			n.marked = n.at
		}
		j.notes[tag] = n.latest(j.notes[tag])
	}
	j.items, j.bytes = append(j.items, p), j.bytes+p.size()
}

// trim forgets what is too old at now, or does not fit.
func (j *journal) trim(now clock.Instant) {
	for len(j.items) > 0 && (j.bytes > j.limit || now.Sub(j.items[0].note.at) > journalAge) {
		p := &j.items[0]
		for tag := range p.Stamped() {
			if j.notes[tag].tick == p.note.tick {
				delete(j.notes, tag)
			}
		}
		if p.inLog {
			j.base = p.Link
		}
		if len(p.Keys)+len(p.Tags) > 0 {
			j.floor = j.floor.latest(p.note)
		}
		j.bytes -= p.size()
		*p, j.items = item{}, j.items[1:]
	}
}

// has reports whether the log, as it was applied, went through link.
func (j *journal) has(link Link) bool {
	for i := range slices.Backward(j.items) {
		if p := &j.items[i]; p.inLog && p.Position <= link.Position {
			return p.Link == link
		}
	}
	return link == j.base
}

// after returns the log's records after position.
func (j *journal) after(position int64) (items []*item) {
	for i := range j.items {
		if p := &j.items[i]; p.inLog && p.Position > position {
			items = append(items, p)
		}
	}
	return items
}
