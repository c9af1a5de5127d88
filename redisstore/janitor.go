package redisstore

import (
	"cmp"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"example.com/layercache/internal/clock"
	"example.com/layercache/internal/coherence"
	"example.com/layercache/internal/wait"
)

const (
	// repeatAfterLags is how many MaxLag after a delete it is repeated on shards.
	repeatAfterLags = 5

	// maxRepairs bounds the repairs that an instance owes. Past it, a new epoch stands for them.
	maxRepairs = 64
)

// A janitor does the writes that nobody waits for: it retries invalidations that did
// not reach Redis, makes again those that Redis has lost, and repeats deletes on shards.
type janitor struct {
	store *Store
	wake  wait.Signal

	mu      sync.Mutex
	repairs [][]coherence.Record // each is one job; oldest first

	repeated int64        // how far deletes are known to have been repeated; its goroutine's
	gaveUp   atomic.Int64 // the clock.Instant at which a last attempt failed
	rounds   atomic.Uint64
	failure  atomic.Pointer[error] // of its last round
}

func (j *janitor) hurry() { j.wake.Notify() }

func (j *janitor) run() {
	s := j.store
	retry := backoff{most: s.opts.MaxLag}
	for wait.Sleep(s.ctx, s.prover.period, j.wake.C()) {
		if s.log.failure() != nil {
			continue
		}
		err := cmp.Or(j.retry(), j.repair(), j.repeat())
		j.failure.Store(&err)
		if j.rounds.Add(1); err == nil {
			retry.reset()
		} else if s.log.failure() == nil {
			wait.Sleep(s.ctx, retry.next()/proofsPerLag, nil)
		}
	}
}

// retry delivers the backlog. Keys whose shard is down stay, and hold up no others.
func (j *janitor) retry() (failure error) {
	s := j.store
	backlog := s.view.Backlog()
	if backlog.Overflowed {
		epoch := s.view.Epoch()
		s.prover.clearAll(epoch, fmt.Sprintf("over %d tags were invalidated while Redis was down", coherence.MaxPendingTags))
		if err := s.prover.await(clock.Now().Add(s.timing.Write), func() bool { return s.view.Epoch() != epoch }); err != nil || epoch == 0 {
			return err
		}
		s.view.Delivered(backlog, coherence.Invalidation{}, coherence.Invalidation{})
	}
	for _, inv := range backlog.Invalidations {
		prefix := s.entryPrefix(inv.Cache)
		inv.Keys = slices.DeleteFunc(inv.Keys, func(key coherence.Key) bool {
			return key.Version == coherence.EveryVersion && s.shards.lane(prefix+key.ID).failure() != nil
		})
		if len(inv.Keys)+len(inv.Tags) == 0 {
			continue
		}
		for i := range inv.Keys {
			inv.Keys[i].Version = 0
		}
		left, err := s.deliver(inv)
		s.view.Delivered(backlog, inv, left)
		failure = cmp.Or(failure, s.upgrade.afterWrite(err))
	}
	return failure
}

// owe adds a repair: records, in order, that Redis has lost.
func (j *janitor) owe(records []coherence.Record) {
	if len(records) == 0 {
		return
	}
	j.mu.Lock()
	defer j.mu.Unlock()
	if len(j.repairs) == maxRepairs {
		j.store.prover.clearAll(j.store.view.Epoch(), "Redis loses invalidations faster than they can be made again")
		return
	}
	j.repairs = append(j.repairs, records)
	j.hurry()
}

// owed returns how many records await repair.
func (j *janitor) owed() (n int) {
	j.mu.Lock()
	defer j.mu.Unlock()
	for _, records := range j.repairs {
		n += len(records)
	}
	return n
}

// repair works off the repairs. Every instance that heard the lost records owes the
// same job, named after the first of them. One at a time holds it, and goes on from
// its cursor, so each record is made again once, even if only one instance heard the last.
func (j *janitor) repair() error {
	for {
		j.mu.Lock()
		jobs := j.repairs
		j.mu.Unlock()
		if len(jobs) == 0 {
			return nil
		}
		records := jobs[0]
		name := fmt.Sprintf("%d-%016x", records[0].Position, records[0].Nonce)
		for cursor := int64(0); len(records) > 0; {
			held, err := j.claim(name, &cursor)
			if err != nil {
				return err
			}
			records = slices.DeleteFunc(slices.Clone(records), func(r coherence.Record) bool { return r.Position <= cursor })
			if len(records) > 0 && !held {
				time.AfterFunc(j.store.prover.period/8, j.hurry)
				return nil
			}
			page := records[:min(len(records), 4*pageRecords)]
			for _, inv := range merge(page) {
				if left, err := j.store.deliver(inv); !logged(left) {
					return err
				} else if err != nil { // a shard that is down holds up no repair
					j.store.postpone(left)
				}
			}
			if len(page) > 0 {
				cursor = page[len(page)-1].Position
			}
		}
		j.mu.Lock()
		j.repairs = j.repairs[1:]
		j.mu.Unlock()
	}
}

