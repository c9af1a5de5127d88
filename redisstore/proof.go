package redisstore

import (
	"cmp"
	"errors"
	"sync/atomic"
	"time"

	"example.com/layercache/internal/clock"
	"example.com/layercache/internal/coherence"
	"example.com/layercache/internal/wait"
)

// proofsPerLag is how many proofs are made in each MaxLag.
const proofsPerLag = 4

var errUnvouched = errors.New("redisstore: the server has changed, and no running instance has said yet that it lost nothing")

// A prover keeps the proof that lets L1 be trusted: one small call, which shows that
// this instance has applied the whole log. It also opens and closes the log's circuit
// breaker. Fields that are not atomic belong to its one goroutine.
type prover struct {
	store  *Store
	period time.Duration
	direct direct
	wake   wait.Signal
	ended  atomic.Pointer[chan struct{}] // closed and replaced when a proof ends

	// Proofs are numbered, because a doubt is settled only by a proof that began after it.
	begun, succeeded, doubted atomic.Uint64

	proven     atomic.Int64 // a clock.Instant: when the last proof that extended trust was sent
	provenHead atomic.Int64 // the position of the head that it found
	unvouched  atomic.Bool
	instances  atomic.Int64 // about how many follow the log
	endEpoch   atomic.Pointer[ending]

	stuckAt   coherence.Link // where the last proof found nothing to go on with
	server    identity
	witnessed bool          // it has trusted the log since it last joined, so it would see a rollback
	changed   string        // the id of a server that has yet to be vouched for
	changedAt clock.Instant // when this instance first saw it
}

// An ending asks for an epoch to be ended, which voids every entry.
type ending struct {
	epoch int64
	cause string
}

func newProver(s *Store) *prover {
	p := &prover{store: s, period: s.opts.MaxLag / proofsPerLag, direct: newDirect(s)}
	p.ended.Store(new(make(chan struct{})))
	p.proven.Store(int64(clock.Now()))
	return p
}

// hurry asks for a proof now.
func (p *prover) hurry() { p.wake.Notify() }

// doubt holds back reads of Redis until the next proof.
func (p *prover) doubt() {
	p.doubted.Store(p.begun.Load())
	p.hurry()
}

// clearAll has the next proof begin a new epoch, unless another instance does so first.
func (p *prover) clearAll(epoch int64, cause string) {
	p.endEpoch.Store(&ending{epoch, cause})
	p.doubt()
}

// current reports whether the view is fit to judge entries from Redis.
func (p *prover) current() bool {
	s := p.store
	return p.succeeded.Load() > p.doubted.Load() && s.unreadable() == nil && clock.Now() < s.view.Trusted()
}

// await makes proofs until done reports true, Redis is down, or it is deadline.
func (p *prover) await(deadline clock.Instant, done func() bool) error {
	timer := time.NewTimer(deadline.Sub(clock.Now()))
	defer timer.Stop()
	for {
		ended := *p.ended.Load()
		if done() {
			return nil
		}
		if err := p.store.log.failure(); err != nil {
			return err
		}
		p.hurry()
		select {
		case <-ended:
		case <-timer.C:
			return errSlow
		}
	}
}

func (p *prover) run() {
	s := p.store
	retry := backoff{most: p.period}
	for s.ctx.Err() == nil {
		began, number := clock.Now(), p.begun.Add(1)
		err := p.prove()
		if err == nil {
			p.succeeded.Store(number)
			p.stuckAt, p.direct.page = coherence.Link{}, min(2*p.direct.page, pageRecords)
		}
		p.report(err)
		close(*p.ended.Swap(new(make(chan struct{}))))

		if err != nil {
			wait.Sleep(s.ctx, retry.next(), nil)
			continue
		}
		retry.reset()
		rest := time.Millisecond // so that callers who hurry it cannot make it spin
		if p.changed != "" {
			rest = max(rest, p.period/16) // trust is being withheld, so every miss hurries it
		}
		wait.Sleep(s.ctx, rest, nil)
		wait.Sleep(s.ctx, began.Add(p.period).Sub(clock.Now()), p.wake.C())
	}
	close(*p.ended.Swap(new(make(chan struct{}))))
}

