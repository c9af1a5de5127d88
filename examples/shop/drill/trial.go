package drill

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"example.com/layercache/examples/shop/app"
)

const (
	// window is the span over which the peak query rate is taken.
	window = 50 * time.Millisecond

	// pace is the time between requests of steady traffic: 2,000 a second.
	pace = 500 * time.Microsecond
)

// Figures are what one fleet did in one drill.
type Figures struct {
	Requests int           `json:"requests"`
	Queries  int           `json:"queries"` // for the drill's keys, counted at the database
	Peak     int           `json:"peak"`    // queries a second, in the busiest window
	P99      time.Duration `json:"p99"`
	Stale    int           `json:"stale"` // reads that disagreed with the database after a write

	failure  error         // the first wrong answer or unexpected error
	elapsed  time.Duration // from when the queries were first counted
	pause    time.Duration // the longest that Redis or this process stood still
	timeouts uint64        // calls to Redis that took longer than CallTimeout, or failed
}

// A trial is one drill on one fleet.
type trial struct {
	*fleet
	ctx context.Context
	ids []int64 // of the shops that were added for this trial

	// Fixed by watch.
	ours  func(key any) bool
	delay func() // if set, replaces queryTime for the drill's keys
	began time.Time

	mu        sync.Mutex
	queries   []time.Time
	latencies []time.Duration
	stale     int
	failure   error
}

// watch starts counting the queries for keys, and so leaves out other traffic.
func watch[K comparable](t *trial, keys ...K) {
	set := make(map[any]bool, len(keys))
	for _, key := range keys {
		set[key] = true
	}
	t.ours, t.began = func(key any) bool { return set[key] }, time.Now()
	t.db.trial.Store(t)
}

// count records a query, if it is for one of the drill's keys.
func (t *trial) count(key any) bool {
	if !t.ours(key) {
		return false
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	t.queries = append(t.queries, time.Now())
	return true
}

// A read is the i-th request of a drill.
type read func(r replica, i int) error

// request times one read. Requests go to the replicas in turn.
func (t *trial) request(i int, do read) {
	began := time.Now()
	err := do(t.replicas[i%replicas], i)
	took := time.Since(began)
	t.mu.Lock()
	defer t.mu.Unlock()
	t.latencies = append(t.latencies, took)
	if t.failure == nil {
		t.failure = err
	}
}

// burst has callers, released together, make n requests as fast as they can.
func (t *trial) burst(callers, n int, do read) {
	start := make(chan struct{})
	var running sync.WaitGroup
	for caller := range callers {
		running.Go(func() {
			<-start
			for i := caller; i < n && t.ctx.Err() == nil; i += callers {
				t.request(i, do)
			}
		})
	}
	close(start)
	running.Wait()
}

// steady makes requests at a fixed pace for d, however long earlier ones take.
func (t *trial) steady(d time.Duration, do read) {
	var running sync.WaitGroup
	began := time.Now()
	for i := 0; i < int(d/pace) && t.ctx.Err() == nil; i++ {
		time.Sleep(time.Until(began.Add(time.Duration(i) * pace)))
		running.Go(func() { t.request(i, do) })
	}
	running.Wait()
}

// shops reads ids in turn, and expects each to exist.
func (t *trial) shops(ids ...int64) read {
	return func(r replica, i int) error {
		id := ids[i%len(ids)]
		shop, err := r.Shop(t.ctx, id)
		if err == nil && shop.ID != id {
			return fmt.Errorf("asked for shop %d and got %+v", id, shop)
		}
		return err
	}
}

// absent turns the result of a read that should find nothing into its failure.
func absent[V any](value V, err error) error {
	switch {
	case err == nil:
		return fmt.Errorf("got %+v for a key that does not exist", value)
	case errors.Is(err, sql.ErrNoRows):
		return nil
	}
	return err
}

// shop reads one shop from the cache of shops.
func (t *trial) shop(id int64) func(replica) (app.Shop, error) {
	return func(r replica) (app.Shop, error) { return r.Shop(t.ctx, id) }
}

// compare reads a shop n times, and counts the answers that the database contradicts.
func (t *trial) compare(id int64, n int, get func(replica) (app.Shop, error)) error {
	want, err := app.Repository{DB: t.db.DB}.Shop(t.ctx, id)
	if err != nil {
		return err
	}
	t.burst(1, n, func(r replica, _ int) error {
		got, err := get(r)
		if err == nil && got != want {
			t.stale++
		}
		return err
	})
	return nil
}

func (t *trial) figures() Figures {
	t.db.trial.Store(nil)
	t.mu.Lock()
	defer t.mu.Unlock()
	f := Figures{Requests: len(t.latencies), Queries: len(t.queries), Stale: t.stale, failure: t.failure, elapsed: time.Since(t.began)}
	if slices.Sort(t.latencies); f.Requests > 0 {
		f.P99 = t.latencies[f.Requests*99/100]
	}
	first := 0
	for last, at := range t.queries {
		for at.Sub(t.queries[first]) >= window {
			first++
		}
		f.Peak = max(f.Peak, (last-first+1)*int(time.Second/window))
	}
	return f
}
