package faulttest

import (
	"context"
	"errors"
	"math"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"time"

	"example.com/layercache/layered"
	"example.com/layercache/redisstore"
)

var errDatabase = errors.New("the database failed")

// An actor is one life of an instance in a checked run.
type actor struct {
	*run
	name    string
	store   *redisstore.Store
	cache   *layered.Cache[int, row]
	views   *layered.Cache[int, rowSet]
	pages   *layered.Cache[int, rowSet]
	closed  atomic.Bool
	writers chan struct{} // fewer than its workers, so that reads go on while writes hang

	mu          sync.Mutex
	floor       [ledgerKeys]int // that P2 sets
	undelivered []change        // that the cache may still be retrying
}

// An operation happens weight times in every sum of the weights.
type operation struct {
	name   string
	weight int
	write  bool
	do     func(*actor, *rand.Rand, event)
}

var operations = []operation{
	{"Get", 10500, false, (*actor).get},
	{"GetOrLoad", 2000, false, (*actor).getOrLoad},
	{"GetIfPresent", 1500, false, (*actor).getIfPresent},
	{"GetMany", 1000, false, (*actor).getMany},
	{"Get, soon cancelled", 300, false, (*actor).getInHaste},
	{"view", 1500, false, (*actor).getView},
	{"page", 1600, false, (*actor).getPage},
	{"pages", 300, false, (*actor).getPages},
	{"Refresh", 200, false, (*actor).refresh},
	{"Delete", 400, true, (*actor).delete},
	{"GetOrLoad, overtaken", 100, true, (*actor).overtake},
	{"Delete, then a page", 100, true, (*actor).buildOnOldCopy},
	{"Set", 250, true, (*actor).set},
	{"Update", 150, true, (*actor).update},
	{"InvalidateTags", 99, true, (*actor).invalidateTags},
	{"Clear", 1, true, (*actor).clear},
}

// pick returns a key of the wanted kind. A few keys are hot, so that reads race
// with writes. Most are cold, so that no later write hides a stale entry.
func pick(rng *rand.Rand, wanted func(key int) bool) int {
	for {
		if key := int(math.Pow(ledgerKeys, rng.Float64())); wanted(key) {
			return key
		}
	}
}

func pickSome(rng *rand.Rand, most int, wanted func(key int) bool) []int {
	keys := make([]int, 1+rng.IntN(most))
	for i := range keys {
		keys[i] = pick(rng, wanted)
	}
	return keys
}

// pickCold returns any key that suits Delete, all being equally likely.
func pickCold(rng *rand.Rand) int {
	key := rng.IntN(ledgerKeys)
	if settable(key) {
		key--
	}
	return key
}

func anyKey(int) bool          { return true }
func notSettable(key int) bool { return !settable(key) }

func (a *actor) loadMany(_ context.Context, keys []int) (rows map[int]row, err error) {
	if rand.IntN(1000) < 5+a.setup.profile.failures {
		err = errDatabase
	}
	rows = map[int]row{}
	for _, key := range keys {
		if version := a.ledger.load(a.name, key, err); !absent(key, version) {
			rows[key] = rowAt(key, version)
		}
	}
	a.dawdle()
	if err != nil {
		return nil, err
	}
	return rows, nil
}

// dawdle sometimes delays a loader after it has read, which is when writes
// overtake it.
func (a *actor) dawdle() {
	switch n := rand.IntN(4000); {
	case n == 0:
		time.Sleep(rand.N(2 * a.ledger.maxLag))
	case n < 200:
		time.Sleep(rand.N(3 * time.Millisecond))
	}
}

func (a *actor) load(ctx context.Context, key int) (row, error) {
	rows, err := a.loadMany(ctx, []int{key})
	if _, found := rows[key]; !found && err == nil {
		err = layered.ErrNotFound
	}
	return rows[key], err
}

func (a *actor) begin(what string) event {
	return event{began: a.ledger.now(), who: a.name, what: what}
}

