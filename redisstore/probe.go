package redisstore

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/redis/go-redis/v9"

	"example.com/layercache/internal/clock"
	"example.com/layercache/internal/wait"
)

// maxStuckProbes bounds probe calls that go-redis has not given up on yet.
const maxStuckProbes = 8

var errStuck = errors.New("redisstore: earlier probes are still unanswered")

// A prober keeps the proof that lets L1 be trusted, delivers backlogs, and opens
// and closes the circuit breaker. All but hurry belongs to its one goroutine.
type prober struct {
	store   *Store
	period  time.Duration
	timeout time.Duration
	wake    wait.Signal
	calls   chan struct{}
	masters masters

	feedDownSince clock.Instant
	feedLogged    bool
}

func newProber(s *Store) *prober {
	return &prober{
		store: s, period: s.opts.MaxLag / 4, timeout: max(s.opts.MaxLag/2, s.opts.CallTimeout),
		calls: make(chan struct{}, maxStuckProbes),
	}
}

// hurry asks for a probe now.
func (p *prober) hurry() { p.wake.Notify() }

func (p *prober) run() {
	s := p.store
	wait.Sleep(s.ctx, s.opts.CallTimeout/2, s.feed.subscribed) // a probe before that would leave a gap
	ticker := time.NewTicker(p.period)
	defer ticker.Stop()
	for s.ctx.Err() == nil {
		caches := s.openCaches()
		if err := p.probe(caches); s.ctx.Err() == nil {
			p.report(err)
		}
		for _, c := range s.openCaches() {
			c.probeEnded()
		}
		wake := p.wake.C()
		if s.unavailable() != nil {
			wake = nil
		}
		select {
		case <-s.ctx.Done():
		case <-ticker.C:
		case <-wake:
		}
	}
}

// probe makes sure that Redis has every invalidation that this instance knows
// of, and then that this instance has every one that Redis knows of.
func (p *prober) probe(caches []*cache) error {
	questions := make([]question, len(caches))
	for i, c := range caches {
		c.mu.RLock()
		questions[i] = question{doubts: c.doubts, known: c.cfg.View.Basis().Seq, full: !c.whole}
		c.mu.RUnlock()
	}
	if err := p.checkMasters(caches); err != nil {
		return err
	}
	for _, c := range caches {
		if err := c.deliverBacklog(); err != nil {
			return err
		}
	}

	ops := make([]*op, len(caches))
	for i, c := range caches {
		act := byte('p')
		if !c.synced { // only this goroutine writes it
			act = 'n'
		} else if questions[i].full {
			act = 'f'
		}
		ops[i] = &op{script: probeScript, key: c.record, request: append(c.recordRequest(act), p.masters.ids()...)}
		questions[i].sent = clock.Now()
	}
	if err := p.within(func(ctx context.Context) error {
		p.store.runner.run(ctx, ops)
		_ = p.store.client.Publish(ctx, p.store.feed.inbox, "") // the feed reports what goes wrong with it
		return nil
	}); err != nil {
		return err
	}

	var failure error
	for i, c := range caches {
		m, ok := parseMessage(field[string](ops[i].reply, 0))
		if !ok {
			failure = cmp.Or(ops[i].err, errReply)
			continue
		}
		buckets := parseBuckets(field[[]any](ops[i].reply, 1), ops[i].now)
		c.mu.Lock()
		c.settle(questions[i], m, buckets)
		c.mu.Unlock()
	}
	return failure
}

// checkMasters repeats the invalidations that a change of master may have lost.
func (p *prober) checkMasters(caches []*cache) error {
	var found []master
	if err := p.within(func(ctx context.Context) (err error) {
		found, err = findMasters(ctx, p.store.client)
		return explain(err)
	}); err != nil {
		return err
	}
	if since, lost := p.masters.lostSince(found); lost {
		for _, c := range caches {
			c.mu.Lock()
			if c.losses.Add(1); c.synced {
				c.postpone(c.journal.since(since))
			}
			c.mu.Unlock()
			// An empty message takes the record past every sequence that is known here.
			if err := c.announce(actionPlain, 0, nil, nil, p.timeout); err != nil {
				return err
			}
		}
	}
	before := p.masters.ids()
	if p.masters.update(found); p.masters.ids() != before {
		p.store.acquire.Store(acquireScript.with(fmt.Sprintf("-- for %q\n", p.masters.ids())))
	}
	return nil
}

// within runs f but waits only p.timeout, since go-redis ignores deadlines by
// default. After an error, what f writes must not be read.
func (p *prober) within(f func(context.Context) error) error {
	select {
	case p.calls <- struct{}{}:
	default:
		return errStuck
	}
	ctx, cancel := context.WithTimeout(p.store.ctx, p.timeout)
	defer cancel()
	done := make(chan error, 1)
	p.store.workers.Go(func() {
		done <- f(ctx)
		<-p.calls
	})
	select {
	case err := <-done:
		return err
	case <-ctx.Done():
		return fmt.Errorf("redisstore: no answer to a probe in %v", p.timeout)
	}
}

// report sets the circuit breaker and logs changes of state.
func (p *prober) report(err error) {
	s := p.store
	if err != nil {
		if s.down.Swap(&err) == nil {
			s.opts.Logger.Error("redisstore: Redis is down; reads use their loaders", "error", err)
		}
		p.feedDownSince = 0
		return
	}
	if s.down.Swap(nil) != nil {
		s.opts.Logger.Info("redisstore: Redis is up")
	}

	// The feed gets a line of its own only if it stays down while Redis is up.
	failure := s.feed.failure.Load()
	if failure == nil {
		if p.feedLogged {
			s.opts.Logger.Info("redisstore: the feed is up")
		}
		p.feedDownSince, p.feedLogged = 0, false
		return
	}
	p.feedDownSince = cmp.Or(p.feedDownSince, clock.Now())
	if !p.feedLogged && (clock.Now().Sub(p.feedDownSince) > s.opts.MaxLag || redis.IsPermissionError(*failure)) {
		s.opts.Logger.Error("redisstore: the feed is down; each invalidation drops all of L1 at the next probe", "error", *failure)
		p.feedLogged = true
	}
}
