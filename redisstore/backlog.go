package redisstore

import (
	"maps"
	"slices"

	"example.com/layercache/internal/tier"
)

// maxBacklog bounds a backlog's keys and tags. Past it, one Clear stands for them all.
const maxBacklog = 10_000

// A backlog holds invalidations that have not reached Redis. Each is numbered,
// so that a delivery that began earlier does not remove it.
type backlog struct {
	last uint64
	keys map[string]uint64
	tags map[tier.Tag]uint64
}

func newBacklog() backlog { return backlog{keys: map[string]uint64{}, tags: map[tier.Tag]uint64{}} }

func (b *backlog) len() int { return len(b.keys) + len(b.tags) }

// concerns reports whether Redis may hold an invalidated entry for key.
func (b *backlog) concerns(key string) bool { return len(b.tags) > 0 || b.keys[key] != 0 }

func (b *backlog) add(keys []string, tags []tier.Tag) {
	if b.len()+len(keys)+len(tags) > maxBacklog || b.tags[tier.All] != 0 {
		clear(b.keys)
		clear(b.tags)
		keys, tags = nil, []tier.Tag{tier.All}
	}
	b.last++
	for _, key := range keys {
		b.keys[key] = b.last
	}
	for _, tag := range tags {
		b.tags[tag] = b.last
	}
}

func (b *backlog) snapshot() (inv tier.Invalidation, upTo uint64) {
	return tier.Invalidation{Keys: slices.Collect(maps.Keys(b.keys)), Tags: slices.Collect(maps.Keys(b.tags))}, b.last
}

// remove forgets what was delivered from a snapshot, unless it was added again since.
func (b *backlog) remove(keys []string, tags []tier.Tag, upTo uint64) {
	removeUpTo(b.keys, keys, upTo)
	removeUpTo(b.tags, tags, upTo)
}

func removeUpTo[T comparable](added map[T]uint64, delivered []T, upTo uint64) {
	for _, item := range delivered {
		if added[item] <= upTo {
			delete(added, item)
		}
	}
}
