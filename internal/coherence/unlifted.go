package coherence

import (
	"slices"
	"time"

	"example.com/layercache/internal/clock"
)

// The store can lose a mark, in a failover or by eviction, and its writer may then commit
// and die. So every view keeps the marks that it has heard placed and not lifted. They
// outlast a rollback and a new epoch, and go once they are lifted or have lapsed.

// An unlifted is a key or a tag with such marks.
type unlifted struct {
	cache, id string // id is empty for a tag
	window    time.Duration
	marks     []placement
	last      clock.Instant // of its last record of any kind
}

// A placement is when a transaction last placed or renewed its mark.
type placement struct {
	tx uint64
	at clock.Instant
}

func (u *unlifted) find(tx uint64) int {
	return slices.IndexFunc(u.marks, func(p placement) bool { return p.tx == tx })
}

// noteMarks takes a record of the log. v.mu is held.
func (v *View) noteMarks(r *Record) {
	if r.Action != Mark && len(v.unlifted) == 0 {
		return
	}
	for _, tag := range r.Tags {
		v.noteMark(r, tag, "")
	}
	anyKey := AnyKeyOf(r.Cache)
	for _, key := range r.Keys {
		v.noteMark(r, anyKey.Key(key.ID), key.ID)
	}
}

func (v *View) noteMark(r *Record, tag Tag, id string) {
	u := v.unlifted[tag]
	if u == nil {
		if r.Action != Mark {
			return
		}
		u = &unlifted{cache: r.Cache, id: id, window: r.Window}
		v.unlifted[tag] = u
	}
	u.last = max(u.last, r.At)
	if i := u.find(r.Tx); i >= 0 {
		u.marks = slices.Delete(u.marks, i, i+1)
	}
	if r.Action == Mark {
		u.marks = append(u.marks, placement{r.Tx, r.At})
	}
	if len(u.marks) == 0 {
		delete(v.unlifted, tag)
	}
}

// Standing returns the part of inv, which placed marks, whose marks should stand at now.
// A mark lasts for lease.
func (v *View) Standing(inv Invalidation, now clock.Instant, lease time.Duration) Invalidation {
	v.mu.RLock()
	defer v.mu.RUnlock()
	gone := func(tag Tag) bool {
		u := v.unlifted[tag]
		return u == nil || !slices.ContainsFunc(u.marks, func(p placement) bool { return p.tx == inv.Tx && now.Sub(p.at) < lease })
	}
	keys, anyKey := inv.Keys, AnyKeyOf(inv.Cache)
	inv.Keys, inv.Tags = nil, slices.DeleteFunc(slices.Clone(inv.Tags), gone)
	for _, key := range keys {
		if !gone(anyKey.Key(key.ID)) {
			inv.Keys = append(inv.Keys, Key{ID: key.ID})
		}
	}
	return inv
}

// Abandoned returns, for each cache, what must be invalidated at now on behalf of writers
// that have missed a renewal. Such a writer may commit at any time until its marks lapse,
// after lease. So what it marked is invalidated after each pause, and once more after that.
func (v *View) Abandoned(now clock.Instant, lease, pause time.Duration) (due []Invalidation) {
	v.mu.Lock()
	defer v.mu.Unlock()
	heard := map[uint64]clock.Instant{} // a large transaction may be slow to renew, but is not silent
	for _, u := range v.unlifted {
		for _, p := range u.marks {
			heard[p.tx] = max(heard[p.tx], p.at)
		}
	}
	silent := func(p placement) bool { return now.Sub(heard[p.tx]) >= lease/2 }
	for tag, u := range v.unlifted {
		u.marks = slices.DeleteFunc(u.marks, func(p placement) bool { return u.last.Sub(p.at) >= lease })
		if len(u.marks) == 0 {
			delete(v.unlifted, tag)
			continue
		}
		if now.Sub(u.last) < pause || !slices.ContainsFunc(u.marks, silent) {
			continue
		}
		i := slices.IndexFunc(due, func(inv Invalidation) bool { return inv.Cache == u.cache })
		if i < 0 {
			i, due = len(due), append(due, Invalidation{Cache: u.cache, Window: u.window})
		}
		if tag.Kind() == KeyTag {
			due[i].Keys = append(due[i].Keys, Key{ID: u.id})
		} else {
			due[i].Tags = append(due[i].Tags, tag)
		}
	}
	return due
}
