package faulttest

import (
	"context"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"example.com/layercache/internal/redistest"
	"example.com/layercache/layered"
	"example.com/layercache/redisstore"
)

const (
	instances          = 3
	workersPerInstance = 8
)

// A run is seeded random traffic on several instances, of which a ledger judges
// every read. The seed fixes each worker's choices, but not how they interleave.
type run struct {
	t      *testing.T
	ctx    context.Context
	setup  setup
	ledger *ledger
	actors [instances]atomic.Pointer[actor]
	lives  int
	tally  tally // of the actors that have stopped

	workers                   sync.WaitGroup
	stopping, broken          atomic.Bool
	ops, writes, failedWrites atomic.Int64
}

type setup struct {
	seed    uint64
	client  func(instance int) redis.UniversalClient
	store   redisstore.Options
	profile profile
	pause   time.Duration // after each operation
}

// A tally says what runs did, to show that they were not idle or all of a kind.
type tally struct {
	ops, writes, failedWrites, faults      int64
	l1, l2, loaded, stale, derived, fenced uint64
}

func startRun(t *testing.T, s setup) *run {
	t.Helper()
	r := &run{t: t, ctx: context.Background(), setup: s, ledger: &ledger{start: time.Now(), maxLag: s.store.MaxLag}}
	t.Cleanup(func() {
		r.stopping.Store(true)
		for i := range instances {
			r.stop(r.actors[i].Load())
		}
		r.workers.Wait()
	})
	for i := range instances {
		r.restart(i)
	}
	for w := range instances * workersPerInstance {
		r.workers.Go(func() { r.work(w%instances, rand.New(rand.NewPCG(s.seed, uint64(w)))) })
	}
	return r
}

// restart replaces an instance, under traffic, by a new one with an empty L1.
func (r *run) restart(instance int) {
	r.t.Helper()
	r.lives++
	a := &actor{run: r, name: fmt.Sprintf("instance%d.%d", instance, r.lives), writers: make(chan struct{}, workersPerInstance/2)}
	for key := range a.floor {
		a.floor[key] = r.ledger.acknowledged(key)
	}
	r.ledger.noteFault("start " + a.name)

	store, p := r.setup.store, r.setup.profile
	store.Logger = slog.New(slog.NewTextHandler(a, &slog.HandlerOptions{Level: slog.LevelWarn}))
	var err error
	a.store, err = redisstore.New(r.setup.client(instance), store)
	must(r.t, err)

	rows := optionsFor[row](p, cacheName, a.store)
	rows.Load, rows.LoadMany, rows.BatchWindow = a.load, a.loadMany, p.batchWindow
	rows.Tags = func(key int, _ row) []string { return []string{groupTag(key)} }
	a.cache, err = layered.New(rows)
	must(r.t, err)

	views := optionsFor[rowSet](p, "views", a.store)
	views.Load = a.loadView
	a.views, err = layered.New(views)
	must(r.t, err)

	pages := optionsFor[rowSet](p, "pages", a.store)
	pages.LoadMany, pages.BatchWindow = a.loadPages, p.batchWindow
	if p.localPages {
		pages.Store = nil
	}
	a.pages, err = layered.New(pages)
	must(r.t, err)
	r.stop(r.actors[instance].Swap(a))
}

// Write adds a line of the actor's store's log to the history.
func (a *actor) Write(line []byte) (int, error) {
	_, message, _ := strings.Cut(string(line), "msg=")
	a.ledger.noteFault(a.name + " logs " + strings.TrimSpace(message))
	return len(line), nil
}

func (r *run) stop(a *actor) {
	if a == nil || a.closed.Swap(true) {
		return
	}
	rows, pages := a.cache.Stats(), a.pages.Stats().Reads
	r.tally.add(tally{
		l1: rows.Reads.L1, l2: rows.Reads.L2, loaded: rows.Reads.Loaded, stale: rows.Reads.Stale,
		derived: pages.L1 + pages.L2, fenced: rows.Loads.Fenced,
	})
	_ = a.pages.Close()
	_ = a.views.Close()
	_ = a.cache.Close() // what it could not deliver is never acknowledged
	_ = a.store.Close()
}

func (r *run) work(instance int, rng *rand.Rand) {
	var deck []*operation
	for i, op := range operations {
		for range op.weight {
			deck = append(deck, &operations[i])
		}
	}
	for ; !r.stopping.Load() && !r.broken.Load(); time.Sleep(r.setup.pause) {
		a, op := r.actors[instance].Load(), deck[rng.IntN(len(deck))]
		if op.write {
			select {
			case a.writers <- struct{}{}:
				r.writes.Add(1)
			default: // wait, or a cut-off instance would run up the count with reads alone
				time.Sleep(5 * time.Millisecond)
				continue
			}
		}
		op.do(a, rng, a.begin(op.name))
		if op.write {
			<-a.writers
		}
		r.ops.Add(1)
	}
}

// report fails the test with the first violation.
func (r *run) report(key int, violation error) {
	if violation != nil && !r.broken.Swap(true) {
		r.t.Errorf("seed %d, key %d: %v\nhistory, with times in seconds:\n%s", r.setup.seed, key, violation, r.ledger.history(key))
	}
}

// proceed waits until the workers have done n more operations.
func (r *run) proceed(n int64) {
	r.t.Helper()
	n += r.ops.Load()
	redistest.Await(r.t, "traffic", func() bool { return r.ops.Load() >= n || r.broken.Load() })
}

// awaitRecovery waits until every instance is in touch with Redis.
func (r *run) awaitRecovery() {
	r.t.Helper()
	for i := range instances {
		redistest.Await(r.t, "an instance to recover", func() bool {
			s := r.actors[i].Load().cache.Stats()
			return s.Store.Up && s.Store.FeedUp && s.Invalidations.Pending == 0
		})
	}
}

// finish ends the traffic, lets it settle, and then sweeps every instance.
func (r *run) finish() tally {
	r.t.Helper()
	r.stopping.Store(true)
	r.workers.Wait()
	if r.broken.Load() {
		r.t.FailNow()
	}
	r.awaitRecovery()
	for i := range instances {
		r.ledger.acknowledge(r.actors[i].Load().undelivered)
	}
	time.Sleep(r.ledger.maxLag)
	r.restart(0) // the others remember enough to refuse some stale entries, and replace them
	for i := range instances {
		r.actors[i].Load().sweep()
		r.stop(r.actors[i].Load())
	}
	r.tally.add(tally{ops: r.ops.Load(), writes: r.writes.Load(), failedWrites: r.failedWrites.Load()})
	if t := r.tally; t.l1 == 0 || t.l2 == 0 || t.derived == 0 || t.writes == t.failedWrites {
		r.t.Errorf("the run proves little: %v", t)
	}
	return r.tally
}

func (t *tally) add(u tally) {
	*t = tally{
		t.ops + u.ops, t.writes + u.writes, t.failedWrites + u.failedWrites, t.faults + u.faults,
		t.l1 + u.l1, t.l2 + u.l2, t.loaded + u.loaded, t.stale + u.stale, t.derived + u.derived, t.fenced + u.fenced,
	}
}

func (t tally) String() string {
	return fmt.Sprintf("%d operations, %d faults; %d writes, of which %d failed; "+
		"rows: %d from L1, %d from L2, %d loaded, %d stale; %d pages from a cache; %d fills fenced",
		t.ops, t.faults, t.writes, t.failedWrites, t.l1, t.l2, t.loaded, t.stale, t.derived, t.fenced)
}
