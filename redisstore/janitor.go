package redisstore

import (
	"cmp"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"

	"example.com/layercache/internal/clock"
	"example.com/layercache/internal/coherence"
	"example.com/layercache/internal/wait"
)

// A janitor does the writes that nobody waits for: it retries invalidations that did
// not reach Redis, makes again those that Redis has lost, repeats deletes on shards,
// and frees old stamps.
type janitor struct {
	store *Store
	wake  wait.Signal

	mu      sync.Mutex
	repairs [][]coherence.Record // each is one job; oldest first

	// Owned by its goroutine.
	repeated  int64 // how far deletes are known to have been repeated
	nextSweep clock.Instant

	gaveUp  atomic.Int64 // the clock.Instant at which a last attempt failed
	rounds  atomic.Uint64
	failure atomic.Pointer[error] // of its last round
}

func (j *janitor) hurry() { j.wake.Notify() }

func (j *janitor) run() {
	s := j.store
	retry := backoff{most: s.opts.MaxLag}
	for wait.Sleep(s.ctx, s.prover.period, j.wake.C()) {
		if s.log.failure() != nil {
			continue
		}
		j.sweep()
		err := cmp.Or(j.retry(), j.repair(), j.coverAbandoned(), j.repeat())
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
		// A key that the log already has is appended again only once its shard answers.
		awaitShard := coherence.Invalidation{Cache: inv.Cache, Keys: slices.DeleteFunc(slices.Clone(inv.Keys), func(key coherence.Key) bool {
			return key.Version != coherence.EveryVersion
		})}
		_, unvoided, err := s.void(awaitShard, clock.Now().Add(s.timing.Write))
		skipped := make(map[coherence.Key]bool, len(unvoided))
		for _, key := range unvoided {
			skipped[key] = true
		}
		failure, inv.Keys = cmp.Or(failure, err), slices.DeleteFunc(inv.Keys, func(key coherence.Key) bool { return skipped[key] })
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

// hasGivenUp reports whether a last attempt has just failed.
func (j *janitor) hasGivenUp() bool {
	return clock.Now().Sub(clock.Instant(j.gaveUp.Load())) <= j.store.timing.Write
}

// lastAttempt gives the janitor one write timeout to bring pending to 0. Caches that
// close one after another share that time.
func (j *janitor) lastAttempt(pending func() int) error {
	s := j.store
	if pending() == 0 {
		return nil
	}
	proofs, rounds := s.prover.begun.Load(), j.rounds.Load()
	if !j.hasGivenUp() {
		wait.Until(s.timing.Write, func() bool {
			j.hurry()
			// There is no point in waiting once a whole proof, or a whole round, has begun and failed.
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
