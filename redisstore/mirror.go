package redisstore

import (
	"example.com/layercache/internal/clock"
	"example.com/layercache/internal/tier"
)

// A mirror follows a cache's record in Redis. Invalidations are numbered, each
// naming the one before, so a lost one shows as a hole in the feed or as a probe
// that finds the record ahead. Its methods need cache.mu.
type mirror struct {
	epoch    uint64 // random, and new whenever the record had to be made again
	chain    int64  // every invalidation up to this sequence is applied
	marksSeq int64  // the sequence as of which the view's marks are right

	synced bool // some probe has succeeded
	whole  bool // the view has every tag stamp; if not, the next probe fetches them

	// A probe proves nothing about doubts that arose after it was sent.
	doubts, settled uint64

	// A probe found the record at this sequence, and the feed has yet to catch up.
	awaited     int64
	awaitedSent clock.Instant
}

// ready reports whether entries from Redis can be judged.
func (c *cache) ready(now clock.Instant) bool {
	return c.whole && c.settled == c.doubts && now < c.cfg.View.Trusted()
}

// era changes with the epoch and with each Clear. Entries of another era are invisible.
func (c *cache) era() uint64 {
	cleared, _ := c.cfg.View.Last(tier.All)
	return c.epoch + uint64(cleared)
}

// doubt holds back reads of Redis until the next probe.
func (c *cache) doubt() {
	c.doubts++
	c.store.prober.hurry()
}

// gap gives up on what was missed: L1 goes, and the next probe fetches the tag stamps.
func (c *cache) gap() {
	if c.whole {
		c.gaps++
	}
	c.whole, c.awaited = false, 0
	c.cfg.View.Trust(0)
	c.cfg.View.Flush()
	c.doubt()
}

// skipTo moves the chain past invalidations that were never heard, or back to
// where a master that lost some goes on.
func (c *cache) skipTo(seq int64) {
	if seq > c.chain && c.synced {
		c.journal.missed = clock.Now()
	}
	c.chain = seq
}

// adopt moves to m's epoch, which tells nothing about earlier invalidations.
func (c *cache) adopt(m message) {
	c.gap()
	c.cfg.View.Forget()
	c.epoch, c.chain, c.marksSeq = m.epoch, 0, 0
	c.skipTo(m.prev)
}

// hear takes a message from the feed, where messages come in order.
func (c *cache) hear(m message) {
	if m.epoch == c.epoch && m.prev != c.chain && m.seq > c.chain {
		c.gap()
		c.skipTo(m.prev)
	}
	if m.sender != c.id {
		c.received += uint64(len(m.keys) + len(m.tags))
		for _, k := range m.keys {
			c.cfg.Drop(k.key)
		}
	}
	c.apply(m)
}

// apply takes a message from the feed or from a reply, in any order and any
// number of times.
func (c *cache) apply(m message) {
	if m.epoch != c.epoch {
		c.adopt(m)
	}
	view, now := c.cfg.View, clock.Now()
	c.journal.add(m, now)
	for _, tag := range m.tags {
		view.Merge(tier.Bucket{Tag: tag, Stamp: m.seq, At: now})
	}
	if m.seq >= c.marksSeq {
		c.marksSeq = m.seq
		view.SetMarked(m.marked)
	}
	view.Advance(m.seq)
	if m.prev == c.chain {
		c.chain = m.seq
	}
	if c.awaited != 0 && c.chain >= c.awaited {
		c.trust(c.awaitedSent)
	}
}

// trust records that everything invalidated before sent is applied.
func (c *cache) trust(sent clock.Instant) {
	c.awaited = 0
	c.cfg.View.Trust(sent.Add(c.store.opts.MaxLag))
}

// A question is what the mirror was when a probe left.
type question struct {
	doubts uint64
	known  int64
	full   bool
	sent   clock.Instant
}

// settle takes a probe's reply: the record as a message, and if q.full its buckets.
func (c *cache) settle(q question, m message, buckets []tier.Bucket) {
	view := c.cfg.View
	switch {
	case q.doubts != c.doubts:
		return
	case m.epoch != c.epoch:
		if c.adopt(m); !q.full {
			return
		}
	case m.seq < q.known: // Redis went back in time, and no change of master explains it
		c.postpone(nil, []tier.Tag{tier.All})
		c.gap()
		return
	}

	if q.full {
		for _, b := range buckets {
			view.Merge(b)
		}
		c.skipTo(max(c.chain, m.seq))
		view.Flush() // the chain has jumped over keys that were never heard
	}
	c.apply(m)
	c.synced, c.whole, c.settled = true, true, c.doubts

	// The feed may be just behind the probe. It gets until the next one.
	now := clock.Now()
	switch {
	case c.chain >= m.seq:
		c.trust(q.sent)
	case now >= view.Trusted(), c.awaited != 0 && now.Sub(c.awaitedSent) >= c.store.prober.period/2:
		c.gap()
	case c.awaited == 0:
		c.awaited, c.awaitedSent = m.seq, q.sent
	}
}
