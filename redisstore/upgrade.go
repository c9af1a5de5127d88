package redisstore

import (
	"cmp"
	"encoding/binary"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	"example.com/layercache/internal/clock"
	"example.com/layercache/internal/coherence"
)

// This file has all that concerns format 1, in which each cache kept its invalidations
// in a hash of its own, under the key %record.
//
// The first instance to open a cache imports the old hash, so that the entries of
// format 1 stay hits and the invalidated ones stay void, and deletes it. A replica of
// the old release drops everything when its hash goes, and makes it again while it
// lives. So whenever the hash is back, the cache is cleared and the hash deleted
// again. A mixed fleet then caches little, but keeps the lag bound.

var (
	readRecordScript = newScript("base", "upgrade/read")
	importScript     = newScript("base", "upgrade/import")
	lookScript       = newScript("base", "upgrade/look")
	retireScript     = newScript("base", "upgrade/retire")
)

// The old hash's field head is an epoch, a sequence, and then marks on tags. Its
// other fields, named t and a tag's first two bytes, are buckets.
const (
	oldHeadSize   = idSize + intSize
	oldBucketSize = idSize + 2*intSize // the last tag invalidated, its stamp, a floor for the others
	oldClear      = uint64(1) << 62    // the tag that Clear stamped
	bucketShift   = 48
)

// A former is what was imported of one cache's old hash.
type former struct {
	epoch   int64  // of the log in which it was imported
	head    string // as it was then; empty if there was no record
	era     uint64 // of the entries that were valid
	buckets map[uint64]oldBucket
}

type oldBucket struct {
	tag          uint64
	stamp, floor int64
}

// admits reports whether v is an entry of format 1 that the old hash had not
// invalidated. It then places v at the start of the log, so that every record applies.
func (f *former) admits(v *value, epoch int64) bool {
	if f.head == "" || f.epoch != epoch || v.era != f.era {
		return false
	}
	// The payload has a byte of flags, two varints, and a count of tags before the tags.
	rest, count := v.payload[min(1, len(v.payload)):], uint64(0)
	for range 3 {
		var size int
		count, size = binary.Uvarint(rest)
		rest = rest[max(size, 0):]
	}
	for ; count > 0 && len(rest) >= idSize; count, rest = count-1, rest[idSize:] {
		tag := binary.BigEndian.Uint64(rest)
		if b := f.buckets[tag>>bucketShift]; b.floor > v.position && b.tag != tag || b.stamp > v.position && b.tag == tag {
			return false
		}
	}
	v.position = epoch
	return true
}

// encodeFormer packs the fields and values of an old hash: its head, and then its buckets.
func encodeFormer(fields []any, server string) []byte {
	record := map[string]string{}
	for i := 0; i < len(fields); i += 2 {
		record[field[string](fields, i)] = field[string](fields, i+1)
	}
	head, masters := record["head"], record["masters"]
	// Marks show a live replica, and another server may have lost invalidations.
	if len(head) != oldHeadSize || masters != "" && !strings.Contains(masters, server) {
		return []byte{}
	}
	b := []byte(head)
	for name, bucket := range record {
		if strings.HasPrefix(name, "t") && len(bucket) == oldBucketSize {
			b = append(b, bucket...)
		}
	}
	return b
}

func decodeFormer(text string, epoch int64) *former {
	r := reader{rest: text}
	f := &former{epoch: epoch, head: r.take(oldHeadSize), buckets: map[uint64]oldBucket{}}
	for r.rest != "" && !r.bad {
		b := oldBucket{r.id(), r.int(), r.int()}
		f.buckets[b.tag>>bucketShift] = b
	}
	f.era = (&reader{rest: f.head}).id() + uint64(f.buckets[oldClear>>bucketShift].stamp)
	return f
}

// An upgrade watches a store's caches for old hashes.
type upgrade struct {
	store    *Store
	lastSeen atomic.Int64  // the clock.Instant at which there last was one
	lookedAt clock.Instant // the prover's

	mu     sync.Mutex
	mixed  bool                     // one has come back, so a replica of the old release is alive
	marked map[*cache]clock.Instant // when each cache's last had marks
	groups map[*cache]uint64        // a random number that caches share if one script reaches their old hashes
}

