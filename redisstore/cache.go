package redisstore

import (
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"example.com/layercache/internal/clock"
	"example.com/layercache/internal/keycodec"
	"example.com/layercache/internal/tier"
)

// A cache is one layered.Cache's use of the store. It implements tier.Tier.
type cache struct {
	store  *Store
	cfg    tier.Config
	id     uint64 // tells this instance's messages from others'
	prefix string // of its Redis keys
	record string // the key of its record; no escaped key has "%r"

	// mu orders all writes to cfg.View. The callbacks of cfg run under it, so
	// it comes before any key's mutex. It is never held while Redis is awaited.
	mu sync.RWMutex
	mirror
	journal  journal
	backlog  backlog
	changed  chan struct{} // closed and replaced when a probe ends
	losses   atomic.Uint64 // of masters; changed with mu held
	received uint64
	gaps     uint64
}

func newCache(s *Store, cfg tier.Config) *cache {
	prefix := s.opts.Prefix + ":" + keycodec.Escape(cfg.Name) + ":"
	return &cache{
		store: s, cfg: cfg, id: rand.Uint64(), prefix: prefix, record: prefix + "%record",
		journal: newJournal(), backlog: newBacklog(), changed: make(chan struct{}),
	}
}

// awaitReady waits until Redis's answers can be judged: Redis is up, and a probe
// has settled every doubt about the mirror.
func (c *cache) awaitReady(wait time.Duration, cancel <-chan struct{}) error {
	var timeout <-chan time.Time
	for {
		c.mu.RLock()
		ready, changed := c.ready(clock.Now()), c.changed
		c.mu.RUnlock()
		if err := c.store.unavailable(); err != nil || ready {
			return err
		}
		if timeout == nil {
			timeout = time.After(wait)
		}
		c.store.prober.hurry()
		select {
		case <-changed:
		case <-cancel:
			return context.Canceled
		case <-timeout:
			return errSlow
		}
	}
}

// probeEnded wakes awaitReady.
func (c *cache) probeEnded() {
	c.mu.Lock()
	defer c.mu.Unlock()
	close(c.changed)
	c.changed = make(chan struct{})
}

// Timing implements tier.Tier.
func (c *cache) Timing() tier.Timing { return c.store.timing }

// Health implements tier.Tier.
func (c *cache) Health() tier.Health {
	c.mu.RLock()
	defer c.mu.RUnlock()
	up := c.store.unavailable() == nil && c.synced
	return tier.Health{
		Up: up, FeedUp: up && c.store.feed.up(),
		Gaps: c.gaps, Received: c.received, Pending: c.backlog.len(),
	}
}

// Close implements tier.Tier.
func (c *cache) Close() error {
	c.store.changeCaches(func(caches []*cache) []*cache {
		return slices.DeleteFunc(caches, func(other *cache) bool { return other == c })
	})
	if err := c.deliverBacklog(); err != nil {
		return fmt.Errorf("redisstore: cache %q: %d invalidations were not delivered: %w", c.cfg.Name, c.Health().Pending, err)
	}
	return nil
}
