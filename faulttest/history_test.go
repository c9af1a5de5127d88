package faulttest

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"example.com/layercache/layered"
	"example.com/layercache/redisstore"
)

var (
	opsFlag  = flag.Int64("ops", 1, "TestHistory runs rounds until it has made this many operations")
	seedFlag = flag.Uint64("seed", 1, "the seed of TestHistory's first round; each later round adds one")
)

// TestHistory checks P2, P3 and P4 on every read while faults strike. It is not
// parallel, because it takes all the processor time that it can get.
func TestHistory(t *testing.T) {
	var total tally
	for seed := *seedFlag; total.ops < *opsFlag; seed++ {
		before := total.ops
		t.Run(fmt.Sprint("seed=", seed), func(t *testing.T) { total.add(historyRound(t, seed)) })
		if t.Failed() || total.ops == before { // or it was skipped
			return
		}
	}
	t.Log("no violation in", total)
}

// profiles are the options that rounds take in turn.
var profiles = []layered.Options[int, row]{
	{TTL: time.Minute, StaleWhileRevalidate: time.Minute, StaleIfError: time.Minute},
	{TTL: time.Minute},
	{TTL: 300 * time.Millisecond, StaleWhileRevalidate: time.Minute},
	{TTL: time.Minute, LocalBytes: 256 << 10},
	{TTL: 500 * time.Millisecond, StaleIfError: time.Minute, DoubleDelete: 20 * time.Millisecond},
}

// historyRound inflicts every fault once, in a random order.
func historyRound(t *testing.T, seed uint64) tally {
	const lag = 150 * time.Millisecond
	s := startStage(t, instances)
	r := startRun(t, setup{
		seed:   seed,
		client: func(i int) redis.UniversalClient { return s.proxies[i].Client(t) },
		store:  redisstore.Options{MaxLag: lag, LeaseTTL: lag, CallTimeout: lag / 3},
		cache:  profiles[seed%uint64(len(profiles))],
	})
	rng := rand.New(rand.NewPCG(seed, seed))
	for _, i := range rng.Perm(len(faults)) {
		f, victim := faults[i], rng.IntN(instances)
		d := lag + time.Duration(rng.Int64N(int64(lag)))
		if seed > 1 && rng.IntN(30) == 0 {
			d = 2200 * time.Millisecond // past the timeout of writes; too slow for the default round
		}
		r.ledger.noteFault(fmt.Sprintf("%s begins (instance%d, if only one)", f.name, victim))
		f.strike(s, s.proxies[victim], d)
		r.ledger.noteFault(f.name + " ends")
		r.tally.faults++

		if rng.IntN(4) == 0 {
			reborn := rng.IntN(instances)
			r.restart(reborn)
			r.actors[reborn].Load().sweep()
		}
		if rng.IntN(2) == 0 { // otherwise the next fault strikes during the recovery
			r.awaitRecovery()
		}
		r.proceed(2000)
		if r.broken.Load() {
			break
		}
	}
	return r.finish()
}
