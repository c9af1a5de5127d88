package redisstore

import (
	"sync/atomic"
	"time"

	"example.com/layercache/internal/clock"
)

// maxDrift is how far two clocks are taken to run apart between two samples.
const maxDrift = 200 * time.Microsecond

// An offset is how far a server's clock is ahead of this process's, at the most.
// A deadline that is converted with it can therefore only come early.
type offset time.Duration

// offsetAt returns the offset that follows from a server's reading of now, taken after sent.
func offsetAt(now int64, sent clock.Instant) offset {
	return offset(micros(now) - time.Duration(sent))
}

// instant converts a time of the server.
func (o offset) instant(serverTime int64) clock.Instant {
	return clock.Instant(micros(serverTime) - time.Duration(o))
}

// serverTime is the inverse of instant.
func (o offset) serverTime(at clock.Instant) int64 {
	return (time.Duration(at) + time.Duration(o)).Microseconds()
}

// A serverClock follows one server's offset, for plain reads, which bring no time.
type serverClock struct {
	known  atomic.Bool
	offset atomic.Int64
}

func (c *serverClock) get() offset { return offset(c.offset.Load()) }

// sample takes a reading of the server's clock. A slow round trip gives a loose
// bound, so the last one stays for as long as the readings agree with it.
func (c *serverClock) sample(now int64, r *result) {
	upper, lower := offsetAt(now, r.sent), offsetAt(now, r.received)
	if previous := c.get() + offset(maxDrift); c.known.Load() && previous >= lower {
		upper = min(upper, previous)
	}
	c.offset.Store(int64(upper))
	c.known.Store(true)
}
