package redisstore

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"time"

	"example.com/layercache/internal/clock"
	"example.com/layercache/internal/tier"
)

// maxPerMessage bounds the keys, and the tags, that one message names.
const maxPerMessage = 500

// The actions of lua/void.lua and lua/announce.lua.
const (
	actionPlain = 'd'
	actionMark  = 'm'
	actionLift  = 'l'
	actionLease = 's'
)

// Invalidate implements tier.Tier.
func (c *cache) Invalidate(inv tier.Invalidation, timeout time.Duration) error {
	if inv.Claim != nil {
		_ = c.awaitReady(c.store.timing.Call, nil) // a value stored under an unknown epoch would never be read
	}
	left, err := c.deliver(inv, timeout)
	if err == nil {
		return nil
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.postpone(left.Keys, left.Tags)
	if cause := c.store.unavailable(); cause != nil && errors.Is(err, errSlow) {
		return fmt.Errorf("%w: %w", err, cause)
	}
	return err
}

// postpone leaves an invalidation to the prober. c.mu is held.
func (c *cache) postpone(keys []string, tags []tier.Tag) {
	c.backlog.add(keys, tags)
	if len(tags) > 0 {
		c.cfg.View.Flush() // the tags have no stamp yet that would tell their entries from others
	}
}

// deliverBacklog retries what Invalidate could not deliver.
func (c *cache) deliverBacklog() error {
	c.mu.RLock()
	inv, upTo := c.backlog.snapshot()
	c.mu.RUnlock()
	left, err := c.deliver(inv, c.store.timing.Write)
	c.mu.Lock()
	defer c.mu.Unlock()
	c.backlog.remove(inv.Keys[:len(inv.Keys)-len(left.Keys)], inv.Tags[:len(inv.Tags)-len(left.Tags)], upTo)
	return err
}

// deliver sends inv a message at a time, each within timeout, and returns what is left.
// Entries go before the message, or its readers would fetch them again.
func (c *cache) deliver(inv tier.Invalidation, timeout time.Duration) (tier.Invalidation, error) {
	for len(inv.Keys)+len(inv.Tags) > 0 {
		deadline, losses := clock.Now().Add(timeout), c.losses.Load()
		keys, tags := inv.Keys[:min(len(inv.Keys), maxPerMessage)], inv.Tags[:min(len(inv.Tags), maxPerMessage)]
		gone, err := c.void(keys, inv, timeout)
		if err != nil {
			return inv, err
		}
		act := action(inv)
		if act == actionLift && len(tags) < len(inv.Tags) {
			act = actionPlain // marks stand until the last of their tags is stamped
		}
		if err := c.announce(act, inv.Mark, gone, tags, deadline.Sub(clock.Now())); err != nil {
			return inv, err
		}
		if c.losses.Load() != losses {
			continue // the master that dropped the entries may be gone, and the journal was replayed without them
		}
		inv.Keys, inv.Tags = inv.Keys[len(keys):], inv.Tags[len(tags):]
	}
	return inv, nil
}

func action(inv tier.Invalidation) byte {
	switch {
	case inv.Mark == 0:
		return actionPlain
	case inv.Lift:
		return actionLift
	}
	return actionMark
}

// void drops the entries of keys.
func (c *cache) void(keys []string, inv tier.Invalidation, timeout time.Duration) ([]voided, error) {
	if len(keys) == 0 {
		return nil, nil
	}
	request := appendID(appendMicros([]byte{action(inv)}, c.cfg.DoubleDelete), inv.Mark)
	if inv.Claim != nil {
		c.mu.RLock()
		c.prepareLease(inv.Claim, clock.Now())
		c.mu.RUnlock()
		request = appendLeaseFields(appendMicros([]byte{actionLease}, c.cfg.DoubleDelete), inv.Claim, c.cfg.Fingerprint)
	}
	call := newCall()
	for _, key := range keys {
		call.ops = append(call.ops, op{script: voidScript, key: c.prefix + key, request: request})
	}
	if err := c.store.batcher.do(call, timeout); err != nil {
		return nil, err
	}
	defer call.recycle()
	ops := call.ops
	gone := make([]voided, len(keys))
	for i, o := range ops {
		if o.err != nil {
			return nil, o.err
		}
		gone[i] = voided{keys[i], o.now - 1} // a lease stamped now came after
	}
	if claim := inv.Claim; claim != nil {
		claim.Status, claim.Lease.Stamp, claim.Lease.Granted = tier.Leased, ops[0].now, clock.Now()
		if marked, _ := ops[0].reply.(int64); marked == 1 {
			claim.Status = tier.Marked
		}
	}
	return gone, nil
}

// Announce implements tier.Tier.
func (c *cache) Announce(claims []*tier.Claim, timeout time.Duration) error {
	var err error
	for chunk := range slices.Chunk(claims, maxPerMessage) {
		keys, ids := make([]voided, len(chunk)), make([]string, len(chunk))
		for i, claim := range chunk {
			keys[i], ids[i] = voided{claim.Key, max(claim.Entry.Version-1, 0)}, claim.Key
		}
		if err == nil {
			err = c.announce(actionPlain, 0, keys, nil, timeout)
		}
		if err != nil {
			c.mu.Lock()
			c.postpone(ids, nil)
			c.mu.Unlock()
		}
	}
	return err
}

// announce publishes one message, and applies it here without waiting for the feed.
func (c *cache) announce(act byte, mark uint64, keys []voided, tags []tier.Tag, timeout time.Duration) error {
	request := appendKeys(appendTags(appendID(c.recordRequest(act), mark), tags), keys)
	call := newCall(op{script: announceScript, key: c.record, request: request})
	if err := c.store.batcher.do(call, timeout); err != nil {
		return err
	}
	defer call.recycle()
	ops := call.ops
	if ops[0].err != nil {
		return ops[0].err
	}
	text, _ := ops[0].reply.(string)
	m, ok := parseMessage(text)
	if !ok {
		return errReply
	}
	m.keys = keys
	c.mu.Lock()
	defer c.mu.Unlock()
	c.apply(m)
	return nil
}

// recordRequest begins a request as lua/record.lua expects it.
func (c *cache) recordRequest(act byte) []byte {
	request := appendID(append(make([]byte, 0, 96), act), c.id)
	return appendInt(appendID(request, rand.Uint64()), c.cfg.View.Basis().Seq)
}
