package faulttest

import (
	"testing"
	"time"

	"example.com/layercache/internal/redistest"
)

// rareProofs keeps the proofs out of a count of round trips.
func rareProofs(c *config) { c.store.MaxLag = time.Hour }

func (p pair) roundTrips(f func()) int {
	before := p.proxy.RoundTrips()
	f()
	return p.proxy.RoundTrips() - before
}

func TestDeleteIsOneRoundTrip(t *testing.T) {
	t.Parallel()
	p := startPair(t, rareProofs)
	keys := numbered("k", 10)
	p.far.warm(keys...)
	p.far.rewrite("first") // loads the script
	wantEqual(t, "round trips for one key", p.roundTrips(func() { p.far.rewrite(keys[0]) }), 1)
	wantEqual(t, "round trips for several", p.roundTrips(func() { p.far.rewrite(keys[1:]...) }), 1)
}

func TestRoundTripsOfAnL2Hit(t *testing.T) {
	t.Parallel()
	tags := func(c *config) {
		c.cache.Tags = func(key, _ string) []string { return []string{"tag of " + key[:1], "common"} }
	}
	p := startPair(t, rareProofs, tags)
	// Reads open with the lease script while most of them miss, so begin with hits.
	earlier := numbered("e", 100)
	p.near.warm(append(earlier, "a1", "a2")...)
	p.far.wantCached(earlier...)
	wantEqual(t, "round trips while the remembered log reaches back to the entry", p.roundTrips(func() { p.far.wantCached("a1") }), 1)

	p.near.rewrite("unrelated")
	trimLog(p.server)
	late := join(t, p.db, p.proxy.Client(t), rareProofs, tags)
	late.wantCached(earlier...)
	wantEqual(t, "round trips with a stamp to look up", p.roundTrips(func() { late.wantCached("a1") }), 2)
	wantEqual(t, "round trips with the stamps held", p.roundTrips(func() { late.wantCached("a2") }), 1)
}

func TestIdleStoreIsQuiet(t *testing.T) {
	t.Parallel()
	t.Run("one server", func(t *testing.T) { wantQuiet(t, redistest.StartReal(t)) })
	t.Run("shards behind one address", func(t *testing.T) { wantQuiet(t, redistest.StartShard(t)) })
}

func wantQuiet(t *testing.T, server *redistest.Server) {
	t.Parallel()
	proxy := redistest.StartProxy(t, server.Addr())
	in := join(t, newDatabase(), proxy.Client(t), slim)
	for _, name := range numbered("cache", 30) {
		in.sibling(name).warm("k")
	}
	awaitProofs(in)

	start, before := time.Now(), proxy.Commands()
	time.Sleep(2 * maxLag)
	rate := float64(proxy.Commands()-before) / time.Since(start).Seconds()
	t.Logf("an idle store with 31 caches sends %.1f commands a second", rate)
	if rate > 6 {
		t.Error("want at most 6")
	}
}
