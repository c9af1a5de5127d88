package tally

import (
	"cmp"
	"hash/maphash"
	"math"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"example.com/layercache/internal/clock"
)

const (
	// A key can be in one set, which has so many places.
	sets, places = 64, 8

	// A Top takes one use in stride. That doubles, up to maxStride, whenever it has
	// taken samplesPerWindow within a window.
	samplesPerWindow, window = 1024, time.Second
	maxStride                = 1 << 13

	// halfLife is how soon a use counts half.
	halfLife = 10 * time.Second
)

// A Top finds the most used keys, from a sample of the uses. It takes fixed memory and
// does not allocate. It is safe for concurrent use, and the zero Top is empty.
type Top[K comparable] struct {
	spared atomic.Uint64 // of all 64-bit numbers, how many are not sampled

	_ [56]byte // keeps samplers off the cache line that every use reads

	mu      sync.Mutex
	strides uint // the stride is 2 to this power
	samples int  // since began
	began   clock.Instant
	sets    [sets][places]place[K]
}

type place[K comparable] struct {
	key  K
	uses float64
}

var seed = maphash.MakeSeed()

// Wants reports whether to pass a use to Sample. n is a count that goes up with each use.
// Multiples of the golden ratio fall evenly, also for a key that comes at regular intervals.
func (t *Top[K]) Wants(n uint64) bool { return n*golden >= t.spared.Load() }

// Sample counts a use of key, and those that were passed over for it. It never waits.
func (t *Top[K]) Sample(key K) {
	if !t.mu.TryLock() {
		return
	}
	defer t.mu.Unlock()
	weight := float64(uint(1) << t.strides)
	t.samples++
	t.age(clock.Now())

	// A newcomer first wears down the set's least used key, so strays displace only each other.
	set := &t.sets[maphash.Comparable(seed, key)%sets]
	least := &set[0]
	for i := range set {
		if p := &set[i]; p.key == key && p.uses > 0 {
			p.uses += weight
			return
		} else if p.uses < least.uses {
			least = p
		}
	}
	if least.uses -= weight; least.uses <= 0 {
		*least = place[K]{key, weight}
	}
}

// age ends the window if it is full or over: it fades the counts, and fits the stride to the traffic.
func (t *Top[K]) age(now clock.Instant) {
	took := now.Sub(t.began)
	switch {
	case t.samples >= samplesPerWindow && 1<<t.strides < maxStride:
		t.strides++
	case took < window:
		return
	default:
		perWindow := float64(t.samples<<t.strides) * float64(window) / float64(took)
		t.strides = min(uint(math.Log2(max(2*perWindow/samplesPerWindow, 1))), t.strides)
	}
	t.samples, t.began = 0, now
	t.spared.Store(math.MaxUint64 - math.MaxUint64>>t.strides)

	fade := math.Exp2(-float64(took) / float64(halfLife))
	for i := range t.sets {
		for j := range t.sets[i] {
			p := &t.sets[i][j]
			if p.uses *= fade; p.uses < 1.0/64 {
				*p = place[K]{}
			}
		}
	}
}

// Keys returns up to n keys, the most used first.
func (t *Top[K]) Keys(n int) []K {
	t.mu.Lock()
	t.age(clock.Now())
	var used []place[K]
	for i := range t.sets {
		used = append(used, t.sets[i][:]...)
	}
	t.mu.Unlock()

	slices.SortFunc(used, func(a, b place[K]) int { return cmp.Compare(b.uses, a.uses) })
	var keys []K
	for _, p := range used {
		if len(keys) < n && p.uses > 0 {
			keys = append(keys, p.key)
		}
	}
	return keys
}
