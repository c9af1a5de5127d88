package layered

import (
	"slices"

	"example.com/layercache/internal/clock"
	"example.com/layercache/internal/coherence"
	"example.com/layercache/internal/values"
)

// cellBytes is what an entry is charged for each of its tags: a pointer, and a
// share of the cell, which other entries may point to as well.
const cellBytes, pointerBytes = 112, 8

// weigh returns what an entry is charged for cells and their names.
func weigh(cells coherence.Cells) (bytes int64) {
	const stringBytes = 24 // a header, and rounding
	for _, cell := range cells {
		if name, named := cell.Name(); named {
			bytes += stringBytes + int64(len(name))
		}
	}
	return bytes + cellBytes*int64(len(cells))
}

// An entry is a decoded value, or an absence, as L1 holds it. It never changes
// once readers can see it. What a hit reads comes first.
type entry[V any] struct {
	refreshAt clock.Instant    // a read from then on starts a background refresh; not after expires
	tick      coherence.Tick   // it is void if one of its tags is invalidated after this
	tags      *coherence.Cells // its own and those of the entries that it was built from; nil if none

	absent    bool
	confirmed bool // the store gave it or its lease, so no transaction had marked its key
	windowed  bool // it was loaded in a DoubleDelete window, which ends no earlier than keep
	foreign   bool // some of its tags are of another view than its cache's
	held      values.Held[V]

	expires clock.Instant
	keep    clock.Instant // the end of its life as a stale entry
	proven  clock.Instant // until then it may be served although the view is not trusted, as it was right less than MaxLag before
	loaded  clock.Instant
	version int64
}

func (e *entry[V]) cells() coherence.Cells {
	if e == nil || e.tags == nil {
		return nil
	}
	return *e.tags
}

// setCells gives e its tags. A few are kept beside their slice's header, so that a hit
// finds both in one line of the processor's cache.
func (e *entry[V]) setCells(cells coherence.Cells) {
	const few = 5
	switch {
	case len(cells) > few:
		e.tags = new(cells)
	case len(cells) > 0:
		line := new(struct {
			cells coherence.Cells
			room  [few]*coherence.Cell
		})
		line.cells = slices.Clip(append(line.room[:0], cells...))
		e.tags = &line.cells
	}
}

// due reports whether a read at now should start a background refresh.
func (e *entry[V]) due(now clock.Instant) bool { return now >= e.refreshAt }

// A when is an instant, and whether the instance's view was trusted at it. Take it
// before looking at an entry: trust vouches only for what was applied before it.
type when struct {
	now     clock.Instant
	trusted bool
}

func (c *Cache[K, V]) now() when {
	now := clock.Now()
	return when{now, now < c.view.Trusted()}
}

// current reports whether no Clear, and no invalidation of e's tags, is known.
// An invalidation of its key removes it from L1 instead.
func (c *Cache[K, V]) current(e *entry[V]) bool {
	return c.clear.Current(e.tick) && e.cells().Current(e.tick)
}

// vouched reports whether any invalidation of e that is older than MaxLag would be known.
func (e *entry[V]) vouched(at when) bool {
	return e.confirmed && at.trusted && (!e.foreign || e.tags.Trusted(at.now)) || at.now < e.proven
}

// valid reports whether e is right to return, but for its age.
func (c *Cache[K, V]) valid(e *entry[V], at when) bool { return e.vouched(at) && c.current(e) }

// servable reports whether e can answer a read. An expired entry can only if the
// read has a loader to revalidate it with.
func (c *Cache[K, V]) servable(e *entry[V], at when, revalidates bool) bool {
	return e != nil && at.now < c.servedUntil(e.expires, e.keep, revalidates) && c.valid(e, at)
}

func (c *Cache[K, V]) servedUntil(expires, keep clock.Instant, revalidates bool) clock.Instant {
	if revalidates {
		return min(expires.Add(c.opts.StaleWhileRevalidate), keep)
	}
	return expires
}
