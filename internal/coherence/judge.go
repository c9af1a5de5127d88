package coherence

// A Stored entry is one that has been read from the store.
type Stored struct {
	Key      Tag
	Version  int64
	Epoch    int64 // stamps say nothing of entries of another epoch
	Position int64 // how far its instance had applied the log when its load began
	Clear    *Cell
	Cells    Cells
}

// A Verdict is what a view says of a stored entry.
type Verdict struct {
	Valid   bool
	Tick    Tick  // if it is valid: as of when
	Unknown Cells // if there are any, it may be valid; look their stamps up and ask again
}

// Judge says whether anything has invalidated e.
func (v *View) Judge(e Stored) Verdict {
	v.mu.RLock()
	defer v.mu.RUnlock()
	var deleted bool
	var unknown Cells
	if v.beyondJournal(e) {
		v.mu.RUnlock() // making a cell takes the lock
		past := v.pastOf(e.Key)
		v.mu.RLock()
		deleted, unknown = past.judge(e)
	}
	if deleted || e.Epoch != v.Epoch() || v.backlog.names(e.Key) || v.forgotten(e) {
		return Verdict{}
	}
	for _, cells := range [...]Cells{{e.Clear}, e.Cells} {
		for _, c := range cells {
			switch later := c.stamp > e.Position; {
			case c.Marked() || v.backlog.names(c.tag) || later && c.exact:
				return Verdict{}
			case later:
				unknown = append(unknown, c)
			}
		}
	}
	return Verdict{Valid: len(unknown) == 0, Tick: Now(), Unknown: unknown}
}

// forgotten reports whether e should have been deleted: the journal names it, so
// its server has lost a write. An entry that was leased after the delete has a
// later version, even if its instance had not heard of the delete yet.
func (v *View) forgotten(e Stored) bool {
	if e.Position >= v.applied.Position && e.Position >= v.least {
		return false
	}
	n := v.journal.notes[e.Key]
	return e.Position < n.unvoided || e.Position < n.position && e.Version <= n.version
}

// Stamp returns the position of the last known invalidation of the whole cache or any of
// cells. A load that began before it cannot give a valid entry with these tags.
func (v *View) Stamp(whole *Cell, cells Cells) (stamp int64) {
	v.mu.RLock()
	defer v.mu.RUnlock()
	for _, cells := range [...]Cells{{whole}, cells} {
		for _, c := range cells {
			if c.view == v && c.exact {
				stamp = max(stamp, c.stamp)
			}
		}
	}
	return stamp
}
