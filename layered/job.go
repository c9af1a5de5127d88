package layered

import (
	"context"
	"errors"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"example.com/layercache/internal/clock"
	"example.com/layercache/internal/tier"
	"example.com/layercache/internal/wait"
)

// batchLoads is how many LoadMany calls of one job run or queue at once.
const batchLoads = 4

// A job runs one read's own flights through the store and the loader. It is the
// only load path: Get, GetMany, Refresh and background refreshes all end here.
type job[K comparable, V any] struct {
	cache   *Cache[K, V]
	read    *read[K, V]
	flights []*flight[K, V]

	single  bool         // it is for one key
	signal  wait.Signal  // one of its flights needs another look
	stalled atomic.Bool  // it has had to wait for its turn, so readers may take over its flights
	slow    atomic.Bool  // the store kept it waiting, and is not waited for twice
	spent   atomic.Int64 // the time.Duration that the store's last answer took

	head     time.Duration // spent on a call that was interrupted
	borrowed chan struct{} // what a loader's read holds a token of
	ownSlot  chan struct{} // stands for that token among the job's loads

	toLoad  []*flight[K, V]
	waiting []*flight[K, V] // for another instance's lease
	since   clock.Instant   // when that wait began
	askAt   clock.Instant   // when to ask again even without a message
	waited  time.Duration

	mu      sync.Mutex
	leased  []*flight[K, V]
	renewal *time.Timer

	// Room for a job of one key, which spares an L2 hit these allocations.
	first       flight[K, V]
	firstFlight [1]*flight[K, V]
	firstClaim  [1]*tier.Claim
}

func (c *Cache[K, V]) newJob(r *read[K, V], keys int) *job[K, V] {
	j := &job[K, V]{cache: c, read: r, single: keys == 1}
	j.flights = j.firstFlight[:0]
	return j
}

// start sets about landing every flight. It asks the store on the caller's
// goroutine, which is all that an L2 hit needs, unless cancel is closed meanwhile.
// If there is more to do, it returns a channel that closes when that is done.
func (j *job[K, V]) start(cancel <-chan struct{}) <-chan struct{} {
	c, asking := j.cache, j.flights
	if !c.enter() {
		j.fail(asking, c.errs.closed)
		j.repay()
		return nil
	}
	var interrupted []*flight[K, V]
	if len(asking) <= tier.MaxClaims {
		asking, interrupted = nil, j.acquire(asking, cancel)
		if len(interrupted)+len(j.toLoad)+len(j.waiting) == 0 {
			j.end()
			return nil
		}
	}
	done := make(chan struct{})
	go func() {
		growStack()
		defer close(done)
		defer j.end()
		j.acquire(interrupted, nil) // with the same tokens, so it gets any lease that was granted
		j.run(asking)
	}()
	return done
}

// run loads the keys that the job has leases for before it waits for any other,
// or two batches could each hold what the other wants.
func (j *job[K, V]) run(asking []*flight[K, V]) {
	for {
		if j.single {
			j.acquire(asking, nil)
			j.load(j.toLoad)
		} else {
			j.runBatch(asking)
		}
		if j.toLoad, asking = nil, j.await(); len(asking) == 0 {
			return
		}
	}
}

func (j *job[K, V]) end() {
	c := j.cache
	j.stopRenewing()
	if j.since != 0 {
		c.counters.leaseWait.observe(j.waited)
	}
	if j.slow.Load() && j.read.kind != confirming {
		c.confirmBehind(j.flights)
	}
	j.repay()
	c.leave()
}

// runBatch asks for a chunk of keys at a time, and starts each load once it is full.
func (j *job[K, V]) runBatch(asking []*flight[K, V]) {
	size := j.read.load.batchSize()
	var loads errgroup.Group
	loading := false
	if size == 1 {
		loads.SetLimit(j.cache.opts.MaxLoads)
	} else {
		loads.SetLimit(batchLoads)
	}
	dispatch := func(least int) {
		for len(j.toLoad) >= least {
			n := min(size, len(j.toLoad))
			group := j.toLoad[:n:n]
			j.toLoad = j.toLoad[n:]
			load := func() error {
				j.load(group)
				return nil // errors are in the flights
			}
			if loading = true; !loads.TryGo(load) {
				j.stall()
				loads.Go(load)
			}
		}
	}
	if len(asking) > tier.MaxClaims {
		j.stall()
	}
	for chunk := range slices.Chunk(asking, tier.MaxClaims) {
		j.acquire(j.prune(chunk), nil)
		dispatch(size)
	}
	if dispatch(1); loading && len(j.waiting) > 0 { // those are not looked at until the loads end
		j.stall()
	}
	_ = loads.Wait()
}

