package bench

import (
	"context"
	"errors"
	"log/slog"
	"sync"
	"testing"
	"time"

	rediscache "github.com/go-redis/cache/v9"
	"github.com/maypok86/otter/v2"
	"github.com/maypok86/otter/v2/stats"
	"github.com/redis/go-redis/v9"
	"github.com/viccon/sturdyc"

	"example.com/layercache/internal/redistest"
	"example.com/layercache/layered"
	"example.com/layercache/redisstore"
)

const entryTTL = time.Hour

// A cache is one instance of a peer, with connections of its own. Every get is
// one closure around the library's loading read, so all pay the same for it.
type cache[K comparable, V any] struct {
	get   func(context.Context, K) (V, error)
	del   func(context.Context, K) error
	close func()

	// Only some peers have these.
	many  func(context.Context, []K) (map[K]V, error)
	drain func()     // waits for writes that get left running
	flush func()     // does the same by closing the cache, for a peer that has no other way
	held  func() int // entries in L1
}

type setup[K comparable, V any] struct {
	redis *backend
	table *table[K, V]
	load  func(context.Context, K) (V, error) // the table's, if nil
	limit int                                 // entries that L1 holds; 0 leaves room for the whole table
	tune  func(*layered.Options[K, V])
}

// capacity leaves slack for caches whose shards fill unevenly.
func (s setup[K, V]) capacity() int {
	if s.limit > 0 {
		return s.limit
	}
	return max(2*len(s.table.keys), 1000)
}

type peer[K comparable, V any] struct {
	name string
	new  func(testing.TB, setup[K, V]) cache[K, V]
}

func (p peer[K, V]) open(tb testing.TB, s setup[K, V]) cache[K, V] {
	if s.load == nil {
		s.load = s.table.load
	}
	return p.new(tb, s)
}

var (
	twoTier   = []string{"layercache", "go-redis-cache", "sturdyc", "rueidis", "go-redis-csc"}
	withRedis = append(twoTier[:len(twoTier):len(twoTier)], "go-redis")
	everyPeer = append(withRedis[:len(withRedis):len(withRedis)], "otter")
)

func peerNamed[V any](name string) peer[string, V] {
	return peer[string, V]{name, map[string]func(testing.TB, setup[string, V]) cache[string, V]{
		"layercache":     newLayercache[string, V],
		"otter":          newOtter[string, V],
		"go-redis-cache": newRedisCache[V],
		"sturdyc":        newSturdyc[V],
		"rueidis":        newRueidis[V],
		"go-redis-csc":   newClientSide[V],
		"go-redis":       newHandWritten[V],
	}[name]}
}

// compare runs a sub-benchmark for each named peer, on an empty Redis.
func compare[V any](b *testing.B, r *backend, prefix string, names []string, run func(*testing.B, peer[string, V])) {
	for _, name := range names {
		b.Run(prefix+"cache="+name, func(b *testing.B) {
			r.flush(b)
			run(b, peerNamed[V](name))
		})
	}
}

// quiet keeps a log line from splitting a result line.
var quiet = slog.New(slog.DiscardHandler)

// openStore returns a store with a client of its own, or nil if r is, and the
// function that closes them.
func openStore(tb testing.TB, r *backend) (layered.Store, func()) {
	if r == nil {
		return nil, func() {}
	}
	client := r.client()
	store, err := redisstore.New(client, redisstore.Options{Logger: quiet})
	noError(tb, err)
	return store, func() { noError(tb, errors.Join(store.Close(), client.Close())) }
}

// openOn returns a cache on store whose feed is up, and the function that closes it.
func openOn[K comparable, V any](tb testing.TB, store layered.Store, name string, opts layered.Options[K, V]) (*layered.Cache[K, V], func()) {
	opts.Name, opts.Store, opts.Logger = name, store, quiet
	c, err := layered.New(opts)
	noError(tb, err)
	redistest.Await(tb, "the feed", func() bool { s := c.Stats().Store; return store == nil || s.Up && s.FeedUp })
	return c, func() { noError(tb, c.Close()) }
}

// openLayered is openOn with a store of the cache's own.
func openLayered[K comparable, V any](tb testing.TB, r *backend, opts layered.Options[K, V]) (*layered.Cache[K, V], func()) {
	store, closeStore := openStore(tb, r)
	c, closeCache := openOn(tb, store, "shop", opts)
	return c, func() { closeCache(); closeStore() }
}

func newLayercache[K comparable, V any](tb testing.TB, s setup[K, V]) cache[K, V] {
	opts := layered.Options[K, V]{TTL: entryTTL, Load: s.load}
	if s.tune != nil {
		s.tune(&opts)
	}
	if s.limit > 0 {
		opts.LocalBytes = int64(s.limit) * layeredEntryBytes(tb, s)
	}
	c, closeCache := openLayered(tb, s.redis, opts)
	return cache[K, V]{
		get:  func(ctx context.Context, key K) (V, error) { return c.Get(ctx, key) },
		del:  func(ctx context.Context, key K) error { return c.Delete(ctx, key) },
		many: c.GetMany, close: closeCache,
		flush: func() { noError(tb, c.Close()) },
		held:  func() int { return c.Stats().Local.Entries },
	}
}

