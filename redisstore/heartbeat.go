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
	if s.ctx.Err() == nil {
		// The slots have moved. Were the key left behind, it would look like a rollback if they came back.
		_, _ = b.direct.do(&op{args: []any{"del", b.key()}})
		// The client still takes the lane's ops to the right server.
		wait.Until(s.timing.Write, func() bool { return !b.lane.busy() })
	}
	b.lane.end(errMoved)
}

func (b *heartbeat) key() string {
	return b.lane.store.opts.Prefix + ":{" + hashslot.Key(b.slot) + "}:beat"
}

func (b *heartbeat) beat() error {
	s := b.lane.store
	key, position := b.key(), s.view.Position()
	var repaired int64
	if s.janitor.owed() == 0 && s.prover.endEpoch.Load() == nil {
		repaired = b.fork
	}
	r, err := b.direct.do(&op{script: beatScript, keys: []string{key}, args: []any{position, b.server.question(), b.left, repaired}})
	if replies, _ := r.reply.([]any); err != nil || len(replies) != 4 {
		return cmp.Or(err, errReply)
	}
	if b.server.answer(field[string](r.reply, 3)); b.server.withheld {
		s.view.DistrustShards() // a new instance's first beat could cover up a rollback
	}
	if found := field[int64](r.reply, 0); field[int64](r.reply, 1) == 0 {
		b.left, b.fork = position, 0
		b.lane.repairing.Store(false)
	} else if found != b.fork {
		if err := b.repair(found); err != nil {
			return err
		}
		b.fork = found
	}
	b.lane.clock.sample(field[int64](r.reply, 2), r)
	return nil
}

// repair makes again the deletes that the shard may have lost, which are those after position.
func (b *heartbeat) repair(position int64) error {
	s := b.lane.store
	position = max(position, s.view.Epoch())
	records := s.view.After(position)
	if position < s.view.Reach() {
		// This instance would not refuse the shard's old entries, so it reads none until they are gone.
		b.lane.repairing.Store(true)
		var err error
		if records, err = b.readLog(position); err != nil {
			return err
		}
		if len(records) == 0 || records[0].Prev.Position > position {
			s.prover.clearAll(s.view.Epoch(), "a shard has rolled back further than the log reaches")
			return nil
		}
	}
	var lost []coherence.Record
	for _, r := range records {
		prefix := s.entryPrefix(r.Cache)
		r.Tags, r.Keys = nil, slices.DeleteFunc(slices.Clone(r.Keys), func(key coherence.Key) bool {
			return s.shards.known() != nil && s.shards.lane(prefix+key.ID) != b.lane
		})
		if len(r.Keys) > 0 {
			r.Nonce += uint64(b.slot) // jobs are named after their first record, and another shard's may begin with the same
			lost = append(lost, r)
		}
	}
	s.janitor.owe(lost)
	return nil
}

// readLog returns the log's records after position, as far as the view has applied them.
func (b *heartbeat) readLog(position int64) (records []coherence.Record, _ error) {
	s := b.lane.store
	for end := streamID(s.view.Position()); ; position = records[len(records)-1].Position {
		page, err := b.direct.readPage(s.recordsAfter(position, end, b.direct.page))
		if records = append(records, page...); len(page) == 0 {
			return records, err
		}
	}
}
