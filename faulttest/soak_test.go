package faulttest

import (
	"context"
	"errors"
	"flag"
	"math/rand/v2"
	"runtime"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"go.uber.org/goleak"

	"example.com/layercache/internal/redistest"
	"example.com/layercache/layered"
)

var soakFlag = flag.Duration("soak", 0, "how long TestSoak runs")

const (
	soakInstances  = 2
	soakWorkers    = 32
	soakLocalBytes = 32 << 20
	soakValueBytes = 2 << 10
	soakKeys       = 10 * soakLocalBytes / soakValueBytes
	// soakConstant is the heap allowed beside L1: connections, the proxies'
	// buffers, and each instance's 16 MiB of the recent log.
	soakConstant = 48 << 20
	// soakStoreKeys is how many keys Redis may hold beside the entries.
	soakStoreKeys = 8
)

// A sample is what is in use at one moment of the soak.
type sample map[string]int64

func TestSoak(t *testing.T) {
	if *soakFlag == 0 {
		t.Skip("runs with -soak 10m")
	}
	idle := goleak.IgnoreCurrent()
	t.Cleanup(func() { goleak.VerifyNone(t, idle) })

	s := startStage(t, soakInstances)
	var fleet []*instance
	for i := range soakInstances {
		fleet = append(fleet, join(t, newDatabase(), s.client(i), soakOptions))
	}
	ctx, stop := context.WithCancel(t.Context())
	var workers sync.WaitGroup
	var heap heapGauge
	defer workers.Wait()
	defer stop()
	for w := range soakWorkers {
		workers.Go(func() { soakWork(ctx, fleet[w%soakInstances], &heap, rand.New(rand.NewPCG(*seedFlag, uint64(w)))) })
	}
	workers.Go(func() { heap.watch(ctx) })

	var samples []sample
	rng := rand.New(rand.NewPCG(*seedFlag, *seedFlag))
	for end := time.Now().Add(*soakFlag); time.Now().Before(end); {
		time.Sleep(time.Second)
		samples = append(samples, takeSample(s.shards[0].master, fleet))
		d := time.Duration(rng.Int64N(int64(3 * time.Second)))
		faults[rng.IntN(len(faults))].strike(s.aim(rng, rng.IntN(soakInstances), d))
		samples = append(samples, takeSample(s.shards[0].master, fleet))
	}
	stop()
	workers.Wait()

	const bound = soakInstances*soakLocalBytes*13/10 + soakConstant
	t.Logf("%d faults; the heap peaked at %d MiB of %d allowed", len(samples)/2, heap.peak>>20, bound>>20)
	if heap.peak > bound {
		t.Error("the heap outgrew its bound")
	}
	checkSamples(t, samples)
	for _, in := range fleet {
		in.awaitUp()
		in.awaitFills()
		stats := in.Stats()
		t.Logf("an instance made %d reads and %d evictions, and sent %d invalidations",
			stats.Reads.Total(), stats.Local.Evictions, stats.Invalidations.Sent)
		if stats.Local.Evictions == 0 {
			t.Error("L1 never filled, so the soak proves little")
		}
	}
	redistest.Await(t, "all but the store's own keys to expire from Redis", func() bool {
		return len(s.shards[0].master.Do("KEYS", redisKey("*")).([]any)) == 0
	})
}

func soakValue(key string) string { return key + strings.Repeat(".", soakValueBytes-len(key)) }

func soakOptions(c *config) {
	c.store.CallTimeout = 0
	c.store.Logger = silent
	c.cache.TTL, c.cache.LocalBytes = 10*time.Second, soakLocalBytes
	c.cache.Load = func(_ context.Context, key string) (string, error) { return soakValue(key), nil }
}

func soakWork(ctx context.Context, in *instance, heap *heapGauge, rng *rand.Rand) {
	// Half of the traffic goes to keys that fit in L1.
	pick := func() string { return strconv.Itoa(rng.IntN(soakKeys / (1 + 19*rng.IntN(2)))) }
	for ctx.Err() == nil {
		heap.awaitReading()
		var err error
		switch key := pick(); rng.IntN(200) {
		case 0, 1:
			err = in.Delete(ctx, key)
		case 2:
			err = in.Set(ctx, key, soakValue(key))
		case 3:
			err = in.InvalidateTags(ctx, key)
		case 4:
			err = layered.Update(ctx, func(ctx context.Context) error { return in.Delete(ctx, key) })
		case 5:
			err = in.Refresh(ctx, key)
		case 6, 7, 8, 9:
			_, err = in.GetMany(ctx, []string{key, pick(), pick(), pick()})
		default:
			_, err = in.Get(ctx, key)
		}
		if err != nil && ctx.Err() == nil && !errors.Is(err, layered.ErrUnavailable) {
			in.t.Error(err)
			return
		}
	}
}

// A heapGauge finds the peak of the live heap. The collector takes all that is allocated while
// it runs for live, so no call may begin during a reading. Those under way go on, and count.
type heapGauge struct {
	reading sync.RWMutex
	peak    uint64
}

func (g *heapGauge) awaitReading() {
	g.reading.RLock()
	defer g.reading.RUnlock()
}

func (g *heapGauge) watch(ctx context.Context) {
	for ; ctx.Err() == nil; time.Sleep(time.Second / 2) {
		g.reading.Lock()
		g.peak = max(g.peak, liveHeap())
		g.reading.Unlock()
	}
}

func liveHeap() uint64 {
	runtime.GC()
	var memory runtime.MemStats
	runtime.ReadMemStats(&memory)
	return memory.HeapAlloc
}

func takeSample(server *redistest.Server, fleet []*instance) sample {
	s := sample{"goroutines": int64(runtime.NumGoroutine()), "Redis keys": server.Do("DBSIZE").(int64)}
	for _, in := range fleet {
		s["key locks"] += int64(in.Stats().Local.KeyLocks)
	}
	return s
}

// checkSamples wants Redis within its bound, and the rest to
// level off: to peak no higher in the second half than in the first, give or take.
func checkSamples(t *testing.T, samples []sample) {
	peak := func(samples []sample, what string) (most int64) {
		for _, s := range samples {
			most = max(most, s[what])
		}
		return most
	}
	// Below this bound, the count follows the machine's speed.
	keys := peak(samples, "Redis keys")
	t.Logf("Redis keys peaked at %d for %d cache keys", keys, soakKeys)
	if keys > soakKeys+soakStoreKeys {
		t.Error("Redis held more than a key per entry and the store's own")
	}
	for _, what := range []string{"goroutines", "key locks"} {
		first, second := peak(samples[:len(samples)/2], what), peak(samples[len(samples)/2:], what)
		t.Logf("%s peaked at %d in the first half and %d in the second", what, first, second)
		if second > first*3/2+2*soakWorkers {
			t.Errorf("%s did not level off", what)
		}
	}
}
