package layered

import (
	"context"
	"errors"
	"math/rand/v2"
	"slices"
	"time"

	"example.com/layercache/internal/clock"
)

const (
	// backgroundShare: reads that no caller waits for take at most a quarter of MaxLoads.
	backgroundShare = 4

	// Early refresh starts a twentieth of the TTL before expiry, at most maxLead,
	// plus time for the loader.
	leadShare = 20
	maxLead   = 10 * time.Second
)

// refreshAt draws when reads begin to refresh an entry. The exponential term makes
// one instance likely to go first, and earlier the slower the loader was.
func (h header) refreshAt(expires clock.Instant) clock.Instant {
	if h.windowed { // the window would cut an early refresh's life short too
		return expires
	}
	lead := min(h.ttl/leadShare, maxLead) + time.Duration(float64(h.took)*(2+rand.ExpFloat64()))
	return expires.Add(-min(lead, h.ttl/4*3))
}

// wantsRefresh reports whether the read that got a should rebuild its entry in the background.
func (c *Cache[K, V]) wantsRefresh(key K, a answer[V], now clock.Instant) bool {
	e := a.entry
	return e != nil && e.due(now) && a.outcome != loaded &&
		now < c.servedUntil(e.expires, e.keep, true) && now >= c.pauseOf(key, e.version).until
}

// refreshAhead rebuilds entries that are due, as far as there is room in the
// background. A later read tries again for the rest.
func (c *Cache[K, V]) refreshAhead(ctx context.Context, load loader[K, V], due []keyRead[K, V]) {
	if !load.exists() || c.background.spent() {
		return
	}
	r := c.newRead(ctx, scope{}, ahead, load, c.now())
	for keyReads := range slices.Chunk(due, load.batchSize()) {
		if !c.background.take() {
			return
		}
		for _, k := range keyReads {
			c.pauseForLoad(k.key, c.pauseOf(k.key, k.newerThan))
		}
		go c.readInBackground(r, keyReads, func(k *keyRead[K, V]) {
			if err := k.answer.err; err != nil {
				c.backOff(k.key, k.newerThan, !errors.Is(err, errAbandoned) && !errors.Is(err, errBackingOff))
			} else if k.answer.outcome != loaded {
				c.endPause(k.key)
			}
		})
	}
}

// fetchAgain fetches, with no caller waiting, the entry that the store was too
// slow to give m. Otherwise a value too large for CallTimeout would be loaded again
// every MaxLag for ever.
func (c *Cache[K, V]) fetchAgain(m *miss[K, V]) {
	if m.secondTry || m.purpose != getting && m.purpose != peeking || !c.background.take() {
		return
	}
	r := c.newRead(c.ctx, scope{}, peeking, loader[K, V]{}, c.now())
	r.budget, r.secondTry = c.timing.Write, true
	go c.readInBackground(r, []keyRead[K, V]{{key: m.key, newerThan: m.newerThan + 1}}, func(*keyRead[K, V]) {})
}

func (c *Cache[K, V]) readInBackground(r read[K, V], keyReads []keyRead[K, V], answered func(*keyRead[K, V])) {
	defer c.background.release()
	c.fetchMany(c.ctx, &r, keyReads, answered)
}

// An allowance limits the reads that no caller waits for, in one cache or in its group.
type allowance struct {
	tokens chan struct{}
	group  *allowance // that each read counts against as well, or nil
}

func newAllowance(reads int, group *allowance) *allowance {
	return &allowance{make(chan struct{}, max(reads, 1)), group}
}

func (a *allowance) spent() bool {
	return a != nil && (len(a.tokens) == cap(a.tokens) || a.group.spent())
}

// take reports whether there is room for one more read, which must then call release.
func (a *allowance) take() bool {
	select {
	case a.tokens <- struct{}{}:
	default:
		return false
	}
	if a.group != nil && !a.group.take() {
		<-a.tokens
		return false
	}
	return true
}

func (a *allowance) release() {
	for ; a != nil; a = a.group {
		<-a.tokens
	}
}
