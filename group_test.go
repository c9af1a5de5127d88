package layercache_test

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"example.com/layercache/layered"
)

func (f *fleet) group() *layered.Group {
	g, err := layered.NewGroup(layered.GroupOptions{Store: f.store()})
	must(f.t, err)
	f.t.Cleanup(func() { must(f.t, g.Close()) })
	return g
}

func inspect(t *testing.T, c *cache, key string) layered.Info {
	t.Helper()
	info, err := c.Inspect(t.Context(), key)
	must(t, err)
	return info
}

func TestGroupWithNoCachesInvalidatesTags(t *testing.T) {
	f := newFleet(t)
	db, worker := newDatabase("k", "v1"), f.group()
	c, err := layered.New(options{Name: "test", TTL: time.Hour, Group: f.group(), Load: db.load, Tags: tagByKey})
	must(t, err)
	wantGet(t, c, "k", "v1")
	db.set("k", "v2")
	must(t, worker.InvalidateTags(t.Context(), "tag:k"))
	converges(t, c, "k", "v2")

	must(t, layered.Update(t.Context(), func(ctx context.Context) error {
		must(t, worker.InvalidateTags(ctx, "tag:k"))
		eventually(t, "the mark", func() bool { return inspect(t, c, "k").Marked })
		wantGet(t, c, "k", "v2")
		db.set("k", "v3")
		wantGet(t, c, "k", "v3")
		return nil
	}))
}

func TestSwitchedOffInstanceInvalidatesAndNeverGoesBack(t *testing.T) {
	f := newFleet(t)
	db := newDatabase("deleted", "v1", "set", "v1", "forgotten", "v1")
	off, on := f.pair(options{Load: db.load})
	keys := []string{"deleted", "set", "forgotten"}
	for _, key := range keys {
		wantGet(t, on, key, "v1")
		wantGet(t, off, key, "v1")
	}
	awaitFills(t, on)

	off.SetEnabled(false)
	for _, key := range keys {
		db.set(key, "v2")
		wantGet(t, off, key, "v2")
	}
	must(t, off.Delete(t.Context(), "deleted"))
	must(t, off.Set(t.Context(), "set", "not stored"))
	converges(t, on, "deleted", "v2")
	converges(t, on, "set", "v2")
	wantGet(t, on, "forgotten", "v1")

	off.SetEnabled(true)
	for _, key := range keys {
		wantGet(t, off, key, "v2")
	}
	reads := db.count()
	wantGet(t, off, "forgotten", "v2")
	db.wantReads(t, reads)
}

func TestInspect(t *testing.T) {
	f := newFleet(t)
	ctx, db, store := t.Context(), newDatabase("role", "admin"), f.store()
	roles := open(f, options{Name: "roles", Store: store, Load: db.load})
	opts := options{Jitter: -1, Tags: tagByKey, Load: func(ctx context.Context, _ string) (string, error) {
		layered.AddTags(ctx, "added")
		return roles.Get(ctx, "role")
	}}
	far := open(f, opts)
	opts.Store = store
	near := open(f, opts)
	if info := inspect(t, near, "k"); info.Local.Present || info.Stored.Present || info.Marked || info.Lease != 0 || !info.Invalidated.IsZero() {
		t.Errorf("of a key that was never used: %+v", info)
	}

	paused := db.pauseNext()
	got := getLater(ctx, near, "k")
	receive(t, paused.reached)
	if here, there := inspect(t, near, "k"), inspect(t, far, "k"); !here.Loading || there.Loading || there.Lease <= 0 || there.Lease > patient.LeaseTTL {
		t.Errorf("during a load: %+v, and elsewhere %+v", here, there)
	}
	close(paused.release)
	wantResult(t, got, "admin")
	awaitFills(t, near)

	before, info := near.Stats(), inspect(t, near, "k")
	for _, e := range []layered.EntryInfo{info.Local, info.Stored} {
		var names []string
		for _, d := range e.Dependencies {
			names = append(names, fmt.Sprint(d.Kind, " ", d.Cache, "/", d.Name))
		}
		if !e.Present || !e.Valid || e.Absent || e.Bytes == 0 || (e.Age+e.TTL-time.Hour).Abs() > time.Second ||
			!slices.Equal(names, []string{"tag /added", "tag /all", "tag /tag:k", "clear roles/", "key roles/role"}) {
			t.Errorf("of a loaded key: %+v", e)
		}
	}
	if after := near.Stats(); after.Reads != before.Reads || after.Local != before.Local {
		t.Errorf("Inspect changed the statistics from %+v to %+v", before, after)
	}
	if info := inspect(t, far, "k"); info.Local.Present || !info.Stored.Valid || len(info.Stored.Dependencies) != 5 || far.Stats().Local.Entries != 0 {
		t.Errorf("on an instance that has not read the key: %+v", info)
	}

	must(t, roles.Delete(ctx, "role"))
	if e := inspect(t, near, "k").Stored; !e.Present || e.Valid || e.Dependencies[4].Invalidated.IsZero() {
		t.Errorf("after its dependency was deleted: %+v", e)
	}
	must(t, layered.Update(ctx, func(tx context.Context) error {
		must(t, near.Delete(tx, "k"))
		if info := inspect(t, far, "k"); !info.Marked || info.Stored.Present {
			t.Errorf("inside an Update: %+v", info)
		}
		return nil
	}))
	if info := inspect(t, near, "k"); info.Marked || info.Local.Present || time.Since(info.Invalidated).Abs() > patience {
		t.Errorf("after a Delete: %+v", info)
	}
}

