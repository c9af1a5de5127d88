package redisstore

import (
	"errors"

	"example.com/layercache/internal/clock"
	"example.com/layercache/internal/tier"
)

// The replies of lua/fill.lua.
const (
	fillDone    = 1
	fillFull    = 2
	fillAwaited = 4
)

// A fill is a tier.Fill on its way.
type fill struct {
	op
	cache  *cache
	to     tier.Receiver
	id     string
	token  uint64
	stamp  int64
	ending tier.Ending
	room   [len(entryMagic) + leaseSize]byte // for op.lone
}

// Fill implements tier.Tier.
func (c *cache) Fill(fills []tier.Fill) {
	if len(fills) == 0 {
		return
	}
	sent, ops, now := make([]fill, len(fills)), make([]*op, len(fills)), clock.Now()
	for i := range fills {
		f, out := &fills[i], &sent[i]
		out.cache, out.to, out.id, out.token, out.stamp, out.ending = c, f.To, f.Key, f.Token, f.Grant.Stamp, f.Ending
		out.script, out.key, out.request = fillScript, c.prefix+f.Key, encodeFill(f, c.cfg.Fingerprint)
		if f.Ending == tier.Store && f.Grant.Alone {
			out.lone, out.millis = c.appendLoneLease(out.room[:0], f), max(f.Keep.Sub(now).Milliseconds(), 0)+1
		}
		out.bytes, out.deadline, out.handler = len(out.request), clock.Never, out
		ops[i] = &out.op
	}
	c.store.shards.submit(ops...)
}

func (f *fill) settle(r *result) {
	reply, _ := r.reply.(int64)
	err := r.err
	if reply&fillFull != 0 {
		err, f.ending = errFull, tier.Discard
	}
	if errors.Is(err, errQueueFull) && f.ending == tier.Store { // others need not wait for the lease to lapse
		f.cache.release(f.key, f.token)
	}
	if reply&fillAwaited != 0 {
		f.cache.store.feed.wake(f.cache.cfg.Name, f.id, f.stamp, f.ending)
	}
	f.to.Filled(reply&fillDone != 0 && f.ending == tier.Store, err)
}

func (*fill) late(*result) {}

// release ends the lease with this token on a Redis key, if it holds.
func (c *cache) release(key string, token uint64) {
	request := encodeFill(&tier.Fill{Token: token, Ending: tier.Release}, 0)
	c.store.shards.submit(&op{script: fillScript, key: key, request: request, deadline: clock.Never, handler: ignore})
}

// Renew implements tier.Tier.
func (c *cache) Renew(key string, token uint64) {
	deadline := clock.Now().Add(c.store.timing.Lease)
	c.store.shards.submit(&op{script: renewScript, key: c.prefix + key, request: appendID(nil, token), deadline: deadline, handler: ignore})
}
