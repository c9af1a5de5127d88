package layercache_test

import (
	"context"
	"errors"
	"iter"
	"strings"
	"testing"
	"time"

	"example.com/layercache/internal/redistest"
	"example.com/layercache/layered"
)

// readBy builds a key such as "GetMany L1" with the kind of read that its first word names.
func readBy(db *database) builder {
	return func(ctx context.Context, inner *cache, key string) (string, error) {
		switch kind, _, _ := strings.Cut(key, " "); kind {
		case "Get":
			return inner.Get(ctx, key)
		case "GetOrLoad":
			return inner.GetOrLoad(ctx, key, db.load)
		case "GetMany":
			found, err := inner.GetMany(ctx, []string{"bystander", key})
			return found[key], err
		case "GetIfPresent":
			if value, ok, err := inner.GetIfPresent(ctx, key); ok || err != nil {
				return value, err
			}
		}
		return db.load(ctx, key)
	}
}

var readKinds = []string{"Get", "GetOrLoad", "GetMany", "GetIfPresent"}

func TestEveryWriteReachesWhatEveryReadBuilt(t *testing.T) {
	t.Parallel()
	for _, manner := range []string{"plain", "Update", "DoubleDelete"} {
		t.Run(manner, func(t *testing.T) {
			eachChange(t, allChanges, func(t *testing.T, f *fleet, name string) { testEveryRead(t, f, name, manner) })
		})
	}
}

func testEveryRead(t *testing.T, f *fleet, name, manner string) {
	db := newDatabase("Get other", "v1", "no read", "v1")
	p := newBlueprint(f, db, readBy(db))
	if manner == "DoubleDelete" {
		p.inner.DoubleDelete = time.Minute
	}
	a := p.start()
	b := p.another(a)

	// Instance b builds each key, and finds what it reads in the tier that the key names.
	var keys []string
	for _, kind := range readKinds {
		for tier, loadedBy := range map[string]*cache{"L1": b.inner, "L2": a.inner, "cold": nil} {
			key := kind + " " + tier
			if key == "GetIfPresent cold" && name == "InvalidateTags" {
				continue // a miss has no tags
			}
			keys = append(keys, key)
			db.set(key, "v1")
			if loadedBy != nil {
				warm(t, key, "v1", loadedBy)
			}
		}
	}
	for _, key := range append([]string{"Get other", "no read"}, keys...) {
		warm(t, key, "v1", b.outer, a.outer)
		p.wantBuilds(key, 1)
	}

	commit := func(ctx context.Context) error { return p.commit(ctx, name, a.inner, keys...) }
	if manner == "Update" {
		must(t, layered.Update(t.Context(), commit))
	} else {
		must(t, commit(t.Context()))
	}
	p.wantDropped(a, b, keys...)
	for _, key := range keys {
		wantGet(t, a.outer, key, "v2")
		wantGet(t, b.outer, key, "v2")
	}
	for _, c := range []chain{a, b} {
		wantCached(t, c.outer, "no read", true)
		wantCached(t, c.outer, "Get other", name != "Clear")
	}
}

// Key "kkk" is built from "kk", that from "k", and that from inner.
func TestWritesReachDependentsAtAnyDepth(t *testing.T) {
	eachChange(t, allChanges, func(t *testing.T, f *fleet, name string) {
		p := newBlueprint(f, newDatabase("k", "v1"), copyOf)
		start := func() (c chain) {
			store := f.store()
			below := p.startOn(store)
			c = chain{below.inner, open(f, options{Name: "top", Store: store, Load: func(ctx context.Context, key string) (string, error) {
				if key == "k" {
					return below.outer.Get(ctx, key)
				}
				return c.outer.Get(ctx, key[1:])
			}})}
			return c
		}
		a := start()
		b := a
		if f.client != nil {
			b = start()
		}
		warm(t, "kk", "v1", a.outer)
		warm(t, "kkkk", "v1", b.outer, a.outer) // b inherits from an entry that it finds in Redis
		must(t, p.commit(t.Context(), name, a.inner, "k"))
		wantGet(t, a.outer, "kkkk", "v2")
		converges(t, b.outer, "kkkk", "v2")
	})
}