func (c *cache) oldHash() string { return c.prefix + "%record" }

// oldReplicaNear reports whether a replica of the old release may be alive.
func (u *upgrade) oldReplicaNear() bool {
	return clock.Now().Sub(clock.Instant(u.lastSeen.Load())) < 2*u.store.opts.MaxLag
}

// watch imports the old hashes of caches that have just been opened, and deals with
// those that are back. The prover calls it before it extends trust.
func (u *upgrade) watch(d *direct, state proof) error {
	s := u.store
	var running []*cache
	for _, c := range s.openCaches() {
		if f := c.former.Load(); f != nil && f.epoch == state.epoch {
			running = append(running, c)
		} else if err := u.open(d, c, state); err != nil {
			return err
		}
	}
	// While no old replica is about, a shard that fails must not fail the proof, or hold it up.
	if near := u.oldReplicaNear(); s.sharded.Load() && !near {
		u.survey(running)
	} else if err := u.retire(running, d, near); err != nil {
		return err
	}

	u.mu.Lock()
	defer u.mu.Unlock()
	for c, at := range u.marked {
		if clock.Now().Sub(at) > s.timing.Lease/2 { // not renewed, so their writer may have committed and died
			delete(u.marked, c)
			c.clearLater()
		}
	}
	if u.mixed && !u.oldReplicaNear() {
		u.mixed = false
		s.opts.Logger.Info("redisstore: the last replica of the old release has gone; caching in full")
	}
	return nil
}

// survey looks for the old hashes of caches on shards, twice in each MaxLag. Each hash is in
// a slot of its own, but one script reaches all that one server has. So this takes a
// command for each server, however many caches there are. It does not wait.
func (u *upgrade) survey(caches []*cache) {
	now := clock.Now()
	if now.Sub(u.lookedAt) < u.store.prover.period*3/2 {
		return
	}
	u.lookedAt = now
	members, groups := map[uint64][]*cache{}, map[*cache]uint64{} // group 0 is of those with none yet
	u.mu.Lock()
	for _, c := range caches {
		group := u.groups[c]
		members[group], groups[c] = append(members[group], c), group
	}
	u.groups = groups // without the caches that have closed
	u.mu.Unlock()

	for group, mine := range members {
		if group == 0 { // they may belong with any of the others
			u.look(mine, caches)
		} else {
			u.look(mine, mine)
		}
	}
}

// look asks the server of one of group for the old hashes of candidates, and makes a new group
// of those that it reaches. Each of group that has a hash, or may have, then gets a command of its own.
func (u *upgrade) look(group, candidates []*cache) {
	s, first := u.store, group[rand.N(len(group))].oldHash()
	o := &op{script: lookScript, key: first, keys: []string{first}, args: []any{first}, deadline: clock.Now().Add(s.prover.direct.timeout)}
	for _, c := range candidates {
		o.args = append(o.args, c.oldHash())
	}
	o.handler = settleFunc(func(r *result) {
		replies, _ := r.reply.([]any)
		next, absent := rand.Uint64()|1, map[*cache]bool{}
		u.mu.Lock()
		for i, reply := range replies[:min(len(replies), len(candidates))] {
			if c := candidates[i]; reply != int64(-1) {
				u.groups[c], absent[c] = next, reply == int64(0)
			} else if len(candidates) == len(group) { // its slot has moved
				u.groups[c] = 0
			}
		}
		u.mu.Unlock()
		_ = u.retire(slices.DeleteFunc(slices.Clone(group), func(c *cache) bool { return absent[c] }), nil, false) // it does not wait
	})
	s.shards.submit(o)
}

