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
	pages []page       // oldest first
	notes map[Tag]note // the last invalidation of each tag in pages

	base  Link // the log's record before the oldest in pages
	floor note // no forgotten invalidation is later than this
}

// A page is one remembered invalidation.
type page struct {
	Record
	inLog bool // false if it has yet to reach the log, or the log has lost it
	note  note
}

type note struct {
	position int64
	version  int64 // of a key: the latest that is void
	tick     Tick
	at       clock.Instant
	marked   clock.Instant // when a mark was last placed or renewed
}

func (n note) latest(other note) note {
	return note{
		max(n.position, other.position), max(n.version, other.version),
		max(n.tick, other.tick), max(n.at, other.at), max(n.marked, other.marked),
	}
}

// size is about what p costs in memory.
func (p *page) size() int { return recordBytes + noteBytes*(len(p.Tags)+len(p.Keys)) + p.Size() }

func (j *journal) add(p page) {
	for tag, version := range p.Stamped() {
		n := p.note
		if n.version = version; p.Action == Mark {
			n.marked = n.at
		}
		j.notes[tag] = n.latest(j.notes[tag])
	}
	j.pages, j.bytes = append(j.pages, p), j.bytes+p.size()
}

// trim forgets what is too old at now, or does not fit.
func (j *journal) trim(now clock.Instant) {
	for len(j.pages) > 0 && (j.bytes > j.limit || now.Sub(j.pages[0].note.at) > journalAge) {
		p := &j.pages[0]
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
		*p, j.pages = page{}, j.pages[1:]
	}
}

// has reports whether the log, as it was applied, went through link.
func (j *journal) has(link Link) bool {
	for i := range slices.Backward(j.pages) {
		if p := &j.pages[i]; p.inLog && p.Position <= link.Position {
			return p.Link == link
		}
	}
	return link == j.base
}

// after returns the log's records after position.
func (j *journal) after(position int64) (pages []*page) {
	for i := range j.pages {
		if p := &j.pages[i]; p.inLog && p.Position > position {
			pages = append(pages, p)
		}
	}
	return pages
}
