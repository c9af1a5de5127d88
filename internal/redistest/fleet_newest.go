//go:build newest

// These topologies need a newer go-redis than go.mod requires. The workspace
// selects one, so `go test -tags newest` builds there.

package redistest

import (
	"testing"

	"github.com/redis/go-redis/v9"
)

func init() {
	Topologies["client-cache"] = func(tb testing.TB) func() redis.UniversalClient {
		server := StartReal(tb)
		return func() redis.UniversalClient {
			return closing(tb, redis.NewClient(&redis.Options{Addr: server.Addr(), ClientSideCacheConfig: &redis.ClientSideCacheConfig{}}))
		}
	}
	Topologies["auto-pipeline"] = func(tb testing.TB) func() redis.UniversalClient {
		cluster := StartCluster(tb, 0)
		return func() redis.UniversalClient {
			client, err := cluster.Client(tb).AutoPipeline()
			must(tb, err)
			return client
		}
	}
}
