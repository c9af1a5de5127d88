package coherence

import (
	"time"

	"example.com/layercache/internal/clock"
)

const (
	// MaxPendingKeys is how many keys of one cache may await the store. Past it,
	// one Clear of that cache stands for them all.
	MaxPendingKeys = 10_000

	// MaxPendingTags is the same for the store's tags. They reach every cache, so
	// past it the log must start a new epoch.
	MaxPendingTags = 100_000
)

// A backlog holds the invalidations that have yet to reach the store.
type backlog struct {
	serial   uint64 // numbers the additions, so that an earlier delivery does not remove a later one
	caches   map[string]*pending
	counts   map[Tag]int // how many pending keys and tags invalidate each tag
	tags     int
	overflow uint64 // the serial at which tags last went past their limit, or 0
}

// pending is one cache's part of a backlog. keys and tags hold serials.
type pending struct {
	window time.Duration
	keys   map[string]uint64
	tags   map[Tag]uint64
	logged map[string]bool // the keys that the log has, and only their own shard lacks
}

func newBacklog() backlog { return backlog{caches: map[string]*pending{}, counts: map[Tag]int{}} }

// names reports whether the store may take an entry with tag for valid when it is not.
func (b *backlog) names(tag Tag) bool { return b.overflow != 0 || b.counts[tag] > 0 }

func (b *backlog) count(tag Tag, change int) {
	if b.counts[tag] += change; b.counts[tag] == 0 {
		delete(b.counts, tag)
	}
}

// setKey gives a key a serial, or with 0 removes it. setTag does so for a tag.
func (b *backlog) setKey(p *pending, anyKey Tag, id string, serial uint64) {
	change := put(p.keys, id, serial)
	delete(p.logged, id)
	b.count(anyKey.Key(id), change)
	b.count(anyKey, change)
}

func (b *backlog) setTag(p *pending, tag Tag, serial uint64) {
	change := put(p.tags, tag, serial)
	b.count(tag, change)
	b.tags += change
}

// put returns by how much it changed the size of serials.
func put[T comparable](serials map[T]uint64, item T, serial uint64) int {
	before := len(serials)
	if serials[item] = serial; serial == 0 {
		delete(serials, item)
	}
	return len(serials) - before
}

// add reports whether inv has turned its cache's keys into a Clear.
func (b *backlog) add(inv Invalidation) (collapsed bool) {
	b.serial++
	if b.overflow != 0 || b.tags+len(inv.Tags) > MaxPendingTags {
		serial := b.serial
		*b = newBacklog()
		b.serial, b.overflow = serial, serial
		return false
	}
	p := b.caches[inv.Cache]
	if p == nil {
		p = &pending{keys: map[string]uint64{}, tags: map[Tag]uint64{}, logged: map[string]bool{}}
		b.caches[inv.Cache] = p
	}
	p.window = max(p.window, inv.Window)
	for _, tag := range inv.Tags {
		b.setTag(p, tag, b.serial)
	}
	anyKey, whole := AnyKeyOf(inv.Cache), ClearOf(inv.Cache)
	if len(p.keys)+len(inv.Keys) <= MaxPendingKeys && p.tags[whole] == 0 {
		for _, key := range inv.Keys {
			logged := key.Version == EveryVersion && (p.keys[key.ID] == 0 || p.logged[key.ID])
			if b.setKey(p, anyKey, key.ID, b.serial); logged {
				p.logged[key.ID] = true
			}
		}
		return false
	}
	collapsed = p.tags[whole] == 0
	for id := range p.keys {
		b.setKey(p, anyKey, id, 0)
	}
	b.setTag(p, whole, b.serial)
	return collapsed
}

// Postpone applies, on this instance, an invalidation that did not reach the
// store. Until it is delivered, stored entries that it names are refused. A key
// with EveryVersion is one that did reach the log, but not its own shard.
// Postpone reports whether the cache now has too many keys pending, and will be cleared.
func (v *View) Postpone(inv Invalidation) (collapsed bool) {
	v.mu.Lock()
	defer v.mu.Unlock()
	collapsed = v.backlog.add(inv)
	if inv.Action == Mark { // it may not stand, and then nothing would lift it
		inv.Action = Plain
	}
	v.invalidate(item{Record: Record{Invalidation: inv}}, clock.Now())
	return collapsed
}

// A Backlog is a copy of what awaits the store.
type Backlog struct {
	Invalidations []Invalidation // one for each cache
	Overflowed    bool           // only a new epoch can deliver it
	serial        uint64
}

// Backlog returns what awaits the store now.
func (v *View) Backlog() Backlog {
	v.mu.RLock()
	defer v.mu.RUnlock()
	copied := Backlog{Overflowed: v.backlog.overflow != 0, serial: v.backlog.serial}
	for cache, p := range v.backlog.caches {
		inv := Invalidation{Cache: cache, Window: p.window}
		for id := range p.keys {
			key := Key{ID: id}
			if p.logged[id] {
				key.Version = EveryVersion
			}
			inv.Keys = append(inv.Keys, key)
		}
		for tag := range p.tags {
			inv.Tags = append(inv.Tags, tag)
		}
		copied.Invalidations = append(copied.Invalidations, inv)
	}
	return copied
}

// Delivered follows an attempt at inv, a part of from, of which left remains. It
// removes the rest, unless that has been postponed again since. If from had
// overflowed, a new epoch has begun.
func (v *View) Delivered(from Backlog, inv, left Invalidation) {
	v.mu.Lock()
	defer v.mu.Unlock()
	b := &v.backlog
	if from.Overflowed && b.overflow <= from.serial {
		b.overflow = 0
	}
	p := b.caches[inv.Cache]
	if p == nil {
		return
	}
	anyKey, remains := AnyKeyOf(inv.Cache), map[string]int64{}
	for _, key := range left.Keys {
		remains[key.ID] = key.Version
	}
	for _, key := range inv.Keys {
		switch version, isLeft := remains[key.ID]; {
		case p.keys[key.ID] == 0 || p.keys[key.ID] > from.serial:
		case !isLeft:
			b.setKey(p, anyKey, key.ID, 0)
		case version == EveryVersion:
			p.logged[key.ID] = true
		}
	}
	for _, tag := range inv.Tags[:len(inv.Tags)-len(left.Tags)] { // they are delivered in order
		if p.tags[tag] <= from.serial {
			b.setTag(p, tag, 0)
		}
	}
	if len(p.keys)+len(p.tags) == 0 {
		delete(b.caches, inv.Cache)
	}
}

// Pending returns how many keys and tags of a cache await the store.
func (v *View) Pending(cache string) int {
	v.mu.RLock()
	defer v.mu.RUnlock()
	if p := v.backlog.caches[cache]; p != nil {
		return len(p.keys) + len(p.tags)
	}
	return int(min(v.backlog.overflow, 1))
}
