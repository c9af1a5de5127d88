package redisstore

import (
	"cmp"
	"errors"
	"slices"

	"example.com/layercache/internal/clock"
	"example.com/layercache/internal/coherence"
)

// maxLookup is how many stamps one call looks up.
const maxLookup = 1000

var errLogMoved = errors.New("redisstore: the log has begun again or rolled back")

// Lookup implements tier.Tier. It takes the cells a part at a time, and the caller asks again for the rest.
func (c *cache) Lookup(cells coherence.Cells, deadline clock.Instant, done func(error)) {
	c.store.lookup(cells[:min(len(cells), maxLookup)], nil, deadline, done)
}

// lookup has the view learn the stamps of cells. It also makes the tables of the
// caches with the tags anyKeys, if they are missing.
func (s *Store) lookup(cells coherence.Cells, anyKeys []coherence.Tag, deadline clock.Instant, done func(error)) {
	// The script takes the tags of single keys last, table by table.
	table := func(c *coherence.Cell) coherence.Tag {
		switch tag := c.Tag(); {
		case tag.Kind() == coherence.KeyTag:
			return tag.AnyKey()
		case tag.IsVoided():
			return voidedTable(tag)
		}
		return 0
	}
	cells = slices.SortedFunc(slices.Values(cells), func(a, b *coherence.Cell) int { return cmp.Compare(table(a), table(b)) })
	o := s.logOp(lookupScript, s.nonce())
	var tags []byte
	var current coherence.Tag
	beginTable := func(anyKey coherence.Tag) {
		o.keys, o.args = append(o.keys, s.keyStamps(anyKey)), append(o.args, tags)
		tags, current = appendTags(nil, anyKey), anyKey
	}
	for _, c := range cells {
		if table(c) != current {
			beginTable(table(c))
		}
		tags = appendTags(tags, c.Tag())
	}
	for _, anyKey := range anyKeys {
		if beginTable(anyKey); s.sharded.Load() {
			beginTable(voidedTable(anyKey))
		}
	}
	o.args, o.deadline = append(o.args, tags), deadline

	lookup, epoch, position := s.view.Lookup(), s.view.Epoch(), s.view.Position()
	o.handler = settleFunc(func(r *result) {
		const stampsAt = 3
		switch replies, _ := r.reply.([]any); {
		case r.err != nil:
			done(r.err)
		case len(replies) != stampsAt+len(cells):
			done(errReply)
		case field[int64](replies, 0) != epoch || field[int64](replies, 1) < position:
			s.prover.doubt()
			done(errLogMoved)
		default:
			late := offsetAt(field[int64](replies, 2), r.received)
			for i, c := range cells {
				stamp := field[int64](replies, stampsAt+i)
				lookup.Learn(c, stamp, late.instant(stamp))
			}
			done(nil)
		}
	})
	s.log.submit(o)
}

// KeepKeyStamps implements tier.Tier. Redis stamps a cache's keys only once one has
// been looked up, so that a cache which nothing depends on takes no memory for that.
// Until then, an instance that asks is given the cache's last write for every key.
func (c *cache) KeepKeyStamps() {
	s := c.store
	epoch := s.view.Epoch()
	if c.stamping.Load() == epoch || s.unreadable() != nil || c.stamping.Swap(epoch) == epoch {
		return
	}
	s.lookup(coherence.Cells{s.view.Cell(c.watch.AnyKey.Key(""))}, nil, clock.Now().Add(s.timing.Write), func(err error) {
		if err != nil {
			c.stamping.Store(0)
		}
	})
}
