// Package tally counts reads at no cost to speak of: how many, with a counter that cores
// can bump without contending, and of which keys.
package tally

import (
	"sync/atomic"
	"unsafe"
)

// stripeBits gives 64 stripes, so two running goroutines rarely share one.
const stripeBits = 6

// golden is 2⁶⁴ divided by the golden ratio. Multiplying by it spreads nearby numbers evenly.
const golden = 0x9e3779b97f4a7c15

// A Counter counts exactly. The zero Counter is 0.
type Counter struct {
	stripes [1 << stripeBits]struct {
		_ [56]byte // one stripe per cache line
		n atomic.Uint64
	}
}

// Inc adds one, to a stripe picked by where the goroutine's stack lies. It returns that stripe's count.
func (c *Counter) Inc() uint64 {
	var here byte
	page := uint64(uintptr(unsafe.Pointer(&here))) >> 11
	return c.stripes[page*golden>>(64-stripeBits)].n.Add(1)
}

// Load returns the count.
func (c *Counter) Load() (sum uint64) {
	for i := range c.stripes {
		sum += c.stripes[i].n.Load()
	}
	return sum
}
