package faulttest

import (
	"context"
	"strings"
	"testing"
	"time"

	"example.com/layercache/internal/redistest"
	"example.com/layercache/layered"
)

// markBoth has far mark one key and one tag, and near hear of it. Then it runs the rest of the transaction.
func (p pair) markBoth(rest func(keys []string)) {
	t := p.far.t
	must(t, layered.Update(t.Context(), func(ctx context.Context) error {
		must(t, p.far.Delete(ctx, "byKey"))
		must(t, p.far.InvalidateTags(ctx, "byTag"))
		awaitProofs(p.near)
		rest([]string{"byKey", "byTag"})
		return nil
	}))
}

func TestMarksLostInARestartArePlacedAgain(t *testing.T) {
	t.Parallel()
	p := startPair(t, func(c *config) { c.store.LeaseTTL = 100 * leaseTTL }) // no renewal comes
	p.server.Snapshot()
	must(t, layered.Update(t.Context(), func(ctx context.Context) error { return p.far.Delete(ctx, "lifted") }))
	p.markBoth(func(keys []string) {
		p.server.Restart()
		redistest.Await(t, "the marks", func() bool {
			entry, _ := p.server.Do("GETRANGE", redisKey(keys[0]), 0, 3).(string)
			return strings.HasSuffix(entry, "M") && p.server.Do("ZCARD", marksKey) == int64(2)
		})
		reader := p.newcomer()
		reader.wantCurrent(keys...)
		p.db.change(keys...)
		reader.wantCurrent(keys...)
		reader.warm("lifted")
	})
	p.far.warm("byKey", "byTag")
}

// A reader stores the old rows while no mark stands. The writer then commits, and is heard no more.
func TestWriterDiesAfterItsMarksWereLost(t *testing.T) {
	t.Parallel()
	for name, lose := range map[string]func(pair){
		"evicted": func(p pair) {
			evict(p.near.t, p.server, redisKey("by*"))
			evict(p.near.t, p.server, marksKey)
		},
		"flushed": func(p pair) { p.server.Do("FLUSHALL") },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			p := startPair(t)
			p.markBoth(func(keys []string) {
				p.proxy.Refuse()
				lose(p)
				awaitProofs(p.near)
				p.near.wantCurrent(keys...)
				p.db.change(keys...)
			})
			for _, key := range []string{"byKey", "byTag"} {
				redistest.Await(t, "the new row", func() bool { return p.near.getLater(key)() == p.db.value(key) })
				p.newcomer().wantCurrent(key)
			}
		})
	}
}

// far hears of the marks, and of their lifting only when the next renewal is long overdue.
func TestSlowInstanceTakesNoWriterForDead(t *testing.T) {
	t.Parallel()
	p := startPair(t, patient)
	must(t, layered.Update(t.Context(), func(ctx context.Context) error {
		err := p.near.Clear(ctx)
		awaitProofs(p.far)
		p.proxy.Hang()
		return err
	}))
	p.near.warm("k")
	time.Sleep(leaseTTL)
	p.proxy.Heal()
	awaitProofs(p.far)
	awaitProofs(p.near)
	p.near.wantCached("k")
}
