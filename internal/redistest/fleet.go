package redistest

import (
	"maps"
	"os"
	"slices"
	"testing"

	"github.com/redis/go-redis/v9"
)

// A Topology starts a deployment. Each call of its result returns a new client
// of that deployment, as another instance of a program would have.
type Topology func(testing.TB) func() redis.UniversalClient

// Topologies are the deployments that [Fleet] can start, by name.
var Topologies = map[string]Topology{
	"standalone": func(tb testing.TB) func() redis.UniversalClient { return clients(tb, Start(tb).Client) },
	"cluster":    func(tb testing.TB) func() redis.UniversalClient { return clients(tb, StartCluster(tb, 0).Client) },
	"sentinel":   func(tb testing.TB) func() redis.UniversalClient { return clients(tb, StartSentinel(tb).Client) },

	// Shards behind one address.
	"proxied": func(tb testing.TB) func() redis.UniversalClient { return clients(tb, StartShard(tb).Client) },

	// The read-write role of a hosted service.
	"stock-role": func(tb testing.TB) func() redis.UniversalClient {
		server := StartReal(tb)
		server.AddStockRole()
		return func() redis.UniversalClient { return StockClient(tb, server.Addr()) }
	},

	// A Cluster client whose type does not show that it is one.
	"wrapped": func(tb testing.TB) func() redis.UniversalClient {
		cluster := StartCluster(tb, 0)
		return func() redis.UniversalClient { return Wrapped{cluster.Client(tb)} }
	},

	// A Cluster client that reads from a replica, which hears nothing new.
	"read-only": func(tb testing.TB) func() redis.UniversalClient {
		master := StartShard(tb)
		master.StartShardReplica()
		master.StopReplication()
		return func() redis.UniversalClient {
			return closing(tb, redis.NewClusterClient(&redis.ClusterOptions{Addrs: []string{master.Addr()}, ReadOnly: true}))
		}
	},

	// A client with a hook that puts a prefix before every key.
	"prefixed": func(tb testing.TB) func() redis.UniversalClient {
		server := Start(tb)
		return func() redis.UniversalClient {
			client := server.Client(tb)
			client.AddHook(PrefixHook{Prefix: "tenant:"})
			return client
		}
	},
}

// Fleet starts the one of [Topologies] that LAYERCACHE_TOPOLOGY names, or by
// default one server.
func Fleet(tb testing.TB) func() redis.UniversalClient {
	tb.Helper()
	name := os.Getenv("LAYERCACHE_TOPOLOGY")
	if name == "" {
		name = "standalone"
	}
	start, ok := Topologies[name]
	if !ok {
		tb.Fatalf("redistest: LAYERCACHE_TOPOLOGY is %q; want one of %q", name, slices.Sorted(maps.Keys(Topologies)))
	}
	return start(tb)
}

// Watch adds hook where it sees all of a store's commands. On a Cluster that is each node,
// since a store sends most of them straight to a master.
func Watch(client redis.UniversalClient, hook redis.Hook) {
	if cluster, ok := client.(*redis.ClusterClient); ok {
		cluster.OnNewNode(func(node *redis.Client) { node.AddHook(hook) })
	} else {
		client.AddHook(hook)
	}
}

func clients[C redis.UniversalClient](tb testing.TB, client func(testing.TB) C) func() redis.UniversalClient {
	return func() redis.UniversalClient { return client(tb) }
}