// orNothing builds "nothing" from an absence.
func orNothing(build builder) builder {
	return func(ctx context.Context, inner *cache, key string) (string, error) {
		value, err := build(ctx, inner, key)
		if errors.Is(err, layered.ErrNotFound) || err == nil && value == "" {
			return "nothing", nil
		}
		return value, err
	}
}

func TestInsertReachesWhatWasBuiltOnAnAbsence(t *testing.T) {
	eachChange(t, keyChanges, func(t *testing.T, f *fleet, name string) {
		db := newDatabase()
		p := newBlueprint(f, db, orNothing(readBy(db)))
		a := p.start()
		b := p.another(a)
		var keys []string
		for _, kind := range readKinds {
			_, err := b.inner.Get(t.Context(), kind+" remembered")
			wantIs(t, err, layered.ErrNotFound)
			keys = append(keys, kind+" remembered", kind+" cold")
		}
		for _, key := range keys {
			warm(t, key, "nothing", b.outer, a.outer)
		}
		must(t, p.commit(t.Context(), name, a.inner, keys...))
		p.wantDropped(a, b, keys...)
	})
}

func TestAbsenceIsADependentToo(t *testing.T) {
	eachChange(t, keyChanges, func(t *testing.T, f *fleet, name string) {
		p := newBlueprint(f, newDatabase(), copyOf)
		a := p.start()
		b := p.another(a)
		for _, c := range []chain{b, a} {
			_, err := c.outer.Get(t.Context(), "k")
			wantIs(t, err, layered.ErrNotFound)
			awaitFills(t, c.outer)
		}
		p.wantBuilds("k", 1)
		must(t, p.commit(t.Context(), name, a.inner, "k"))
		wantGet(t, a.outer, "k", "v2")
		converges(t, b.outer, "k", "v2")
	})
}

func TestBloomRejectionIsADependency(t *testing.T) {
	eachChange(t, keyChanges, func(t *testing.T, f *fleet, name string) {
		f.opts.LeaseTTL = time.Second // a filter's first build waits for half of it
		db := newDatabase()
		p := newBlueprint(f, db, orNothing(readBy(db)))
		p.inner.Bloom = &layered.Bloom[string]{Keys: func(context.Context) iter.Seq2[string, error] {
			return func(func(string, error) bool) {}
		}}
		a := p.start()
		b := p.another(a)
		eventually(t, "the filter", func() bool { return b.inner.Stats().BloomReady })
		keys := []string{"Get k", "GetMany k"}
		for _, key := range keys {
			warm(t, key, "nothing", b.outer, a.outer)
		}
		db.wantReads(t, 0)
		must(t, p.commit(t.Context(), name, a.inner, keys...))
		p.wantDropped(a, b, keys...)
	})
}

// The loader falls back on a default, which the key's next write must replace.
func TestFailedReadIsADependency(t *testing.T) {
	eachMode(t, func(t *testing.T, f *fleet) {
		p := newBlueprint(f, newDatabase("k", "v1"), func(ctx context.Context, inner *cache, key string) (string, error) {
			if value, err := inner.Get(ctx, key); err == nil {
				return value, nil
			}
			return "default", nil
		})
		a := p.start()
		p.db.fail(errDown)
		wantGet(t, a.outer, "k", "default")
		p.db.fail(nil)
		must(t, p.commit(t.Context(), "Delete", a.inner, "k"))
		wantGet(t, a.outer, "k", "v2")
	})
}

func TestStaleValuesPassOnTheirDependencies(t *testing.T) {
	t.Parallel()
	for name, stale := range map[string]func(*options){
		"StaleWhileRevalidate": func(o *options) { o.StaleWhileRevalidate = time.Hour },
		"StaleIfError":         func(o *options) { o.StaleIfError = time.Hour },
	} {
		t.Run(name, func(t *testing.T) {
			eachMode(t, func(t *testing.T, f *fleet) {
				p := newBlueprint(f, newDatabase("k", "v1"), copyOf)
				p.inner.TTL = time.Millisecond
				stale(&p.inner)
				stale(&p.outer)
				a := p.start()
				wantGet(t, a.inner, "k", "v1")
				awaitFills(t, a.inner)
				time.Sleep(2 * p.inner.TTL)
				p.db.fail(errDown)
				warm(t, "k", "v1", a.outer)

				must(t, a.inner.InvalidateTags(t.Context(), "tag:k"))
				_, err := a.outer.Get(t.Context(), "k")
				wantIs(t, err, errDown)
			})
		})
	}
}

