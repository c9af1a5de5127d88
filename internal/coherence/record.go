package coherence

import (
	"iter"
	"time"

	"example.com/layercache/internal/clock"
)

// An Invalidation names what one write changed.
type Invalidation struct {
	Cache string // the name of the cache that made it, whose keys Keys are
	Keys  []Key
	Tags  []Tag

	Action Action
	Tx     uint64        // the transaction whose marks Action places or lifts
	Window time.Duration // the cache's DoubleDelete
}

// A Key names one key's entries up to and including a version. Version 0 is
// whatever the store holds when the invalidation reaches it.
type Key struct {
	ID      string
	Version int64
}

// EveryVersion is later than the version of any entry. A key is logged with it when
// its shard did not answer, and keeps it in the backlog to say that the log has it.
const EveryVersion int64 = 1<<53 - 1

// An Action says what an invalidation does beside invalidating. Its values are
// part of the stored format.
type Action byte

// While a transaction's mark stands on a key or tag, no entry with it is valid.
const (
	Plain Action = 0
	Mark  Action = 'm'
	Lift  Action = 'l'
)

// Stamped yields every tag that inv invalidates. With a key's tag comes the
// key's version; with the others, 0.
func (inv *Invalidation) Stamped() iter.Seq2[Tag, int64] {
	return func(yield func(Tag, int64) bool) {
		for _, tag := range inv.Tags {
			if !yield(tag, 0) {
				return
			}
		}
		if len(inv.Keys) == 0 {
			return
		}
		anyKey := AnyKeyOf(inv.Cache)
		for _, key := range inv.Keys {
			if !yield(anyKey.Key(key.ID), key.Version) {
				return
			}
		}
		yield(anyKey, 0)
	}
}

// A Link identifies a record. After a rollback two records can have one position,
// so it has a random part as well.
type Link struct {
	Position int64
	Nonce    uint64
}

// A Record is an invalidation in the log.
type Record struct {
	Invalidation
	Link
	Prev    Link          // of the record before it; zero for the first of an epoch
	At      clock.Instant // when it was written
	Foreign bool          // another instance wrote it
}

// Size returns about how many bytes r takes in the log.
func (r *Record) Size() int {
	size := 50 + len(r.Cache) + 8*len(r.Tags)
	for _, key := range r.Keys {
		size += 9 + len(key.ID)
	}
	return size
}

// A Marking is one transaction's mark on one tag.
type Marking struct {
	Tx  uint64
	Tag Tag
}
