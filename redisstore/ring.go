package redisstore

import (
	"context"
	"strconv"

	"github.com/redis/go-redis/v9"
)

// isRing reports whether client is a Ring, even inside a user's own type. Each server
// of one accepts any key, so scripts would drop entries on the wrong one, with no error.
func isRing(client redis.UniversalClient) bool {
	switch client.(type) {
	case interface{ Options() *redis.RingOptions }:
		return true
	case interface{ Options() *redis.Options }, router:
		return false
	}
	// A Ring refuses to watch keys of two shards before it sends anything. The context
	// keeps any other client from sending.
	ctx, cancel := context.WithCancel(context.Background())
	cancel()
	keys := make([]string, 64)
	for i := range keys {
		keys[i] = strconv.Itoa(i)
	}
	return mentions(client.Watch(ctx, func(*redis.Tx) error { return nil }, keys...), "same shard")
}
