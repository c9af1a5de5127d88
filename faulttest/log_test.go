package faulttest

import (
	"context"
	"fmt"
	"testing"
	"time"

	"example.com/layercache/internal/redistest"
	"example.com/layercache/layered"
)

// trimLog empties the log. An instance that starts afterwards can learn of
// earlier invalidations only from the stamps.
func trimLog(server *redistest.Server) { server.Do("XTRIM", logKey, "MAXLEN", 0) }

func TestInstanceFallsOffTheEndOfTheLog(t *testing.T) {
	t.Parallel()
	for name, later := range map[string][]string{"an empty log": nil, "a log that goes on": {"later"}} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			p := startPair(t)
			p.far.warm(append(eachKey(""), "untouched")...)
			p.proxy.Refuse()
			rewriteEach(p.near, "")
			trimLog(p.server)
			p.near.rewrite(later...)
			p.proxy.Heal()
			awaitProofs(p.far)

			p.far.wantCurrent(eachKey("")...)
			p.far.wantCached("untouched")
			wantEqual(t, "gaps on the instance that fell behind", p.far.Stats().Store.Gaps, 1)
			wantEqual(t, "gaps on the other", p.near.Stats().Store.Gaps, 0)
		})
	}
}

func TestStampsOutliveTheLog(t *testing.T) {
	t.Parallel()
	for _, name := range []string{"InvalidateTags", "Clear"} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			p := startPair(t)
			p.near.warm("k")
			p.db.change("k")
			must(t, writes[name](p.near, "k"))
			trimLog(p.server)
			p.newcomer().wantCurrent("k")
		})
	}
}

func TestTagsReachEveryCacheAndClearOnlyOne(t *testing.T) {
	t.Parallel()
	p := startPair(t)
	near, far := p.near.sibling("other"), p.far.sibling("other")
	near.warm("tagged", "spared")
	far.warm("tagged", "spared")

	p.db.change("tagged")
	must(t, p.near.InvalidateTags(t.Context(), "tagged"))
	must(t, p.near.Clear(t.Context()))
	near.wantCurrent("tagged")
	awaitProofs(far)
	far.wantCurrent("tagged")
	far.wantCached("spared")
}

// Redis answers that a tag has no stamp, but the tag's invalidation arrives first.
func TestStampLookupOvertakenByAnInvalidation(t *testing.T) {
	t.Parallel()
	p := startPair(t, rareProofs)
	p.near.warm("k")
	p.near.rewrite("unrelated")
	trimLog(p.server)
	reader := join(t, p.db, p.proxy.Client(t), rareProofs, patient)

	lookup := p.proxy.HoldReply(tagsKey)
	read := reader.getLater("k")
	receive(t, "the lookup", lookup.Caught())
	p.db.change("k")
	must(t, p.near.InvalidateTags(t.Context(), "k"))
	redistest.Await(t, "the invalidation", func() bool { return reader.Stats().Invalidations.Received > 0 })
	lookup.Release()
	read()
	reader.wantCurrent("k")
}

// The writer's own record comes after one that it has not heard.
func TestWriteAppliesTheLogUpToItself(t *testing.T) {
	t.Parallel()
	p := startPair(t, rareProofs)
	p.far.warm("unheard", "own")
	p.proxy.HangFeed()
	p.near.rewrite("unheard")
	p.near.invalidateUnrelated("unrelated", 1000)
	for _, key := range numbered("filler", 300) { // more records than come back with a write
		p.near.rewrite(key)
	}

	p.db.change("own")
	must(t, p.far.InvalidateTags(t.Context(), "own"))
	p.far.warm("unheard", "own")
	p.near.wantCached("unheard", "own") // those loads were not born void
}

func TestInvalidationsKeepTheirOrderWhileRedisIsDown(t *testing.T) {
	t.Parallel()
	for name, write := range writes {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			p := startPair(t)
			p.proxy.Refuse()
			p.far.awaitDown()
			for range 3 {
				slow := p.db.stopNextLoad("k")
				overtaken := p.far.getLater("k")
				receive(t, "the load", slow.reached)
				p.db.change("k")
				wantUnavailable(t, write(p.far, "k"))
				close(slow.open)
				overtaken()
				p.far.warm("k")

				p.db.change("k")
				wantUnavailable(t, p.far.InvalidateTags(t.Context(), "k"))
			}
		})
	}
}

