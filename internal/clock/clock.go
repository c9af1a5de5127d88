// Package clock reads the monotonic clock as one integer.
package clock

import (
	"math"
	"time"
)

// An Instant is a point on this process's monotonic clock. Zero is long past.
type Instant int64

// Never is later than every other Instant.
const Never Instant = math.MaxInt64

// origin lies before 2000, where testing/synctest starts its clock, so that
// instants are positive there too.
var origin = time.Now().Add(time.Until(time.Unix(0, 0)))

// Now returns the current instant.
func Now() Instant { return Instant(time.Since(origin)) }

// Add returns i+d, or Never if that overflows.
func (i Instant) Add(d time.Duration) Instant {
	if d > 0 && i > Never-Instant(d) {
		return Never
	}
	return i + Instant(d)
}

// Sub returns the time from j to i.
func (i Instant) Sub(j Instant) time.Duration { return time.Duration(i - j) }
