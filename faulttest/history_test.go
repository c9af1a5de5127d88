package faulttest

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"example.com/layercache/redisstore"
)

var (
	opsFlag  = flag.Int64("ops", 1, "TestHistory runs rounds until it has made this many operations")
	seedFlag = flag.Uint64("seed", 1, "the seed of TestHistory's first round; each later round adds one")
)

// TestHistory checks P2, P3, P4 and P9 on every read while faults strike. It is
// not parallel, because it takes all the processor time that it can get.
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

// historyRound inflicts every fault once, in a random order. Every third round
// is on a Cluster.
func historyRound(t *testing.T, seed uint64) tally {
	const lag = 150 * time.Millisecond
	start := startStage
	if seed%3 == 0 {
		start = startClusterStage
	}
	s, p := start(t, instances), profiles[seed%uint64(len(profiles))]
	t.Logf("%s, on %d shards", p.name, len(s.shards))
	r := startRun(t, setup{
		seed:    seed,
		client:  s.client,
		store:   redisstore.Options{MaxLag: lag, LeaseTTL: lag, CallTimeout: lag / 3},
		profile: p,
	})
	rng, calm := rand.New(rand.NewPCG(seed, seed)), int64(2000) // operations between two faults
	if seed == 1 {
		calm = 500 // keeps the default round short
	}
	for _, i := range rng.Perm(len(faults)) {
		f, victim := faults[i], rng.IntN(instances)
		d := lag + time.Duration(rng.Int64N(int64(lag)))
		if seed > 1 && rng.IntN(30) == 0 {
			d = 2200 * time.Millisecond // past the timeout of writes; too slow for the default round
		}
		at := s.aim(rng, victim, d)
		r.ledger.noteFault(fmt.Sprintf("%s begins (shard %d, or %d links of instance%d)", f.name, slices.Index(s.shards, at.shard), len(at.links), victim))
		f.strike(at)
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
		r.proceed(calm)
		if r.broken.Load() {
			break
		}
	}
	return r.finish()
}
