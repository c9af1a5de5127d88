package layercache_test

import (
	"context"
	"errors"
	"sync"
	"testing"

	"example.com/layercache/internal/redistest"
	"example.com/layercache/layered"
)

// A chain is one instance's caches: inner reads a database, and outer is built from inner.
type chain struct{ inner, outer *cache }

// A builder is an outer cache's loader.
type builder func(ctx context.Context, inner *cache, key string) (string, error)

// A blueprint makes the instances of a chain, and counts the runs of their builder.
type blueprint struct {
	*fleet
	db           *database
	inner, outer options
	build        builder

	mu     sync.Mutex
	builds map[string]int
}

func newBlueprint(f *fleet, db *database, build builder) *blueprint {
	return &blueprint{
		fleet: f, db: db, build: build, builds: map[string]int{},
		inner: options{Name: "inner", LoadMany: db.loadMany, Tags: tagByKey},
		outer: options{Name: "outer"},
	}
}

// copyOf builds each key from the same key of inner.
func copyOf(ctx context.Context, inner *cache, key string) (string, error) {
	return inner.Get(ctx, key)
}

func (p *blueprint) start() chain { return p.startOn(p.store()) }

func (p *blueprint) startOn(store layered.Store) (c chain) {
	inner, outer := p.inner, p.outer
	inner.Store, outer.Store = store, store
	outer.Load = func(ctx context.Context, key string) (string, error) {
		p.mu.Lock()
		p.builds[key]++
		p.mu.Unlock()
		return p.build(ctx, c.inner, key)
	}
	c.inner = open(p.fleet, inner)
	c.outer = open(p.fleet, outer)
	return c
}

// another starts a second instance, or without a store returns the first.
func (p *blueprint) another(first chain) chain {
	if p.client == nil {
		return first
	}
	return p.start()
}

func (p *blueprint) wantBuilds(key string, want int) {
	p.t.Helper()
	p.mu.Lock()
	defer p.mu.Unlock()
	if got := p.builds[key]; got != want {
		p.t.Fatalf("%q was built %d times, want %d", key, got, want)
	}
}

// warm reads a key of each cache in turn, and checks that it is then cached.
func warm(t *testing.T, key, want string, caches ...*cache) {
	t.Helper()
	for _, c := range caches {
		wantGet(t, c, key, want)
		awaitFills(t, c)
		wantCached(t, c, key, true)
	}
}

func isCached(t *testing.T, c *cache, key string) bool {
	t.Helper()
	_, ok, err := c.GetIfPresent(t.Context(), key)
	must(t, err)
	return ok
}

func wantCached(t *testing.T, c *cache, key string, want bool) {
	t.Helper()
	if got := isCached(t, c, key); got != want {
		t.Fatalf("%q is cached in %s: %v, want %v", key, c.Stats().Name, got, want)
	}
}

// wantDropped checks that a write on a has removed outer keys: at once there and on
// an instance that starts now, and soon on b.
func (p *blueprint) wantDropped(a, b chain, keys ...string) {
	p.t.Helper()
	started := p.another(a)
	for _, key := range keys {
		wantCached(p.t, a.outer, key, false)
		wantCached(p.t, started.outer, key, false)
		eventually(p.t, key+" to go from the other instance", func() bool { return !isCached(p.t, b.outer, key) })
	}
}

// A change tells a cache that the row of key has become "v2".
type change func(ctx context.Context, c *cache, key string) error

var changes = map[string]change{
	"Delete":         func(ctx context.Context, c *cache, key string) error { return c.Delete(ctx, key) },
	"Set":            func(ctx context.Context, c *cache, key string) error { return c.Set(ctx, key, "v2") },
	"Refresh":        func(ctx context.Context, c *cache, key string) error { return c.Refresh(ctx, key) },
	"InvalidateTags": func(ctx context.Context, c *cache, key string) error { return c.InvalidateTags(ctx, "tag:"+key) },
	"Clear":          func(ctx context.Context, c *cache, _ string) error { return c.Clear(ctx) },
}

// keyChanges reach a key that has no value, and so no tags.
var keyChanges = []string{"Delete", "Set", "Refresh", "Clear"}

var allChanges = append([]string{"InvalidateTags"}, keyChanges...)

// sharedRedis returns a newFleet for subtests. Their fleets share one Redis, each
// under a prefix of its own, since a Cluster takes seconds to start.
func sharedRedis(t *testing.T) func(*testing.T) *fleet {
	t.Parallel()
	client := redistest.Fleet(t)
	return func(t *testing.T) *fleet {
		t.Parallel()
		f := &fleet{t, client, patient}
		f.opts.Prefix = t.Name() + ":lc"
		return f
	}
}

// eachChange runs a test for each of the named changes, with and without a store.
func eachChange(t *testing.T, names []string, test func(t *testing.T, f *fleet, name string)) {
	newFleet := sharedRedis(t)
	for _, name := range names {
		t.Run(name+"/redis", func(t *testing.T) { test(t, newFleet(t), name) })
		t.Run(name+"/solo", func(t *testing.T) {
			t.Parallel()
			test(t, &fleet{t: t}, name)
		})
	}
}

// commit sets rows to "v2", and makes the named change for each.
func (p *blueprint) commit(ctx context.Context, name string, inner *cache, keys ...string) (err error) {
	for _, key := range keys {
		p.db.set(key, "v2")
		err = errors.Join(err, changes[name](ctx, inner, key))
	}
	return err
}
