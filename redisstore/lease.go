package redisstore

import (
	"time"

	"example.com/layercache/internal/tier"
)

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
