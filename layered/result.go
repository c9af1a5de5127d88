package layered

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"time"

	"example.com/layercache/internal/clock"
	"example.com/layercache/internal/coherence"
	"example.com/layercache/internal/tier"
	"example.com/layercache/internal/values"
)

const (
	// maxValueBytes is the largest encoded value that is stored.
	maxValueBytes = 16 << 20

	// maxTags is the most tags that a stored entry has, its own and inherited ones.
	maxTags = 1 << 16
)

// A result is what a load gave for one key, beside the value itself.
type result struct {
	err     error
	absent  bool
	data    []byte // the value's encoding
	size    int64  // the heap behind the key and the value
	tags    []coherence.Tag
	ttl     time.Duration // 0 or less if it must not be stored
	refused error         // why not, if Set should say so
}

// prepare puts the cache's own copy of value in e, so that no reader shares memory with the loader.
func (c *Cache[K, V]) prepare(e *entry[V], key K, value V, p presence) result {
	r := result{absent: p != present, size: c.keys.Size(key)}
	switch *e = (entry[V]{absent: r.absent}); p {
	case leftOut:
	case notFound:
		r.ttl = c.opts.NotFoundTTL
	case present:
		if r.ttl = c.opts.TTL; c.opts.TTLFunc != nil {
			r.ttl = c.opts.TTLFunc(key, value)
		}
		r.tags = coherence.UserTags(c.tagsOf(key, value))
		c.keep(&r, &e.held, value)
	}
	if r.ttl = min(r.ttl, forever); r.ttl > 0 {
		r.ttl -= time.Duration(float64(r.ttl) * c.opts.Jitter * rand.Float64())
	}
	return r
}

func (c *Cache[K, V]) tagsOf(key K, value V) []string {
	if c.opts.Tags == nil {
		return nil
	}
	return readTags(c.opts.Tags(key, value))
}

// keep copies and encodes a value. One that is too large, or would not come back
// exactly, still reaches its readers.
func (c *Cache[K, V]) keep(r *result, held *values.Held[V], value V) {
	var err error
	if r.data, err = c.keeper.Keep(held, value); err != nil {
		c.counters.codecErrors.Add(1)
		if r.ttl, r.refused = 0, wrap(c.opts.Name, fmt.Errorf("encoding a value: %w", err)); !errors.Is(err, values.ErrInexact) {
			r.err = r.refused
			return
		}
		c.warnInexact.Do(func() { c.opts.Logger.Warn("layered: a value is returned but not stored", "error", err) })
		return
	}
	r.size += c.keeper.Size(held, len(r.data))
	if size := len(r.data); size > maxValueBytes {
		c.counters.oversized.Add(1)
		r.ttl, r.refused = 0, wrap(c.opts.Name, fmt.Errorf("a value of %d bytes is over the limit of 16 MiB", size))
	}
}

// finish completes the flight's entry from r, and returns what that means for its
// lease and for L1.
func (m *miss[K, V]) finish(r *result, from *origin, now clock.Instant) (tier.Fill, l1Change) {
	c, e := m.cache, &m.made
	fill := tier.Fill{Key: m.request[0].Key, Token: m.request[0].Token, Grant: m.grant, Ending: tier.Release, To: m}
	if r.err != nil {
		if m.noteFailure(r.err) {
			fill.Ending = tier.Fail
		}
		if from != nil {
			m.basis = new(entry[V])
			m.date(m.basis, m.withInherited(nil, from.inherited.cells), from)
		}
		return fill, leaveL1
	}

	c.endPause(m.key)
	own := c.view.Cells(r.tags)
	cells := m.withInherited(own, from.inherited.cells)
	m.date(e, cells, from)
	m.source, m.size = loaded, r.size+weigh(own)+from.inherited.bytesEach
	if len(r.tags) > 0 { // so it has its own copy of the list
		m.size += pointerBytes * int64(len(from.inherited.cells))
	}
	e.loaded = now

	switch {
	case m.status == tier.Busy || m.status == tier.Marked || m.status == tier.Skipped:
		return fill, leaveL1
	case r.ttl <= 0 || len(cells) > maxTags:
		fill.Ending = tier.Discard
		return fill, takeFromL1
	case e.keep <= now || c.clear.Marked() || slices.ContainsFunc(cells, (*coherence.Cell).Marked):
		fill.Ending = tier.Discard
		return fill, leaveL1
	case !c.current(e):
		c.counters.fenced.Add(1)
		return fill, leaveL1
	}

	grace := c.opts.grace()
	if e.absent {
		grace = 0
	}
	e.expires, e.keep = min(now.Add(r.ttl), e.keep), min(now.Add(r.ttl+grace), e.keep)
	h := header{absent: e.absent, windowed: e.windowed, ttl: e.expires.Sub(now), took: now.Sub(from.began)}
	e.refreshAt = h.refreshAt(e.expires)
	m.stores, fill.Ending = true, tier.Store
	if c.opts.Store != nil {
		h.tags = cells.Tags()
		fill.Header, fill.Value = h.encode(), r.data
		fill.Position, fill.Expires, fill.Keep = from.moment.Position, e.expires, e.keep
	}
	return fill, putInL1
}

