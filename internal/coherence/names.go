package coherence

import (
	"strings"

	"example.com/layercache/internal/clock"
)

// This file has what an operator is told of tags. No rule depends on it.

// maxNameBytes is where a cell's name is cut short.
const maxNameBytes = 200

// Name returns the text that the cell's tag is the hash of, if this instance has been told.
func (c *Cell) Name() (name string, known bool) {
	if p := c.name.Load(); p != nil {
		return *p, true
	}
	return "", false
}

// SetName gives the cell its name.
func (c *Cell) SetName(name string) {
	if len(name) > maxNameBytes {
		name = strings.ToValidUTF8(name[:maxNameBytes], "")
	}
	c.name.Store(new(strings.Clone(name)))
}

// NamedCells returns the cells of the user's tags with these texts, and names them.
func (v *View) NamedCells(texts []string) Cells {
	cells := v.Cells(UserTags(texts))
	for i, c := range cells {
		if _, known := c.Name(); !known {
			c.SetName(texts[i])
		}
	}
	return cells
}

// CacheOf returns the name of the cache that tag is about, if that is open on this instance.
func (v *View) CacheOf(tag Tag) string {
	v.mu.RLock()
	defer v.mu.RUnlock()
	for _, w := range v.watches {
		if tag == w.Clear.tag || tag.Kind() >= KeyTag && tag.AnyKey() == w.AnyKey {
			return w.cache
		}
	}
	return ""
}

// Noted returns when tag was last invalidated, or 0 if the journal has no invalidation of it.
func (v *View) Noted(tag Tag) clock.Instant {
	v.mu.RLock()
	defer v.mu.RUnlock()
	return v.journal.notes[tag].at
}
