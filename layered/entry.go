package layered

import (
	"example.com/layercache/internal/clock"
	"example.com/layercache/internal/tier"
	"example.com/layercache/internal/values"
)

// An entry is a decoded value, or an absence, as L1 holds it. It never changes
// once readers can see it. What a hit reads comes first.
type entry[V any] struct {
	refreshAt  clock.Instant // a read from then on starts a background refresh
	expires    clock.Instant
	generation uint32
	absent     bool
	confirmed  bool  // the store has it, so the feed will tell of its invalidation
	failures   uint8 // of background refreshes, in a row
	seq        int64 // the cache's sequence before its load
	tags       []tier.Tag
	held       values.Held[V]

	proven  clock.Instant // until then it is within MaxLag whatever the feed does
	keep    clock.Instant // the end of its life as a stale entry
	loaded  clock.Instant
	version int64
	size    int64 // heap bytes behind it and its key
}

// newEntry returns an entry whose value, unless it is absent, hold provides.
// hold also returns the length of the value's encoding.
func (c *Cache[K, V]) newEntry(key K, absent bool, tags []tier.Tag, hold func(*values.Held[V]) (int, error)) (_ *entry[V], err error) {
	defer catch(&err)
	e := &entry[V]{absent: absent, tags: tags, refreshAt: clock.Never, size: c.keys.Size(key) + 8*int64(cap(tags))}
	if absent {
		return e, nil
	}
	encodedLen, err := hold(&e.held)
	if err == nil {
		e.size += c.keeper.Size(&e.held, encodedLen)
	}
	return e, err
}

// due reports whether a read at now should start a background refresh.
func (e *entry[V]) due(now clock.Instant) bool { return now >= e.refreshAt }

// current reports whether no invalidation of e's tags, or of everything, is known.
// Tags come first; see [tier.View.Forget].
func (c *Cache[K, V]) current(e *entry[V]) bool {
	return (len(e.tags) == 0 || !c.view.Outdated(e.tags, e.seq)) && e.generation == c.view.Generation()
}

// proven reports whether any invalidation of e older than MaxLag would be known.
func (c *Cache[K, V]) proven(e *entry[V], now clock.Instant) bool {
	return e.confirmed && now < c.view.Trusted() || now < e.proven
}

// servable reports whether e can answer a read. An expired entry can only if the
// read has a loader to revalidate it with.
func (c *Cache[K, V]) servable(e *entry[V], now clock.Instant, load loader[K, V]) bool {
	until := e.expires
	if load.exists() {
		until = min(until.Add(c.opts.StaleWhileRevalidate), e.keep)
	}
	return now < until && c.current(e) && c.proven(e, now)
}
