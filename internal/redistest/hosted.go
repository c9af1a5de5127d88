package redistest

import (
	"context"
	"fmt"
	"net"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/redis/go-redis/v9"
)

// StartShard starts a Cluster of one master, which has every slot. To a plain
// client it looks like a service with shards behind one address: it never
// redirects, and it refuses a command whose keys are in different slots.
func StartShard(tb testing.TB) *Server {
	tb.Helper()
	s := StartReal(tb, "--cluster-enabled", "yes")
	command := []any{"CLUSTER", "ADDSLOTS"}
	for slot := range slots {
		command = append(command, slot)
	}
	s.Do(command...)
	Await(tb, "the shard to come up", s.clusterUp)
	return s
}

// StartShardReplica starts a replica of a server from [StartShard], and waits
// until Cluster clients are told of it. It empties the server.
func (s *Server) StartShardReplica() *Server {
	s.tb.Helper()
	replica := StartReal(s.tb, "--cluster-enabled", "yes")
	replica.Do("CLUSTER", "MEET", "127.0.0.1", s.port)
	id := s.id()
	Await(s.tb, "the replica to meet its master", func() bool { return strings.Contains(replica.peers(), id) })
	replica.Do("CLUSTER", "REPLICATE", id)
	replica.CatchUp(s)
	s.Do("FLUSHALL") // a replica is listed only once something has been sent to it
	id = replica.id()
	Await(s.tb, "the master to list its replica", func() bool {
		return strings.Contains(fmt.Sprint(s.Do("CLUSTER", "SLOTS")), id) && replica.clusterUp()
	})
	return replica
}

// StopReplication leaves the replicas of s running with the data that they have.
func (s *Server) StopReplication() {
	s.tb.Helper()
	s.Do("ACL", "SETUSER", "default", "-psync", "-sync")
	s.Do("CLIENT", "KILL", "TYPE", "replica")
}

// RoutingClient returns a new client that sends each read to the master or the
// replica at random, closed when tb ends.
func (s *Sentinel) RoutingClient(tb testing.TB) *redis.ClusterClient {
	return closing(tb, redis.NewFailoverClusterClient(&redis.FailoverOptions{
		MasterName: masterName, SentinelAddrs: []string{s.sentinel.Addr()}, RouteRandomly: true,
	}))
}

const stockUser, stockPassword = "stock", "secret"

// AddStockRole adds the user of [StockClient]. Like the read-write role of a
// hosted service, it has no channels and no dangerous command, such as INFO.
func (s *Server) AddStockRole() {
	s.tb.Helper()
	s.Do("ACL", "SETUSER", stockUser, "on", ">"+stockPassword, "~*", "resetchannels", "+@all", "-@dangerous")
	s.Do("CONFIG", "REWRITE") // so that a restart keeps the user
}

// StockClient returns a new client that logs in with the stock role, closed when
// tb ends.
func StockClient(tb testing.TB, addr string) *redis.Client {
	return closing(tb, redis.NewClient(&redis.Options{Addr: addr, Username: stockUser, Password: stockPassword}))
}

// Wrapped hides the type of a client, as a program's own wrapper does.
type Wrapped struct{ redis.UniversalClient }

// A Hostname stands in for a DNS name. Pointing it at another server moves new
// connections there, and leaves open ones where they are.
type Hostname struct{ target atomic.Pointer[Server] }

// PointAt sends new connections to server.
func (h *Hostname) PointAt(server *Server) { h.target.Store(server) }

// Client returns a new client that connects through the name and otherwise has
// default options, closed when tb ends.
func (h *Hostname) Client(tb testing.TB) *redis.Client {
	return closing(tb, redis.NewClient(&redis.Options{
		Addr: h.target.Load().Addr(),
		Dialer: func(ctx context.Context, network, _ string) (net.Conn, error) {
			return new(net.Dialer).DialContext(ctx, network, h.target.Load().Addr())
		},
	}))
}
