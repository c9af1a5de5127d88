package redisstore

import (
	"errors"
	"sync/atomic"
	"time"

	"example.com/layercache/internal/clock"
	"example.com/layercache/internal/wait"
)

// This file has the prover's dealings with a server that is not the one last vouched for.
// It may have restarted from an old snapshot, or been promoted while it lagged.
//
// Each instance repairs what it knows the server to have lost, and then reports. One of
// them may be the only one that knows of a write, so nothing is trusted until all on the
// roster have reported. After MaxLag, one that was following the log vouches for the
// server, and instances that started since may use it. If one never reports, or none can
// vouch, a new epoch begins.

const (
	// rosterLags is how many MaxLag after its last proof an instance is taken for dead.
	rosterLags = 2

	// vouchLags is how many MaxLag a new server may go without being vouched for.
	vouchLags = 3
)

var errUnvouched = errors.New("redisstore: the server has changed, and the running instances have not yet said that it lost nothing")

// A witness is what a prover knows of its server's past. Fields that are not atomic belong to the prover's goroutine.
type witness struct {
	unvouched     atomic.Bool // no entry may be read
	leaving, left atomic.Bool // the roster

	witnessed bool          // it has trusted the log since it last joined, so it would see a rollback
	withholds bool          // the last proof is no ground for trust
	changed   string        // the id of a server that has yet to be vouched for
	changedAt clock.Instant // when this instance first saw it
	busyAt    clock.Instant // when the wait for it began, or this instance last had a repair to make there
}

// onNewServer reports whether the proof's server is known not to be the one last vouched for.
func (state proof) onNewServer() bool { return state.server != "" && state.server != state.vouched }

// A testimony is what an instance says in a proof; see lua/proof.lua.
type testimony struct {
	reports, vouches string
	stay             time.Duration
}

func (p *prover) testify() testimony {
	s := p.store
	says := testimony{stay: rosterLags * s.opts.MaxLag}
	if s.janitor.owed() > 0 {
		return says
	}
	if says.reports = p.changed; p.witnessed && clock.Now().Sub(p.changedAt) >= s.opts.MaxLag {
		says.vouches = p.changed
	}
	if p.leaving.Load() {
		says.stay = 0
	}
	return says
}

// judgeServer decides whether the proof is ground for trust. It reports false if the proof must be made again.
func (p *prover) judgeServer(state proof) bool {
	s, now := p.store, clock.Now()
	if !state.onNewServer() {
		p.changed, p.withholds = "", false
		p.unvouched.Store(false)
		return true
	}
	if p.changed != state.server {
		p.changed, p.changedAt, p.busyAt = state.server, now, now
		if !p.witnessed { // it takes over the wait, since every process may be too short-lived to see that out
			p.busyAt = now.Add(-state.waited)
		}
		p.hurry() // to report
	} else if s.janitor.owed() > 0 {
		p.busyAt = now
	}
	// A writer that started too late to be on this server's roster gets a moment as well.
	waited, unsure := now.Sub(p.changedAt), !p.witnessed || state.absent > 0
	p.withholds = unsure || waited < p.period/2
	// Reads wait for the others' reports at first, since those mostly come within CallTimeout.
	p.unvouched.Store(!p.witnessed || unsure && waited > s.opts.MaxLag)
	if !unsure || now.Sub(p.busyAt) <= vouchLags*s.opts.MaxLag {
		return true
	}
	cause := "no instance was running that could tell what it lost"
	if p.witnessed {
		cause = "an instance that may know of a lost invalidation has not come back"
	}
	p.clearAll(state.epoch, "the server has restarted or been replaced, and "+cause)
	return false
}

// leave takes this instance off the roster with a last proof, if Redis answers. That proof may
// find that Redis has lost invalidations. Then leave reports that they must be repaired first.
func (p *prover) leave() (repairs bool) {
	s, proofs := p.store, p.begun.Load()
	if s.janitor.hasGivenUp() {
		return false
	}
	p.leaving.Store(true)
	p.last.Notify()
	wait.Until(s.timing.Call, func() bool {
		p.hurry()
		repairs = s.janitor.owed() > 0
		return repairs || p.left.Load() || p.failed.Load() > proofs
	})
	return repairs
}

// An identity follows whether a server tells its id. A denied INFO adds to the ACL
// log, which hosts alert on, so one that does not is asked again only after a failure.
type identity struct{ withheld bool }

func (id *identity) question() int {
	if id.withheld {
		return 0
	}
	return 1
}

func (id *identity) answer(server string) { id.withheld = server == "" }
