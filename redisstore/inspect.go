package redisstore

import (
	"context"
	"slices"

	"example.com/layercache/internal/clock"
	"example.com/layercache/internal/coherence"
	"example.com/layercache/internal/tier"
)

// Inspect implements tier.Tier. It makes plain reads only.
func (c *cache) Inspect(ctx context.Context, id string, searchLog bool) (found tier.Inspection, err error) {
	s, key, deadline := c.store, c.prefix+id, clock.Now().Add(c.store.timing.Write)
	if err = s.unreadable(); err == nil && !c.ready() {
		err = s.prover.await(deadline, c.ready)
	}
	if err != nil {
		return found, err
	}
	epoch := s.view.Epoch()
	r := await([]*op{{key: key}}, deadline, s.shards.submit)[0]
	if r.err != nil {
		return found, r.err
	}
	offset, known := s.shards.offset(key)
	if !known {
		offset = s.log.clock.get()
	}

	entry, _ := r.reply.(string)
	if e, ok, _ := c.ownValue(entry, epoch, offset); ok {
		found.Entry, found.Bytes = e, int64(len(entry))
	}
	for rest, ok := partsOf(entry); ok && rest != ""; {
		var p part
		p, rest, ok = cutPart(rest)
		switch left := offset.instant(p.deadline).Sub(r.received); {
		case left <= 0:
		case p.kind == "L":
			found.Lease = left
		case p.kind == "M":
			found.Marked = true
		}
	}
	if searchLog {
		found.Invalidated, err = c.lastInvalidated(ctx, id)
	}
	return found, err
}

// lastInvalidated searches the part of the log that is older than the view remembers.
func (c *cache) lastInvalidated(ctx context.Context, id string) (at clock.Instant, err error) {
	d := newDirect(c.store)
	err = d.readBack(c.store.view.Reach(), func(r coherence.Record) bool {
		names := r.Cache == c.cfg.Name && slices.ContainsFunc(r.Keys, func(key coherence.Key) bool { return key.ID == id })
		if names || slices.Contains(r.Tags, c.watch.Clear.Tag()) {
			at = r.At
		}
		return at == 0 && ctx.Err() == nil
	})
	if err == nil {
		err = ctx.Err()
	}
	return at, err
}
