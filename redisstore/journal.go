package redisstore

import (
	"time"

	"example.com/layercache/internal/clock"
	"example.com/layercache/internal/tier"
)

// A journal is two pages, and turns when the newer one is this old or this large.
const (
	journalSpan  = time.Minute
	journalBytes = 2 << 20
	noteBytes    = 64 // a note's cost beside its key
)

// A journal remembers the invalidations that an instance sent or heard lately,
// in case Redis forgets them.
type journal struct {
	newer, older page
	missed       clock.Instant // when it last turned out to lack some
}

type page struct {
	since clock.Instant
	bytes int
	keys  map[string]note
	tags  map[tier.Tag]clock.Instant
}

type note struct {
	version int64
	at      clock.Instant
}

func newJournal() journal {
	now := clock.Now()
	return journal{newer: newPage(now), older: newPage(now)}
}

func newPage(now clock.Instant) page {
	return page{since: now, keys: map[string]note{}, tags: map[tier.Tag]clock.Instant{}}
}

func (j *journal) add(m message, now clock.Instant) {
	j.turn(now)
	p := &j.newer
	for _, k := range m.keys {
		old, known := p.keys[k.key]
		if !known {
			p.bytes += len(k.key) + noteBytes
		}
		p.keys[k.key] = note{max(k.version, old.version), now}
	}
	p.bytes -= len(p.tags) * noteBytes
	for _, tag := range m.tags {
		p.tags[tag] = now
	}
	p.bytes += len(p.tags) * noteBytes
}

func (j *journal) turn(now clock.Instant) {
	if j.newer.bytes >= journalBytes || now.Sub(j.newer.since) >= journalSpan {
		j.newer, j.older = newPage(now), j.newer
	}
}

// version returns the newest version of key that is known to be invalid, or 0.
func (j *journal) version(key string) int64 {
	return max(j.newer.keys[key].version, j.older.keys[key].version)
}

// since returns what was invalidated from t on: everything, if the journal
// is not whole that far back.
func (j *journal) since(t clock.Instant) (keys []string, tags []tier.Tag) {
	if t < max(j.older.since, j.missed) {
		return nil, []tier.Tag{tier.All}
	}
	for _, p := range []page{j.older, j.newer} {
		for key, n := range p.keys {
			if n.at >= t {
				keys = append(keys, key)
			}
		}
		for tag, at := range p.tags {
			if at >= t {
				tags = append(tags, tag)
			}
		}
	}
	return keys, tags
}
