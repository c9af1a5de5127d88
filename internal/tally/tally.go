// Package tally is a counter that cores can bump without contending.
package tally

import (
	"sync/atomic"
	"unsafe"
)

// stripeBits gives 64 stripes, so two running goroutines rarely share one.
const stripeBits = 6

// A Counter counts exactly. The zero Counter is 0.
type Counter struct {
	stripes [1 << stripeBits]struct {
		_ [56]byte // one stripe per cache line
		n atomic.Uint64
	}
}

// Inc adds one, to a stripe picked by where the goroutine's stack lies.
func (c *Counter) Inc() {
	var here byte
	page := uint64(uintptr(unsafe.Pointer(&here))) >> 11
	c.stripes[page*0x9e3779b97f4a7c15>>(64-stripeBits)].n.Add(1)
}

// Load returns the count.
func (c *Counter) Load() (sum uint64) {
	for i := range c.stripes {
		sum += c.stripes[i].n.Load()
	}
	return sum
}
