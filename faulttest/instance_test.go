package faulttest

import (
	"log/slog"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"example.com/layercache/internal/redistest"
	"example.com/layercache/layered"
	"example.com/layercache/redisstore"
)

const (
	maxLag       = 2 * time.Second // the default
	leaseTTL     = 3 * time.Second // the default
	writeTimeout = 2 * time.Second
	// callTimeout is above the default, so that a busy machine does not pass
	// for a slow Redis in tests that count loads.
	callTimeout = time.Second

	cacheName = "rows"

	// The store's own keys, and patterns for those of which there are several.
	logKey    = "lc:{lc}:log"
	headKey   = "lc:{lc}:head"
	tagsKey   = "lc:{lc}:tags"
	marksKey  = "lc:{lc}:marks"
	wakeKey   = "lc:{lc}:wake"
	rosterKey = "lc:{lc}:roster"
	keyStamps = "lc:{lc}:keys:*"
	jobKeys   = "lc:{lc}:job:*"
	beatKeys  = "lc:{*}:beat"
)

func redisKey(key string) string { return "lc:" + cacheName + ":" + key }

// An instance is one copy of a program: a store, and a cache of a database in
// which each key is its own entry's tag.
type instance struct {
	*layered.Cache[string, string]
	t   *testing.T
	db  *database
	log *logBook

	store   *redisstore.Store
	options layered.Options[string, string]
}

type config struct {
	store redisstore.Options
	cache layered.Options[string, string]
}

// launch starts an instance, whether or not Redis answers.
func launch(t *testing.T, db *database, rdb redis.UniversalClient, edits ...func(*config)) *instance {
	t.Helper()
	in := &instance{t: t, db: db, log: &logBook{}}
	logger := slog.New(slog.NewTextHandler(in.log, nil))
	c := config{
		store: redisstore.Options{CallTimeout: callTimeout, Logger: logger},
		cache: layered.Options[string, string]{
			Name: cacheName, TTL: time.Hour, Load: db.load, Logger: logger,
			Tags: func(key, _ string) []string { return []string{key} },
		},
	}
	for _, edit := range edits {
		edit(&c)
	}
	store, err := redisstore.New(rdb, c.store)
	must(t, err)
	t.Cleanup(func() { _ = store.Close() })
	t.Cleanup(func() {
		if lines := in.log.lines(); t.Failed() && len(lines) > 0 {
			t.Logf("an instance's log:\n%s", strings.Join(lines, ""))
		}
	})
	c.cache.Store = store
	in.store, in.options = store, c.cache
	return in.sibling(c.cache.Name)
}

// sibling returns the instance with another cache on its store, which is like
// the first but for its name and the edits.
func (in *instance) sibling(name string, edits ...func(*config)) *instance {
	in.t.Helper()
	c := config{cache: in.options}
	c.cache.Name = name
	for _, edit := range edits {
		edit(&c)
	}
	cache, err := layered.New(c.cache)
	must(in.t, err)
	in.t.Cleanup(func() { _ = cache.Close() })
	other := *in
	other.Cache = cache
	return &other
}

// join starts an instance and waits until it is in touch with Redis.
func join(t *testing.T, db *database, rdb redis.UniversalClient, edits ...func(*config)) *instance {
	t.Helper()
	in := launch(t, db, rdb, edits...)
	in.awaitUp()
	return in
}

// A pair is two instances on one server, of which far goes through a proxy.
type pair struct {
	server    *redistest.Server
	proxy     *redistest.Proxy
	db        *database
	near, far *instance
}

func startPair(t *testing.T, edits ...func(*config)) pair {
	t.Helper()
	p := pair{server: redistest.StartReal(t), db: newDatabase()}
	p.proxy = redistest.StartProxy(t, p.server.Addr())
	p.near = join(t, p.db, p.server.Client(t), edits...)
	p.far = join(t, p.db, p.proxy.Client(t), edits...)
	// Run the common scripts once, so that no trap is spent on a NOSCRIPT.
	must(t, p.far.Set(t.Context(), "first", p.db.value("first")))
	p.far.wantCurrent("second")
	p.far.awaitFills()
	return p
}

// newcomer starts an instance that knows only what Redis tells it.
func (p pair) newcomer() *instance {
	p.near.t.Helper()
	return join(p.near.t, p.db, p.server.Client(p.near.t))
}

