// Package bloom is a Bloom filter over 64-bit hashes that can be read and added
// to at once, without a lock.
package bloom

import (
	"math"
	"math/bits"
	"sync/atomic"
)

// A Filter never denies a hash that was added to it.
type Filter struct {
	words  []atomic.Uint64
	probes int
}

// New returns a filter that, holding n hashes, admits others at this rate.
func New(n int, falsePositive float64) *Filter {
	perKey := -math.Log(falsePositive) / (math.Ln2 * math.Ln2)
	return &Filter{
		words:  make([]atomic.Uint64, int(perKey*float64(n))/64+1),
		probes: max(1, int(math.Round(perKey*math.Ln2))),
	}
}

// Add adds hash.
func (f *Filter) Add(hash uint64) {
	for range f.probes {
		word, bit := f.next(&hash)
		word.Or(bit)
	}
}

// Has reports whether hash may have been added.
func (f *Filter) Has(hash uint64) bool {
	for range f.probes {
		if word, bit := f.next(&hash); word.Load()&bit == 0 {
			return false
		}
	}
	return true
}

// next steps a linear congruential generator, and takes a position from its high bits.
func (f *Filter) next(state *uint64) (*atomic.Uint64, uint64) {
	*state = *state*6364136223846793005 + 1442695040888963407
	word, rest := bits.Mul64(*state, uint64(len(f.words)))
	return &f.words[word], 1 << (rest >> 58)
}
