package localcache

import (
	"slices"
	"sync"
	"sync/atomic"
)

const (
	// The shares are balanced each time that this part of the budget has been written.
	// Writers that get overdueRounds ahead of the balancing wait for it.
	balancesPerBudget, overdueRounds = 128, 4
	// redealt is the part of a full budget that one balancing takes from all caches and deals out again.
	redealt = 1.0 / 512
	// quietRounds is how many balancings without a claim show that the caches with the memory are idle.
	quietRounds = 32
	// fullAt is the part of a budget that is taken when it counts as full.
	fullAt = 31.0 / 32
	// evenShareKept is the part of an even share that a cache can always have.
	evenShareKept = 1.0 / 8
	// unusedKept is the part of its unused share that a cache with room to spare keeps at a balancing.
	unusedKept = 15.0 / 16
)

// A Budget is memory that caches share. While there is room, any of them may use it.
// Once it is full, it moves to the caches in which a byte saves the most misses, judged
// by how often the keys that they have dropped come back. Writers do this work.
// A Budget is safe for concurrent use.
type Budget struct {
	bytes   int64
	written atomic.Int64 // since the last balancing

	mu     sync.Mutex // taken before a cache's locks
	shares []*share
	quiet  int // balancings of a full budget since the last claim
}

// A share is one cache's part of a budget. Budget.mu guards it.
type share struct {
	cache   sharer
	bytes   float64
	claim   float64 // about how many misses twice the bytes would have saved since the last balancing
	starved bool    // it has dropped entries since then, with less than an even share
}

// A sharer is a cache of any type.
type sharer interface {
	// usage returns the bytes that it holds, and what its losses have shown since the last call.
	usage() (bytes int64, _ pressure)
	resize(maxBytes int64)
}

// NewBudget returns a budget of maxBytes. Its caches together may overrun that by a tenth or so.
func NewBudget(maxBytes int64) (*Budget, error) {
	if err := checkSize(maxBytes); err != nil {
		return nil, err
	}
	return &Budget{bytes: maxBytes}, nil
}

// NewIn returns an empty cache that takes its memory from b. Call Close when done with it.
func NewIn[K comparable, V any](b *Budget) *Cache[K, V] {
	c := newCache[K, V](b.bytes)
	c.budget, c.losses = b, new(losses)
	b.mu.Lock()
	defer b.mu.Unlock()
	b.shares = append(b.shares, &share{cache: c})
	b.balance()
	return c
}

// leave gives the memory of a cache that is closing to the others.
func (b *Budget) leave(c sharer) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.shares = slices.DeleteFunc(b.shares, func(s *share) bool { return s.cache == c })
}

// wrote follows a write of so many bytes, and balances the shares if that is due.
func (b *Budget) wrote(bytes int64) {
	round := b.bytes / balancesPerBudget
	switch written := b.written.Add(min(bytes, b.bytes)); {
	case written > overdueRounds*round:
		b.mu.Lock()
	case written <= round || !b.mu.TryLock():
		return
	}
	defer b.mu.Unlock()
	if b.written.Load() > round {
		b.balance()
	}
}

// balance gives each cache a new limit. b.mu is held.
func (b *Budget) balance() {
	b.written.Store(0)
	total := float64(b.bytes)
	least := total * evenShareKept / float64(len(b.shares))
	var taken, claims, starved float64
	for _, s := range b.shares {
		used, p := s.cache.usage()
		unused := max(s.bytes-float64(used), 0)
		if !p.dropped { // a cache takes a while to fill what it is given, so that only fades
			unused *= unusedKept
		}
		s.bytes = float64(used) + unused
		s.claim = p.returnsPerByte * max(s.bytes, least)
		if s.starved = p.dropped && s.bytes < total/float64(len(b.shares)); s.starved {
			starved++
		}
		taken, claims = taken+s.bytes, claims+s.claim
	}

	// Every cache may use all that is free, since the next balancing comes before much of it can be.
	free := total - taken
	if taken > total*fullAt {
		b.redeal(claims, starved, least)
		free = 0
	}
	for _, s := range b.shares {
		s.cache.resize(max(int64(max(s.bytes, least)+free), 1))
	}
}

// redeal adds to each share by its claim, and then scales what the shares have beyond
// least so that they fit. In time each is in proportion to its claim, and one more byte
// then saves as many misses in one cache as in any other.
//
// A loop over far more keys than a cache holds makes no claim. So when no cache has had one
// for quietRounds, those that are starved gain instead, from any that are idle.
func (b *Budget) redeal(claims, starved, least float64) {
	total := float64(b.bytes)
	if b.quiet++; claims > 0 {
		b.quiet = 0
	}
	var kept, beyond float64
	for _, s := range b.shares {
		if s.claim > 0 {
			s.bytes += total * redealt * s.claim / claims
		} else if s.starved && b.quiet > quietRounds {
			s.bytes += total * redealt / starved
		}
		kept, beyond = kept+min(s.bytes, least), beyond+max(s.bytes-least, 0)
	}
	for _, s := range b.shares {
		if s.bytes > least {
			s.bytes = least + (s.bytes-least)*(total-kept)/beyond
		}
	}
}

func (c *Cache[K, V]) usage() (int64, pressure) {
	c.mu.Lock()
	defer c.mu.Unlock()
	p := c.losses.pressure
	c.losses.pressure = pressure{}
	return c.stats.Bytes, p
}

func (c *Cache[K, V]) resize(maxBytes int64) {
	c.mu.Lock()
	c.history.rescale(c.maxBytes, maxBytes)
	c.maxBytes = maxBytes
	c.unlockAndSettle(nil)
}
