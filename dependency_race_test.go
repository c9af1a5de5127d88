package layercache_test

import (
	"context"
	"strings"
	"sync"
	"testing"
	"time"

	"example.com/layercache/internal/redistest"
	"example.com/layercache/layered"
)

// pausing is copyOf, but its first run stops after it has read inner.
func pausing(t *testing.T) (builder, *pause) {
	p := &pause{make(chan struct{}), make(chan struct{})}
	var once sync.Once
	return func(ctx context.Context, inner *cache, key string) (string, error) {
		value, err := inner.Get(ctx, key)
		first := false
		if once.Do(func() { first = true }); first {
			close(p.reached)
			select {
			case <-p.release:
			case <-t.Context().Done():
			}
		}
		return value, err
	}, p
}

// Nothing has been built on inner before, so the writer cannot know that its key matters.
func TestWriteOvertakesTheFirstDependentLoad(t *testing.T) {
	eachChange(t, allChanges, func(t *testing.T, f *fleet, name string) {
		build, paused := pausing(t)
		p := newBlueprint(f, newDatabase("k", "v1"), build)
		a := p.start()
		b := p.another(a)
		warm(t, "k", "v1", b.inner)
		early := getLater(t.Context(), b.outer, "k")
		receive(t, paused.reached)
		must(t, p.commit(t.Context(), name, a.inner, "k"))
		late := getLater(t.Context(), a.outer, "k")
		close(paused.release)
		must(t, receive(t, early).err)
		wantResult(t, late, "v2")
		converges(t, b.outer, "k", "v2")
	})
}

func TestValueBuiltBeforeItsInstanceHearsIsVoidForEveryone(t *testing.T) {
	t.Parallel()
	for _, name := range allChanges {
		for _, history := range []string{"first dependent", "later dependent"} {
			t.Run(name+"/"+history, func(t *testing.T) {
				f, _ := newSingle(t) // on a Cluster, the feed does not pass the client's hooks
				p := newBlueprint(f, newDatabase("k", "v1", "earlier", "v1"), copyOf)
				tap, store := p.tapped()
				a, b := p.start(), p.startOn(store)
				if history == "later dependent" {
					warm(t, "earlier", "v1", b.outer, a.outer)
				}
				warm(t, "k", "v1", b.inner)
				deaf := tap.deafen(a.inner)
				must(t, p.commit(t.Context(), name, a.inner, "k"))

				_, err := b.outer.Get(t.Context(), "k") // from its copy of "v1"
				must(t, err)
				awaitFills(t, b.outer)
				wantGet(t, p.start().outer, "k", "v2")
				wantGet(t, a.outer, "k", "v2")
				deaf.release()
				converges(t, b.outer, "k", "v2")
			})
		}
	}
}

// A writer that dies after its commit lifts no mark, so nothing may be kept under one.
func TestNothingIsBuiltOnAMarkedKey(t *testing.T) {
	eachChange(t, allChanges, func(t *testing.T, f *fleet, name string) {
		p := newBlueprint(f, newDatabase("k", "v1"), copyOf)
		a := p.start()
		b := p.another(a)
		warm(t, "k", "v1", b.outer, a.outer)
		must(t, layered.Update(t.Context(), func(ctx context.Context) error {
			must(t, changes[name](ctx, a.inner, "k"))
			p.wantDropped(a, b, "k")
			instances := []chain{a, b, p.another(a)}
			for _, c := range instances {
				wantGet(t, c.outer, "k", "v1")
				awaitFills(t, c.outer)
			}
			p.db.set("k", "v2") // the commit
			for _, c := range instances {
				wantGet(t, c.outer, "k", "v2")
			}
			return nil
		}))
		warm(t, "k", "v2", a.outer)
	})
}

// The loader has no entry to go by, so it reads the row itself.
func TestNothingIsBuiltOnAMissOfAMarkedKey(t *testing.T) {
	eachMode(t, func(t *testing.T, f *fleet) {
		const key = "GetIfPresent k"
		db := newDatabase(key, "v1")
		a := newBlueprint(f, db, readBy(db)).start()
		must(t, layered.Update(t.Context(), func(ctx context.Context) error {
			must(t, a.inner.Delete(ctx, key))
			wantGet(t, a.outer, key, "v1")
			db.set(key, "v2") // the commit
			wantGet(t, a.outer, key, "v2")
			return nil
		}))
	})
}

func TestValueBuiltInADoubleDeleteWindowEndsWithIt(t *testing.T) {
	eachChange(t, []string{"Delete", "InvalidateTags", "Clear"}, func(t *testing.T, f *fleet, name string) {
		p := newBlueprint(f, newDatabase("k", "lagging"), copyOf)
		p.inner.DoubleDelete, p.outer.StaleWhileRevalidate = time.Second, time.Hour
		a := p.start()
		b := p.another(a)
		must(t, changes[name](t.Context(), a.inner, "k"))
		over := time.Now().Add(p.inner.DoubleDelete)
		wantGet(t, a.outer, "k", "lagging")
		wantGet(t, b.outer, "k", "lagging")
		p.db.set("k", "caught up")
		time.Sleep(time.Until(over) + 300*time.Millisecond)
		wantGet(t, b.outer, "k", "caught up")
		wantGet(t, a.outer, "k", "caught up")
	})
}