// layeredEntryBytes asks a cache what it charges for one entry.
func layeredEntryBytes[K comparable, V any](tb testing.TB, s setup[K, V]) int64 {
	c, closeCache := openLayered(tb, s.redis, layered.Options[K, V]{TTL: entryTTL, Load: s.load})
	defer closeCache()
	_, err := c.Get(tb.Context(), s.table.keys[0])
	noError(tb, err)
	local := c.Stats().Local
	expect(tb, "entries after one read", local.Entries, 1, 1)
	return local.Bytes
}

func newOtter[K comparable, V any](_ testing.TB, s setup[K, V]) cache[K, V] {
	opts := &otter.Options[K, V]{
		MaximumSize:      s.capacity(),
		ExpiryCalculator: otter.ExpiryWriting[K, V](entryTTL),
		StatsRecorder:    stats.NewCounter(),
	}
	if s.limit > 0 { // evicting in the background would let it run over the limit
		opts.Executor = func(task func()) { task() }
	}
	c := otter.Must(opts)
	var loader otter.Loader[K, V] = otter.LoaderFunc[K, V](s.load)
	return cache[K, V]{
		get:   func(ctx context.Context, key K) (V, error) { return c.Get(ctx, key, loader) },
		del:   func(_ context.Context, key K) error { c.Invalidate(key); return nil },
		close: func() { c.StopAllGoroutines() },
		held:  c.EstimatedSize,
	}
}

func newRedisCache[V any](tb testing.TB, s setup[string, V]) cache[string, V] {
	opts := &rediscache.Options{LocalCache: rediscache.NewTinyLFU(s.capacity(), entryTTL)}
	closeClient := func() {}
	if s.redis != nil {
		client := s.redis.client()
		opts.Redis, closeClient = client, func() { noError(tb, client.Close()) }
	}
	c := rediscache.New(opts)
	do := func(item *rediscache.Item) (any, error) { return s.load(item.Ctx, item.Key) }
	return cache[string, V]{
		get: func(ctx context.Context, key string) (v V, err error) {
			err = c.Once(&rediscache.Item{Ctx: ctx, Key: key, Value: &v, TTL: entryTTL, Do: do})
			return v, err
		},
		del: c.Delete, close: closeClient,
	}
}

// sturdyStore is the Redis storage that sturdyc leaves to its users. Its
// interface has no errors, so the benchmarks' counts are what catch them.
type sturdyStore struct {
	client redis.UniversalClient
	writes sync.WaitGroup // one per load: sturdyc stores in a goroutine of its own
}

func (s *sturdyStore) Get(ctx context.Context, key string) ([]byte, bool) {
	value, err := s.client.Get(ctx, key).Bytes()
	return value, err == nil
}

func (s *sturdyStore) Set(ctx context.Context, key string, value []byte) {
	defer s.writes.Done()
	s.client.Set(ctx, key, value, entryTTL)
}

func (s *sturdyStore) GetBatch(ctx context.Context, keys []string) map[string][]byte {
	found := make(map[string][]byte, len(keys))
	for i, value := range s.client.MGet(ctx, keys...).Val() {
		if value, ok := value.(string); ok {
			found[keys[i]] = []byte(value)
		}
	}
	return found
}

func (s *sturdyStore) SetBatch(ctx context.Context, values map[string][]byte) {
	defer s.writes.Add(-len(values))
	pipe := s.client.Pipeline()
	for key, value := range values {
		pipe.Set(ctx, key, value, entryTTL)
	}
	_, _ = pipe.Exec(ctx)
}

func newSturdyc[V any](tb testing.TB, s setup[string, V]) cache[string, V] {
	const shards, evictPercent = 10, 10 // as in its README
	// Its sweeper cannot be stopped, and would keep every closed cache in memory.
	opts := []sturdyc.Option{sturdyc.WithNoContinuousEvictions()}
	store, load := new(sturdyStore), s.load
	if s.redis != nil {
		store.client = s.redis.client()
		opts = append(opts, sturdyc.WithDistributedStorage(store))
		load = func(ctx context.Context, key string) (V, error) {
			v, err := s.load(ctx, key)
			if err == nil {
				store.writes.Add(1)
			}
			return v, err
		}
	}
	c := sturdyc.New[V](s.capacity(), shards, entryTTL, evictPercent, opts...)
	return cache[string, V]{
		get: func(ctx context.Context, key string) (V, error) {
			return c.GetOrFetch(ctx, key, func(ctx context.Context) (V, error) { return load(ctx, key) })
		},
		many: func(ctx context.Context, keys []string) (map[string]V, error) {
			return c.GetOrFetchBatch(ctx, keys, func(id string) string { return id }, batched(load))
		},
		del: func(ctx context.Context, key string) error {
			defer c.Delete(key)
			return store.client.Del(ctx, key).Err()
		},
		drain: store.writes.Wait,
		close: func() {
			if store.writes.Wait(); store.client != nil {
				noError(tb, store.client.Close())
			}
		},
	}
}

func batched[V any](load func(context.Context, string) (V, error)) func(context.Context, []string) (map[string]V, error) {
	return func(ctx context.Context, keys []string) (values map[string]V, err error) {
		values = make(map[string]V, len(keys))
		for _, key := range keys {
			if values[key], err = load(ctx, key); err != nil {
				return nil, err
			}
		}
		return values, nil
	}
}
