package redisstore

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"sync"
	"sync/atomic"
	"time"

	"example.com/layercache/internal/tier"
	"example.com/layercache/internal/wait"
)

const (
	// senders is how many pipelines may be under way, so that neither a slow
	// link nor a large value makes calls wait for the pipeline before theirs.
	senders = 8

	// A pipeline takes no more calls once it has this many ops or bytes.
	maxBatchOps   = 1024
	maxBatchBytes = 256 << 10

	// Past these, calls are refused rather than queued.
	maxQueuedOps   = 1 << 17
	maxQueuedBytes = 256 << 20
)

var (
	errSlow      = fmt.Errorf("redisstore: %w", tier.ErrSlow)
	errQueueFull = errors.New("redisstore: too many calls are waiting for Redis")
)

// A batcher sends concurrent calls in shared pipelines, and a lone call at once.
type batcher struct {
	ctx    context.Context
	runner runner
	wake   wait.Signal
	open   atomic.Int64 // calls queued or under way
	crowd  atomic.Bool  // whether the last pipeline had company

	mu    sync.Mutex
	queue []*call
	ops   int
	bytes int
}

func newBatcher(ctx context.Context, r runner) *batcher {
	return &batcher{ctx: ctx, runner: r}
}

// do submits c and waits for it. After an error, c.ops must not be read.
func (b *batcher) do(c *call, timeout time.Duration) error {
	if err := b.submit(c); err != nil {
		return err
	}
	return b.await(c, timeout)
}

func (b *batcher) submit(c *call) error {
	if b.ctx.Err() != nil {
		return errClosed
	}
	for i := range c.ops {
		c.bytes += len(c.ops[i].request)
	}
	b.mu.Lock()
	if b.ops >= maxQueuedOps || b.bytes >= maxQueuedBytes {
		b.mu.Unlock()
		return errQueueFull
	}
	b.queue, b.ops, b.bytes = append(b.queue, c), b.ops+len(c.ops), b.bytes+c.bytes
	first := len(b.queue) == 1
	b.open.Add(1)
	b.mu.Unlock()
	if first {
		b.wake.Notify()
	}
	return nil
}

func (b *batcher) await(c *call, timeout time.Duration) error {
	c.timer.Reset(timeout)
	defer c.timer.Stop()
	err := errSlow
	select {
	case <-c.done:
		return nil
	case <-c.timer.C:
	case <-c.cancel:
		err = context.Canceled
		c.askedAgain.Store(true)
	}
	if !c.settled.CompareAndSwap(false, true) {
		<-c.done
		return nil
	}
	return err
}

// send is a sender's life.
func (b *batcher) send() {
	var calls []*call
	var ops []*op
	for {
		select {
		case <-b.ctx.Done():
			return
		case <-b.wake.C():
		}
		if b.crowd.Load() {
			runtime.Gosched() // lets callers that are ready to run join this pipeline
		}
		calls, ops = b.take(calls, ops)
		if len(ops) > 0 {
			b.runner.run(b.ctx, ops)
		}
		for _, c := range calls {
			if c.settled.CompareAndSwap(false, true) {
				c.done <- struct{}{}
			} else if c.late != nil && !c.askedAgain.Load() {
				c.late.releaseLate(c.ops)
			}
		}
		b.open.Add(-int64(len(calls)))
		clear(calls)
		clear(ops)
		calls, ops = calls[:0], ops[:0]
	}
}

// take moves one pipeline's worth from the queue to calls and ops.
func (b *batcher) take(calls []*call, ops []*op) ([]*call, []*op) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.crowd.Store(b.open.Load() > 1)
	taken, bytes := 0, 0
	for _, c := range b.queue {
		alone := c.ops[0].script == nil
		if len(ops) > 0 && (alone || len(ops)+len(c.ops) > maxBatchOps || bytes+c.bytes > maxBatchBytes) {
			break
		}
		taken, b.ops, b.bytes = taken+1, b.ops-len(c.ops), b.bytes-c.bytes
		if c.settled.Load() && !c.durable {
			b.open.Add(-1)
			continue
		}
		calls, bytes = append(calls, c), bytes+c.bytes
		for i := range c.ops {
			ops = append(ops, &c.ops[i])
		}
		if alone {
			break
		}
	}
	left := copy(b.queue, b.queue[taken:])
	clear(b.queue[left:])
	if b.queue = b.queue[:left]; left > 0 {
		b.wake.Notify()
	}
	return calls, ops
}

// drain gives calls that nobody waits for, such as releases, time to finish.
func (b *batcher) drain(timeout time.Duration) {
	for end := time.Now().Add(timeout); b.open.Load() > 0 && time.Now().Before(end); {
		time.Sleep(time.Millisecond)
	}
}
