package layercache_test

import (
	"context"
	"errors"
	"flag"
	"log/slog"
	"sync"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"go.uber.org/goleak"

	"example.com/layercache/internal/redistest"
	"example.com/layercache/layered"
	"example.com/layercache/redisstore"
)

func TestMain(m *testing.M) {
	_ = flag.Set("test.parallel", "8") // these tests mostly wait; the command line still wins
	goleak.VerifyTestMain(m)
}

type (
	cache   = layered.Cache[string, string]
	options = layered.Options[string, string]
)

// patient keeps a busy test machine from looking like a failing Redis.
var patient = redisstore.Options{CallTimeout: 10 * time.Second, MaxLag: 20 * time.Second, LeaseTTL: time.Minute}

// A fleet makes instances that share a Redis, or with none, instances on their own.
type fleet struct {
	t      *testing.T
	client func() redis.UniversalClient
	opts   redisstore.Options
}

func newFleet(t *testing.T) *fleet {
	t.Parallel()
	return &fleet{t, redistest.Fleet(t), patient}
}

// eachMode runs a test with and without a store.
func eachMode(t *testing.T, test func(*testing.T, *fleet)) {
	t.Parallel()
	t.Run("redis", func(t *testing.T) { test(t, newFleet(t)) })
	t.Run("solo", func(t *testing.T) { test(t, &fleet{t: t}) })
}

func (f *fleet) store() layered.Store {
	if f.client == nil {
		return nil
	}
	return f.storeOn(f.client())
}

func (f *fleet) storeOn(client redis.UniversalClient) *redisstore.Store {
	opts := f.opts
	opts.Logger = slog.New(slog.NewTextHandler(f.t.Output(), nil))
	store, err := redisstore.New(client, opts)
	must(f.t, err)
	f.t.Cleanup(func() { must(f.t, store.Close()) })
	return store
}

// open starts an instance, with a store of its own unless opts has one.
func open[K comparable, V any](f *fleet, opts layered.Options[K, V]) *layered.Cache[K, V] {
	f.t.Helper()
	if opts.Name == "" {
		opts.Name = "test"
	}
	if opts.TTL == 0 {
		opts.TTL = time.Hour
	}
	if opts.Store == nil {
		opts.Store = f.store()
	}
	c, err := layered.New(opts)
	must(f.t, err)
	f.t.Cleanup(func() {
		if !f.t.Failed() {
			awaitFills(f.t, c)
		}
		must(f.t, c.Close())
	})
	return c
}

// pair returns two instances, or without a store the same one twice.
func (f *fleet) pair(opts options) (a, b *cache) {
	if a = open(f, opts); f.client == nil {
		return a, a
	}
	return a, open(f, opts)
}

// A database counts its reads, and can hold one after it has read its row.
type database struct {
	mu    sync.Mutex
	rows  map[string]string
	reads int
	err   error
	next  *pause
}

type pause struct{ reached, release chan struct{} }

func newDatabase(pairs ...string) *database {
	db := &database{rows: map[string]string{}}
	for i := 0; i < len(pairs); i += 2 {
		db.rows[pairs[i]] = pairs[i+1]
	}
	return db
}

func (db *database) locked(f func()) {
	db.mu.Lock()
	defer db.mu.Unlock()
	f()
}

func (db *database) set(key, value string) { db.locked(func() { db.rows[key] = value }) }

func (db *database) fail(err error) { db.locked(func() { db.err = err }) }

func (db *database) count() (n int) {
	db.locked(func() { n = db.reads })
	return n
}

func (db *database) pauseNext() *pause {
	p := &pause{make(chan struct{}), make(chan struct{})}
	db.locked(func() { db.next = p })
	return p
}

func (db *database) loadMany(ctx context.Context, keys []string) (found map[string]string, err error) {
	var p *pause
	found = map[string]string{}
	db.locked(func() {
		db.reads++
		p, db.next, err = db.next, nil, db.err
		for _, key := range keys {
			if value, ok := db.rows[key]; ok {
				found[key] = value
			}
		}
	})
	if p != nil {
		close(p.reached)
		select {
		case <-p.release:
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
	return found, err
}

func (db *database) load(ctx context.Context, key string) (string, error) {
	found, err := db.loadMany(ctx, []string{key})
	if _, ok := found[key]; err == nil && !ok {
		err = layered.ErrNotFound
	}
	return found[key], err
}

func (db *database) wantReads(t *testing.T, want int) {
	t.Helper()
	if got := db.count(); got != want {
		t.Fatalf("the database was read %d times, want %d", got, want)
	}
}

func tagByKey(key, _ string) []string { return []string{"all", "tag:" + key} }

type result struct {
	value string
	err   error
}

// getLater starts a Get.
func getLater(ctx context.Context, c *cache, key string) <-chan result {
	done := make(chan result, 1)
	go func() {
		value, err := c.Get(ctx, key)
		done <- result{value, err}
	}()
	return done
}

func wantResult(t *testing.T, got <-chan result, want string) {
	t.Helper()
	if r := receive(t, got); r.err != nil || r.value != want {
		t.Fatalf("Get = %q, %v; want %q", r.value, r.err, want)
	}
}

func wantGet(t *testing.T, c *cache, key, want string) {
	t.Helper()
	wantResult(t, getLater(t.Context(), c, key), want)
}

// converges waits until another instance has heard of a write.
func converges(t *testing.T, c *cache, key, want string) {
	t.Helper()
	eventually(t, "the new value", func() bool {
		value, _ := c.Get(t.Context(), key)
		return value == want
	})
}

// awaitFills returns once no key of c is in use, so Redis has taken what c has loaded.
func awaitFills[K comparable, V any](t *testing.T, c *layered.Cache[K, V]) {
	t.Helper()
	eventually(t, "key locks to be freed", func() bool { return c.Stats().Local.KeyLocks == 0 })
}

// awaitCalls returns once c has asked Redis this many times, which a read does before it waits.
func awaitCalls(t *testing.T, c *cache, calls uint64) {
	t.Helper()
	eventually(t, "a call to Redis", func() bool { return c.Stats().Store.CallTime.Count >= calls })
}

// patience is shorter than every period in patient, so that no test passes by a poll or a lapse.
const patience = 8 * time.Second

func receive[T any](t *testing.T, ch <-chan T) (value T) {
	t.Helper()
	select {
	case value = <-ch:
	case <-time.After(patience):
		t.Fatal("timed out")
	}
	return value
}

func eventually(t *testing.T, what string, done func() bool) {
	t.Helper()
	for deadline := time.Now().Add(patience); !done(); time.Sleep(time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("timed out waiting for %s", what)
		}
	}
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func wantIs(t *testing.T, err, target error) {
	t.Helper()
	if !errors.Is(err, target) {
		t.Fatalf("error = %v, want %v", err, target)
	}
}
