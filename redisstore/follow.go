package redisstore

import (
	"slices"

	"example.com/layercache/internal/coherence"
)

// historyBytes is about how much of the log a new instance reads back. With that it
// refuses entries whose delete Redis has just lost, and looks up fewer stamps.
const historyBytes = 1 << 20

// apply gives the view the reply of a read of the log. If that does not link, the prover finds out why.
func (s *Store) apply(reply any) {
	if !s.view.Apply(s.records(reply)) {
		s.prover.doubt()
	}
}

// follow brings the view up to the head in state. The view had applied before when
// the proof was sent. It reports false if the proof must be made again.
func (p *prover) follow(before coherence.Link, state proof) (done bool, _ error) {
	view := p.store.view
	switch epoch := view.Epoch(); {
	case state.epoch < epoch:
		p.clearAll(state.epoch, "the server has gone back to data from before it was last cleared")
		return false, nil
	case state.epoch > epoch:
		return true, p.join(state, "the log has begun again: Redis was flushed or restarted empty, evicted the log's head, or another instance cleared it")
	case state.head.Position < before.Position:
		return p.mend(state)
	}

	for view.Position() < state.head.Position {
		page, err := p.direct.readPage(p.store.recordsAfter(view.Position(), "+", p.direct.page))
		if err != nil {
			return false, err
		}
		if (len(page) == 0 || !view.Apply(page)) && view.Position() < state.head.Position {
			return p.mend(state)
		}
	}
	if !view.Has(state.head) && state.head.Position >= view.Reach() {
		return p.mend(state)
	}
	return state.head.Position >= view.Least(), nil
}

// mend follows a log that does not go on from what was applied. It walks back to the
// last record that the log and the view have in common.
func (p *prover) mend(state proof) (done bool, _ error) {
	s := p.store
	applied := s.view.Applied()
	var (
		fork   coherence.Link // that record, if found
		found  bool
		beyond bool               // the walk has gone further back than the journal reaches
		others []coherence.Record // that the log has in the place of those that it lost
	)
	err := p.direct.readBack(applied.Position, func(r coherence.Record) bool {
		if beyond = r.Position < s.view.Reach(); !beyond {
			if fork, found = r.Link, s.view.Has(r.Link); !found {
				others = append(others, r)
				fork, found = r.Prev, s.view.Has(r.Prev)
			}
		}
		return !found && !beyond
	})
	switch {
	case err != nil:
		return false, err
	case !found && (beyond || state.head.Position <= applied.Position):
		p.clearAll(state.epoch, "the log has rolled back further than this instance remembers")
		return false, nil
	case p.stuckAt != applied && (!found || fork == applied):
		// The proof's head may be from a master that has failed over since, so this waits for a second one.
		p.stuckAt = applied
		return false, nil
	case !found || fork == applied && s.view.Applied() == applied:
		return p.skipGap(state, applied)
	case fork == applied: // the feed has got past it meanwhile
		return false, nil
	}

	marks, err := p.readMarks()
	if err != nil {
		return false, err
	}
	lost := s.view.Rewind(fork, marks)
	s.opts.Logger.Warn("redisstore: Redis has lost invalidations; they are being made again", "records", len(lost))
	// The others were stamped below positions that entries may carry, so they too are made again.
	slices.Reverse(others)
	s.janitor.owe(lost)
	s.janitor.owe(others)
	s.feed.restart()
	return false, nil
}

// skipGap follows a log in which what came after applied has been trimmed or evicted, or
// cannot be read. Joining again forgets the journal, so it must not hide a rollback.
func (p *prover) skipGap(state proof, applied coherence.Link) (done bool, _ error) {
	next, err := p.direct.readPage(p.store.recordsAfter(applied.Position, "+", 1))
	if err != nil {
		return false, err
	}
	rolledBack := len(next) > 0 && next[0].Prev.Position > 0 && next[0].Prev.Position < applied.Position
	if rolledBack || state.onNewServer() && p.changed != state.server {
		p.clearAll(state.epoch, "the server may have lost invalidations, and has too little of the log to tell which")
		return false, nil
	}
	return true, p.join(state, "this instance fell behind the end of the log, or a hook keeps it from reading the log's key with XRANGE")
}

// join starts the view afresh at the head in state.
func (p *prover) join(state proof, cause string) error {
	s := p.store
	start := coherence.Start{Epoch: state.epoch, Head: state.head}
	next, bytes := state.head, 0
	err := p.direct.readBack(state.head.Position, func(r coherence.Record) bool {
		if r.Link != next {
			return false
		}
		start.History, next, bytes = append(start.History, r), r.Prev, bytes+r.Size()
		return bytes < historyBytes
	})
	if err != nil {
		return err
	}
	slices.Reverse(start.History)
	if start.Marks, err = p.readMarks(); err != nil {
		return err
	}
	if s.view.Epoch() != 0 {
		s.opts.Logger.Warn("redisstore: clearing L1", "cause", cause)
	}
	s.view.Join(start)
	p.witnessed = false
	s.feed.restart()
	return nil
}

// readMarks returns the marks that stand on tags.
func (p *prover) readMarks() (marks []coherence.Marking, _ error) {
	for cursor := "0"; ; {
		reply, err := p.direct.read("zscan", p.store.keys.marks, cursor, "count", 1000)
		if err != nil {
			return nil, err
		}
		members := field[[]any](reply, 1)
		for i := 0; i < len(members); i += 2 {
			r := reader{rest: field[string](members, i)}
			if mark := (coherence.Marking{Tx: r.id(), Tag: coherence.Tag(r.id())}); !r.bad {
				marks = append(marks, mark)
			}
		}
		if cursor = field[string](reply, 0); cursor == "0" || cursor == "" {
			return marks, nil
		}
	}
}
