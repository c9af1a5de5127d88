package redisstore

import (
	"cmp"
	"context"
	"errors"
	"slices"

	"example.com/layercache/internal/coherence"
	"example.com/layercache/internal/hashslot"
	"example.com/layercache/internal/wait"
)

var errMoved = errors.New("redisstore: the shard's slots have moved")

// A heartbeat does for a shard what the prover does for the log's server: it keeps
// its circuit breaker and its clock, and notices when it has lost writes.
type heartbeat struct {
	lane   *lane
	direct direct
	slot   int // its first, where the heartbeat's key is
	server identity
	left   int64 // the position that the last beat left there
	fork   int64 // the position to which the shard has rolled back, until that is repaired
}

func (b *heartbeat) run(ctx context.Context) {
	s := b.lane.store
	log, retry := s.opts.Logger.With("slot", b.slot), backoff{most: s.prover.period}
	// Only an instance that follows the log can say what a shard has lost.
	for ctx.Err() == nil {
		proofEnded := *s.prover.ended.Load()
		if s.view.Epoch() != 0 {
			break
		}
		wait.Sleep(ctx, s.prover.period, proofEnded)
	}
	for ctx.Err() == nil {
		err := b.beat()
		if ctx.Err() != nil {
			break
		}
		switch changed := b.lane.report(err); {
		case changed && err != nil:
			log.Error("redisstore: a shard is down; reads of its keys use their loaders", "error", err)
		case changed:
			log.Info("redisstore: the shard is up")
			s.janitor.hurry()
		}
		pause := s.prover.period
		if err == nil {
			retry.reset()
		} else {
			pause, b.server = retry.next(), identity{}
			s.shards.suspect()
		}
		wait.Sleep(ctx, pause, nil)
	}
	if s.ctx.Err() == nil { // the client still takes its ops to the right server
		wait.Until(s.timing.Write, func() bool { return !b.lane.busy() })
	}
	b.lane.end(errMoved)
}

func (b *heartbeat) beat() error {
	s := b.lane.store
	key, position := s.opts.Prefix+":{"+hashslot.Key(b.slot)+"}:beat", s.view.Position()
	var repaired int64
	if s.janitor.owed() == 0 && s.prover.endEpoch.Load() == nil {
		repaired = b.fork
	}
	r, err := b.direct.do(&op{script: beatScript, keys: []string{key}, args: []any{position, b.server.question(), b.left, repaired}})
	if replies, _ := r.reply.([]any); err != nil || len(replies) != 4 {
		return cmp.Or(err, errReply)
	}
	b.server.answer(field[string](r.reply, 3))
	if found := field[int64](r.reply, 0); field[int64](r.reply, 1) == 0 {
		b.left, b.fork = position, 0
	} else if found != b.fork {
		b.fork = found
		b.repair(found)
	}
	b.lane.clock.sample(field[int64](r.reply, 2), r)
	return nil
}

// repair makes again the deletes that the shard may have lost, which are those after position.
func (b *heartbeat) repair(position int64) {
	s := b.lane.store
	if max(position, s.view.Epoch()) < s.view.Reach() {
		s.prover.clearAll(s.view.Epoch(), "a shard has rolled back further than this instance remembers")
		return
	}
	var lost []coherence.Record
	for _, r := range s.view.After(position) {
		prefix := s.entryPrefix(r.Cache)
		r.Tags, r.Keys = nil, slices.DeleteFunc(slices.Clone(r.Keys), func(key coherence.Key) bool {
			return s.shards.known() != nil && s.shards.lane(prefix+key.ID) != b.lane
		})
		if len(r.Keys) > 0 {
			r.Nonce += uint64(b.slot) // which makes it this shard's job
			lost = append(lost, r)
		}
	}
	s.janitor.owe(lost)
}
