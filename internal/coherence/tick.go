package coherence

import (
	"math"
	"sync/atomic"
)

// A Tick is a place in the order of this process's loads and invalidations. All
// views share the order, so that an entry can depend on several.
type Tick uint64

// always is later than every tick. A tag that is invalidated at always is marked.
const always Tick = math.MaxUint64

var ticks atomic.Uint64

// Now returns the latest tick.
func Now() Tick { return Tick(ticks.Load()) }

// Next returns a tick that is later than all before it.
func Next() Tick { return Tick(ticks.Add(1)) }

// A Moment is what an instance knew when a load began.
type Moment struct {
	Position int64 // the log was applied up to here
	Tick     Tick
}