func TestOverAThousandDependencies(t *testing.T) {
	eachChange(t, allChanges, func(t *testing.T, f *fleet, name string) {
		db, keys := newDatabase(), numbered("k", 1200)
		for _, key := range keys {
			db.set(key, "v1")
		}
		p := newBlueprint(f, db, func(ctx context.Context, inner *cache, key string) (string, error) {
			found, err := inner.GetMany(ctx, keys)
			return found[key], err
		})
		a := p.start()
		b := p.another(a)
		for _, key := range []string{keys[0], keys[len(keys)-1]} { // one on each side of the limit
			warm(t, key, "v1", b.outer, a.outer)
			p.wantBuilds(key, 1)
			must(t, p.commit(t.Context(), name, a.inner, key))
			p.wantDropped(a, b, key)
		}
	})
}

func TestBatchLoadersDependenciesReachEachOfItsKeys(t *testing.T) {
	eachMode(t, func(t *testing.T, f *fleet) {
		db, store := newDatabase("a", "v1", "b", "v1"), f.store()
		inner := open(f, options{Name: "inner", Store: store, LoadMany: db.loadMany})
		outer := open(f, options{Name: "outer", Store: store, LoadMany: inner.GetMany})
		_, err := outer.GetMany(t.Context(), []string{"a", "b", "absent"})
		must(t, err)
		for _, key := range []string{"b", "absent"} {
			db.set(key, "v2")
			must(t, inner.Delete(t.Context(), key))
			wantGet(t, outer, key, "v2")
		}
	})
}

func TestAddTags(t *testing.T) {
	eachMode(t, func(t *testing.T, f *fleet) {
		db := newDatabase("value", "v1")
		p := newBlueprint(f, db, orNothing(copyOf))
		p.inner.LoadMany, p.inner.Load = nil, func(ctx context.Context, key string) (string, error) {
			layered.AddTags(ctx, "added:"+key)
			return db.load(ctx, key)
		}
		a := p.start()
		b := p.another(a)
		layered.AddTags(t.Context(), "outside a loader") // does nothing
		for key, old := range map[string]string{"value": "v1", "absence": "nothing"} {
			warm(t, key, old, b.outer, a.outer)
			db.set(key, "v2")
			must(t, a.inner.InvalidateTags(t.Context(), "added:other", "outside a loader"))
			wantCached(t, a.outer, key, true)
			must(t, a.inner.InvalidateTags(t.Context(), "added:"+key))
			p.wantDropped(a, b, key)
			wantGet(t, a.inner, key, "v2")
		}

		warm(t, "value", "v2", a.outer)
		must(t, a.inner.InvalidateTags(t.Context(), "tag:value")) // Options.Tags still counts
		wantCached(t, a.outer, "value", false)
	})
}

func TestUntrackedReadAddsNoDependency(t *testing.T) {
	eachChange(t, allChanges, func(t *testing.T, f *fleet, name string) {
		p := newBlueprint(f, newDatabase("k", "v1"), func(ctx context.Context, inner *cache, key string) (string, error) {
			return inner.Get(layered.Untracked(ctx), key)
		})
		a := p.start()
		warm(t, "k", "v1", a.outer)
		must(t, p.commit(t.Context(), name, a.inner, "k"))
		wantGet(t, a.outer, "k", "v1")
		wantGet(t, p.another(a).outer, "k", "v1")
	})
}

func TestUntrackedReadStillBorrowsTheSlotAndFindsACycle(t *testing.T) {
	var c *cache
	c = open(&fleet{t: t}, options{MaxLoads: 1, Load: func(ctx context.Context, key string) (string, error) {
		if key == "leaf" {
			return key, nil
		}
		return c.Get(layered.Untracked(ctx), strings.TrimPrefix(key, "above "))
	}})
	wantGet(t, c, "above leaf", "leaf")
	if r := receive(t, getLater(t.Context(), c, "itself")); r.err == nil || !strings.Contains(r.err.Error(), "key that it is loading") {
		t.Errorf("Get = %q, %v", r.value, r.err)
	}
}

