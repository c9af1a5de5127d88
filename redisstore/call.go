package redisstore

import (
	"sync"
	"sync/atomic"
	"time"
)

// A call is ops that one caller waits for. go-redis ignores deadlines by
// default, so a sender makes the call and the caller only watches the clock.
type call struct {
	ops     []op
	durable bool // is sent even after its caller has left
	// late, if set, releases the leases that were granted after the caller had left.
	late   *cache
	cancel <-chan struct{} // closed if the caller leaves

	bytes      int
	done       chan struct{} // gets one token, if the answer settles the call
	settled    atomic.Bool   // by the caller leaving or the answer arriving, whichever is first
	askedAgain atomic.Bool   // the caller was cancelled, and its next call takes over the leases
	timer      *time.Timer
	buf        []byte // for the ops' requests
}

var spareCalls = sync.Pool{New: func() any { return &call{done: make(chan struct{}, 1), timer: time.NewTimer(time.Hour)} }}

func newCall(ops ...op) *call {
	c := spareCalls.Get().(*call)
	c.ops = append(c.ops, ops...)
	return c
}

// recycle may follow a do that returned nil.
func (c *call) recycle() {
	if cap(c.buf) <= maxBatchBytes {
		clear(c.ops)
		*c = call{ops: c.ops[:0], buf: c.buf[:0], done: c.done, timer: c.timer}
		spareCalls.Put(c)
	}
}

// add adds an op. buf is c.buf with the op's request appended.
func (c *call) add(o op, buf []byte) {
	o.request, c.buf = buf[len(c.buf):], buf
	c.ops = append(c.ops, o)
}
