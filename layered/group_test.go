package layered_test

import (
	"context"
	"errors"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"example.com/layercache/layered"
	"example.com/layercache/redisstore"
)

func newGroup(t *testing.T, opts layered.GroupOptions) *layered.Group {
	t.Helper()
	g, err := layered.NewGroup(opts)
	must(t, err)
	t.Cleanup(func() { must(t, g.Close()) })
	return g
}

func join[K comparable, V any](t *testing.T, g *layered.Group, name string, opts layered.Options[K, V]) *layered.Cache[K, V] {
	t.Helper()
	if opts.Name, opts.Group = name, g; opts.TTL == 0 {
		opts.TTL = time.Minute
	}
	c, err := layered.New(opts)
	must(t, err)
	return c
}

// readAll reads keys 0 to n-1 at once, and returns a function that waits for that.
func readAll(t *testing.T, c *cache, n int) (wait func()) {
	var readers sync.WaitGroup
	for key := range n {
		readers.Go(func() {
			if _, err := c.Get(t.Context(), key); err != nil {
				t.Error(err)
			}
		})
	}
	synctest.Wait()
	return readers.Wait
}

func TestGroupRefusals(t *testing.T) {
	g := newGroup(t, layered.GroupOptions{})
	first := join(t, g, "taken", options{})
	for want, opts := range map[string]options{
		"of this name already":         {Name: "taken"},
		"Options.LocalBytes cannot go": {Name: "a", LocalBytes: 1 << 20},
		"Options.Store cannot go":      {Name: "a", Store: new(redisstore.Store)},
	} {
		opts.Group, opts.TTL = g, time.Minute
		if got := refusal(opts); !strings.Contains(got, want) {
			t.Errorf("got %q, want %q", got, want)
		}
	}
	for want, opts := range map[string]layered.GroupOptions{"MaxLoads": {MaxLoads: -1}, "Store": {Store: (*redisstore.Store)(nil)}} {
		if _, err := layered.NewGroup(opts); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want an error about %s", err, want)
		}
	}

	must(t, first.Close())
	second := join(t, g, "taken", options{Load: new(source).load})
	must(t, g.Close())
	wantError(t, second, 1, layered.ErrClosed)
	if _, err := layered.New(options{Name: "late", TTL: time.Minute, Group: g}); !errors.Is(err, layered.ErrClosed) {
		t.Errorf("joining a closed group: %v", err)
	}
	if err := g.InvalidateTags(t.Context(), "t"); !errors.Is(err, layered.ErrClosed) || len(g.Caches()) != 0 {
		t.Errorf("a closed group has %d caches, and gives %v", len(g.Caches()), err)
	}
}

func TestGroupWithoutAStoreSharesTags(t *testing.T) {
	g := newGroup(t, layered.GroupOptions{})
	tags := func(int, int) []string { return []string{"t"} }
	a, b := join(t, g, "a", options{Load: new(source).load, Tags: tags}), join(t, g, "b", options{Load: new(source).load, Tags: tags})
	wantGet(t, a, 1, 1)
	wantGet(t, b, 1, 1)
	must(t, a.Clear(t.Context()))
	must(t, a.Delete(t.Context(), 1))
	wantGet(t, b, 1, 1)
	must(t, layered.Update(t.Context(), func(ctx context.Context) error {
		must(t, g.InvalidateTags(ctx, "t"))
		wantGet(t, b, 1, 2)
		wantGet(t, b, 1, 3) // nothing is kept under the mark
		return nil
	}))
	wantGet(t, b, 1, 4)
	wantGet(t, b, 1, 4)
}

func TestGroupLimitsLoadsAndSparesSlots(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g := newGroup(t, layered.GroupOptions{MaxLoads: 16})
		slow := func() options { return options{Load: (&source{delay: time.Second}).load} }
		quick := join(t, g, "quick", options{Load: new(source).load})
		running := func() (n int) {
			for _, c := range g.Caches() {
				n += c.Stats().Loads.Running
			}
			return n
		}

		waits := []func(){readAll(t, join(t, g, "slow", slow()), 100)}
		began := time.Now()
		if wantGet(t, quick, 1, 1); running() != 12 || time.Since(began) > 0 {
			t.Errorf("one slow cache runs %d loaders, and held another up for %v", running(), time.Since(began))
		}
		for _, name := range strings.Split("abcdefgh", "") {
			waits = append(waits, readAll(t, join(t, g, name, slow()), 20))
		}
		for range 5 {
			if synctest.Wait(); running() > 16 || running() < 14 {
				t.Errorf("%d loaders run, in 16 slots", running())
			}
			time.Sleep(time.Second)
		}
		for _, wait := range waits {
			wait()
		}
	})
}

