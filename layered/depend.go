package layered

import (
	"context"
	"maps"
	"slices"

	"example.com/layercache/internal/clock"
	"example.com/layercache/internal/coherence"
)

const (
	// maxKeyDependencies is how many keys a result depends on one by one. Past it, those
	// of the cache with the most become a dependency on any write to that cache's keys.
	maxKeyDependencies = 1000

	// maxBatchDependencies is the same for all results of one call of LoadMany together,
	// since each depends on all that the call read.
	maxBatchDependencies = 100_000
)

// AddTags tags the result of the loader or cached handler that was given ctx, as
// [Options].Tags does. It also tags an absence, and every result of a call of
// LoadMany. With any other context it does nothing.
func AddTags(ctx context.Context, tags ...string) {
	if call := scopeOf(ctx).call; call != nil {
		call.depend(func(d *dependencies) { d.addAll(d.view.NamedCells(readTags(tags))) })
	}
}

// dependOn makes the result of sc's loader, if it has one, depend on cells.
func (sc scope) dependOn(cells coherence.Cells) {
	if sc.call != nil && len(cells) > 0 {
		sc.call.depend(func(d *dependencies) { d.addAll(cells) })
	}
}

// depend changes the dependencies of call and of those that enclose it, unless their loaders have returned.
func (call *call) depend(change func(*dependencies)) {
	for ; call != nil; call = call.enclosing {
		call.mu.Lock()
		if !call.ended.Load() {
			change(&call.reads)
		}
		call.mu.Unlock()
	}
}

// track makes the result of call depend on key, and on the tags of e, the entry that
// the read got, if any. The load began before the read, so whatever invalidates one
// of them from then on, or had yet to arrive, voids the result on every instance.
func (c *Cache[K, V]) track(call *call, key K, e *entry[V]) {
	id, err := c.keys.Encode(key)
	if err != nil {
		return
	}
	tag, until := c.watch.AnyKey.Key(id), e.lastsUntil()
	if e == nil && clock.Now().Sub(c.view.LastMarked(tag)) < c.timing.Lease { // with no entry to say so, a mark may stand
		until = 0
	}
	followed := false
	var cell *coherence.Cell
	call.depend(func(d *dependencies) {
		if d.follows(c.view) {
			followed = true
			d.add(c.clear)
			if keys, known := d.keys[space{c.view, c.watch.AnyKey}]; keys != nil || !known {
				cell = c.view.Cell(tag)
				d.add(cell)
			}
		}
		// An entry of a cache without a store may be built on some that the result can follow.
		if d.follows(c.view) || e != nil && e.foreign {
			d.addAll(e.cells())
			d.until, d.proven = min(d.until, until), min(d.proven, c.provenUntil(e))
		}
	})
	if cell != nil {
		if _, named := cell.Name(); !named {
			cell.SetName(c.keys.Text(key))
		}
	}
	if followed {
		c.tier.KeepKeyStamps()
	}
}

// lastsUntil returns when a result that was built from e must be gone. Expiry is no
// invalidation, so that is never, unless e may be wrong: it was loaded in a
// DoubleDelete window or under a mark, or without the store, which knows of both.
func (e *entry[V]) lastsUntil() clock.Instant {
	until := clock.Never
	if e != nil && e.windowed {
		until = e.keep
	}
	if e != nil && !e.confirmed {
		until = min(until, e.proven)
	}
	return until
}

// provenUntil returns how long a read that got e is within MaxLag, whatever the store does.
func (c *Cache[K, V]) provenUntil(e *entry[V]) clock.Instant {
	switch {
	case e == nil:
		return c.view.Trusted()
	case e.foreign:
		return e.proven
	}
	return max(c.view.Trusted(), e.proven)
}

// dependencies are what a running loader has read so far.
type dependencies struct {
	view   *coherence.View // of the loader's cache
	stored bool            // that cache has a store

	tags     cellSet           // all but those of single keys
	keys     map[space]cellSet // nil for a space whose keys have been collapsed
	keyCount int
	until    clock.Instant // when the result must be gone
	proven   clock.Instant // see entry.proven
}

type cellSet map[*coherence.Cell]struct{}

// A space is the keys of one cache.
type space struct {
	view   *coherence.View
	anyKey coherence.Tag
}

func newDependencies(view *coherence.View, stored bool, proven clock.Instant) dependencies {
	return dependencies{view: view, stored: stored, until: clock.Never, proven: proven}
}

// follows reports whether the result can depend on a cache with this view. One
// that is stored can depend only on what its store's log tells of.
func (d *dependencies) follows(view *coherence.View) bool { return !d.stored || view == d.view }

func (d *dependencies) addAll(cells coherence.Cells) {
	for _, cell := range cells {
		if d.follows(cell.View()) {
			d.add(cell)
		}
	}
}

func (d *dependencies) add(cell *coherence.Cell) {
	if d.tags == nil {
		d.tags, d.keys = cellSet{}, map[space]cellSet{}
	}
	if cell.Tag().Kind() != coherence.KeyTag {
		d.tags[cell] = struct{}{}
		return
	}
	in := space{cell.View(), cell.Tag().AnyKey()}
	keys, known := d.keys[in]
	if !known {
		keys = cellSet{}
		d.keys[in] = keys
	}
	if _, has := keys[cell]; has || keys == nil {
		return
	}
	keys[cell] = struct{}{}
	if d.keyCount++; d.keyCount > maxKeyDependencies {
		d.collapse()
	}
}

func (d *dependencies) collapse() {
	largest := slices.MaxFunc(slices.Collect(maps.Keys(d.keys)), func(a, b space) int { return len(d.keys[a]) - len(d.keys[b]) })
	d.keyCount -= len(d.keys[largest])
	d.keys[largest] = nil
	d.add(largest.view.Cell(largest.anyKey))
}

// An inheritance is what a load's results take over from the entries that they were built from.
type inheritance struct {
	cells         coherence.Cells
	bytesEach     int64 // each result's share of their memory
	foreign       bool
	until, proven clock.Instant
}

// sum returns all that was read for so many results, but for own, which they have anyway.
func (d *dependencies) sum(own *coherence.Cell, results int) inheritance {
	b := inheritance{until: d.until, proven: d.proven}
	if d.tags == nil {
		return b
	}
	for d.keyCount*results > maxBatchDependencies {
		d.collapse()
	}
	delete(d.tags, own)
	b.cells = slices.AppendSeq(make(coherence.Cells, 0, len(d.tags)+d.keyCount), maps.Keys(d.tags))
	for _, keys := range d.keys {
		b.cells = slices.AppendSeq(b.cells, maps.Keys(keys))
	}
	b.bytesEach = weigh(b.cells) / int64(results)
	b.foreign = slices.ContainsFunc(b.cells, func(cell *coherence.Cell) bool { return cell.View() != d.view })
	return b
}
