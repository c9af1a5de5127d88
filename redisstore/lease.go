package redisstore

import (
	"cmp"
	"errors"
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
	now := clock.Now()
	deadline := now.Add(timeout)
	shared := newCall()
	shared.late, shared.cancel = c, cancel
	err := c.ask(shared, claims, now)
	for errors.Is(err, errUnsettled) {
		if err = c.awaitReady(deadline.Sub(now), cancel); err == nil {
			now = clock.Now()
			err = c.ask(shared, claims, now)
		}
	}
	if err == nil {
		err = c.store.batcher.do(shared, deadline.Sub(now))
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

// ask gives call an op for each claim that Redis can be trusted to answer.
func (c *cache) ask(call *call, claims []*tier.Claim, now clock.Instant) error {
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
		call.add(op{script: acquireScript, key: c.prefix + claim.Key, claim: claim}, request)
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

// releaseLate gives back the leases that Redis granted after the reader had left.
func (c *cache) releaseLate(ops []op) {
	c.release(ops, func(o *op) bool {
		_, leased := o.reply.(int64)
		return leased || o.err != nil || field[int64](o.reply, 0) == replyLeased
	})
}

// releaseFailed gives back leases whose reply may have been lost.
func (c *cache) releaseFailed(ops []op) { c.release(ops, func(o *op) bool { return o.err != nil }) }

func (c *cache) release(acquired []op, mayHold func(*op) bool) {
	var ops []op
	for i := range acquired {
		if o := &acquired[i]; mayHold(o) {
			token := (&reader{rest: string(o.request)}).id()
			request := appendEnding(nil, &tier.Claim{Token: token}, 0)
			ops = append(ops, op{script: fillScript, key: o.key, request: request})
		}
	}
	c.post(ops)
}

// post sends ops that only hasten what a deadline in Redis would do anyway.
func (c *cache) post(ops []op) {
	if len(ops) > 0 && c.store.unavailable() == nil {
		_ = c.store.batcher.submit(newCall(ops...))
	}
}

// Renew implements tier.Tier.
func (c *cache) Renew(claims []*tier.Claim) {
	ops := make([]op, len(claims))
	for i, claim := range claims {
		request := appendEnding(nil, &tier.Claim{Token: claim.Token}, 0)
		ops[i] = op{script: renewScript, key: c.prefix + claim.Key, request: request}
	}
	c.post(ops)
}

// Fill implements tier.Tier.
func (c *cache) Fill(claims []*tier.Claim, timeout time.Duration) error {
	c.mu.RLock()
	for _, claim := range claims {
		claim.Status = tier.Unavailable
		if c.backlog.concerns(claim.Key) { // the invalidation that would have voided the lease
			claim.Ending = tier.Release
		}
	}
	c.mu.RUnlock()
	if err := c.store.unavailable(); err != nil {
		return err
	}

	call := newCall()
	call.durable = true
	for _, claim := range claims {
		call.add(op{script: fillScript, key: c.prefix + claim.Key}, appendEnding(call.buf, claim, c.cfg.Fingerprint))
	}
	if err := c.store.batcher.do(call, timeout); err != nil {
		return err
	}
	defer call.recycle()
	ops := call.ops
	var failure error
	for i, claim := range claims {
		switch reply, _ := ops[i].reply.(int64); {
		case ops[i].err != nil:
			failure = ops[i].err
		case reply == 2:
			failure = errFull
		case reply == 1 && claim.Ending != tier.Release:
			claim.Status = tier.Stored
		default:
			claim.Status = tier.Fenced
		}
	}
	return failure
}