func TestCacheKeepsItsOwnLimitInAGroup(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := join(t, newGroup(t, layered.GroupOptions{}), "c", options{Load: (&source{delay: time.Second}).load, MaxLoads: 3})
		defer readAll(t, c, 10)()
		if running := c.Stats().Loads.Running; running != 3 {
			t.Errorf("%d loaders run", running)
		}
	})
}

func TestLoadersThatReadDownwardShareOneSlot(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g := newGroup(t, layered.GroupOptions{MaxLoads: 1})
		var working atomic.Int32
		work := func() {
			if working.Add(1) > 1 {
				t.Error("two loaders work at once")
			}
			time.Sleep(time.Millisecond)
			working.Add(-1)
		}
		above := func(below *cache) options {
			return options{Load: func(ctx context.Context, key int) (int, error) {
				work()
				defer work()
				if below == nil {
					return key, nil
				}
				return below.Get(ctx, key)
			}}
		}
		rows := join(t, g, "rows", above(nil))
		outside := open(t, options{Load: rows.Get})
		pages := join(t, g, "pages", above(join(t, g, "lists", above(outside))))
		began := time.Now()
		if readAll(t, pages, 20)(); time.Since(began) > time.Second {
			t.Errorf("the reads took %v", time.Since(began))
		}
	})
}

func TestCallersOfASlowLoaderTakeNoSlotsFromOthers(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g := newGroup(t, layered.GroupOptions{MaxLoads: 8})
		slow := join(t, g, "slow", options{Load: (&source{delay: time.Second}).load})
		quick := join(t, g, "quick", options{Load: new(source).load})
		defer readAll(t, join(t, g, "pages", options{Load: slow.Get}), 20)()
		began := time.Now()
		if wantGet(t, quick, 1, 1); time.Since(began) > 0 {
			t.Errorf("another cache waited %v", time.Since(began))
		}
	})
}

func TestSwitches(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g, db := newGroup(t, layered.GroupOptions{MaxLoads: 2}), &source{delay: time.Second}
		c := join(t, g, "c", options{Load: db.load, StaleIfError: time.Hour})
		wantGet(t, c, 0, 1)

		g.SetEnabled(false)
		wantGet(t, c, 0, 2)
		var waits []func()
		for range 10 {
			waits = append(waits, readAll(t, c, 5))
		}
		if s := c.Stats(); s.Loads.Running != 2 || !s.Disabled || s.Local.Entries != 0 {
			t.Errorf("switched off: %+v", s)
		}
		for _, wait := range waits {
			wait()
		}
		if calls := db.calls.Load(); calls != 2+5 {
			t.Errorf("50 reads of 5 keys made %d loads", calls-2)
		}
		must(t, c.Set(t.Context(), 0, -1))
		if _, ok, err := c.GetIfPresent(t.Context(), 0); ok || err != nil {
			t.Errorf("GetIfPresent gave %v, %v", ok, err)
		}
		db.down.Store(true)
		wantError(t, c, 0, errDown)
		db.down.Store(false)

		late := join(t, g, "late", options{})
		if !late.Stats().Disabled || !g.Stats().Disabled {
			t.Error("a cache that joins a group that is off is on")
		}
		late.SetEnabled(false)
		g.SetEnabled(true)
		if !late.Stats().Disabled {
			t.Error("the group's switch overrode the cache's")
		}
		wantGet(t, c, 0, 9)
		wantGet(t, c, 0, 9)
	})
}

func TestLoadUnderWayAtSwitchingOffIsNotKept(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := open(t, options{Load: (&source{delay: time.Second}).load})
		wait := readAll(t, c, 1)
		c.SetEnabled(false)
		wait()
		wantGet(t, c, 0, 2)
	})
}
