package layered

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"example.com/layercache/internal/clock"
	"example.com/layercache/internal/coherence"
	"example.com/layercache/internal/flight"
	"example.com/layercache/internal/tier"
)

// Info is what is known of one key. It has no value.
type Info struct {
	Local  EntryInfo // in this instance's L1
	Stored EntryInfo // in the store

	Loading bool          // this instance is fetching or loading the key
	Lease   time.Duration // if some instance holds the key's lease: until that lapses, unless it is renewed
	Marked  bool          // an Update has marked the key, its cache, or a dependency of one of its entries

	// Invalidated is the key's last Delete, Set, Refresh or Clear. It is zero if the log, which
	// goes back some ten minutes, has none.
	Invalidated time.Time
}

// EntryInfo describes a key's entry in one tier.
type EntryInfo struct {
	Present bool // the tier has an entry; if not, the other fields are zero
	Valid   bool // no invalidation of it is known, and none can have been missed for longer than MaxLag
	Absent  bool // it remembers that the key does not exist

	Age   time.Duration // since its load ended
	TTL   time.Duration // until it expires; negative once it has
	Bytes int64         // in L1, what it is charged; in the store, its size there

	Dependencies []Dependency
}

// A Dependency is something whose invalidation voids an entry: a tag, a key of a cache,
// or a whole cache. Entries hold only hashes. So one that this instance has not met in
// a loader is named by its hash, as "#" and 16 hex digits.
type Dependency struct {
	Kind  DependencyKind
	Cache string // unless it is a tag
	Name  string // the tag, or the key as text (see [Member]); cut short past 200 bytes

	Invalidated time.Time // the last time; zero if none is remembered
}

// A DependencyKind says what a [Dependency] is on.
type DependencyKind string

// The kinds of dependency.
const (
	OnTag    DependencyKind = "tag"
	OnKey    DependencyKind = "key"
	OnAnyKey DependencyKind = "any key" // the loader read too many of the cache's keys to list
	OnClear  DependencyKind = "clear"   // Clear of a cache that the loader read
)

var dependencyKinds = [...]DependencyKind{coherence.UserTag: OnTag, coherence.KeyTag: OnKey, coherence.AnyKeyTag: OnAnyKey, coherence.ClearTag: OnClear}

// HotKeys returns up to n of the keys that this instance has read most, the hottest
// first. It knows about 500, from a sample of the reads, in which one of ten seconds ago counts half.
func (c *Cache[K, V]) HotKeys(n int) []K { return c.hot.Keys(n) }

// Inspect tells what both tiers have for key. It loads nothing, changes no entry, and
// does not count as a read. If the store does not answer, it returns what this instance
// knows, with [ErrUnavailable].
func (c *Cache[K, V]) Inspect(ctx context.Context, key K) (Info, error) {
	id, err := c.admit(ctx, key, false)
	if err != nil {
		return Info{}, err
	}
	info := Info{Marked: c.clear.Marked()}
	c.flights.With(id, func(lock *flight.Key[*miss[K, V]]) {
		for m := range lock.Flights {
			info.Loading = info.Loading || m.shared()
		}
	})
	if e := c.local.Peek(key); e != nil {
		info.Local = c.describe(key, e, &info)
		info.Local.Valid, info.Local.Bytes = c.valid(e, c.now()), c.local.Cost(key)
	}

	info.Invalidated = wallTime(max(c.view.Noted(c.watch.AnyKey.Key(id)), c.view.Noted(c.clear.Tag())))

	// The store's calls have their own deadlines, and go on without a caller that leaves.
	whole, done := info, make(chan error, 1)
	go func() { done <- c.inspectStore(ctx, key, id, &whole) }()
	select {
	case err = <-done:
		return whole, cmp.Or(ctx.Err(), c.unavailable(err))
	case <-ctx.Done():
		return info, ctx.Err()
	}
}

// inspectStore adds to info what the store has for key.
func (c *Cache[K, V]) inspectStore(ctx context.Context, key K, id string, info *Info) error {
	stored, err := c.tier.Inspect(ctx, id, info.Invalidated.IsZero())
	if stored.Invalidated != 0 {
		info.Invalidated = wallTime(stored.Invalidated)
	}
	if info.Marked, info.Lease = info.Marked || stored.Marked, stored.Lease; stored.Bytes == 0 {
		return err
	}
	m := &miss[K, V]{cache: c, key: key}
	began, unreadable := m.decode(stored.Entry)
	if unreadable != nil { // to a read it is a miss
		return err
	}
	valid, failure := c.judgeStored(c.watch.AnyKey.Key(id), stored.Entry, m.made.cells())
	info.Stored = c.describe(key, &m.made, info)
	info.Stored.Valid, info.Stored.Bytes = valid && !c.power.predates(began), stored.Bytes
	return cmp.Or(err, failure)
}

// judgeStored reports whether a stored entry with these tags is valid. It waits for any stamps that it needs.
func (c *Cache[K, V]) judgeStored(key coherence.Tag, e tier.Entry, cells coherence.Cells) (bool, error) {
	deadline, done := clock.Now().Add(c.timing.Write), make(chan error, 1)
	for {
		verdict := c.view.Judge(coherence.Stored{Key: key, Version: e.Version, Epoch: e.Epoch, Position: e.Position, Clear: c.clear, Cells: cells})
		if len(verdict.Unknown) == 0 {
			return verdict.Valid, nil
		}
		c.tier.Lookup(verdict.Unknown, deadline, func(err error) { done <- err })
		if err := <-done; err != nil {
			return false, err
		}
	}
}

// describe returns what is the same for e in either tier, and notes in info whether a dependency is marked.
func (c *Cache[K, V]) describe(key K, e *entry[V], info *Info) EntryInfo {
	now := clock.Now()
	described := EntryInfo{Present: true, Absent: e.absent, Age: max(now.Sub(e.loaded), 0), TTL: e.expires.Sub(now)}
	if !e.absent {
		c.view.NamedCells(c.tagsOfHeld(key, &e.held))
	}
	for _, cell := range e.cells() {
		tag, hash := cell.Tag(), fmt.Sprintf("#%016x", uint64(cell.Tag()))
		d := Dependency{Kind: dependencyKinds[tag.Kind()], Invalidated: wallTime(cell.View().Noted(tag))}
		if d.Kind != OnTag {
			d.Cache = cmp.Or(cell.View().CacheOf(tag), hash)
		}
		if name, known := cell.Name(); known {
			d.Name = name
		} else if d.Kind == OnTag || d.Kind == OnKey {
			d.Name = hash
		}
		described.Dependencies, info.Marked = append(described.Dependencies, d), info.Marked || cell.Marked()
	}
	order := func(a, b Dependency) int {
		return cmp.Or(cmp.Compare(a.Cache, b.Cache), cmp.Compare(a.Kind, b.Kind), cmp.Compare(a.Name, b.Name))
	}
	slices.SortFunc(described.Dependencies, order)
	described.Dependencies = slices.CompactFunc(described.Dependencies, func(a, b Dependency) bool { return order(a, b) == 0 })
	return described
}

// wallTime converts an instant, of which 0 is none.
func wallTime(at clock.Instant) time.Time {
	if at == 0 {
		return time.Time{}
	}
	return time.Now().Add(at.Sub(clock.Now()))
}
