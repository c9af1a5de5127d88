package layered

import (
	"cmp"
	"context"
	"maps"
	"math/rand/v2"
	"slices"
	"time"

	"example.com/layercache/internal/clock"
	"example.com/layercache/internal/tier"
	"example.com/layercache/internal/wait"
)

const (
	// refreshShare: background work takes at most a quarter of MaxLoads.
	refreshShare = 4

	// Early refresh starts a twentieth of the TTL before expiry, at most maxLead,
	// plus time for the loader.
	leadShare = 20
	maxLead   = 10 * time.Second

	// A failed background refresh waits minBackoff, doubling up to maxBackoff.
	minBackoff = 100 * time.Millisecond
	maxBackoff = 30 * time.Second
)

// Refresh loads keys now and replaces their entries on every instance. Readers
// keep the old values meanwhile, and also if the load fails. Use it to warm hot
// keys; after changing data, use [Cache.Delete]. Under [Update] it acts as Delete.
func (c *Cache[K, V]) Refresh(ctx context.Context, keys ...K) error {
	if transactionOf(ctx) != nil {
		return c.Delete(ctx, keys...)
	}
	distinct := make(map[K]struct{}, len(keys))
	for _, key := range keys {
		distinct[key] = struct{}{}
	}
	var replaced []*tier.Claim
	var unreplaced tier.Invalidation
	err := c.fetch(ctx, c.newRead(ctx, refreshing, c.loader), slices.Collect(maps.Keys(distinct)), func(f *flight[K, V], e *entry[V]) {
		if c.bloom.add(f.key); f.claim.Status == tier.Busy || f.claim.Lease.Stamp == 0 && f.claim.Status == tier.Unavailable {
			unreplaced.Keys = append(unreplaced.Keys, f.claim.Key) // with no lease, the store keeps its older value
		} else {
			replaced = append(replaced, &tier.Claim{Key: f.claim.Key, Entry: tier.Entry{Version: e.version}})
		}
	})
	if len(replaced) > 0 {
		_, undelivered := c.timed(func() error { return c.tier.Announce(replaced, c.timing.Write) })
		err = cmp.Or(err, c.unavailable(undelivered))
	}
	if len(unreplaced.Keys) > 0 {
		err = cmp.Or(err, c.invalidate(unreplaced, c.timing.Write))
	}
	return err
}

// refreshAt draws when reads begin to refresh an entry. The exponential term makes
// one instance likely to go first, and earlier the slower the loader was.
func (h header) refreshAt(expires clock.Instant) clock.Instant {
	if h.final {
		return clock.Never
	}
	lead := min(h.ttl/leadShare, maxLead) + time.Duration(float64(h.took)*(2+rand.ExpFloat64()))
	return expires.Add(-min(lead, h.ttl/4*3))
}

// A keyed entry is one that a read has just been given.
type keyed[K comparable, V any] struct {
	key   K
	entry *entry[V]
}

// refreshAhead rebuilds entries that are due, in the background.
func (c *Cache[K, V]) refreshAhead(ctx context.Context, load loader[K, V], due ...keyed[K, V]) {
	if !load.exists() || len(c.refreshes) == cap(c.refreshes) { // a later read will try again
		return
	}
	r := c.newRead(ctx, ahead, load)
	for group := range slices.Chunk(due, load.batchSize()) {
		c.inBackground(r, len(group), func(j *job[K, V]) {
			for _, item := range group {
				j.boardAhead(item.key, item.entry)
			}
		})
	}
}

// boardAhead starts a flight to replace e, unless the key has one or a newer entry.
// Until the flight lands, the entry is not due, so hits stay on their fast path.
func (j *job[K, V]) boardAhead(key K, e *entry[V]) {
	c := j.cache
	id, _ := c.keys.Encode(key) // it has an entry, so it has been encoded before
	c.locks.With(id, func(lock *keyLock[K, V]) {
		held := c.local.Peek(key)
		if held != nil && !held.due(clock.Now()) {
			return
		}
		for f := lock.State.flights; f != nil; f = f.next {
			if f.role == shared {
				return
			}
		}
		if held != nil {
			refreshing := *held
			refreshing.refreshAt = clock.Never
			c.local.Set(key, refreshing, held.size)
		}
		f := j.newFlight(key, id)
		f.prior, f.claim.NewerThan = e, e.version
		j.enlist(f, c.locks.Pin(id))
	})
}

// backOff schedules the next attempt after a refresh that left the old entry in
// place. The key's mutex is held.
func (c *Cache[K, V]) backOff(key K) {
	e := c.local.Peek(key)
	if e == nil || e.refreshAt != clock.Never {
		return
	}
	next := *e
	pause := min(minBackoff<<e.failures, maxBackoff)
	if pause < maxBackoff {
		next.failures++
	}
	next.refreshAt = clock.Now().Add(pause + rand.N(pause/2))
	c.local.Set(key, next, e.size)
}

// confirmBehind fetches, with no caller waiting, the entries that the store was
// too slow to give or take. Otherwise a value too large for CallTimeout would be
// loaded again every MaxLag for ever.
func (c *Cache[K, V]) confirmBehind(flights []*flight[K, V]) {
	flights = flights[:min(len(flights), tier.MaxClaims)]
	c.inBackground(c.newRead(context.Background(), confirming, loader[K, V]{}), len(flights), func(j *job[K, V]) {
		for _, f := range flights {
			j.board(f.key, f.claim.Key)
		}
	})
}

// inBackground boards a job and runs it, if there is room for one more.
func (c *Cache[K, V]) inBackground(r *read[K, V], keys int, board func(*job[K, V])) {
	if !tryPut(c.refreshes) {
		return
	}
	j := c.newJob(r, keys)
	if board(j); len(j.flights) == 0 {
		<-c.refreshes
		return
	}
	go func() {
		defer func() { <-c.refreshes }()
		if done := j.start(nil); done != nil {
			<-done
		}
		if f := j.flights[0]; f.err != nil && c.local.Peek(f.key) == nil { // L1 has no entry to note a backoff in
			wait.Sleep(c.ctx, time.Second, nil)
		}
	}()
}
