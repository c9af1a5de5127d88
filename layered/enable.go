package layered

import (
	"sync"
	"sync/atomic"

	"example.com/layercache/internal/clock"
)

// A power is the state of a cache's switch, and of its group's.
type power struct {
	off     atomic.Bool  // either switch is off
	onSince atomic.Int64 // the clock.Instant at which off was last cleared, or 0

	mu                 sync.Mutex // is held while the cache changes over
	cacheOff, groupOff bool
}

// SetEnabled switches the cache off or on, on this instance alone. While it or its
// [Group] is off, reads use neither tier nor the Bloom filter. They call the loader, still
// collapsed and within MaxLoads, and keep nothing. Writes still invalidate everywhere,
// and Set and Refresh act as Delete. An entry of another cache that is built from such
// a read lasts for MaxLag at most.
//
// Once it is on again it takes no entry whose load began before then. So even a
// write that forgot to invalidate, and was seen meanwhile, does not seem undone.
func (c *Cache[K, V]) SetEnabled(enabled bool) { c.flip(&c.power.cacheOff, enabled) }

// Enabled reports whether both the cache and its group are switched on.
func (c *Cache[K, V]) Enabled() bool { return !c.power.off.Load() }

func (c *Cache[K, V]) setGroupEnabled(enabled bool) { c.flip(&c.power.groupOff, enabled) }

// flip sets one of the two switches.
func (c *Cache[K, V]) flip(switchedOff *bool, enabled bool) {
	p := &c.power
	p.mu.Lock()
	defer p.mu.Unlock()
	*switchedOff = !enabled
	switch off := p.cacheOff || p.groupOff; {
	case off == p.off.Load():
	case off:
		// No flight puts anything in L1 from here on, so a hit need not look at the switch.
		p.off.Store(true)
		c.flights.Each(c.voidAll)
		c.local.DeleteFunc(func(K, *entry[V]) bool { return true })
		c.opts.Logger.Warn("layered: the cache is switched off on this instance")
	default:
		p.onSince.Store(int64(clock.Now()))
		c.bloom.rebuild()
		p.off.Store(false)
		c.opts.Logger.Info("layered: the cache is switched on again on this instance")
	}
}

// predates reports whether an entry whose load began then is from before the cache was last switched on.
func (p *power) predates(began clock.Instant) bool {
	since := clock.Instant(p.onSince.Load())
	return since != 0 && began < since
}