// The outer load begins after the invalidation, and the inner load that it meets began before.
func TestOuterLoadJoinsAnOvertakenInnerLoad(t *testing.T) {
	eachChange(t, []string{"Delete", "InvalidateTags", "Clear"}, func(t *testing.T, f *fleet, name string) {
		p := newBlueprint(f, newDatabase("k", "v1"), copyOf)
		a := p.start()
		load := p.db.pauseNext()
		early := getLater(t.Context(), a.inner, "k")
		receive(t, load.reached)
		must(t, p.commit(t.Context(), name, a.inner, "k"))
		late := getLater(t.Context(), a.outer, "k")
		time.Sleep(20 * time.Millisecond) // no counter shows that a read has joined
		close(load.release)
		must(t, receive(t, early).err)
		wantResult(t, late, "v2")
		wantGet(t, p.another(a).outer, "k", "v2")
	})
}

// Past the limit, top depends on any write to outer, which a write to inner is not.
func TestCollapsedDependenciesKeepWhatTheyInherited(t *testing.T) {
	eachChange(t, allChanges, func(t *testing.T, f *fleet, name string) {
		keys, store := numbered("k", 1100), f.store()
		last := keys[len(keys)-1]
		p := newBlueprint(f, newDatabase(last, "v1"), func(ctx context.Context, inner *cache, key string) (string, error) {
			if key != last {
				return "", nil
			}
			return inner.Get(ctx, key)
		})
		a := p.startOn(store)
		top := open(f, options{Name: "top", Store: store, Load: func(ctx context.Context, _ string) (string, error) {
			found, err := a.outer.GetMany(ctx, keys)
			return found[last], err
		}})
		warm(t, "all", "v1", top)
		must(t, p.commit(t.Context(), name, a.inner, last))
		wantGet(t, top, "all", "v2")
	})
}

func TestSetAndRefreshKeepTheirOwnEntryAndLaterDependents(t *testing.T) {
	eachChange(t, []string{"Set", "Refresh"}, func(t *testing.T, f *fleet, name string) {
		p := newBlueprint(f, newDatabase("k", "v1"), copyOf)
		a := p.start()
		b := p.another(a)
		warm(t, "k", "v1", a.outer, b.outer)
		must(t, p.commit(t.Context(), name, a.inner, "k"))
		reads := p.db.count()
		p.wantDropped(a, b, "k")
		started := p.another(a)
		warm(t, "k", "v2", a.outer, b.outer, started.outer, a.inner, b.inner, started.inner)
		p.wantBuilds("k", 2)
		p.db.wantReads(t, reads)
	})
}

// Key "child" is built from "parent" of the same cache, so both have key stamps in one table.
func TestRefreshedEntryKeepsItsDependencies(t *testing.T) {
	eachMode(t, func(t *testing.T, f *fleet) {
		var c *cache
		db := newDatabase("parent", "v1")
		c = open(f, options{Load: func(ctx context.Context, key string) (string, error) {
			if strings.HasPrefix(key, "child") {
				return c.Get(ctx, "parent")
			}
			return db.load(ctx, key)
		}})
		must(t, c.Refresh(t.Context(), "child"))
		wantCached(t, c, "child", true)
		db.set("parent", "v2")
		must(t, c.Delete(t.Context(), "parent"))
		wantGet(t, c, "child", "v2")
	})
}

func TestWriteThatRedisMissedReachesDependentsHereAtOnce(t *testing.T) {
	t.Parallel()
	for _, name := range []string{"Delete", "InvalidateTags", "Clear"} {
		t.Run(name, func(t *testing.T) {
			f, raw := newSingle(t)
			proxy := redistest.StartProxy(t, raw.Options().Addr)
			p := newBlueprint(f, newDatabase("k", "v1"), copyOf)
			b := p.start()
			f.opts.CallTimeout = time.Second
			a := p.startOn(f.storeOn(proxy.Client(t)))
			warm(t, "k", "v1", a.outer, b.outer)

			proxy.Refuse()
			wantIs(t, p.commit(t.Context(), name, a.inner, "k"), layered.ErrUnavailable)
			wantGet(t, a.outer, "k", "v2")
			proxy.Heal()
			redistest.Await(t, "the retry", func() bool { return a.inner.Stats().Invalidations.Pending == 0 })
			converges(t, b.outer, "k", "v2")
			wantGet(t, a.outer, "k", "v2")
		})
	}
}
