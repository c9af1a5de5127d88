package integration

import (
	"context"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"example.com/layercache/internal/redistest"
	"example.com/layercache/layered"
	"example.com/layercache/redisstore"
)

// The clients here are newer than the go-redis that the library requires.

// forgetfulCache is a client-side cache that Redis's invalidations never reach,
// so whatever is read through it stays stale.
type forgetfulCache struct{ redis.Cache }

func (forgetfulCache) DeleteByRedisKey(string) int { return 0 }

func TestNothingIsReadFromAClientSideCache(t *testing.T) {
	ctx, server := t.Context(), redistest.StartReal(t)
	caching := redis.NewClient(&redis.Options{
		Addr: server.Addr(), ClientSideCache: forgetfulCache{redis.NewLocalCache(redis.CacheConfig{})},
	})
	t.Cleanup(func() { _ = caching.Close() })
	for _, value := range []string{"old", "new"} {
		server.Do("SET", "plain", value)
		time.Sleep(100 * time.Millisecond) // for an invalidation to arrive, if it could
		if got := caching.Get(ctx, "plain").Val(); got != "old" {
			t.Fatalf("the client read %q, so its cache is not the stale one that this test needs", got)
		}
	}

	var version, loads atomic.Int64
	open := func(client *redis.Client) *layered.Cache[string, int64] {
		store, err := redisstore.New(client, redisstore.Options{CallTimeout: 10 * time.Second})
		orFail(t, err)
		t.Cleanup(func() { orFail(t, store.Close()) })
		c, err := layered.New(layered.Options[string, int64]{
			Name: "rows", Store: store, TTL: time.Hour, LocalBytes: -1,
			Tags: func(string, int64) []string { return []string{"all"} },
			Load: func(context.Context, string) (int64, error) {
				loads.Add(1)
				return version.Load(), nil
			},
		})
		orFail(t, err)
		t.Cleanup(func() { orFail(t, c.Close()) })
		return c
	}
	writer, reader, keys := open(server.Client(t)), open(caching), []string{"a", "b", "c"}
	for range 3 {
		want := version.Add(1)
		orFail(t, writer.InvalidateTags(ctx, "all"))
		orFail(t, writer.Refresh(ctx, keys...))
		before := loads.Load()
		for range 20 {
			one, err := reader.Get(ctx, "a")
			orFail(t, err)
			many, err := reader.GetMany(ctx, keys)
			orFail(t, err)
			if one != want || many["b"] != want || many["c"] != want || loads.Load() != before {
				t.Fatalf("read %d and %v with %d loads, want %d with none", one, many, loads.Load()-before, want)
			}
		}
	}
}
