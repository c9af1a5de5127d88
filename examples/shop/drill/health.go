package drill

import (
	"context"
	"errors"
	"fmt"
	"time"

	"example.com/layercache/layered"
)

// patience bounds every wait for something that should take a moment.
const patience = 30 * time.Second

// ErrSwitchedOff means that a drill did not run, since a cache that is off promises nothing about load.
var ErrSwitchedOff = errors.New("switched off: switch it on in the admin page first")

// prepare gives the trial a healthy fleet and shops of its own, so that its verdict
// owes nothing to an earlier drill or to what a user has read.
func (t *trial) prepare(d Drill) error {
	for i, a := range t.apps {
		for _, cache := range a.Group.Caches() {
			if s := cache.Stats(); s.Disabled {
				return fmt.Errorf("cache %q of replica %d is %w", s.Name, i+1, ErrSwitchedOff)
			}
		}
	}
	if err := t.awaitRedis(); err != nil {
		return err
	}
	if d.shops > 0 {
		if err := t.openShops(d.shops, d.onSale); err != nil {
			return err
		}
	}
	return t.awaitLog()
}

// openShops replaces the last trial's shops with n new ones.
func (t *trial) openShops(n int, onSale bool) (err error) {
	if err := t.db.removeShops(t.ctx); err != nil {
		return err
	}
	if t.ids, err = t.db.addShops(t.ctx, n, onSale); err != nil || t.apps == nil {
		return err
	}
	return t.apps[0].Shops.Delete(t.ctx, t.ids...) // tells the Bloom filters
}

// awaitRedis waits until every replica can use Redis and owes it nothing.
func (t *trial) awaitRedis() error {
	// After failed dials, a go-redis client refuses calls for up to a second.
	for _, client := range t.clients {
		if err := t.poll("Redis to answer", func() bool { return client.Ping(t.ctx).Err() == nil }); err != nil {
			return err
		}
	}
	return t.await("the replicas to use Redis", func(s layered.Stats) bool {
		return s.Store.FeedUp && s.Store.Behind < maxLag/2 && s.Invalidations.Pending == 0
	})
}

// awaitLog waits until every replica has applied all invalidations made so far.
func (t *trial) awaitLog() error {
	began := time.Now()
	return t.await("the replicas to hear", func(s layered.Stats) bool { return s.Store.Behind < time.Since(began) })
}

// await waits until every replica's shop cache is in some state.
func (t *trial) await(what string, reached func(layered.Stats) bool) error {
	for _, a := range t.apps {
		if err := t.poll(what, func() bool { return reached(a.Shops.Stats()) }); err != nil {
			return err
		}
	}
	return nil
}

func (t *trial) poll(what string, done func() bool) error {
	ctx, cancel := context.WithTimeout(t.ctx, patience)
	defer cancel()
	for !done() {
		if !sleep(ctx, 5*time.Millisecond) {
			return fmt.Errorf("waiting for %s: %w", what, ctx.Err())
		}
	}
	return nil
}

// timeouts counts the fleet's calls to Redis that have timed out or failed.
func (f *fleet) timeouts() (n uint64) {
	for _, a := range f.apps {
		for _, cache := range a.Group.Caches() {
			n += cache.Stats().Store.Errors
		}
	}
	return n
}
