package redisstore

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strings"
	"time"

	"example.com/layercache/internal/clock"
	"example.com/layercache/internal/tier"
)

// The statuses of lua/acquire.lua.
const (
	replyHit = iota + 1
	replyLeased
	replyBusy
	replyMarked
	replyMissing
	replyFull
)

// The flags of a request to lua/acquire.lua.
const (
	flagPeek = 1 << iota
	flagConditions
)

var (
	errFull      = errors.New("redisstore: Redis is out of memory")
	errUnsettled = errors.New("redisstore: invalidations may have been missed")
	errBacklog   = errors.New("redisstore: an invalidation has not reached Redis yet")
)

// Acquire implements tier.Tier.
func (c *cache) Acquire(claims []*tier.Claim, timeout time.Duration, cancel <-chan struct{}) error {
	deadline := clock.Now().Add(timeout)
	shared, err := c.exchange(claims, true, deadline, cancel)
	if err == nil && slices.ContainsFunc(shared.ops, func(o op) bool { return errors.Is(o.err, errUnknownScript) }) {
		// The server may be a new one; see Store.acquire. Load the script only after a probe.
		c.mu.Lock()
		c.doubt()
		c.mu.Unlock()
		first := shared
		if shared, err = c.exchange(claims, false, deadline, cancel); err != nil && !errors.Is(err, context.Canceled) {
			c.releaseLate(first.ops)
		}
	}
	if err != nil {
		return err
	}
	defer shared.recycle()
	for i := range shared.ops {
		err = cmp.Or(readAcquired(&shared.ops[i]), err)
	}
	if err != nil {
		c.releaseFailed(shared.ops)
	}
	return cmp.Or(c.readLarge(shared.ops, deadline, cancel), err)
}

// exchange runs lua/acquire.lua for claims, once its answers can be judged.
func (c *cache) exchange(claims []*tier.Claim, known bool, deadline clock.Instant, cancel <-chan struct{}) (*call, error) {
	call, now := newCall(), clock.Now()
	call.late, call.cancel = c, cancel
	err := c.ask(call, claims, known, now)
	for errors.Is(err, errUnsettled) {
		if err = c.awaitReady(deadline.Sub(now), cancel); err == nil {
			now = clock.Now()
			err = c.ask(call, claims, known, now)
		}
	}
	if err != nil {
		return nil, err
	}
	return call, c.store.batcher.do(call, deadline.Sub(now))
}

// ask gives call an op for each claim that Redis can be trusted to answer.
func (c *cache) ask(call *call, claims []*tier.Claim, known bool, now clock.Instant) error {
	if err := c.store.unavailable(); err != nil {
		return err
	}
	c.mu.RLock()
	defer c.mu.RUnlock()
	if !c.ready(now) {
		return errUnsettled
	}
	for _, claim := range claims {
		if c.backlog.concerns(claim.Key) {
			continue
		}
		c.prepareLease(claim, now)
		// A master that lost an invalidation still has the entry; the journal knows better.
		newerThan := max(claim.NewerThan, c.journal.version(claim.Key))
		var flags byte
		if claim.Peek {
			flags |= flagPeek
		}
		if newerThan > 0 || claim.MinSeq > 0 {
			flags |= flagConditions
		}
		request := append(appendLeaseFields(call.buf, claim, c.cfg.Fingerprint), flags)
		request = appendInt(appendInt(appendMicros(request, claim.Stale), newerThan), claim.MinSeq)
		call.add(op{script: c.store.acquire.Load(), known: known, key: c.prefix + claim.Key, claim: claim}, request)
	}
	if len(call.ops) == 0 {
		return errBacklog
	}
	return nil
}

// prepareLease gives claim what the lease needs of this side. c.mu is held.
func (c *cache) prepareLease(claim *tier.Claim, now clock.Instant) {
	claim.Basis = c.cfg.View.Basis()
	claim.Lease = tier.Lease{Era: c.era(), Asked: now, Limit: clock.Never}
}

// readAcquired moves the reply of lua/acquire.lua into the op's claim.
func readAcquired(o *op) error {
	claim := o.claim
	switch reply := o.reply.(type) {
	case string:
		claim.Status = tier.Hit
		claim.Entry = decodeValue(strings.TrimPrefix(reply, entryMagic), o.now, claim.Lease.Asked)
		return nil
	case int64:
		claim.Status, claim.Lease.Stamp, claim.Lease.Granted = tier.Leased, o.now, clock.Now()
		return nil
	}
	status := field[int64](o.reply, 0)
	switch status {
	case replyHit, replyLeased, replyBusy, replyMarked, replyMissing:
		claim.Status = [...]tier.Status{
			replyHit: tier.Hit, replyLeased: tier.Leased, replyBusy: tier.Busy,
			replyMarked: tier.Marked, replyMissing: tier.Missing,
		}[status]
		claim.Lease.Stamp = field[int64](o.reply, 1)
		claim.Lease.Granted = clock.Now().Add(micros(claim.Lease.Stamp - o.now))
		if limit := field[int64](o.reply, 2); limit > 0 {
			claim.Lease.Limit = claim.Lease.Asked.Add(micros(limit - o.now))
		}
		if part := field[string](o.reply, 3); part != "" {
			claim.Entry = decodeValue(part, o.now, claim.Lease.Asked)
		}
		return nil
	case replyFull:
		return errFull
	}
	return cmp.Or(o.err, errReply)
}

// field returns element i of an array reply, or the zero T.
func field[T any](reply any, i int) (value T) {
	if array, _ := reply.([]any); i < len(array) {
		value, _ = array[i].(T)
	}
	return value
}