func TestCacheWithoutAStoreFollowsCachesOnAnyStore(t *testing.T) {
	newFleet := sharedRedis(t)
	for name, change := range changes {
		t.Run(name, func(t *testing.T) {
			db, first := newDatabase("k", "v1"), newFleet(t)
			second, alone := *first, &fleet{t: t}
			second.opts.Prefix += ":second"
			var writers, read []*cache
			for _, f := range []*fleet{first, &second, alone} {
				writer, reader := f.pair(options{Load: db.load, Tags: tagByKey})
				writers, read = append(writers, writer), append(read, reader)
			}
			outer := open(alone, options{Name: "outer", Load: func(ctx context.Context, key string) (all string, _ error) {
				for _, c := range read {
					value, err := c.Get(ctx, key)
					if err != nil {
						return "", err
					}
					all += value
				}
				return all, nil
			}})
			top := open(alone, options{Name: "top", Load: outer.Get})

			warm(t, "k", "v1v1v1", top)
			for _, c := range read {
				awaitFills(t, c)
			}
			db.set("k", "v2")
			for i, want := range []string{"v2v1v1", "v2v2v1", "v2v2v2"} {
				must(t, change(t.Context(), writers[i], "k"))
				converges(t, top, "k", want)
			}
		})
	}
}

func TestDependencyPassesThroughACacheWithoutAStore(t *testing.T) {
	f, db := newFleet(t), newDatabase("k", "v1")
	store := f.store()
	inner := open(f, options{Name: "inner", Store: store, Load: db.load})
	middle := open(&fleet{t: t}, options{Name: "middle", Load: inner.Get})
	outer := open(f, options{Name: "outer", Store: store, Load: middle.Get})
	warm(t, "k", "v1", middle, outer)
	db.set("k", "v2")
	must(t, inner.Delete(t.Context(), "k"))
	wantGet(t, outer, "k", "v2")
}

func TestEntriesFromBeforeADeployThatAddsTags(t *testing.T) {
	f := newFleet(t)
	for name, readFirst := range map[string]bool{"unread": false, "read": true} {
		db := newDatabase("k", "v1")
		f.opts.Prefix = name
		warm(t, "k", "v1", open(f, options{Load: db.load}))
		deployed := open(f, options{Load: db.load, Tags: tagByKey})
		if readFirst {
			warm(t, "k", "v1", deployed)
		}
		db.set("k", "v2")
		must(t, deployed.InvalidateTags(t.Context(), "tag:k"))
		wantGet(t, deployed, "k", "v2")
	}
}

func TestTagsBelongToTheStoreAndClearToItsCache(t *testing.T) {
	f, db := newFleet(t), newDatabase("k", "v")
	store := f.store()
	one := open(f, options{Name: "one", Store: store, Load: db.load, Tags: tagByKey})
	two := open(f, options{Name: "two", Store: store, Load: db.load, Tags: tagByKey})
	warm(t, "k", "v", one, two)
	must(t, one.Clear(t.Context()))
	wantCached(t, two, "k", true)
	must(t, one.InvalidateTags(t.Context(), "tag:k"))
	wantCached(t, two, "k", false)
}

func TestHitWithTenDependenciesDoesNotAllocate(t *testing.T) {
	// Not parallel, as allocations are counted for the whole process.
	for _, f := range []*fleet{{t, redistest.Fleet(t), patient}, {t: t}} {
		db, keys := newDatabase(), numbered("k", 10)
		for _, key := range keys {
			db.set(key, "v")
		}
		p := newBlueprint(f, db, func(ctx context.Context, inner *cache, _ string) (string, error) {
			found, err := inner.GetMany(ctx, keys)
			return found[keys[0]], err
		})
		a, ctx := p.start(), t.Context()
		warm(t, "sum", "v", a.outer)
		must(t, a.inner.Delete(ctx, "unrelated"))
		if n := testing.AllocsPerRun(1000, func() { _, _ = a.outer.Get(ctx, "sum") }); n != 0 {
			t.Errorf("%v allocations per hit", n)
		}
		p.wantBuilds("sum", 1)
	}
}