// A proof is the reply of lua/proof.lua.
type proof struct {
	epoch           int64
	head            coherence.Link
	server, vouched string
	sent            clock.Instant
}

// prove makes sure that this instance has every invalidation that Redis has, and then trusts L1.
func (p *prover) prove() error {
	s := p.store
	if err := s.shards.discover(&p.direct); err != nil {
		return err
	}
	for {
		before := s.view.Applied()
		state, err := p.ask()
		if err != nil {
			return err
		}
		done, err := p.follow(before, state)
		if err != nil {
			return err
		}
		if !done || !p.judgeServer(state) {
			continue
		}
		if err := s.upgrade.watch(&p.direct, state); err != nil {
			return err
		}
		// On a new server, only the writer may know of a loss. It gets a moment to repair that.
		if !p.unvouched.Load() && (p.changed == "" || clock.Now().Sub(p.changedAt) >= p.period/2) {
			p.witnessed = true
			p.proven.Store(int64(state.sent))
			p.provenHead.Store(state.head.Position)
			s.view.Trust(state.sent.Add(s.opts.MaxLag))
		}
		return nil
	}
}

func (p *prover) ask() (proof, error) {
	s := p.store
	end := cmp.Or(p.endEpoch.Load(), new(ending))
	vouch := ""
	if p.witnessed && s.janitor.owed() == 0 && clock.Now().Sub(p.changedAt) >= s.opts.MaxLag {
		vouch = p.changed
	}
	nonce := s.nonce()
	r, err := p.direct.do(s.logOp(proofScript, nonce, s.view.Least(), end.epoch, p.server.question(), vouch))
	if replies, _ := r.reply.([]any); err != nil || len(replies) != 8 {
		return proof{}, cmp.Or(err, errReply)
	}
	state := proof{epoch: field[int64](r.reply, 0), server: field[string](r.reply, 4), vouched: field[string](r.reply, 5), sent: r.sent}
	state.head = coherence.Link{Position: field[int64](r.reply, 1), Nonce: (&reader{rest: field[string](r.reply, 2)}).id()}
	s.log.clock.sample(field[int64](r.reply, 3), r)
	p.server.answer(state.server)
	p.instances.Store(int64(time.Duration(field[int64](r.reply, 6)) * p.period / time.Second))
	if field[int64](r.reply, 7) == 1 { // more marks have lapsed
		p.hurry()
	}
	if end.epoch != 0 && p.endEpoch.CompareAndSwap(end, nil) && state.head.Nonce == nonce {
		s.opts.Logger.Warn("redisstore: clearing every cache", "cause", end.cause)
	}
	return state, nil
}

// judgeServer deals with a server that is not the one last vouched for. It may have
// restarted from an old snapshot, or been promoted while it lagged. Instances that were
// following the log see what it has lost, repair that, and vouch for it after MaxLag.
// Any other instance waits, and if nobody vouches, begins a new epoch.
//
// It reports false if the proof must be made again.
func (p *prover) judgeServer(state proof) bool {
	s := p.store
	if state.server == "" || state.server == state.vouched {
		p.changed = ""
		p.unvouched.Store(false)
		return true
	}
	if p.changed != state.server {
		p.changed, p.changedAt = state.server, clock.Now()
	}
	p.unvouched.Store(!p.witnessed)
	if !p.witnessed && clock.Now().Sub(p.changedAt) > 3*s.opts.MaxLag {
		p.clearAll(state.epoch, "the server has restarted or been replaced, and no instance was running that could tell what it lost")
		return false
	}
	return true
}

// report sets the circuit breaker and logs changes of state.
func (p *prover) report(err error) {
	s := p.store
	if s.ctx.Err() != nil {
		return
	}
	if err != nil {
		p.server = identity{}
		s.shards.suspect()
		if p.witnessed {
			s.view.Trust(clock.Instant(p.proven.Load()).Add(s.opts.OutageLag))
		}
	}
	switch changed := s.log.report(err); {
	case changed && err != nil:
		s.opts.Logger.Error("redisstore: Redis is down; reads use their loaders", "error", err)
	case changed:
		s.opts.Logger.Info("redisstore: Redis is up")
		s.janitor.hurry()
	}
	if err == nil {
		s.feed.check()
	}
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