// date gives e what says for how long a result of the flight's load is right.
func (m *miss[K, V]) date(e *entry[V], cells coherence.Cells, from *origin) {
	e.setCells(cells)
	e.tick, e.proven, e.foreign = from.moment.Tick, from.inherited.proven, from.inherited.foreign
	e.version, e.confirmed = m.newerThan+1, m.status == tier.Leased
	if e.confirmed {
		e.version = m.grant.Stamp
	}
	// An entry that is not stored is seen only by this flight's readers, so it needs no expiry.
	e.keep = m.limit(cells, from)
	e.expires, e.refreshAt, e.windowed = clock.Never, clock.Never, e.keep != clock.Never
}

// withInherited returns own and inherited cells together. A batch's results share the
// inherited list where they can. The tag of the flight's own key is left out: a Refresh
// whose loader looked at the old value would otherwise void its result by announcing it.
func (m *miss[K, V]) withInherited(own, inherited coherence.Cells) coherence.Cells {
	if len(inherited) == 0 {
		return own
	}
	self := m.cache.watch.AnyKey.Key(m.request[0].Key)
	isSelf := func(cell *coherence.Cell) bool { return cell.Tag() == self && cell.View() == m.cache.view }
	if len(own) == 0 && !slices.ContainsFunc(inherited, isSelf) {
		return inherited
	}
	return slices.DeleteFunc(append(own, inherited...), isSelf)
}

// limit returns when the flight's result must be gone whatever its TTL. A load in a
// DoubleDelete window may have read a lagging replica, so it ends with the window.
func (m *miss[K, V]) limit(cells coherence.Cells, from *origin) clock.Instant {
	c, limit := m.cache, from.inherited.until
	switch {
	case m.purpose == setting: // its value came from no replica
		return clock.Never
	case m.status == tier.Marked:
		return from.began
	case m.status == tier.Leased && !m.OpenTo(from.moment.Tick):
		// It was invalidated while it waited for a slot, so its lease tells nothing of marks or windows.
		return from.began
	case m.status == tier.Skipped: // nor has anything told a cache that is switched off
		limit = min(limit, from.began.Add(c.maxLag()))
	case m.status == tier.Leased:
		limit = min(limit, m.grant.Until)
	}
	if window := c.opts.DoubleDelete; window > 0 {
		last := max(coherence.Cells{c.clear}.LastInvalidated(), cells.LastInvalidated())
		if end := last.Add(window); from.began < end {
			limit = min(limit, end)
		}
	}
	return limit
}

// decode makes the flight's entry from a stored one, and returns when that one's load began.
func (m *miss[K, V]) decode(stored tier.Entry) (began clock.Instant, _ error) {
	c, e := m.cache, &m.made
	h, data, err := decodePayload(stored.Payload)
	*e = entry[V]{
		absent: h.absent, confirmed: true, windowed: h.windowed, version: stored.Version,
		refreshAt: h.refreshAt(stored.Expires), expires: stored.Expires, keep: stored.Keep, loaded: stored.Expires.Add(-h.ttl),
	}
	m.size = c.keys.Size(m.key)
	if err == nil && !h.absent {
		err = m.restore(data, stored.Fingerprint^c.shape)
	}
	if err != nil {
		return 0, err
	}
	if c.opts.Tags != nil && !h.absent {
		// The entry may be from before a deploy that added to Options.Tags.
		if own := coherence.UserTags(c.tagsOfHeld(m.key, &e.held)); len(own) > len(h.tags) || !slices.Equal(own, h.tags[:len(own)]) {
			h.tags = append(h.tags, own...)
		}
	}
	e.setCells(c.view.Cells(h.tags))
	m.size += weigh(e.cells())
	return e.loaded.Add(-h.took), nil
}

func (m *miss[K, V]) restore(data []byte, fingerprint uint64) (err error) {
	defer catch(&err)
	keeper, held := m.cache.keeper, &m.made.held
	if err = keeper.Restore(held, data, fingerprint); err == nil {
		m.size += keeper.Size(held, len(data))
	}
	return err
}

// tagsOfHeld is tagsOf for a stored value. Options.Tags may panic on a field that
// is not stored; the tags that the entry was stored with then have to do.
func (c *Cache[K, V]) tagsOfHeld(key K, held *values.Held[V]) []string {
	defer func() { _ = recover() }()
	value, err := c.keeper.Copy(held)
	if err != nil {
		return nil
	}
	return c.tagsOf(key, value)
}