// open gives c what was imported for it, importing that now if no instance has. Even
// with no old hash something is stored, so that one that appears later is not taken
// for the original.
func (u *upgrade) open(d *direct, c *cache, state proof) error {
	s, name := u.store, "former:"+c.cfg.Name
	stored, err := d.read("hget", s.keys.head, name)
	if stored == nil && err == nil {
		var record []any
		// After a new epoch, a running instance knows that any record is not the original.
		if c.former.Load() == nil && !u.outOfReach(c) {
			var r *result
			r, err = d.do(&op{script: readRecordScript, keys: []string{c.oldHash()}, args: []any{}})
			record, _ = r.reply.([]any)
		}
		if err == nil {
			var r *result
			r, err = d.do(&op{script: importScript, keys: []string{s.keys.head}, args: []any{name, encodeFormer(record, state.server)}})
			stored = r.reply
		}
	}
	if err != nil {
		return err
	}
	text, _ := stored.(string)
	c.imported.Store(decodeFormer(text, state.epoch))
	if err = u.retire([]*cache{c}, d, true); err != nil && !u.outOfReach(c) {
		return err
	}
	c.former.Store(c.imported.Load())
	return nil
}

// outOfReach reports whether c's old hash is on a shard, other than the log's, that is down.
func (u *upgrade) outOfReach(c *cache) bool {
	l := u.store.shards.lane(c.oldHash())
	return l != u.store.log && l.failure() != nil
}

// afterWrite follows a write that ended with err. The old replicas hear of it only by
// losing their records, and this process may exit before its next proof.
func (u *upgrade) afterWrite(err error) error {
	if err != nil || !u.oldReplicaNear() {
		return err
	}
	return u.retire(u.store.openCaches(), nil, true)
}

// beforeClose does the same for a cache that has made writes. Another instance may have
// been the one to delete each record, so that this one has seen none.
func (u *upgrade) beforeClose(c *cache) {
	if c.wrote.Load() && !u.store.janitor.hasGivenUp() {
		_ = u.retire([]*cache{c}, nil, true) // if Redis is down, the old replicas trust nothing either
	}
}

// retire deletes the old hashes of caches, and clears each cache whose record is not
// the one that was imported. The prover passes d, to get past the log's circuit breaker.
// Only with waits does retire wait for the other shards, and report failures.
func (u *upgrade) retire(caches []*cache, d *direct, waits bool) error {
	s := u.store
	caches = slices.DeleteFunc(slices.Clone(caches), func(c *cache) bool { return c.imported.Load() == nil })
	var own, others []*op
	settled := make(chan error, len(caches))
	for _, c := range caches {
		o := &op{script: retireScript, key: c.oldHash(), request: []byte{}, deadline: clock.Now().Add(s.prover.direct.timeout)}
		if o.handler = (retirement{u, c, settled}); d != nil && s.shards.lane(o.key) == s.log {
			own = append(own, o)
		} else {
			others = append(others, o)
		}
	}
	if len(own) > 0 {
		if err := d.within(func() {
			s.run(own, nil)
			for _, o := range own {
				o.handler.settle(&o.result)
			}
		}); err != nil {
			return err
		}
	}
	if len(others) > 0 {
		s.shards.submit(others...)
	}
	var failure error
	for i := 0; waits && i < len(caches); i++ {
		failure = cmp.Or(failure, <-settled)
	}
	return failure
}

// A retirement handles the deletion of one cache's old hash. Even a late reply counts.
type retirement struct {
	upgrade *upgrade
	cache   *cache
	settled chan<- error
}

func (t retirement) settle(r *result) {
	t.late(r)
	t.settled <- r.err
}

func (t retirement) late(r *result) {
	u, c := t.upgrade, t.cache
	head, _ := r.reply.(string)
	if head == "" {
		return
	}
	u.lastSeen.Store(int64(clock.Now()))
	if head == c.imported.Load().head {
		return
	}
	c.clearLater()
	u.mu.Lock()
	defer u.mu.Unlock()
	if len(head) > oldHeadSize {
		u.marked[c] = clock.Now()
	}
	if !u.mixed {
		u.mixed = true
		u.store.opts.Logger.Warn("redisstore: this instance caches less, and will clear the caches that it shares several times a second",
			"cause", "a replica of the old release is running")
	}
}

// clearLater clears the cache on this instance now, and on the others in a moment.
func (c *cache) clearLater() {
	c.store.postpone(coherence.Invalidation{Cache: c.cfg.Name, Tags: []coherence.Tag{c.watch.Clear.Tag()}})
}