func (a *actor) floors(key int) floors {
	a.mu.Lock()
	defer a.mu.Unlock()
	return floors{p2: a.floor[key], p3: a.ledger.settled(key)}
}

// read judges one read of key.
func (a *actor) read(e event, key int, get func() (row, error)) {
	f := a.floors(key)
	r, err := get()
	a.observe(e, key, f, r, err)
}

func (a *actor) observe(e event, key int, f floors, r row, err error) {
	switch {
	case err == nil:
		a.report(key, a.ledger.judge(e, key, f, &r))
		r.scribble()
	case errors.Is(err, layered.ErrNotFound):
		a.report(key, a.ledger.judge(e, key, f, nil))
	default:
		a.excuse(e, key, err, errDatabase)
	}
}

// excuse fails the run unless err is nil or one that the call may return.
func (a *actor) excuse(e event, key int, err error, allowed ...error) {
	for _, cause := range allowed {
		if errors.Is(err, cause) {
			return
		}
	}
	if err != nil && (!errors.Is(err, layered.ErrClosed) || !a.closed.Load()) {
		e.err = err
		a.report(key, errors.New("unexpected error: "+e.String()))
	}
}

func (a *actor) get(rng *rand.Rand, e event) {
	key := pick(rng, anyKey)
	a.read(e, key, func() (row, error) { return a.cache.Get(a.ctx, key) })
}

func (a *actor) getOrLoad(rng *rand.Rand, e event) {
	key := pick(rng, anyKey)
	a.read(e, key, func() (row, error) { return a.cache.GetOrLoad(a.ctx, key, a.load) })
}

func (a *actor) getInHaste(rng *rand.Rand, e event) {
	key := pick(rng, anyKey)
	ctx, cancel := context.WithTimeout(a.ctx, time.Duration(rng.IntN(500))*time.Microsecond)
	defer cancel()
	f := a.floors(key)
	if r, err := a.cache.Get(ctx, key); !errors.Is(err, context.DeadlineExceeded) {
		a.observe(e, key, f, r, err)
	}
}

func (a *actor) getIfPresent(rng *rand.Rand, e event) {
	key := pick(rng, anyKey)
	f := a.floors(key)
	if r, present, err := a.cache.GetIfPresent(a.ctx, key); present {
		a.observe(e, key, f, r, err)
	} else {
		a.excuse(e, key, err)
	}
}

func (a *actor) getMany(rng *rand.Rand, e event) { a.readAll(e, pickSome(rng, 6, anyKey)) }

// sweep reads every page and row, to find stale entries that the traffic would
// not read.
func (a *actor) sweep() {
	const batch = 256
	for i := range ledgerKeys / batch {
		a.readPages(a.begin("sweep of pages"), span(batch/rowsPerPage, i))
		a.readAll(a.begin("sweep"), span(batch, i))
	}
}

func (a *actor) readAll(e event, keys []int) {
	a.readSet(e, keys, func() (rowSet, error) { return a.cache.GetMany(a.ctx, keys) })
}

// readSet judges one read that returns the rows of several keys.
func (a *actor) readSet(e event, keys []int, get func() (rowSet, error)) {
	before := map[int]floors{}
	for _, key := range keys {
		before[key] = a.floors(key)
	}
	rows, err := get()
	for key, f := range before {
		a.observeIn(rows, e, key, f, err)
	}
}

func (a *actor) observeIn(rows rowSet, e event, key int, f floors, err error) {
	r, found := rows[key]
	if found {
		err = nil
	} else if err == nil {
		err = layered.ErrNotFound
	}
	a.observe(e, key, f, r, err)
}

func (a *actor) refresh(rng *rand.Rand, e event) {
	keys := pickSome(rng, 2, anyKey)
	a.excuse(e, keys[0], a.cache.Refresh(a.ctx, keys...), errDatabase, layered.ErrUnavailable)
}
