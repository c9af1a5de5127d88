package redisstore

import (
	"errors"
	"strconv"

	"github.com/redis/go-redis/v9"

	"example.com/layercache/internal/clock"
	"example.com/layercache/internal/tier"
)

// The replies of lua/fill.lua.
const (
	fillDone    = 1
	fillFull    = 2
	fillAwaited = 4
)

// stagedBytes is the size from which an entry reaches Redis by a plain SET under a key of
// its own, its stage, which the script renames. See lua/fill_first.lua.
const stagedBytes = 4 << 10

// A fill is a tier.Fill on its way.
type fill struct {
	op
	cache  *cache
	to     tier.Receiver
	id     string
	token  uint64
	stamp  int64
	ending tier.Ending

	// The script's further arguments.
	lone   []byte
	millis int64
	stage  string
	room   [len(entryMagic) + leaseSize]byte // for lone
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
		// On shards the two keys would part while their slot moves, and a hook may rename them unlike.
		if s := c.store; len(out.request) >= stagedBytes && !s.sharded.Load() && !s.renamed.Load() {
			out.stage = s.opts.Prefix + ":{" + out.key + "}:" + strconv.FormatUint(f.Token, 36)
		}
		out.bytes, out.deadline, out.handler, out.fill = len(out.request), clock.Never, out, out
		ops[i] = &out.op
	}
	c.store.shards.submit(ops...)
}

// stage queues the commands that set the stages of ops. Their script finds out if one failed.
func (s *Store) stage(pipe redis.Pipeliner, ops []*op) {
	for _, o := range ops {
		if o.fill != nil && o.fill.stage != "" {
			_ = pipe.Process(s.ctx, s.newCmd(1, "set", o.fill.stage, o.request, "px", s.timing.Write.Milliseconds())) // only queues
		}
	}
}

// appendFills completes a call of the fill script, whose args end with the keys of ops.
func appendFills(args []any, ops []*op) []any {
	const keyCountAt = 2
	for _, o := range ops {
		if o.fill.stage != "" {
			args = append(args, o.fill.stage)
		}
	}
	args[keyCountAt] = len(args) - keyCountAt - 1
	for _, o := range ops {
		if o.fill.stage != "" {
			args = append(args, o.request[:len(entryMagic)+valueHead])
		} else {
			args = append(args, o.request)
		}
	}
	for _, o := range ops {
		args = append(args, o.fill.lone)
	}
	for _, o := range ops {
		args = append(args, o.fill.millis)
	}
	return args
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
	c.store.shards.submit(&op{script: fillScript, key: key, request: request, fill: new(fill), deadline: clock.Never, handler: ignore})
}

// Renew implements tier.Tier.
func (c *cache) Renew(key string, token uint64) {
	deadline := clock.Now().Add(c.store.timing.Lease)
	c.store.shards.submit(&op{script: renewScript, key: c.prefix + key, request: appendID(nil, token), deadline: deadline, handler: ignore})
}
