package redisstore

import (
	"fmt"
	"slices"
	"sort"
	"time"

	"example.com/layercache/internal/clock"
	"example.com/layercache/internal/coherence"
)

// This file has the janitor's jobs that the whole fleet shares: one instance at a time
// makes again what Redis has lost, or may have.

const (
	// repeatAfterLags is how many MaxLag after a delete it is repeated on shards.
	repeatAfterLags = 5

	// maxRepairs bounds the repairs that an instance owes. Past it, a new epoch stands for them.
	maxRepairs = 64
)

// owe adds a repair: records, in order, that Redis has lost.
func (j *janitor) owe(records []coherence.Record) {
	if len(records) == 0 {
		return
	}
	j.mu.Lock()
	defer j.mu.Unlock()
	if len(j.repairs) == maxRepairs {
		j.store.prover.clearAll(j.store.view.Epoch(), "Redis loses invalidations faster than they can be made again")
		return
	}
	j.repairs = append(j.repairs, records)
	j.hurry()
}

// owed returns how many records await repair.
func (j *janitor) owed() (n int) {
	j.mu.Lock()
	defer j.mu.Unlock()
	for _, records := range j.repairs {
		n += len(records)
	}
	return n
}

// repair works off the repairs. Every instance that heard the lost records owes the
// same job, named after the first of them. One at a time holds it, and goes on from
// its cursor, so each record is made again once, even if only one instance heard the last.
func (j *janitor) repair() error {
	for {
		j.mu.Lock()
		jobs := j.repairs
		j.mu.Unlock()
		if len(jobs) == 0 {
			return nil
		}
		records := jobs[0]
		name := fmt.Sprintf("%d-%016x", records[0].Position, records[0].Nonce)
		for cursor, end := int64(0), records[len(records)-1].Position; len(records) > 0; {
			held, err := j.claim(name, &cursor, end)
			if err != nil {
				return err
			}
			records = records[sort.Search(len(records), func(i int) bool { return records[i].Position > cursor }):]
			if len(records) > 0 && !held {
				time.AfterFunc(j.store.prover.period/8, j.hurry)
				return nil
			}
			page := records[:min(len(records), pageRecords)]
			if err := j.redo(merge(page)...); err != nil {
				return err
			}
			if err := j.remark(page); err != nil {
				return err
			}
			if len(page) > 0 {
				cursor = page[len(page)-1].Position
			}
		}
		j.mu.Lock()
		j.repairs = j.repairs[1:]
		j.mu.Unlock()
		j.store.prover.hurry() // to report
	}
}

// redo delivers invalidations on others' behalf. A shard that is down holds up none of them.
func (j *janitor) redo(invalidations ...coherence.Invalidation) error {
	for _, inv := range invalidations {
		if left, err := j.store.deliver(inv); !logHasAll(left) {
			return err
		} else if err != nil {
			j.store.postpone(left)
		}
	}
	return nil
}

// merge returns one plain invalidation for each cache that records name. Keys keep
// their versions, so that what was stored since is spared.
func merge(records []coherence.Record) (merged []coherence.Invalidation) {
	for _, r := range records {
		at := slices.IndexFunc(merged, func(inv coherence.Invalidation) bool { return inv.Cache == r.Cache })
		if at < 0 {
			at, merged = len(merged), append(merged, coherence.Invalidation{Cache: r.Cache})
		}
		inv := &merged[at]
		inv.Keys, inv.Tags, inv.Window = append(inv.Keys, r.Keys...), append(inv.Tags, r.Tags...), max(inv.Window, r.Window)
	}
	return merged
}

// claim reports whether this instance holds a job that it wants done up to end. It sends
// cursor, and sets it to the job's. A hold is short, so that a holder's death delays no
// repair past MaxLag; at worst a page is done twice.
func (j *janitor) claim(name string, cursor *int64, end int64) (held bool, _ error) {
	s := j.store
	request := appendMicros(appendInt(appendInt(appendID(nil, uint64(s.id)), *cursor), end), s.opts.MaxLag/2)
	r := j.do(&op{script: jobScript, keys: []string{s.keys.base + "job:" + name}, args: []any{request}})
	*cursor = max(*cursor, field[int64](r.reply, 1))
	return field[int64](r.reply, 0) == 1, r.err
}

// do returns the result of the last of ops.
func (j *janitor) do(ops ...*op) result {
	return await(ops, clock.Now().Add(j.store.timing.Write), j.store.log.submit)[len(ops)-1]
}

// repeat voids once more the entries that the log named a while ago. An entry's shard
// can lose a delete in a failover while the log keeps it, and a shard behind another's
// address gives no sign of that. Until the repeat, instances refuse such an entry.
func (j *janitor) repeat() error {
	s := j.store
	j.repeated = max(j.repeated, s.view.Epoch()) // nothing before that is valid
	for s.sharded.Load() && j.repeated < s.view.Position() {
		due := s.log.clock.get().serverTime(clock.Now().Add(-repeatAfterLags * s.opts.MaxLag))
		if held, err := j.claim("repeat", &j.repeated, coherence.EveryVersion); err != nil || !held || j.repeated >= due {
			return err
		}
		r := j.do(s.onMaster(s.recordsAfter(j.repeated, streamID(due), pageRecords))...)
		page := s.records(r.reply)
		if len(page) == 0 {
			return r.err
		}
		for _, inv := range merge(page) {
			for keys := range slices.Chunk(inv.Keys, stepItems) {
				if _, _, err := s.void(coherence.Invalidation{Cache: inv.Cache, Keys: keys}, clock.Now().Add(s.timing.Write)); err != nil {
					return err
				}
			}
		}
		j.repeated = page[len(page)-1].Position
		if _, err := j.claim("repeat", &j.repeated, coherence.EveryVersion); err != nil || len(page) < pageRecords {
			return err
		}
	}
	return nil
}
