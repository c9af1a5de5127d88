package faulttest

import (
	"context"
	"testing"
	"time"

	"example.com/layercache/layered"
)

// derive returns a cache whose entries are built from in's entries of the same keys.
func (in *instance) derive(name string, edits ...func(*config)) *instance {
	return in.sibling(name, append(edits, func(c *config) { c.cache.Load, c.cache.Tags = in.Get, nil })...)
}

func TestBuiltEntryLagsNoMoreThanItsParts(t *testing.T) {
	t.Parallel()
	p := startPair(t)
	builtBefore, builtAfter := p.far.derive("before", func(c *config) { c.cache.Store = nil }), p.far.derive("after")
	builtBefore.warm("k")

	p.proxy.Refuse()
	p.near.rewrite("k")
	end := time.Now().Add(maxLag)
	time.Sleep(maxLag / 4)
	builtAfter.getLater("k")() // from the old copy, which is still within MaxLag
	time.Sleep(time.Until(end))
	builtBefore.wantCurrent("k")
	builtAfter.wantCurrent("k")
}

// A read of Redis times out, so the instance does not learn that the key is marked.
func TestEntryBuiltOnAnUnconfirmedOneEndsWithIt(t *testing.T) {
	t.Parallel()
	p := startPair(t, func(c *config) { c.store.LeaseTTL = time.Minute }) // the writer stays as silent as a dead one
	built := p.far.derive("built")
	must(t, layered.Update(t.Context(), func(ctx context.Context) error {
		must(t, p.near.Delete(ctx, "k"))
		awaitProofs(p.far)
		p.proxy.Hold(redisKey("k"))
		p.far.wantCurrent("k")
		built.wantCurrent("k")
		p.db.change("k")
		built.wantCurrentAfterLag("k")
		return nil
	}))
}

func TestKeyStampsOutliveTheLogAndTheirTable(t *testing.T) {
	t.Parallel()
	p := startPair(t)
	p.near.derive("built").warm("stamped", "evicted", "untouched")
	p.near.rewrite("stamped", "evicted")
	trimLog(p.server)
	built := p.newcomer().derive("built")
	built.wantCurrent("stamped")
	built.wantCurrent("untouched")
	wantEqual(t, "entries built again", built.Stats().Reads.Loaded, 1)

	evict(t, p.server, keyStamps)
	p.newcomer().derive("built").wantCurrent("evicted")
}

// The writer leaves as Redis loses its delete. Only Redis holds the built entry.
func TestLostDeleteReachesABuiltEntryAfterItsWriterLeft(t *testing.T) {
	t.Parallel()
	for name, beforeSnapshot := range map[string]func(pair){
		"stamps kept":    func(pair) {},
		"stamps evicted": func(p pair) { evict(p.near.t, p.server, keyStamps) },
		"stamps evicted and begun again": func(p pair) {
			evict(p.near.t, p.server, keyStamps)
			p.near.rewrite("other")
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			p := startPair(t)
			built := p.far.derive("built", func(c *config) { c.cache.LocalBytes = -1 })
			p.near.rewrite("k")
			awaitProofs(p.far)
			built.wantCurrent("k")
			built.awaitFills()
			beforeSnapshot(p)
			p.server.Snapshot()
			p.near.rewrite("k")
			awaitProofs(p.far)

			p.server.Restart()
			must(t, p.near.store.Close())
			built.wantCurrent("k")
			awaitProofs(p.far)
			p.far.awaitUp()
			built.wantCurrent("k")
			p.newcomer().derive("built").wantCurrent("k")
		})
	}
}
