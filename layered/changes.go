package layered

import (
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"example.com/layercache/internal/clock"
	"example.com/layercache/internal/coherence"
)

// This file finds the writes that forgot to invalidate. A reload that gives another value
// than the entry that it replaces shows a write. If no invalidation of that entry comes
// within MaxLag, the write was unannounced, and readers had the old value until the reload.

const (
	// maxSuspects bounds the changes that wait for their invalidation. Any more go uncounted.
	maxSuspects = 10_000

	// keptChanges is how many of the latest unannounced changes a cache remembers.
	keptChanges = 32
)

// A Change is a reload that found a new value, which no invalidation had announced.
type Change struct {
	Key string // as text; see [Member]
	At  time.Time
}

type changes struct {
	suspects atomic.Int32
	count    atomic.Uint64

	mu     sync.Mutex
	latest []Change // newest first
}

// A predecessor is the entry that a flight's load is to replace.
type predecessor[V any] struct {
	*entry[V]
	asOf coherence.Tick // its key had not been invalidated by then
}

// checkForChange follows a load that has given the flight a value fit to store.
func (m *miss[K, V]) checkForChange() {
	c, old := m.cache, m.replaces
	// An entry that is windowed or unconfirmed was known to be in doubt.
	if old.entry == nil || old.windowed || !old.confirmed || !c.current(old.entry) || c.same(old.entry, &m.made) {
		return
	}
	if c.changes.suspects.Add(1) > maxSuspects {
		c.changes.suspects.Add(-1)
		return
	}
	key, cell, found := m.key, c.view.Cell(c.watch.AnyKey.Key(m.request[0].Key)), time.Now()
	cells, tick, asOf := old.cells(), old.tick, old.asOf
	time.AfterFunc(c.maxLag(), func() {
		defer c.changes.suspects.Add(-1)
		informed := c.now().trusted && cells.Trusted(clock.Now()) && !c.closing.Load()
		if informed && cell.Current(asOf) && c.clear.Current(tick) && cells.Current(tick) {
			c.changes.add(Change{c.keys.Text(key), found})
		}
	})
}

// same reports whether two entries have the same value, or may have.
func (c *Cache[K, V]) same(a, b *entry[V]) bool {
	if a.absent || b.absent {
		return a.absent == b.absent
	}
	return c.keeper.Same(&a.held, &b.held)
}

func (cs *changes) add(change Change) {
	cs.mu.Lock()
	defer cs.mu.Unlock()
	others := slices.DeleteFunc(cs.latest, func(other Change) bool { return other.Key == change.Key })
	cs.latest = slices.Insert(others[:min(len(others), keptChanges-1)], 0, change)
	cs.count.Add(1)
}

func (cs *changes) list() []Change {
	cs.mu.Lock()
	defer cs.mu.Unlock()
	return slices.Clone(cs.latest)
}
