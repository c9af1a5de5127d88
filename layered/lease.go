package layered

import (
	"slices"
	"time"

	"example.com/layercache/internal/clock"
	"example.com/layercache/internal/tier"
	"example.com/layercache/internal/wait"
)

// maxRounds is how many loads on other instances a flight waits for. A key that is
// invalidated without pause would starve it, so then it loads without storing.
const maxRounds = 2

// waitsFor reports whether f should wait for the lease's holder, rather than load beside it.
func (j *job[K, V]) waitsFor(f *flight[K, V]) bool {
	c, lease, now := j.cache, f.claim.Lease, clock.Now()
	if lease.Stamp != f.holder {
		f.holder, f.rounds = lease.Stamp, f.rounds+1
	}
	if j.since == 0 {
		j.since = now
	}
	patience := c.opts.LoadTimeout
	if j.read.lender != nil && len(c.slots) == cap(c.slots) { // two instances' loaders could each hold the slot that the other's load needs
		patience = min(patience, c.timing.Renew)
	}
	if f.role == alone || f.rounds > maxRounds || f.unstorable.Load() || now.Sub(j.since) >= patience {
		return false
	}
	f.claim.NewerThan = min(f.claim.NewerThan, lease.Stamp) // for Refresh, any later load will do
	if len(j.waiting) == 0 {
		j.askAt = min(now.Add(c.timing.Call), j.since.Add(patience))
	}
	j.askAt = min(j.askAt, lease.Limit.Add(time.Millisecond))
	return true
}

// await returns the waiting flights that should ask again: those woken by a
// message, or all of them at askAt, since a message can be lost and a holder can die.
func (j *job[K, V]) await() (asking []*flight[K, V]) {
	if len(j.waiting) == 0 {
		return nil
	}
	began := clock.Now()
	for j.waiting = j.prune(j.waiting); len(j.waiting) > 0; j.waiting = j.prune(j.waiting) {
		left := j.askAt.Sub(clock.Now())
		j.waiting = slices.DeleteFunc(j.waiting, func(f *flight[K, V]) bool {
			ask := left <= 0 || f.woken.Load()
			if ask {
				asking = append(asking, f)
			}
			return ask
		})
		if len(asking) > 0 {
			break
		}
		wait.Sleep(j.cache.ctx, left, j.signal.C())
	}
	j.waited += clock.Now().Sub(began)
	return asking
}

// hold renews the leases among flights until they land.
func (j *job[K, V]) hold(flights []*flight[K, V]) {
	every := j.cache.timing.Renew
	if every == 0 {
		return
	}
	j.mu.Lock()
	defer j.mu.Unlock()
	for _, f := range flights {
		if f.claim.Status == tier.Leased {
			j.leased = append(j.leased, f)
		}
	}
	if j.renewal == nil && len(j.leased) > 0 {
		j.renewal = time.AfterFunc(every, j.renew)
	}
}

func (j *job[K, V]) renew() {
	j.mu.Lock()
	defer j.mu.Unlock()
	if j.leased = slices.DeleteFunc(j.leased, func(f *flight[K, V]) bool { return f.landed.Load() }); len(j.leased) == 0 {
		j.renewal = nil
		return
	}
	claims := make([]*tier.Claim, len(j.leased))
	for i, f := range j.leased {
		claims[i] = &f.claim
	}
	for chunk := range slices.Chunk(claims, tier.MaxClaims) {
		j.cache.tier.Renew(chunk)
	}
	j.renewal.Reset(j.cache.timing.Renew)
}

func (j *job[K, V]) stopRenewing() {
	j.mu.Lock()
	defer j.mu.Unlock()
	if j.renewal != nil {
		j.renewal.Stop()
	}
}