func (in *instance) awaitUp() {
	in.t.Helper()
	redistest.Await(in.t, "the store and its feed to be up, with no invalidation pending", func() bool {
		s := in.Stats()
		return s.Store.Up && s.Store.FeedUp && s.Invalidations.Pending == 0
	})
}

func (in *instance) awaitDown() {
	in.t.Helper()
	redistest.Await(in.t, "the store to be down", func() bool { return !in.Stats().Store.Up })
}

// awaitFills waits until Redis has answered every fill, which reads do not.
func (in *instance) awaitFills() {
	in.t.Helper()
	redistest.Await(in.t, "the fills", func() bool { return in.Stats().Local.KeyLocks <= in.db.countStopped(0) })
}

// wantCurrent reads each key and wants what the database holds.
func (in *instance) wantCurrent(keys ...string) {
	in.t.Helper()
	for _, key := range keys {
		if got, err := in.Get(in.t.Context(), key); err != nil || got != in.db.value(key) {
			in.t.Fatalf("Get(%q) = %.40q, %v; want %q", key, got, err, in.db.value(key))
		}
	}
}

// wantCached is wantCurrent, without a load.
func (in *instance) wantCached(keys ...string) {
	in.t.Helper()
	before := in.db.loadCount()
	in.wantCurrent(keys...)
	if n := in.db.loadCount() - before; n != 0 {
		in.t.Fatalf("reading %d keys took %d loads, want none", len(keys), n)
	}
}

// warm reads keys until one pass finds them all in L1, and Redis has them.
func (in *instance) warm(keys ...string) {
	in.t.Helper()
	redistest.Await(in.t, "L1 to hold the keys", func() bool {
		before := in.Stats().Reads.L1
		in.wantCurrent(keys...)
		return in.Stats().Reads.L1-before == uint64(len(keys))
	})
	in.awaitFills()
}

// rewrite changes rows and deletes their entries.
func (in *instance) rewrite(keys ...string) {
	in.t.Helper()
	in.db.change(keys...)
	must(in.t, in.Delete(in.t.Context(), keys...))
}

// wantCurrentAfterLag keeps reading keys for MaxLag, so that a cache which
// prolongs what is read would show, and then wants the database's values.
func (in *instance) wantCurrentAfterLag(keys ...string) {
	in.t.Helper()
	var readers sync.WaitGroup
	defer readers.Wait()
	end := time.Now().Add(maxLag)
	readers.Go(func() {
		for ; time.Now().Before(end); time.Sleep(20 * time.Millisecond) {
			_, _ = in.GetMany(in.t.Context(), keys)
		}
	})
	time.Sleep(time.Until(end))
	in.wantCurrent(keys...)
}

// getLater starts a Get. The result waits for it and returns its value, or its
// error's text.
func (in *instance) getLater(key string) func() string {
	result := make(chan string, 1)
	go func() {
		value, err := in.Get(in.t.Context(), key)
		if err != nil {
			value = err.Error()
		}
		result <- value
	}()
	return func() string { return receive(in.t, "Get to return", result) }
}

// A logBook keeps the lines written to it.
type logBook struct {
	mu   sync.Mutex
	kept []string
}

func (b *logBook) Write(line []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.kept = append(b.kept, string(line))
	return len(line), nil
}

func (b *logBook) lines() []string {
	b.mu.Lock()
	defer b.mu.Unlock()
	return slices.Clone(b.kept)
}

func (b *logBook) has(text string) bool { return strings.Contains(strings.Join(b.lines(), ""), text) }

func receive[T any](t *testing.T, what string, c <-chan T) (v T) {
	t.Helper()
	select {
	case v = <-c:
	case <-time.After(20 * time.Second):
		t.Fatalf("waited too long for %s", what)
	}
	return v
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func wantEqual[T comparable](t *testing.T, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Fatalf("%s: got %v, want %v", what, got, want)
	}
}

// within fails the test if f takes limit or longer. Limits here tell one
// timeout from the next; none measures speed.
func within(t *testing.T, limit time.Duration, what string, f func()) {
	t.Helper()
	start := time.Now()
	f()
	if took := time.Since(start); took >= limit {
		t.Fatalf("%s took %v, want less than %v", what, took, limit)
	}
}
