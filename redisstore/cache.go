package redisstore

import (
	"fmt"
	"sync/atomic"

	"example.com/layercache/internal/clock"
	"example.com/layercache/internal/coherence"
	"example.com/layercache/internal/tier"
)

// A cache is one layered.Cache's use of the store. It implements tier.Tier.
type cache struct {
	store  *Store
	cfg    tier.Config
	watch  *coherence.Watch
	prefix string // of its entries' keys

	imported   atomic.Pointer[former] // see upgrade.go
	former     atomic.Pointer[former] // the same, once the old hash is dealt with; the cache can then be read
	entryBytes atomic.Int64           // a moving guess at the size of an entry
	wrote      atomic.Bool
	stamping   atomic.Int64 // the epoch in which it has had its keys' stamps kept
}

// Invalidate implements tier.Tier.
func (c *cache) Invalidate(inv coherence.Invalidation) error {
	if !c.wrote.Load() {
		c.wrote.Store(true)
	}
	return c.store.upgrade.afterWrite(c.store.write(inv))
}

// Timing implements tier.Tier.
func (c *cache) Timing() tier.Timing {
	timing := c.store.timing
	if c.store.log.failure() != nil {
		timing.Lag = c.store.opts.OutageLag
	}
	return timing
}

// Health implements tier.Tier.
func (c *cache) Health() tier.Health {
	s := c.store
	up := s.unreadable() == nil && c.former.Load() != nil && s.view.Epoch() != 0 && s.shards.up()
	return tier.Health{
		Up: up, FeedUp: up && s.feed.up(),
		Behind: clock.Now().Sub(clock.Instant(s.prover.proven.Load())),
		Gaps:   s.view.Gaps(), Pending: s.view.Pending(c.cfg.Name) + s.janitor.owed(),
	}
}

// Close implements tier.Tier.
func (c *cache) Close() error {
	defer c.store.removeCache(c)
	if c.store.view.Pending(c.cfg.Name) == 0 {
		c.store.upgrade.beforeClose(c)
	}
	pending := func() int { return c.store.view.Pending(c.cfg.Name) }
	if err := c.store.janitor.lastAttempt(pending); err != nil {
		return fmt.Errorf("redisstore: cache %q: %w", c.cfg.Name, err)
	}
	return nil
}
