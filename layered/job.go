package layered

import (
	"errors"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"example.com/layercache/internal/clock"
	"example.com/layercache/internal/tier"
)

// batchLoads is how many LoadMany calls of one job run or queue at once.
const batchLoads = 4

// A job runs one read's own flights through the store and the loader. It is the
// only load path: Get, GetMany, Refresh and background refreshes all end here.
type job[K comparable, V any] struct {
	cache   *Cache[K, V]
	read    *read[K, V]
	flights []*flight[K, V]

	signal chan struct{} // a flight was woken, or urgent was set
	single bool          // it is for one key
	urgent atomic.Bool   // a running loader waits for it, so it need not queue

	toLoad  []*flight[K, V]
	waiting []*flight[K, V] // for another instance's lease
	since   clock.Instant   // when that wait began
	askAt   clock.Instant   // when to ask again even without a message
	spent   time.Duration   // waiting for the store's last answer
	failure error           // of the store; the job does not wait for it twice

	mu      sync.Mutex
	leased  []*flight[K, V]
	renewal *time.Timer
}

func (c *Cache[K, V]) newJob(r *read[K, V], keys int) *job[K, V] {
	return &job[K, V]{cache: c, read: r, single: keys == 1, signal: make(chan struct{}, 1)}
}

// start runs the job on a goroutine, so that its caller can leave.
func (j *job[K, V]) start() <-chan struct{} {
	done := make(chan struct{})
	go func() {
		j.run()
		close(done)
	}()
	return done
}

// run lands every flight. It loads the keys that it has leases for before it waits
// for any other, or two batches could each hold what the other wants.
func (j *job[K, V]) run() {
	c := j.cache
	if !c.enter() {
		j.fail(j.flights, c.errs.closed)
		return
	}
	defer c.leave()
	defer j.stopRenewing()

	for asking := j.flights; len(asking) > 0; asking = j.await() {
		if len(j.flights) == 1 {
			j.acquire(asking)
			if len(j.toLoad) > 0 {
				j.load(j.toLoad, j.budget())
			}
		} else {
			j.runBatch(asking)
		}
		j.toLoad = nil
	}
	if j.since != 0 {
		c.counters.leaseWait.observe(clock.Now().Sub(j.since))
	}
	if isSlow(j.failure) && j.read.kind != confirming {
		c.confirmBehind(j.flights)
	}
}

// runBatch asks for a chunk of keys at a time, and starts each load once it is full.
func (j *job[K, V]) runBatch(asking []*flight[K, V]) {
	size, limit := j.read.load.batchSize(), batchLoads
	if size == 1 {
		limit = j.cache.opts.MaxLoads
	}
	var loads errgroup.Group
	loads.SetLimit(limit)
	dispatch := func(least int) {
		for len(j.toLoad) >= least {
			n, budget := min(size, len(j.toLoad)), j.budget()
			group := j.toLoad[:n:n]
			j.toLoad = j.toLoad[n:]
			if err := j.interrupted(); err != nil {
				j.fail(group, err)
				continue
			}
			loads.Go(func() error {
				j.load(group, budget)
				return nil
			})
		}
	}
	for chunk := range slices.Chunk(asking, tier.MaxClaims) {
		if err := j.interrupted(); err != nil {
			j.fail(chunk, err)
			continue
		}
		j.acquire(chunk)
		dispatch(size)
	}
	dispatch(1)
	_ = loads.Wait() // errors are in the flights
}

// interrupted returns why no more work should start, or nil.
func (j *job[K, V]) interrupted() error {
	select {
	case <-j.cache.ctx.Done():
		return j.cache.errs.closed
	case <-j.read.gone:
		return errAbandoned
	default:
		return nil
	}
}

// budget is how long the job may still wait for the store to take a fill.
func (j *job[K, V]) budget() time.Duration {
	if isSlow(j.failure) {
		return 0
	}
	return j.cache.timing.Call - j.spent
}

// acquire asks the store for each flight's entry or lease. It lands the flights
// that got an entry, and moves the rest to toLoad or waiting.
func (j *job[K, V]) acquire(asking []*flight[K, V]) {
	c, wait := j.cache, j.cache.timing.Call
	if j.read.kind == confirming {
		wait = c.timing.Write
	}
	for len(asking) > 0 {
		for _, f := range asking {
			f.woken.Store(false)
			f.claim.Status, f.claim.Basis = tier.Unavailable, c.view.Basis()
		}
		if !isSlow(j.failure) {
			j.spent, j.failure = c.timed(func() error { return c.tier.Acquire(claimsOf(asking), wait) })
		}
		j.hold(asking)

		var again []*flight[K, V]
		for _, f := range asking {
			if !j.route(f) {
				again = append(again, f)
			}
		}
		asking = again
	}
}

// route acts on the store's answer. It returns false if f must ask again.
func (j *job[K, V]) route(f *flight[K, V]) bool {
	c, claim := j.cache, &f.claim
	if claim.Status == tier.Hit {
		if f.entry = c.adopt(f.key, claim); f.entry == nil {
			return false
		}
		f.source = fromL2
		c.land(f, leaveEntry)
		return true
	}
	if claim.Entry.Version != 0 && c.opts.StaleIfError > 0 && j.read.kind == getting {
		if expired := c.adopt(f.key, claim); expired != nil {
			f.prior = expired
		}
	}

	switch {
	case !j.read.loads():
		c.land(f, leaveAlone)
	case claim.Status == tier.Busy && j.waitsFor(f):
		j.waiting = append(j.waiting, f)
	case j.read.kind == ahead && (claim.Status == tier.Busy || claim.Status == tier.Marked):
		j.fail([]*flight[K, V]{f}, errAbandoned) // nothing could be stored, and nobody waits
	default:
		if claim.Status == tier.Marked {
			c.voidSelf(f)
		}
		j.toLoad = append(j.toLoad, f)
	}
	return true
}

func claimsOf[K comparable, V any](flights []*flight[K, V]) []*tier.Claim {
	claims := make([]*tier.Claim, len(flights))
	for i, f := range flights {
		claims[i] = &f.claim
	}
	return claims
}

func isSlow(err error) bool { return errors.Is(err, tier.ErrSlow) }
