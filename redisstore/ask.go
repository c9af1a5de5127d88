package redisstore

import (
	"cmp"
	"errors"
	"slices"
	"sync"

	"example.com/layercache/internal/clock"
	"example.com/layercache/internal/tier"
)

// The statuses of lua/lease.lua.
const (
	replyLeased = iota + 1
	replyBusy
	replyMarked
	replyMissing
	replyFull
	replyLarge
)

// leaseRequestSize is the length of a request to lua/lease.lua.
const leaseRequestSize = 62

var errFull = errors.New("redisstore: Redis is out of memory")

// An ask is a tier.Request on its way.
type ask struct {
	op
	cache           *cache
	to              tier.Receiver
	token           uint64
	want            tier.Want
	epoch, position int64  // of the view, when it was sent
	offset          offset // of its server's clock, for a plain read
	reply           tier.Reply
}

// Ask implements tier.Tier.
func (c *cache) Ask(requests []tier.Request) {
	if len(requests) == 0 {
		return
	}
	if c.ready() {
		c.ask(requests)
		return
	}
	refuse := func(requests []tier.Request, err error) {
		for _, r := range requests {
			r.To.Answered(&tier.Reply{Status: tier.Unavailable, Err: err, At: clock.Now()})
		}
	}
	if err := c.store.unreadable(); err != nil {
		refuse(requests, err)
		return
	}
	go func() {
		if err := c.store.prover.await(requests[0].Deadline, c.ready); err != nil {
			refuse(requests, err)
		} else {
			c.ask(requests)
		}
	}()
}

// ready reports whether entries from Redis can be judged now.
func (c *cache) ready() bool {
	return c.former.Load() != nil && c.store.prover.current() && c.store.shards.heard()
}

var spareAsks = sync.Pool{New: func() any { return new(ask) }}

func (c *cache) ask(requests []tier.Request) {
	var few [1]*op
	ops := slices.Grow(few[:0], len(requests))
	for i := range requests {
		a := spareAsks.Get().(*ask)
		c.prepare(a, &requests[i])
		ops = append(ops, &a.op)
	}
	c.store.shards.submit(ops...)
}

func (c *cache) prepare(a *ask, r *tier.Request) {
	s := c.store
	a.cache, a.to, a.token, a.want, a.epoch = c, r.To, r.Token, r.Want, s.view.Epoch()
	a.key, a.deadline, a.handler = c.prefix+r.Key, r.Deadline, a
	if r.Want == tier.Look {
		var known bool
		if a.offset, known = s.shards.offset(a.key); known {
			a.bytes = int(c.entryBytes.Load())
			return
		}
	}
	a.position = s.view.Position()
	want, seen := r.Want, r.Seen
	if seen == tier.Unreadable {
		if seen = 0; want == tier.Lease {
			want = tier.Force
		}
	}
	b := appendLeaseFields(make([]byte, 0, leaseRequestSize), r.Token, a.position, a.epoch, c.cfg.Fingerprint)
	b = appendMicros(appendInt(appendInt(append(b, 0, byte(want)), seen), r.Stamp), c.cfg.DoubleDelete)
	a.script, a.request = leaseScript, appendID(b, r.Ended)
}

func (a *ask) settle(r *result) {
	a.reply = tier.Reply{Status: tier.Unavailable, At: r.received, Err: r.err}
	if a.script != nil {
		a.offset = offsetAt(r.now, r.sent)
	}
	switch reply := r.reply.(type) {
	case nil:
		if r.err == nil {
			a.reply.Status = tier.Missing
		} else if !errors.Is(r.err, errSlow) { // otherwise late sees to it
			a.late(r)
		}
	case string:
		a.readEntry(reply)
	case int64:
		a.grant(tier.Leased, r.now, 0, r)
		a.reply.Grant.Alone = true
	default:
		if field[int64](reply, 0) == replyLarge {
			a.readLarge()
			return
		}
		a.readStatus(r)
	}
	a.to.Answered(&a.reply)
	if r == &a.result { // its sender is done with it, and no late reply will come
		*a = ask{}
		spareAsks.Put(a)
	}
}

func (a *ask) readStatus(r *result) {
	switch status := field[int64](r.reply, 0); status {
	case replyLeased, replyBusy:
		a.grant([...]tier.Status{replyLeased: tier.Leased, replyBusy: tier.Busy}[status], field[int64](r.reply, 1), field[int64](r.reply, 2), r)
	case replyMarked:
		a.reply.Status = tier.Marked
	case replyMissing:
		a.reply.Status = tier.Missing
	case replyFull:
		a.reply.Err = errFull
	default:
		a.reply.Err = cmp.Or(r.err, errReply)
	}
}

func (a *ask) grant(status tier.Status, stamp, limit int64, r *result) {
	a.reply.Status = status
	a.reply.Grant = tier.Grant{Stamp: stamp, At: r.received.Add(micros(stamp - r.now)), Epoch: a.epoch, Position: a.position, Until: clock.Never}
	if limit > 0 {
		a.reply.Grant.Until = a.offset.instant(limit)
	}
}

// readEntry answers with the entry's value for this cache, if it has one.
func (a *ask) readEntry(entry string) {
	c := a.cache
	if guess, size := c.entryBytes.Load(), int64(len(entry)); size > guess+guess/2 || size < guess/2 {
		c.entryBytes.Store((3*guess + size) / 4)
	}
	var found bool
	a.reply.Status = tier.Missing
	if a.reply.Entry, found, a.reply.Seen = c.ownValue(entry, a.epoch, a.offset); found {
		a.reply.Status = tier.Found
	}
}

// readLarge follows the script's reply that the entry is too large for it to return.
func (a *ask) readLarge() {
	next := &ask{cache: a.cache, to: a.to, want: tier.Look, epoch: a.epoch, offset: a.offset}
	next.key, next.deadline, next.handler, next.bytes = a.key, a.deadline, next, maxPipelineBytes/4
	a.cache.store.shards.submit(&next.op)
}

// late gives back a lease that Redis has granted, or may have, to a reader that has gone on without it.
func (a *ask) late(r *result) {
	_, leased := r.reply.(int64)
	if a.want != tier.Look && (leased || r.err != nil || field[int64](r.reply, 0) == replyLeased) {
		a.cache.release(a.key, a.token)
	}
}
