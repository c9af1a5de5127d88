package redisstore

import (
	"errors"
	"slices"

	"github.com/redis/go-redis/v9"

	"example.com/layercache/internal/clock"
	"example.com/layercache/internal/coherence"
)

// maxKeysPerCall keeps one command from holding Redis for more than about a millisecond.
const maxKeysPerCall = 256

// A call is one command of a pipeline, and the ops that it answers.
type call struct {
	ops        []*op
	write      *write // of all its ops together
	nonce      uint64
	withSource bool // Redis did not know the script's hash
	cmd        *redis.Cmd
}

// run gives each op its result, in one round trip unless Redis lacks a script or
// turns out to be sharded. It blocks for as long as the client lets it. With master,
// it tries that server first, and leaves to the client only what fails there.
func (s *Store) run(ops []*op, master *redis.Client) {
	sent := clock.Now()
	for calls := s.group(ops); len(calls) > 0; master = nil {
		calls = s.pipeline(calls, master)
	}
	received := clock.Now()
	for _, o := range ops {
		o.result.sent, o.result.received = sent, received
	}
}

// group splits ops into calls. On one server, plain reads share an MGET, and the
// requests of one script share a call, which costs Redis a fraction of a call each.
// Their order is free: no caller has two dependent ops under way.
//
// The first plain read is a GETEX, and so is every one on shards. With no option it
// is a GET that counts as a write. So no client sends its pipeline to a replica or
// answers it from a cache of its own, and a demoted master refuses it.
func (s *Store) group(ops []*op) []call {
	most := maxKeysPerCall
	if s.sharded.Load() {
		most = 1
	}
	calls := make([]call, 0, min(len(ops), 4))
	var open []int // the calls that can take more ops
	reads := 0
	lastWrite := -1
	for i, o := range ops {
		if o.isWrite() {
			if lastWrite < 0 || !calls[lastWrite].write.absorb(o.write) {
				own := *o.write
				own.Keys, own.Tags = slices.Clip(own.Keys), slices.Clip(own.Tags)
				lastWrite, calls = len(calls), append(calls, call{write: &own, nonce: s.nonce()})
			}
			calls[lastWrite].ops = append(calls[lastWrite].ops, o)
			continue
		}
		shares := o.args == nil && most > 1
		if o.script == nil && o.args == nil {
			reads++
			shares = shares && reads > 1
		}
		at := slices.IndexFunc(open, func(at int) bool { return calls[at].ops[0].script == o.script })
		switch {
		case !shares:
		case at < 0:
			open = append(open, len(calls))
		case len(calls[open[at]].ops) < most:
			c := &calls[open[at]]
			c.ops = append(slices.Grow(c.ops, min(len(ops)-i, most-len(c.ops))), o)
			continue
		default:
			open[at] = len(calls)
		}
		calls = append(calls, call{ops: ops[i : i+1 : i+1]})
	}
	return calls
}

// pipeline makes calls in one round trip, and returns those that must be made again.
// After writes, it also reads the log on and applies it.
func (s *Store) pipeline(calls []call, master *redis.Client) (again []call) {
	var client redis.Cmdable = s.client
	if master != nil {
		client = master
	}
	pipe, writes := client.Pipeline(), 0
	for i := range calls {
		if calls[i].write != nil {
			writes++
		}
		s.stage(pipe, calls[i].ops)
		calls[i].cmd = s.command(&calls[i])
		_ = pipe.Process(s.ctx, calls[i].cmd) // only queues
	}
	var records *redis.Cmd
	if writes > 0 && s.view.Epoch() != 0 {
		records = s.newCmd(1, s.recordsAfter(s.view.Position(), "+", writes+pageRecords)...)
		_ = pipe.Process(s.ctx, records)
	}
	_, failure := pipe.Exec(s.ctx)
	if records != nil && records.Err() == nil {
		s.apply(records.Val())
	}

	for _, c := range calls {
		reply, err := c.cmd.Result()
		if reply == nil && err == nil && !errors.Is(failure, redis.Nil) {
			err = failure // a failed handshake may leave the commands untouched
		}
		switch {
		case err == nil, errors.Is(err, redis.Nil):
		case !c.withSource && redis.HasErrorPrefix(err, "NOSCRIPT"):
			c.withSource = true
			fallthrough
		case master != nil: // the slot may have moved
			again = append(again, c)
			continue
		case crossesSlots(err):
			if s.learnSharded(); len(c.ops) > 1 && c.write == nil {
				again = append(again, s.group(c.ops)...)
				continue
			}
		}
		c.answer(reply, err)
	}
	return again
}

func (s *Store) command(c *call) *redis.Cmd {
	first := c.ops[0]
	if c.write != nil {
		first = s.writeOp(c.write, c.nonce)
	}
	switch {
	case first.script == nil && first.args != nil:
		return s.newCmd(1, slices.Clone(first.args)...) // a hook may change them
	case first.script == nil && len(c.ops) == 1:
		return s.newCmd(1, "getex", first.key)
	case first.script == nil:
		args := append(make([]any, 0, 1+len(c.ops)), "mget")
		for _, o := range c.ops {
			args = append(args, o.key)
		}
		return s.newCmd(1, args...)
	}

	args := append(make([]any, 0, 4+len(first.keys)+len(first.args)+4*len(c.ops)), "evalsha", first.script.hash, len(c.ops))
	if c.withSource {
		args[0], args[1] = "eval", first.script.source
	}
	if first.args != nil {
		args[2] = len(first.keys)
		for _, key := range first.keys {
			args = append(args, key)
		}
		args = append(args, first.args...)
	} else {
		for _, o := range c.ops {
			args = append(args, o.key)
		}
		if first.script == fillScript {
			args = appendFills(args, c.ops)
		} else {
			for _, o := range c.ops {
				args = append(args, o.request)
			}
		}
	}
	return s.newCmd(3, append(args, s.leaseTTL)...)
}

func (s *Store) newCmd(firstKey int8, args ...any) *redis.Cmd {
	cmd := redis.NewCmd(s.ctx, args...)
	cmd.SetFirstKeyPos(firstKey)
	return cmd
}

// answer shares out the reply of c's command.
func (c *call) answer(reply any, err error) {
	first := c.ops[0]
	plain := first.script == nil && first.args == nil
	if errors.Is(err, redis.Nil) || plain && mentions(err, "WRONGTYPE") {
		reply, err = nil, nil
	}
	if err = explain(err); c.write != nil {
		position, _ := reply.(int64)
		for _, o := range c.ops {
			o.result.reply, o.result.err = coherence.Link{Position: position, Nonce: c.nonce}, err
		}
		return
	}
	if first.args != nil || plain && len(c.ops) == 1 {
		first.result.reply, first.result.err = reply, err
		return
	}
	replies, _ := reply.([]any)
	if err == nil && len(replies) < len(c.ops) {
		err = errReply
	}
	now := field[int64](reply, len(c.ops))
	for i, o := range c.ops {
		if o.result.err = err; err == nil {
			o.result.reply, o.result.now = replies[i], now
		}
	}
}
