package coherence

// A shard that the client does not show, or that does not tell its id, can go back to any
// earlier time and give no sign.
// The journal knows the recent deletes that it may have lost. For the older ones, the store
// keeps each key's last void version beside the log, and a cell holds that as its stamp.

// Voided returns the tag whose stamp is the last void version of the key with the tag t.
func (t Tag) Voided() Tag { return t | t.AnyKey() }

// IsVoided reports whether t comes from [Tag.Voided].
func (t Tag) IsVoided() bool { return t.Kind() == AnyKeyTag && t != t.AnyKey() }

// DistrustShards has entries that are older than the journal judged by their key's last void version too.
func (v *View) DistrustShards() { v.distrusts.Store(true) }

// DistrustsShards reports whether DistrustShards has been called.
func (v *View) DistrustsShards() bool { return v.distrusts.Load() }

// beyondJournal reports whether e's server may have lost a delete that the journal has forgotten. v.mu is held.
func (v *View) beyondJournal(e Stored) bool {
	return v.distrusts.Load() && e.Position < v.journal.floor.position
}

// A keyPast is the cells that tell whether a key was deleted before the journal began.
type keyPast struct{ anyKey, voided *Cell }

func (v *View) pastOf(key Tag) *keyPast { return &keyPast{v.Cell(key.AnyKey()), v.Cell(key.Voided())} }

// judge reports whether e has been deleted, or else which cells must be looked up to tell. v.mu is held.
func (p *keyPast) judge(e Stored) (deleted bool, unknown Cells) {
	switch {
	case p.anyKey.stamp <= e.Position: // no key of its cache has been written since
		return false, nil
	case p.voided.exact:
		return e.Version <= p.voided.stamp, nil
	case p.anyKey.exact:
		return false, Cells{p.voided}
	}
	return false, Cells{p.voided, p.anyKey}
}

// forgetVoided follows an invalidation of tag. The key's void version is then looked up anew. v.mu is held.
func (v *View) forgetVoided(tag Tag) {
	if tag.Kind() == KeyTag && v.distrusts.Load() {
		delete(v.cells, tag.Voided())
	}
}
