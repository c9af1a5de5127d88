package layercache_test

import (
	"context"
	"errors"
	"strconv"
	"testing"
	"time"

	"example.com/layercache/layered"
)

func TestNothingIsKeptWhileAMarkStands(t *testing.T) {
	eachWrite(t, func(t *testing.T, f *fleet, write func(context.Context, *cache) error) {
		db := newDatabase("k", "v1")
		a, b := f.pair(options{Load: db.load, Tags: tagByKey})
		wantGet(t, a, "k", "v1")
		must(t, layered.Update(t.Context(), func(ctx context.Context) error {
			must(t, write(ctx, a))
			if a != b {
				eventually(t, "the mark", func() bool { return b.Stats().Invalidations.Received > 0 })
			}
			wantGet(t, a, "k", "v1")
			wantGet(t, b, "k", "v1")
			db.set("k", "v2") // the commit; a writer that died here would lift nothing
			wantGet(t, a, "k", "v2")
			wantGet(t, b, "k", "v2")
			return nil
		}))
		before := db.count()
		wantGet(t, a, "k", "v2")
		wantGet(t, a, "k", "v2")
		db.wantReads(t, before+1)
	})
}

func TestOverlappingUpdatesKeepTheirOwnMarks(t *testing.T) {
	eachWrite(t, func(t *testing.T, f *fleet, write func(context.Context, *cache) error) {
		db := newDatabase("k", "v1")
		c := open(f, options{Load: db.load, Tags: tagByKey})
		must(t, layered.Update(t.Context(), func(ctx context.Context) error {
			must(t, write(ctx, c))
			must(t, layered.Update(t.Context(), func(ctx context.Context) error { return write(ctx, c) }))
			must(t, layered.Update(ctx, func(ctx context.Context) error { return write(ctx, c) })) // nested
			must(t, write(t.Context(), c))
			wantGet(t, c, "k", "v1")
			db.set("k", "v3")
			wantGet(t, c, "k", "v3")
			return nil
		}))
	})
}

func TestMarksAreRenewed(t *testing.T) {
	t.Parallel()
	for name, write := range writes {
		t.Run(name, func(t *testing.T) {
			f, db := newFleet(t), newDatabase("k", "v1")
			f.opts.LeaseTTL = 1500 * time.Millisecond
			a, b := f.pair(options{Load: db.load, Tags: tagByKey})
			must(t, layered.Update(t.Context(), func(ctx context.Context) error {
				must(t, write(ctx, a))
				time.Sleep(f.opts.LeaseTTL + f.opts.LeaseTTL/10)
				wantGet(t, b, "k", "v1")
				db.set("k", "v2")
				wantGet(t, b, "k", "v2")
				return nil
			}))
		})
	}
}

func TestUpdateSpansCachesAndLiftsAfterAPanic(t *testing.T) {
	eachMode(t, func(t *testing.T, f *fleet) {
		db := newDatabase("k", "v")
		a, b := open(f, options{Name: "a", Load: db.load}), open(f, options{Name: "b", Load: db.load, Tags: tagByKey})
		tags := make([]string, 1200) // more than one message holds, or than are marked one by one
		for i := range tags {
			tags[i] = strconv.Itoa(i)
		}
		var leaked context.Context
		func() {
			defer func() {
				if p := recover(); p != "boom" {
					t.Errorf("recovered %v", p)
				}
			}()
			_ = layered.Update(t.Context(), func(ctx context.Context) error {
				leaked = context.WithoutCancel(ctx)
				must(t, errors.Join(a.Delete(ctx, "k"), b.InvalidateTags(ctx, tags...)))
				panic("boom")
			})
		}()
		must(t, a.Delete(leaked, "k")) // an ordinary Delete by now
		for _, c := range []*cache{a, b, a, b} {
			wantGet(t, c, "k", "v")
		}
		db.wantReads(t, 2)
		wantIs(t, layered.Update(t.Context(), func(context.Context) error { return errDown }), errDown)
	})
}

func TestBypassUsesTheCallersContextAndNoEntry(t *testing.T) {
	type transaction struct{}
	eachMode(t, func(t *testing.T, f *fleet) {
		c := open(f, options{Load: func(ctx context.Context, _ string) (string, error) {
			if ctx.Value(transaction{}) != nil {
				return "uncommitted", nil
			}
			return "committed", nil
		}})
		wantGet(t, c, "warm", "committed")
		read := func(ctx context.Context) {
			ctx = context.WithValue(ctx, transaction{}, true)
			wantResult(t, getLater(ctx, c, "warm"), "uncommitted")
			if many, err := c.GetMany(ctx, []string{"warm", "cold"}); many["warm"] != "uncommitted" || many["cold"] != "uncommitted" {
				t.Errorf("GetMany = %v, %v", many, err)
			}
			if _, ok, err := c.GetIfPresent(ctx, "warm"); ok || err != nil {
				t.Errorf("GetIfPresent = %v, %v", ok, err)
			}
		}
		read(layered.Bypass(t.Context()))
		must(t, layered.Update(t.Context(), func(ctx context.Context) error {
			read(layered.Bypass(ctx))
			return nil
		}))
		wantGet(t, c, "warm", "committed")
		wantGet(t, c, "cold", "committed")
	})
}

func TestDoubleDeleteOutlivesItsWriter(t *testing.T) {
	t.Parallel()
	for _, name := range []string{"Delete", "InvalidateTags", "Clear"} {
		t.Run(name, func(t *testing.T) {
			f := newFleet(t)
			var running, started *cache
			// The replica must catch up within the window, so a stalled machine gets a longer one.
			for window, inTime := time.Second, false; !inTime; window *= 2 {
				replica := newDatabase("k", "lagging")
				opts := options{Load: replica.load, Tags: tagByKey, DoubleDelete: window, StaleWhileRevalidate: time.Hour}
				writer := open(f, opts)
				running = open(f, opts)
				began := time.Now()
				must(t, writes[name](t.Context(), writer))
				over := time.Now().Add(window)
				must(t, writer.Close())

				eventually(t, "the message", func() bool { return running.Stats().Invalidations.Received > 0 })
				started = open(f, opts)
				wantGet(t, started, "k", "lagging")
				wantGet(t, running, "k", "lagging")
				replica.set("k", "caught up")
				inTime = time.Since(began) < window
				time.Sleep(time.Until(over) + 300*time.Millisecond)
			}
			wantGet(t, running, "k", "caught up")
			wantGet(t, started, "k", "caught up")
		})
	}
}
