package tier

import (
	"slices"
	"sync/atomic"

	"github.com/cespare/xxhash/v2"

	"example.com/layercache/internal/clock"
)

// A Tag is the hash of a tag's text. Its first two bytes are its bucket.
type Tag uint64

// tagBuckets bounds tag state, in Redis and here.
const tagBuckets = 1 << 14

// All is the tag that every entry has, alone in its bucket. Clear invalidates it.
const All Tag = tagBuckets << 48

// HashTags returns the tags with these texts.
func HashTags(texts []string) []Tag {
	tags := make([]Tag, len(texts))
	for i, text := range texts {
		tags[i] = Tag(xxhash.Sum64String(text)) % All
	}
	return tags
}

// A Bucket remembers the last invalidation among the tags that share it. The
// tags it displaced raise its floor, which errs toward invalidating too much.
type Bucket struct {
	Tag   Tag
	Stamp int64 // the sequence at which Tag was invalidated
	Floor int64 // no other tag here was invalidated after this
	At    clock.Instant
}

// A Basis is what an instance knew when it asked for an entry.
type Basis struct {
	Generation uint32
	Seq        int64         // every invalidation up to this had already happened
	Trusted    clock.Instant // see [View.Trusted]
}

// A View is what one instance knows of its cache's invalidations, beyond single
// keys. Reading it takes no lock. Its Tier writes it, one call at a time.
type View struct {
	// OnFlush is called after the generation has changed.
	OnFlush func()

	generation atomic.Uint32
	trusted    atomic.Int64
	tagSeq     atomic.Int64
	buckets    atomic.Pointer[[tagBuckets + 1]atomic.Pointer[Bucket]]
	marked     atomic.Pointer[[]Tag]
	seq        atomic.Int64
}

// Generation changes whenever all of L1 must go.
func (v *View) Generation() uint32 { return v.generation.Load() }

// Trusted returns the instant until which no invalidation can have been missed
// for longer than MaxLag.
func (v *View) Trusted() clock.Instant { return clock.Instant(v.trusted.Load()) }

// TagSeq returns the sequence of the last tag invalidation.
func (v *View) TagSeq() int64 { return v.tagSeq.Load() }

// Basis returns what is known now.
func (v *View) Basis() Basis {
	return Basis{Generation: v.Generation(), Seq: v.seq.Load(), Trusted: v.Trusted()}
}

// Outdated reports whether one of tags was invalidated after seq.
func (v *View) Outdated(tags []Tag, seq int64) bool {
	if len(tags) == 0 || v.TagSeq() <= seq {
		return false
	}
	stamp, _ := v.Last(tags...)
	return stamp > seq
}

// Last returns the sequence and time of the last invalidation of any of tags.
func (v *View) Last(tags ...Tag) (stamp int64, at clock.Instant) {
	buckets := v.buckets.Load()
	if buckets == nil {
		return 0, 0
	}
	for _, tag := range tags {
		switch b := buckets[tag>>48].Load(); {
		case b == nil:
		case b.Tag == tag:
			stamp, at = max(stamp, b.Stamp), max(at, b.At)
		case b.Floor > 0:
			stamp, at = max(stamp, b.Floor), max(at, b.At)
		}
	}
	return stamp, at
}

// Marked reports whether a transaction has marked one of tags, or All.
func (v *View) Marked(tags []Tag) bool {
	marked := v.marked.Load()
	return marked != nil && slices.ContainsFunc(*marked, func(tag Tag) bool {
		return tag == All || slices.Contains(tags, tag)
	})
}

// Trust sets Trusted.
func (v *View) Trust(until clock.Instant) { v.trusted.Store(int64(until)) }

// SetMarked replaces the marked tags. Call it before Advance, so that no load
// has a mark's sequence without seeing the mark.
func (v *View) SetMarked(tags []Tag) { v.marked.Store(&tags) }

// Advance records that every invalidation up to seq has happened.
func (v *View) Advance(seq int64) { v.seq.Store(max(seq, v.seq.Load())) }

// Merge records a tag's invalidation. Order and repetition do not matter.
func (v *View) Merge(b Bucket) {
	if v.buckets.Load() == nil {
		v.buckets.Store(new([tagBuckets + 1]atomic.Pointer[Bucket]))
	}
	slot := &v.buckets.Load()[b.Tag>>48]
	old := slot.Load()
	if old != nil {
		other := *old
		if other.Stamp >= b.Stamp {
			b, other = other, b
		}
		b.Floor = max(b.Floor, other.Floor)
		if other.Tag != b.Tag {
			b.Floor = max(b.Floor, other.Stamp)
		}
	}
	slot.Store(&b)
	v.tagSeq.Store(max(b.Stamp, v.TagSeq()))
	if b.Tag == All && (old == nil || b.Stamp > old.Stamp) {
		v.Flush()
	}
}

// Flush starts a new generation.
func (v *View) Flush() {
	v.generation.Add(1)
	v.OnFlush()
}

// Forget drops all sequences, for a new epoch. The generation changes first, so
// a reader that checks tags and then the generation never sees an entry revive.
func (v *View) Forget() {
	v.Flush()
	v.buckets.Store(nil)
	v.marked.Store(nil)
	v.tagSeq.Store(0)
	v.seq.Store(0)
}
