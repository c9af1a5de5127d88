package redisstore

import (
	"golang.org/x/sync/errgroup"

	"example.com/layercache/internal/clock"
	"example.com/layercache/internal/coherence"
)

// This file has the janitor's jobs that stand in for a transaction whose marks Redis has
// lost, or may have. Its writer may have committed and died, and then renews nothing.

// maxRemarking is how many records' marks are placed again at once.
const maxRemarking = 256

// remark places again those marks of lost records that have not been lifted. One that
// crosses its lift stands until it lapses.
func (j *janitor) remark(lost []coherence.Record) error {
	s := j.store
	var writes errgroup.Group
	writes.SetLimit(maxRemarking)
	for _, r := range lost {
		if r.Action == coherence.Mark {
			writes.Go(func() error { return j.redo(s.view.Standing(r.Invalidation, clock.Now(), s.timing.Lease)) })
		}
	}
	return writes.Wait()
}

// coverAbandoned invalidates what was marked by writers that have fallen silent. An evicted
// mark gives no other sign. The records that result tell the other instances that it is done.
func (j *janitor) coverAbandoned() error {
	s := j.store
	abandoned := func() []coherence.Invalidation { return s.view.Abandoned(clock.Now(), s.timing.Lease, s.opts.MaxLag/2) }
	if due := abandoned(); len(due) == 0 {
		return nil
	}
	if held, err := j.claim("abandoned", new(int64), coherence.EveryVersion); err != nil || !held {
		return err
	}
	// It may be this instance that is slow, and has yet to hear a renewal or a lift.
	proofs := s.prover.begun.Load()
	if err := s.prover.await(clock.Now().Add(s.timing.Write), func() bool { return s.prover.succeeded.Load() > proofs }); err != nil {
		return err
	}
	return j.redo(abandoned()...)
}
