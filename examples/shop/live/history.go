package live

import (
	"context"
	"slices"
	"sync"
	"time"
)

const (
	samplePeriod = 200 * time.Millisecond

	// historySpan is the page's 30 s, and a second more from which to take the first rate.
	historySpan = 31 * time.Second
)

// A sample is the totals so far, over all caches and replicas.
type sample struct {
	At      int64  `json:"at"` // in milliseconds since the shop started
	L1      uint64 `json:"l1"`
	L2      uint64 `json:"l2"`
	Shared  uint64 `json:"shared"`
	Absent  uint64 `json:"absent"`
	Loader  uint64 `json:"loader"`
	Reads   uint64 `json:"reads"`
	Queries uint64 `json:"queries"`
	Plain   uint64 `json:"plain"` // queries of the cache-aside fleet, which only drills use
	RedisUp bool   `json:"redisUp"`
	Drill   string `json:"drill,omitempty"` // the one that is running
}

func (s *server) sample() sample {
	total := sample{At: time.Since(s.started).Milliseconds(), RedisUp: true}
	total.Drill, _ = s.drill.Load().(string)
	total.Queries, total.Plain = s.rig.Queries()
	for _, a := range s.rig.Replicas() {
		total.RedisUp = total.RedisUp && a.Group.Stats().Store.FeedUp
		for _, cache := range a.Group.Caches() {
			r := cache.Stats().Reads
			total.L1 += r.L1
			total.L2 += r.L2
			total.Shared += r.Coalesced + r.Stale
			total.Absent += r.Absent + r.Rejected
			total.Loader += r.Loaded + r.Missed + r.Failed
			total.Reads += r.Total()
		}
	}
	return total
}

// A history is the samples of the last historySpan, oldest first.
type history struct {
	mu      sync.Mutex
	samples []sample
}

// keep takes a sample every samplePeriod until ctx ends.
func (h *history) keep(ctx context.Context, take func() sample) {
	for {
		select {
		case <-ctx.Done():
			return
		case <-time.After(samplePeriod):
			h.add(take())
		}
	}
}

func (h *history) add(latest sample) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.samples = slices.DeleteFunc(h.samples, func(s sample) bool { return s.At < latest.At-historySpan.Milliseconds() })
	h.samples = append(h.samples, latest)
}

func (h *history) all() []sample {
	h.mu.Lock()
	defer h.mu.Unlock()
	return slices.Clone(h.samples)
}