// A new instance reads back only the last MiB of the log, so Inspect has to search the rest.
func TestInspectFindsAnInvalidationFromBeforeTheInstance(t *testing.T) {
	f := newFleet(t)
	first := open(f, options{})
	must(t, first.Delete(t.Context(), "k"))
	must(t, first.Delete(t.Context(), numbered(strings.Repeat("x", 4000), 400)...))
	late := open(f, options{})
	if k, other := inspect(t, late, "k"), inspect(t, late, "other"); time.Since(k.Invalidated).Abs() > time.Minute || !other.Invalidated.IsZero() {
		t.Errorf("k was invalidated at %v, and another key at %v", k.Invalidated, other.Invalidated)
	}
}

func TestUnannouncedChangeIsFoundFromTheStoresEntry(t *testing.T) {
	f := newFleet(t)
	f.opts.MaxLag = time.Second
	db := newDatabase()
	writer := open(f, options{TTL: time.Millisecond, StaleIfError: time.Hour})
	reader := open(f, options{Load: db.load, StaleIfError: time.Hour})
	// A change goes uncounted if the instance is out of touch when it falls due, as on a busy machine.
	for i := 0; reader.Stats().UnannouncedChanges == 0; i++ {
		if i == 10 {
			t.Fatal("no change was counted")
		}
		key := fmt.Sprint("key", i)
		must(t, writer.Set(t.Context(), key, "v1"))
		db.set(key, "v2")
		eventually(t, "the Set to arrive and its entry to expire", func() bool {
			info := inspect(t, reader, key)
			return !info.Invalidated.IsZero() && info.Stored.TTL < 0 && reader.Stats().Invalidations.Received > uint64(i)
		})
		wantGet(t, reader, key, "v2")
		time.Sleep(f.opts.MaxLag + 100*time.Millisecond)
	}
}

// The writer needs no DoubleDelete of its own, so the plugin and the follower serve loaders on lagging replicas.
func TestGroupsInvalidationOpensTheReadersDoubleDeleteWindow(t *testing.T) {
	f := newFleet(t)
	db := newDatabase("k", "lagging")
	c := open(f, options{Load: db.load, Tags: tagByKey, DoubleDelete: time.Second})
	wantGet(t, c, "k", "lagging")
	must(t, f.group().InvalidateTags(t.Context(), "tag:k"))
	eventually(t, "a reload", func() bool {
		wantGet(t, c, "k", "lagging")
		return db.count() > 1
	})
	db.set("k", "caught up")
	converges(t, c, "k", "caught up")
}
