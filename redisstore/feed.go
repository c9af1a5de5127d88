package redisstore

import (
	"context"
	"errors"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"

	"example.com/layercache/internal/clock"
	"example.com/layercache/internal/coherence"
	"example.com/layercache/internal/tier"
	"example.com/layercache/internal/wait"
)

const (
	// feedBlock is how long one read of the feed waits in Redis.
	feedBlock = time.Second

	// Each read costs Redis about the same however many records it brings. So past a burst
	// of reads, an instance leaves this long between them for each instance beyond the
	// second, and a large fleet makes about 2,500 a second however busy the log is.
	pacePerInstance = 400 * time.Microsecond
	burstReads      = 4

	// leastPace is the shortest pause that is worth a timer.
	leastPace = 300 * time.Microsecond

	// wakeLength is how many wake-ups their stream keeps.
	wakeLength = 1000
)

var errSilent = errors.New("redisstore: the feed's connection does not deliver the log")

// A feed is one blocking read of the log and the wake-ups, made again and again. It
// makes both prompt. Nothing depends on it to be right: the prover reads what it has
// not, and a waiter asks again by itself.
type feed struct {
	store     *Store
	heard     atomic.Int64          // the clock.Instant at which its last read began or returned
	failure   atomic.Pointer[error] // of its last read
	restarted atomic.Bool           // the server may be another, whose wake-ups have other ids

	// The prover's.
	downSince clock.Instant
	reported  bool
}

func (f *feed) restart() { f.restarted.Store(true) }

// err returns why the feed does not deliver now, or nil.
func (f *feed) err() error {
	if err := f.failure.Load(); err != nil {
		return *err
	}
	if clock.Now().Sub(clock.Instant(f.heard.Load())) > feedBlock+max(f.store.opts.MaxLag/2, feedBlock) {
		return errSilent
	}
	return nil
}

func (f *feed) up() bool { return f.err() == nil }

func (f *feed) run() {
	s := f.store
	retry, lastWake := backoff{most: s.prover.period}, "0"
	var paidUntil clock.Instant // each read moves it on by the pace
	for s.ctx.Err() == nil {
		proofEnded := *s.prover.ended.Load()
		if s.view.Epoch() == 0 || s.log.failure() != nil {
			wait.Sleep(s.ctx, s.prover.period, proofEnded)
			continue
		}
		if f.restarted.Swap(false) {
			lastWake = "0"
		}
		f.heard.Store(int64(clock.Now()))
		linked, err := f.read(&lastWake, f.failure.Load() == nil)
		if err != nil {
			f.fail(err)
			wait.Sleep(s.ctx, retry.next(), nil)
			continue
		}
		retry.reset()
		f.failure.Store(nil)

		now, pace := clock.Now(), min(time.Duration(max(s.prover.instances.Load()-2, 0))*pacePerInstance, s.prover.period/4)
		paidUntil = max(paidUntil, now.Add(-burstReads*pace)).Add(pace)
		if !linked {
			proofEnded = *s.prover.ended.Load()
			s.prover.doubt()
			wait.Sleep(s.ctx, s.prover.period, proofEnded)
		} else if left := paidUntil.Sub(now); left > leastPace {
			wait.Sleep(s.ctx, left, nil)
		}
	}
}

// client returns the client to read with. A Cluster client may send a read to a replica,
// which can lag, so this is the master's own, unless that would pass by a hook that renames keys.
func (f *feed) client(renamed bool) redis.Cmdable {
	if s := f.store; s.shards.router != nil && !renamed {
		if master, err := s.shards.router.MasterForKey(s.ctx, s.keys.log); err == nil {
			return master
		}
	}
	return f.store.client
}

// read takes what is new in both streams. It reports whether the log's part linked.
func (f *feed) read(lastWake *string, blocks bool) (linked bool, _ error) {
	s := f.store
	position, began := s.view.Position(), clock.Now()
	args := &redis.XReadArgs{Streams: []string{s.keys.log, s.keys.wake, streamID(position), *lastWake}, Count: pageRecords, Block: feedBlock}
	if !blocks { // so that its first success shows at once
		args.Block = -1
	}
	streams, err := f.client(s.renamed.Load()).XRead(s.ctx, args).Result()
	if errors.Is(err, redis.Nil) {
		// A proof well within this read found new records, and the read brought none. That is
		// how a demoted master that follows nobody answers.
		if at := clock.Instant(s.prover.proven.Load()); s.prover.provenHead.Load() > position && at < began.Add(feedBlock*3/4) && blocks {
			return false, errSilent
		}
		return true, nil
	}
	var records []coherence.Record
	for _, stream := range streams { // a hook may have renamed them, so their fields tell them apart
		for _, message := range stream.Messages {
			if text, ok := message.Values["r"].(string); ok {
				records = append(records, s.record(message.ID, text))
			} else if text, ok := message.Values["w"].(string); ok {
				*lastWake = message.ID
				f.dispatch(text)
			}
		}
	}
	return s.view.Apply(records), err
}

// fail follows a read that failed.
func (f *feed) fail(err error) {
	s := f.store
	err = explain(err)
	if f.restart(); f.failure.Swap(&err) == nil {
		s.prover.doubt() // this is the first sign of a restart, and Redis may be back with older data
	}
	if !errors.Is(err, errSilent) && !mentions(err, "UNBLOCKED") {
		return
	}
	// The pool hands out the connection that the read has just given back. If that is
	// to a demoted master, this write of nothing makes go-redis drop it, and the others like it.
	for retry := (backoff{most: s.prover.period}); mentions(f.client(s.renamed.Load()).HDel(s.ctx, s.keys.head, "").Err(), "READONLY"); {
		wait.Sleep(s.ctx, retry.next(), nil)
	}
}

// check logs that the feed stays down while Redis is up, and that it is back. The prover calls it.
func (f *feed) check() {
	log, err := f.store.opts.Logger, f.err()
	if err == nil {
		if f.reported {
			log.Info("redisstore: the feed is up")
		}
		f.downSince, f.reported = 0, false
		return
	}
	if f.downSince == 0 {
		f.downSince = clock.Now()
	}
	if !f.reported && clock.Now().Sub(f.downSince) > f.store.opts.MaxLag {
		log.Error("redisstore: the feed is down; invalidations arrive only with each proof", "error", err)
		f.reported = true
	}
}

// wake tells every instance that the lease with this stamp, which had waiters, has ended.
func (f *feed) wake(cache, id string, stamp int64, how tier.Ending) {
	s, message := f.store, append(appendText(appendInt([]byte{byte(how)}, stamp), cache), id...)
	s.log.submit(&op{args: f.post(message), deadline: clock.Now().Add(s.timing.Call), handler: ignore})
}

// interrupt ends the feed's read once the store has stopped, with an empty wake-up.
// go-redis has no way to cancel a command that blocks.
func (f *feed) interrupt() {
	_ = f.store.client.Do(context.Background(), f.post([]byte{})...)
}

func (f *feed) post(message []byte) []any {
	return []any{"xadd", f.store.keys.wake, "maxlen", wakeLength, "*", "w", message}
}

func (f *feed) dispatch(text string) {
	r := reader{rest: text}
	how, stamp, name := tier.Ending(r.number(1)), r.int(), r.text()
	for _, c := range f.store.openCaches() {
		if !r.bad && c.cfg.Name == name {
			c.cfg.Wake(r.rest, stamp, how)
		}
	}
}
