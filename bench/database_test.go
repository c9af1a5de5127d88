package bench

import (
	"context"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9/logging"

	"example.com/layercache/internal/redistest"
)

const (
	troubledInstances, troubledKeys = 8, 500
	readsPerMilli, millisPerWrite   = 2, 50

	// A read is late if its value was replaced this long before it began. It is the default MaxLag.
	lateAfter = 2 * time.Second
)

// A stage is a fleet's Redis, with a replica, behind an address that can be disturbed.
type stage struct {
	*redistest.Proxy
	master, replica *redistest.Server
	write           func() // changes a row and deletes its key, in the background
}

// troubles are what BenchmarkDatabaseLoad does to a fleet, at each millisecond of a run.
var troubles = []struct {
	name   string
	millis int
	at     func(s *stage, milli int)
}{
	{"none", 4000, func(*stage, int) {}},
	{"blip", 4000, func(s *stage, milli int) {
		switch milli {
		case 500:
			s.Hang()
		case 700:
			s.Cut()
			s.Heal()
		}
	}},
	{"failover", 4000, func(s *stage, milli int) {
		switch milli {
		case 500:
			s.master.Kill()
		case 1000:
			s.replica.Do("REPLICAOF", "NO", "ONE")
			s.Retarget(s.replica.Addr())
		}
	}},
	{"outage", 7000, func(s *stage, milli int) {
		switch milli {
		case 500:
			s.Refuse()
		case 4500:
			s.Heal()
		}
	}},
	{"write-burst", 4000, func(s *stage, milli int) {
		if milli >= 500 && milli < 1500 {
			s.write()
		}
	}},
}

// A history is when each row of a table was changed. A row's version is how often it has been.
type history struct {
	mu      sync.Mutex
	changes map[string][]time.Time
}

func (h *history) change(key string) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.changes[key] = append(h.changes[key], time.Now())
}

func (h *history) of(key string) []time.Time {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.changes[key]
}

// BenchmarkDatabaseLoad counts the queries that a warm fleet makes while Redis is in trouble,
// and the reads that fail or are late. Calls arrive at a fixed rate, whatever happens to the others.
func BenchmarkDatabaseLoad(b *testing.B) {
	needRedis(b)
	logging.Disable() // a line from go-redis would split a result line
	for _, trouble := range troubles {
		compare(b, nil, "trouble="+trouble.name+"/", withRedis, func(b *testing.B, p peer[string, fullShop]) {
			for b.Loop() {
				endure(b, p, trouble.millis, trouble.at)
			}
		})
	}
}

func endure(b *testing.B, p peer[string, fullShop], millis int, trouble func(*stage, int)) {
	s := &stage{master: redistest.StartReal(b)}
	s.replica, s.Proxy = s.master.StartReplica(), redistest.StartProxy(b, s.master.Addr())
	r, t, h := newBackend(b, s.master), newTable(troubledKeys, fullShops), &history{changes: map[string][]time.Time{}}
	r.addrs[0] = s.Addr()
	fleet := make([]cache[string, fullShop], troubledInstances)
	for i := range fleet {
		fleet[i] = p.open(b, setup[string, fullShop]{redis: r, table: t, load: func(ctx context.Context, key string) (fullShop, error) {
			v, err := t.load(ctx, key)
			v.Version = int64(len(h.of(key)))
			time.Sleep(time.Millisecond)
			return v, err
		}})
		defer fleet[i].close()
		readAll(b, t, fleet[i])
		readAll(b, t, fleet[i]) // client-side caches keep only what they have read from Redis
	}
	s.replica.CatchUp(s.master)
	t.loads.Store(0)

	var calls sync.WaitGroup
	var failed, late atomic.Int64
	order, n := zipf(troubledKeys), 0
	launch := func(call func(context.Context, cache[string, fullShop], string)) {
		c, key := fleet[n%len(fleet)], t.keys[order[n%len(order)]]
		n++
		calls.Go(func() {
			ctx, cancel := context.WithTimeout(b.Context(), time.Second)
			defer cancel()
			call(ctx, c, key)
		})
	}
	s.write = func() {
		launch(func(ctx context.Context, c cache[string, fullShop], key string) {
			h.change(key)
			_ = c.del(ctx, key) // what a failed delete costs shows as late reads
		})
	}
	read := func(ctx context.Context, c cache[string, fullShop], key string) {
		began := time.Now()
		v, err := c.get(ctx, key)
		if changes := h.of(key); err != nil {
			failed.Add(1)
		} else if int(v.Version) < len(changes) && began.Sub(changes[v.Version]) > lateAfter {
			late.Add(1)
		}
	}

	start := time.Now()
	for milli := range millis {
		time.Sleep(time.Until(start.Add(time.Duration(milli) * time.Millisecond)))
		if trouble(s, milli); milli%millisPerWrite == 0 {
			s.write()
		}
		for range readsPerMilli {
			launch(read)
		}
	}
	calls.Wait()
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(float64(t.loads.Load()), "queries")
	b.ReportMetric(float64(late.Load()), "late-reads")
	b.ReportMetric(float64(failed.Load()), "failed-reads")
}
