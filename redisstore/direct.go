package redisstore

import (
	"cmp"
	"errors"
	"fmt"
	"math/rand/v2"
	"time"

	"example.com/layercache/internal/coherence"
	"example.com/layercache/internal/wait"
)

// maxStuck bounds the calls of one goroutine that go-redis has not given up on yet.
const maxStuck = 8

var errStuck = errors.New("redisstore: earlier checks are still unanswered")

// A direct makes one goroutine's calls past the lanes, whatever their circuit breakers say.
type direct struct {
	store   *Store
	timeout time.Duration
	calls   chan struct{}
	page    int // how many records to read at a time
}

func newDirect(s *Store) direct {
	return direct{s, max(s.opts.MaxLag/2, s.opts.CallTimeout), make(chan struct{}, maxStuck), pageRecords}
}

// do makes ops in one pipeline. It returns the last one's result, and the first error.
func (d *direct) do(ops ...*op) (*result, error) {
	if err := d.within(func() { d.store.run(ops, nil) }); err != nil {
		return new(result), err
	}
	var err error
	for _, o := range ops {
		err = cmp.Or(err, o.result.err)
	}
	return &ops[len(ops)-1].result, err
}

// read makes a command that only reads one of the log's keys.
func (d *direct) read(args ...any) (any, error) {
	r, err := d.do(d.store.onMaster(args)...)
	return r.reply, err
}

// readPage reads records of the log. Records can be large and the link slow, so after a
// failure the next page is smaller, or the same one could time out for ever.
func (d *direct) readPage(command []any) ([]coherence.Record, error) {
	reply, err := d.read(command...)
	if err != nil {
		d.page = max(d.page/4, 1)
	}
	return d.store.records(reply), err
}

// readBack visits the log's records from position back, until visit reports false.
func (d *direct) readBack(position int64, visit func(coherence.Record) bool) error {
	for count := 2; position >= 0; {
		count = min(4*count, d.page)
		page, err := d.readPage([]any{"xrevrange", d.store.keys.log, streamID(position), "-", "count", count})
		for _, r := range page {
			if position = r.Position - 1; !visit(r) {
				return nil
			}
		}
		if len(page) < count {
			return err
		}
	}
	return nil
}

// onMaster returns the ops for a command that only reads one of the log's keys. A client may
// send that to a replica, unless it comes in a pipeline with a write, such as this one of nothing.
func (s *Store) onMaster(args []any) []*op {
	return []*op{{args: []any{"hdel", s.keys.head, ""}}, {args: args}}
}

// within runs f, but waits for it only so long, since go-redis ignores deadlines by
// default. After an error, what f writes must not be read.
func (d *direct) within(f func()) error {
	select {
	case d.calls <- struct{}{}:
	default:
		return errStuck
	}
	done := make(chan struct{})
	d.store.workers.Go(func() {
		f()
		<-d.calls
		close(done)
	})
	wait.Sleep(d.store.ctx, d.timeout, done)
	select {
	case <-done:
		return nil
	default:
		return fmt.Errorf("redisstore: no answer to a check in %v", d.timeout)
	}
}

// A backoff gives the pauses between attempts that fail: jittered, and doubling up to most.
type backoff struct{ last, most time.Duration }

func (b *backoff) next() time.Duration {
	b.last = min(max(2*b.last, b.most/16), b.most)
	return b.last - rand.N(b.last/2+1)
}

func (b *backoff) reset() { b.last = 0 }
