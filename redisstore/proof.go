package redisstore

import (
	"cmp"
	"sync/atomic"
	"time"

	"example.com/layercache/internal/clock"
	"example.com/layercache/internal/coherence"
	"example.com/layercache/internal/wait"
)

// proofsPerLag is how many proofs are made in each MaxLag.
const proofsPerLag = 4

// A prover keeps the proof that lets L1 be trusted: one small call, which shows that
// this instance has applied the whole log. It also opens and closes the log's circuit
// breaker. Fields that are not atomic belong to its one goroutine.
type prover struct {
	store  *Store
	period time.Duration
	direct direct
	wake   wait.Signal
	last   wait.Signal                   // cuts short a pause after a failure, for the proof with which the store closes
	ended  atomic.Pointer[chan struct{}] // closed and replaced when a proof ends

	// Proofs are numbered, because a doubt is settled only by a proof that began after it.
	begun, succeeded, failed, doubted atomic.Uint64

	proven     atomic.Int64 // a clock.Instant: when the last proof that extended trust was sent
	provenHead atomic.Int64 // the position of the head that it found
	instances  atomic.Int64 // how many follow the log
	endEpoch   atomic.Pointer[ending]

	stuckAt   coherence.Link // where the last proof found nothing to go on with
	server    identity
	saidSetup bool // it has logged a setupError in this outage
	witness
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
		} else {
			p.failed.Store(number)
		}
		p.report(err)
		close(*p.ended.Swap(new(make(chan struct{}))))

		if err != nil {
			wait.Sleep(s.ctx, retry.next(), p.last.C())
			continue
		}
		retry.reset()
		rest, period := time.Millisecond, p.period // the rest keeps callers who hurry it from making it spin
		if p.withholds {
			rest = max(rest, p.period/16) // every miss hurries it now
		}
		if p.withholds && s.janitor.owed() == 0 {
			period /= 4 // it waits only for the others
		}
		wait.Sleep(s.ctx, rest, nil)
		wait.Sleep(s.ctx, began.Add(period).Sub(clock.Now()), p.wake.C())
	}
	close(*p.ended.Swap(new(make(chan struct{}))))
}

// A proof is the reply of lua/proof.lua.
type proof struct {
	epoch           int64
	head            coherence.Link
	server, vouched string
	absent          int64         // instances that have yet to report to a new server
	waited          time.Duration // since any instance first saw that server
	sent            clock.Instant
	leaves          bool // it took this instance off the roster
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
		if !p.withholds {
			p.witnessed = true
			p.proven.Store(int64(state.sent))
			p.provenHead.Store(state.head.Position)
			s.view.Trust(state.sent.Add(s.opts.MaxLag))
		}
		p.left.Store(state.leaves)
		return nil
	}
}

func (p *prover) ask() (proof, error) {
	s := p.store
	end := cmp.Or(p.endEpoch.Load(), new(ending))
	nonce, says := s.nonce(), p.testify()
	o := s.logOp(proofScript, nonce, s.view.Least(), end.epoch, p.server.question(), says.vouches, says.reports, says.stay.Microseconds())
	o.keys = append(o.keys, s.keys.roster)
	r, err := p.direct.do(o)
	if replies, _ := r.reply.([]any); err != nil || len(replies) != 10 {
		return proof{}, cmp.Or(err, errReply)
	}
	state := proof{
		epoch: field[int64](r.reply, 0), server: field[string](r.reply, 4), vouched: field[string](r.reply, 5),
		absent: field[int64](r.reply, 8), waited: micros(field[int64](r.reply, 9)), sent: r.sent,
	}
	state.leaves = says.stay == 0 && (!state.onNewServer() || state.server == says.reports)
	state.head = coherence.Link{Position: field[int64](r.reply, 1), Nonce: (&reader{rest: field[string](r.reply, 2)}).id()}
	s.log.clock.sample(field[int64](r.reply, 3), r)
	p.server.answer(state.server)
	p.instances.Store(field[int64](r.reply, 6))
	if field[int64](r.reply, 7) == 1 { // more marks have lapsed
		p.hurry()
	}
	if end.epoch != 0 && p.endEpoch.CompareAndSwap(end, nil) && state.head.Nonce == nonce {
		s.opts.Logger.Warn("redisstore: clearing every cache", "cause", end.cause)
	}
	return state, nil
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
	news := isSetup(err) && !p.saidSetup // a passing failure may have come first, and hidden this one
	p.saidSetup = err != nil && (p.saidSetup || news)
	switch changed := s.log.report(err); {
	case changed && err != nil, news:
		s.opts.Logger.Error("redisstore: Redis is down; reads use their loaders", "error", err)
	case changed:
		s.opts.Logger.Info("redisstore: Redis is up")
		s.janitor.hurry()
	}
	if err == nil {
		s.feed.check()
	}
}
