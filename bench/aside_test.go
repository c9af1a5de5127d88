package bench

import (
	"context"
	"encoding/json"
	"errors"
	"math/bits"
	"runtime"
	"testing"

	"github.com/redis/go-redis/v9"
	"github.com/redis/rueidis"
	"golang.org/x/sync/singleflight"
)

// The peers in this file are Redis clients, with cache-aside written around them.

// fill is the miss of hand-written cache-aside: load, encode and store.
func fill[V any](ctx context.Context, s setup[string, V], key string, set func([]byte) error) ([]byte, error) {
	v, err := s.load(ctx, key)
	if err != nil {
		return nil, err
	}
	data, err := json.Marshal(v)
	if err != nil {
		return nil, err
	}
	_ = set(data) // the caller has its value; the benchmarks count what was stored
	return data, nil
}

// fillOnce shares one fill among the callers that missed key together.
func fillOnce[V any](ctx context.Context, s setup[string, V], flights *singleflight.Group, key string, set func([]byte) error) (V, error) {
	data, err, _ := flights.Do(key, func() (any, error) { return fill(ctx, s, key, set) })
	return decode[V](data.([]byte), err)
}

func decode[V any](data []byte, err error) (v V, _ error) {
	if err == nil {
		err = json.Unmarshal(data, &v)
	}
	return v, err
}

func newHandWritten[V any](tb testing.TB, s setup[string, V]) cache[string, V] {
	client := s.redis.client()
	var flights singleflight.Group
	return cache[string, V]{
		get: func(ctx context.Context, key string) (V, error) {
			data, err, _ := flights.Do(key, func() (any, error) {
				if data, err := client.Get(ctx, key).Bytes(); !errors.Is(err, redis.Nil) {
					return data, err
				}
				return fill(ctx, s, key, func(data []byte) error { return client.Set(ctx, key, data, entryTTL).Err() })
			})
			return decode[V](data.([]byte), err)
		},
		del:   func(ctx context.Context, key string) error { return client.Del(ctx, key).Err() },
		close: func() { noError(tb, client.Close()) },
	}
}

// newClientSide is cache-aside on go-redis's own client-side cache. That collapses
// reads of one key by itself, so singleflight is only around the loader.
func newClientSide[V any](tb testing.TB, s setup[string, V]) cache[string, V] {
	if s.redis == nil {
		needRedis(tb)
	}
	client := redis.NewUniversalClient(&redis.UniversalOptions{
		Addrs:                         s.redis.addrs,
		ClientSideCacheConfig:         &redis.ClientSideCacheConfig{MaxEntries: s.capacity()},
		ClientSideCacheCoalesceMisses: true,
	})
	var flights singleflight.Group
	return cache[string, V]{
		get: func(ctx context.Context, key string) (V, error) {
			if data, err := client.Get(ctx, key).Bytes(); !errors.Is(err, redis.Nil) {
				return decode[V](data, err)
			}
			return fillOnce(ctx, s, &flights, key, func(data []byte) error { return client.Set(ctx, key, data, entryTTL).Err() })
		},
		del:   func(ctx context.Context, key string) error { return client.Del(ctx, key).Err() },
		close: func() { noError(tb, client.Close()) },
	}
}

// newRueidis is cache-aside on DoCache, rueidis's client-side caching.
func newRueidis[V any](tb testing.TB, s setup[string, V]) cache[string, V] {
	if s.redis == nil {
		needRedis(tb)
	}
	opts := rueidis.ClientOption{InitAddress: append([]string(nil), s.redis.addrs...)} // it shuffles them
	if s.limit > 0 {
		connections := 1 << min(bits.Len(uint(runtime.GOMAXPROCS(0)))-1, 2) // its default; each has a cache
		opts.CacheSizeEachConn = s.limit * rueidisEntryBytes(tb, s) / connections
	}
	client, err := rueidis.NewClient(opts)
	noError(tb, err)
	var flights singleflight.Group
	return cache[string, V]{
		get: func(ctx context.Context, key string) (v V, _ error) {
			reply := client.DoCache(ctx, client.B().Get().Key(key).Cache(), entryTTL)
			if !rueidis.IsRedisNil(reply.Error()) {
				err := reply.DecodeJSON(&v)
				return v, err
			}
			return fillOnce(ctx, s, &flights, key, func(data []byte) error {
				return client.Do(ctx, client.B().Set().Key(key).Value(rueidis.BinaryString(data)).Ex(entryTTL).Build()).Error()
			})
		},
		del: func(ctx context.Context, key string) error {
			return client.Do(ctx, client.B().Del().Key(key).Build()).Error()
		},
		close: client.Close,
	}
}

// rueidisEntryBytes finds what rueidis charges for an entry, which it does not
// report, by overfilling its LRU and counting the survivors. Redis must already
// hold the table.
func rueidisEntryBytes[V any](tb testing.TB, s setup[string, V]) int {
	keys := s.table.keys[:min(len(s.table.keys), 2000)]
	budget := 200 * len(keys) // an empty entry costs more
	client, err := rueidis.NewClient(rueidis.ClientOption{InitAddress: s.redis.addrs, PipelineMultiplex: -1, CacheSizeEachConn: budget})
	noError(tb, err)
	defer client.Close()
	cached := func(key string) bool {
		reply := client.DoCache(tb.Context(), client.B().Get().Key(key).Cache(), entryTTL)
		noError(tb, reply.Error())
		return reply.IsCacheHit()
	}
	for _, key := range keys {
		cached(key)
	}
	held := 0
	for held < len(keys) && cached(keys[len(keys)-1-held]) {
		held++
	}
	expect(tb, "entries that rueidis kept", held, 1, len(keys)-1)
	return budget / held
}
