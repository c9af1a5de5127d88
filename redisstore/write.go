package redisstore

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"time"

	"example.com/layercache/internal/clock"
	"example.com/layercache/internal/coherence"
)

const (
	// One record names at most so many keys, or tags, which keeps its script short.
	recordKeys = 32
	recordTags = 500

	// stepItems is how many keys and tags are sent together, within one write timeout.
	stepItems = 4000

	// retryPause is the wait before a write asks again.
	retryPause = 10 * time.Millisecond
)

// write delivers inv, and leaves to the janitor whatever Redis did not take.
func (s *Store) write(inv coherence.Invalidation) error {
	left, err := s.deliver(inv)
	if err != nil {
		s.postpone(left)
	}
	return err
}

func (s *Store) postpone(inv coherence.Invalidation) {
	if s.view.Postpone(inv) {
		s.opts.Logger.Warn("redisstore: a cache will be cleared", "cache", inv.Cache,
			"cause", fmt.Sprintf("over %d of its keys were invalidated while Redis was down", coherence.MaxPendingKeys))
	}
	s.janitor.hurry()
}

// logHasAll reports whether the log has all of left, which deliver returned, so that only entries' shards lack it.
func logHasAll(left coherence.Invalidation) bool {
	return len(left.Tags) == 0 && !slices.ContainsFunc(left.Keys, func(key coherence.Key) bool { return key.Version != coherence.EveryVersion })
}

// deliver voids the entries of inv, appends it to the log, and applies the log
// through it. After an error it returns what is still to be delivered.
func (s *Store) deliver(inv coherence.Invalidation) (left coherence.Invalidation, failure error) {
	left, step := inv, inv
	left.Keys = nil
	for keys := inv.Keys; len(keys)+len(left.Tags) > 0; {
		step.Keys = keys[:min(len(keys), stepItems)]
		step.Tags = left.Tags[:min(len(left.Tags), stepItems-len(step.Keys))]
		unvoided, err := s.deliverStep(step, clock.Now().Add(s.timing.Write))
		if err != nil && unvoided == nil {
			for _, key := range keys {
				left.Keys = append(left.Keys, coherence.Key{ID: key.ID})
			}
			return left, err
		}
		left.Keys, failure = append(left.Keys, unvoided...), cmp.Or(failure, err)
		keys, left.Tags = keys[len(step.Keys):], left.Tags[len(step.Tags):]
	}
	return left, failure
}

// deliverStep is deliver for a part. If the log has it but some entries' shard did
// not answer, it returns those keys with the error.
func (s *Store) deliverStep(inv coherence.Invalidation, deadline clock.Instant) (unvoided []coherence.Key, _ error) {
	for {
		if err := s.log.failure(); err != nil {
			return nil, err
		}
		// Entries go before the record, or its readers would fetch them again.
		record, sharded := inv, s.sharded.Load()
		var shardErr error
		if sharded {
			record.Keys, unvoided, shardErr = s.void(inv, deadline.Add(-deadline.Sub(clock.Now())/4))
		}
		links, err := s.append(record, !sharded, deadline)
		if err == nil {
			err = s.awaitApplied(links, deadline)
		}
		switch {
		case err == nil:
			return unvoided, shardErr
		case clock.Now() >= deadline:
			return nil, err
		case mentions(err, "TRYAGAIN", "READONLY"): // the slot is moving, or the pool had old connections to a demoted master
			time.Sleep(retryPause)
		case !errors.Is(err, errLogMoved) && (sharded || !crossesSlots(err)):
			return nil, err
		}
	}
}

// void drops the entries of inv's keys, shard by shard. It returns the keys with the
// versions that are now void, and apart those whose shard did not answer.
func (s *Store) void(inv coherence.Invalidation, deadline clock.Instant) (all, unvoided []coherence.Key, failure error) {
	if len(inv.Keys) == 0 {
		return nil, nil, nil
	}
	ops, prefix := make([]*op, len(inv.Keys)), s.entryPrefix(inv.Cache)
	for i, key := range inv.Keys {
		ops[i] = &op{script: voidScript, key: prefix + key.ID, request: appendInt(appendAction(nil, &inv), key.Version)}
	}
	all = slices.Clone(inv.Keys)
	for i, r := range await(ops, deadline, s.shards.submit) {
		if r.err != nil {
			unvoided, failure = append(unvoided, coherence.Key{ID: all[i].ID, Version: coherence.EveryVersion}), r.err
			all[i].Version = cmp.Or(all[i].Version, coherence.EveryVersion)
		}
		all[i].Version = cmp.Or(all[i].Version, r.now-1) // a lease stamped now came after
	}
	return all, unvoided, failure
}