// A and B mark one tag, A lifts its mark, a reader loads the old row, and B
// commits and dies.
func TestMarkOutlivesAnotherTransactionsLift(t *testing.T) {
	t.Parallel()
	for name, mark := range map[string]func(*instance, context.Context, ...string) error{
		"tag": (*instance).InvalidateTags, "key": (*instance).Delete,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			p := startPair(t, func(c *config) { c.store.LeaseTTL = time.Minute }) // no renewal or lapse helps
			var reader *instance
			must(t, layered.Update(t.Context(), func(ctx context.Context) error {
				must(t, mark(p.far, ctx, "k"))
				must(t, layered.Update(t.Context(), func(ctx context.Context) error { return mark(p.near, ctx, "k") }))
				trimLog(p.server)
				reader = p.newcomer()
				for _, in := range []*instance{p.near, reader} {
					in.wantCurrent("k")
					in.awaitFills()
				}
				p.db.change("k")
				p.proxy.Refuse()
				return nil
			}))
			p.near.wantCurrent("k")
			reader.wantCurrent("k")
		})
	}
}

func TestDeadWritersTagMarksLapseOnAnIdleLog(t *testing.T) {
	t.Parallel()
	p, keys := startPair(t), numbered("k", 600) // more than one proof lifts
	p.near.loadsToRead(keys)
	must(t, layered.Update(t.Context(), func(ctx context.Context) error {
		must(t, p.far.InvalidateTags(ctx, keys...))
		p.db.change(keys...)
		p.proxy.Refuse()
		return nil
	}))
	redistest.Await(t, "the marks to lapse", func() bool { return p.server.Do("ZCOUNT", marksKey, "-inf", "(+inf") == int64(0) })
	awaitProofs(p.near)
	wantEqual(t, "loads after the lapse", p.near.loadsToRead(keys), len(keys))
	wantEqual(t, "loads on a new instance", p.newcomer().loadsToRead(keys), 0)
}

func TestScaleKeyStampsOfOneCacheSpareTheOthers(t *testing.T) {
	scalable(t)
	server, db := redistest.StartReal(t), newDatabase()
	start := func() (busy, tagged, cleared *instance) {
		busy = join(t, db, server.Client(t), patient)
		return busy, busy.sibling("tagged"), busy.sibling("cleared")
	}
	busy, tagged, cleared := start()
	busy.derive("derived").warm("built on")
	tagged.warm("kept")
	cleared.warm("k")
	db.change("k")
	must(t, cleared.Clear(t.Context()))
	busy.rewrite("built on")

	const batch = 4000
	for i := range sized(1, 1<<20/batch+5) {
		must(t, busy.Delete(t.Context(), numbered(fmt.Sprint(i, "."), batch)...))
	}
	trimLog(server)
	busy, tagged, cleared = start()
	tagged.wantCached("kept")
	cleared.wantCurrent("k")
	busy.derive("derived").wantCurrent("built on")
	wantEqual[any](t, "members of the tags' table, with its floor", server.Do("ZCARD", tagsKey), int64(1))
}

// An entry that an old epoch had invalidated is on its way while the instance
// joins a new one, which has no stamps.
func TestEntryReadBeforeANewEpochIsNotJudgedByIt(t *testing.T) {
	t.Parallel()
	p := startPair(t, patient)
	p.near.warm("k")
	p.db.change("k")
	must(t, p.near.InvalidateTags(t.Context(), "k"))
	awaitProofs(p.far)

	reply := p.proxy.HoldReply(redisKey("k"))
	read := p.far.getLater("k")
	receive(t, "the entry", reply.Caught())
	evict(t, p.server, headKey)
	redistest.Await(t, "the new epoch", func() bool { return p.far.Stats().Store.Gaps > 0 })
	reply.Release()
	wantEqual(t, "the value", read(), "k=v1")
}