// stall lets the readers that wait for the job's flights take them over.
func (j *job[K, V]) stall() {
	if j.stalled.Swap(true) {
		return
	}
	for _, f := range j.flights {
		f.lock.Lock()
		f.tell()
		f.lock.Unlock()
	}
}

// prune lands the flights that no longer need their turn, and returns the rest.
func (j *job[K, V]) prune(flights []*flight[K, V]) []*flight[K, V] {
	c := j.cache
	if c.ctx.Err() != nil {
		j.fail(flights, c.errs.closed)
		return nil
	}
	unwanted := func(f *flight[K, V]) bool {
		return f.ceded() || !j.read.background() && f.lock.State.readers.Load() == 0
	}
	if !slices.ContainsFunc(flights, unwanted) {
		return flights
	}
	return j.abandon(flights, unwanted)
}

// abandon lands some of flights without an answer, and returns the rest.
func (j *job[K, V]) abandon(flights []*flight[K, V], which func(*flight[K, V]) bool) (rest []*flight[K, V]) {
	var abandoned []*flight[K, V]
	for _, f := range flights {
		if which(f) {
			abandoned = append(abandoned, f)
		} else {
			rest = append(rest, f)
		}
	}
	j.fail(abandoned, errAbandoned)
	return rest
}

// ask makes one call to the store, and returns how long it took.
func (j *job[K, V]) ask(call func() error) (time.Duration, error) {
	took, err := j.cache.timed(call)
	if errors.Is(err, tier.ErrSlow) {
		j.slow.Store(true)
	}
	return took, err
}

// acquire asks the store for each flight's entry or lease. It lands the flights
// that got an entry, and moves the rest to toLoad or waiting. If cancel is closed,
// it returns those that have yet to be asked for.
func (j *job[K, V]) acquire(asking []*flight[K, V], cancel <-chan struct{}) (interrupted []*flight[K, V]) {
	c, budget := j.cache, j.cache.timing.Call
	if j.read.kind == confirming {
		budget = c.timing.Write
	}
	spent := j.head
	for len(asking) > 0 {
		for _, f := range asking {
			f.woken.Store(false)
			f.claim.Status, f.claim.Basis = tier.Unavailable, c.view.Basis()
			f.claim.Entry, f.claim.Lease = tier.Entry{}, tier.Lease{}
		}
		if !j.slow.Load() {
			took, err := j.ask(func() error { return c.tier.Acquire(j.claimsOf(asking), budget-spent, cancel) })
			spent, j.head = spent+took, 0
			if j.spent.Store(int64(spent)); errors.Is(err, context.Canceled) { // of other errors, the claims tell
				j.head = spent
				return asking
			}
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
	return nil
}

// route acts on the store's answer. It returns false if f must ask again.
func (j *job[K, V]) route(f *flight[K, V]) bool {
	c, claim, kind := j.cache, &f.claim, j.read.kind
	if claim.Status == tier.Changed {
		return false
	}
	if claim.Status == tier.Hit {
		if f.entry = c.adopt(f.key, claim); f.entry == nil {
			return false
		}
		f.source = fromL2
		c.land(f, leaveEntry)
		return true
	}
	if claim.Entry.Version != 0 && c.opts.StaleIfError > 0 && kind == getting {
		if expired := c.adopt(f.key, claim); expired != nil {
			f.prior = expired
		}
	}

	switch {
	case f.role == glance && kind == getting: // join the refresh after all
		c.eachFlight(claim.Key, func(other *flight[K, V]) { other.cold = true })
		j.fail([]*flight[K, V]{f}, errAbandoned)
	case f.role == glance:
		c.land(f, leaveAlone)
	case claim.Status == tier.Busy && j.waitsFor(f):
		j.waiting = append(j.waiting, f)
	case kind == ahead && (claim.Status == tier.Busy || claim.Status == tier.Marked):
		j.fail([]*flight[K, V]{f}, errAbandoned) // nothing could be stored, and nobody waits
	default:
		if claim.Status == tier.Marked {
			c.voidSelf(f)
		}
		j.toLoad = append(j.toLoad, f)
	}
	return true
}

func (j *job[K, V]) claimsOf(flights []*flight[K, V]) []*tier.Claim {
	claims := j.firstClaim[:0]
	if len(flights) > 1 {
		claims = make([]*tier.Claim, 0, len(flights))
	}
	for _, f := range flights {
		claims = append(claims, &f.claim)
	}
	return claims
}

// growStack grows a new goroutine's stack while that is cheap. Left to grow as it
// went, with every frame to be moved, it took an eighth of a cold miss.
//
//go:noinline
func growStack() {
	var room [4 << 10]byte
	runtime.KeepAlive(&room)
}