// append adds inv to the log as one or more records. With voids, the same scripts drop its entries.
func (s *Store) append(inv coherence.Invalidation, voids bool, deadline clock.Instant) (links []coherence.Link, failure error) {
	var ops []*op
	for keys, tags := inv.Keys, inv.Tags; len(keys)+len(tags) > 0; {
		inv.Keys, inv.Tags = keys[:min(len(keys), recordKeys)], tags[:min(len(tags), recordTags)]
		keys, tags = keys[len(inv.Keys):], tags[len(inv.Tags):]
		size := (&coherence.Record{Invalidation: inv}).Size()
		ops = append(ops, &op{script: writeScript, write: &write{inv, voids}, bytes: 4 * size})
	}
	for _, r := range await(ops, deadline, s.log.submit) {
		link, _ := r.reply.(coherence.Link)
		links, failure = append(links, link), cmp.Or(failure, r.err)
	}
	return links, failure
}

// A write is at most one record's worth of an invalidation.
type write struct {
	coherence.Invalidation
	voids bool // its script also drops the entries
}

// absorb adds other to w, if one record can stand for both. Writes that wait for a
// pipeline together then cost Redis one script, and every instance one record.
func (w *write) absorb(other *write) bool {
	if w.Cache != other.Cache || w.Action != other.Action || w.Tx != other.Tx || w.Window != other.Window || w.voids != other.voids ||
		len(w.Keys)+len(other.Keys) > recordKeys || len(w.Tags)+len(other.Tags) > recordTags {
		return false
	}
	w.Keys, w.Tags = append(w.Keys, other.Keys...), append(w.Tags, other.Tags...)
	return true
}

// writeOp returns the call of lua/write.lua that appends w with this nonce.
func (s *Store) writeOp(w *write, nonce uint64) *op {
	anyKey, prefix := coherence.AnyKeyOf(w.Cache), s.entryPrefix(w.Cache)
	keyTags, keys := appendTags(nil, anyKey), []string{s.keyStamps(anyKey)}
	var versions []byte
	for _, key := range w.Keys {
		if keyTags = appendTags(keyTags, anyKey.Key(key.ID)); w.voids {
			keys, versions = append(keys, prefix+key.ID), appendInt(versions, key.Version)
		}
	}
	var voided []byte
	if !w.voids && len(w.Keys) > 0 {
		keys, voided = append(keys, s.keyStamps(voidedTable(anyKey))), s.encodeVoided(anyKey, w.Keys)
	}
	o := s.logOp(writeScript, nonce, encodeBody(&w.Invalidation), appendTags(nil, w.Tags...), keyTags, versions, voided)
	o.keys = append(o.keys, keys...)
	return o
}

// encodeVoided returns the last argument of lua/write.lua.
func (s *Store) encodeVoided(anyKey coherence.Tag, keys []coherence.Key) []byte {
	b := appendTags([]byte{0}, voidedTable(anyKey))
	if s.view.DistrustsShards() {
		b[0] = 1
	}
	for _, key := range keys {
		b = appendInt(appendTags(b, anyKey.Key(key.ID).Voided()), key.Version)
	}
	return b
}

// awaitApplied returns once the view has the records links, as it mostly does by now.
// Until then, this instance's loads would begin at a position that they make void.
func (s *Store) awaitApplied(links []coherence.Link, deadline clock.Instant) error {
	for _, link := range links {
		if s.view.Has(link) {
			continue
		}
		proofs := s.prover.begun.Load()
		if err := s.prover.await(deadline, func() bool { return s.view.Has(link) || s.prover.succeeded.Load() > proofs }); err != nil {
			return err
		}
		if !s.view.Has(link) {
			return errLogMoved
		}
	}
	return nil
}
