package redisstore

import (
	"sync"
	"sync/atomic"

	"example.com/layercache/internal/clock"
	"example.com/layercache/internal/tier"
)

// An op is one thing to ask of Redis. It is one of:
//
//   - a plain read of key, with no script;
//   - an entry script's request about key, which can share a call with others;
//   - a write, which can share a record with others; its reply is that record's link;
//   - a call of any other script, with keys and args;
//   - a command of its own, with no script but args.
type op struct {
	script  *script
	key     string
	request []byte
	fill    *fill // if it is one
	write   *write
	keys    []string
	args    []any

	bytes    int // about how many it sends or gets back
	deadline clock.Instant
	handler  handler

	settled atomic.Bool // by its reply or its deadline, whichever is first
	result  result      // the sender's, until it has settled the op
}

func (o *op) isWrite() bool     { return o.write != nil }
func (o *op) storesValue() bool { return o.fill != nil && o.fill.ending == tier.Store }

// A result is Redis's answer to an op.
type result struct {
	reply any // a string, an int64 or a slice of replies, as go-redis gives them; or nil
	err   error
	now   int64 // the server's time, if an entry script ran

	sent, received clock.Instant
}

// A handler acts on the end of an op, on a goroutine of the store. It must not block.
type handler interface {
	// settle is called once, with the reply or with why there is none.
	settle(*result)
	// late is called with a reply that comes after settle.
	late(*result)
}

// failAll settles ops with err. Nothing else may be able to settle them.
func failAll(ops []*op, err error) {
	for _, o := range ops {
		o.handler.settle(&result{err: err, received: clock.Now()})
	}
}

// A settleFunc is a handler that has no use for a late reply.
type settleFunc func(*result)

func (f settleFunc) settle(r *result) { f(r) }
func (settleFunc) late(*result)       {}

// ignore is the handler of ops that only hasten what would happen anyway.
var ignore = settleFunc(func(*result) {})

// await sends ops with send, and returns their results once all have settled.
func await(ops []*op, deadline clock.Instant, send func(...*op)) []result {
	results := make([]result, len(ops))
	var settled sync.WaitGroup
	settled.Add(len(ops))
	for i, o := range ops {
		o.deadline = deadline
		o.handler = settleFunc(func(r *result) {
			results[i] = *r
			settled.Done()
		})
	}
	send(ops...)
	settled.Wait()
	return results
}