// merge returns one plain invalidation for each cache that records name. Keys keep
// their versions, so that what was stored since is spared. Marks are not placed
// again, since a transaction that is still open renews its own.
func merge(records []coherence.Record) (merged []coherence.Invalidation) {
	for _, r := range records {
		at := slices.IndexFunc(merged, func(inv coherence.Invalidation) bool { return inv.Cache == r.Cache })
		if at < 0 {
			at, merged = len(merged), append(merged, coherence.Invalidation{Cache: r.Cache})
		}
		inv := &merged[at]
		inv.Keys, inv.Tags, inv.Window = append(inv.Keys, r.Keys...), append(inv.Tags, r.Tags...), max(inv.Window, r.Window)
	}
	return merged
}

// claim reports whether this instance holds a job. It sends cursor, and sets it to the job's.
func (j *janitor) claim(name string, cursor *int64) (held bool, _ error) {
	s := j.store
	r := j.do(&op{script: jobScript, keys: []string{s.keys.base + "job:" + name}, args: []any{appendInt(appendID(nil, uint64(s.id)), *cursor)}})
	*cursor = max(*cursor, field[int64](r.reply, 1))
	return field[int64](r.reply, 0) == 1, r.err
}

// do returns the result of the last of ops.
func (j *janitor) do(ops ...*op) result {
	return await(ops, clock.Now().Add(j.store.timing.Write), j.store.log.submit)[len(ops)-1]
}

// repeat voids once more the entries that the log named a while ago. An entry's shard
// can lose a delete in a failover while the log keeps it, and a shard behind another's
// address gives no sign of that. Until the repeat, instances refuse such an entry.
func (j *janitor) repeat() error {
	s := j.store
	for s.sharded.Load() && j.repeated < s.view.Position() {
		due := s.log.clock.get().serverTime(clock.Now().Add(-repeatAfterLags * s.opts.MaxLag))
		if held, err := j.claim("repeat", &j.repeated); err != nil || !held || j.repeated >= due {
			return err
		}
		r := j.do(s.onMaster(s.recordsAfter(j.repeated, streamID(due), pageRecords))...)
		page := s.records(r.reply)
		if len(page) == 0 {
			return r.err
		}
		for _, inv := range merge(page) {
			for keys := range slices.Chunk(inv.Keys, stepItems) {
				if _, _, err := s.void(coherence.Invalidation{Cache: inv.Cache, Keys: keys}, clock.Now().Add(s.timing.Write)); err != nil {
					return err
				}
			}
		}
		j.repeated = page[len(page)-1].Position
		if _, err := j.claim("repeat", &j.repeated); err != nil || len(page) < pageRecords {
			return err
		}
	}
	return nil
}

// lastAttempt gives the janitor one write timeout to bring pending to 0. Caches that
// close one after another share that time.
func (j *janitor) lastAttempt(pending func() int) error {
	s := j.store
	if pending() == 0 {
		return nil
	}
	proofs, rounds := s.prover.begun.Load(), j.rounds.Load()
	if clock.Now().Sub(clock.Instant(j.gaveUp.Load())) > s.timing.Write {
		wait.Until(s.timing.Write, func() bool {
			j.hurry()
			refused := s.log.failure() != nil && (s.prover.begun.Load() > proofs+1 || s.ctx.Err() != nil)
			return pending() == 0 || refused || j.rounds.Load() > rounds+2 && *j.failure.Load() != nil
		})
	}
	n := pending()
	if n == 0 {
		return nil
	}
	j.gaveUp.Store(int64(clock.Now()))
	cause := s.log.failure()
	if failure := j.failure.Load(); failure != nil {
		cause = cmp.Or(cause, *failure)
	}
	return fmt.Errorf("%d invalidations were not delivered: %w", n, cmp.Or(cause, errSlow))
}
