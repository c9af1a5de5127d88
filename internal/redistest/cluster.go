package redistest

import (
	"context"
	"fmt"
	"net"
	"slices"
	"strings"
	"testing"

	"github.com/redis/go-redis/v9"
)

const (
	masters = 3
	slots   = 16384
)

// A Cluster is a Redis Cluster of three masters that share the slots evenly,
// in order. It takes a node for dead after three silent seconds.
type Cluster struct {
	// Masters and Replicas are the nodes in the roles they started with.
	// Replicas[i] follows Masters[i%3].
	Masters, Replicas []*Server

	tb testing.TB
}

// StartCluster starts a Cluster. That takes over two seconds, for which a new
// master refuses writes.
func StartCluster(tb testing.TB, replicasPerMaster int) *Cluster {
	tb.Helper()
	nodes := make([]*Server, masters*(1+replicasPerMaster))
	for i := range nodes {
		nodes[i] = StartReal(tb, "--cluster-enabled", "yes", "--cluster-node-timeout", "3000")
		nodes[i].Do("CLUSTER", "SET-CONFIG-EPOCH", i+1)
	}
	c := &Cluster{Masters: nodes[:masters:masters], Replicas: nodes[masters:], tb: tb}
	for i, master := range c.Masters {
		command := []any{"CLUSTER", "ADDSLOTS"}
		for slot := i * slots / masters; slot < (i+1)*slots/masters; slot++ {
			command = append(command, slot)
		}
		master.Do(command...)
	}
	for i, node := range nodes {
		for _, peer := range nodes[:i] { // quicker than gossip
			node.Do("CLUSTER", "MEET", "127.0.0.1", peer.port)
		}
	}
	for i, replica := range c.Replicas {
		id := c.Masters[i%masters].id()
		Await(tb, "a replica to meet its master", func() bool { return strings.Contains(replica.peers(), id) })
		replica.Do("CLUSTER", "REPLICATE", id)
	}
	for _, node := range nodes {
		Await(tb, "the cluster to form", func() bool {
			return node.clusterUp() && strings.Count(node.peers(), "slave") == len(c.Replicas)
		})
	}
	for i, replica := range c.Replicas {
		replica.CatchUp(c.Masters[i%masters])
	}
	return c
}

// Client returns a new default client, closed when tb ends.
func (c *Cluster) Client(tb testing.TB) *redis.ClusterClient { return c.ClientThrough(tb, nil) }

// ClientThrough is Client with a proxy before each node whose address is a key
// of proxies.
func (c *Cluster) ClientThrough(tb testing.TB, proxies map[string]*Proxy) *redis.ClusterClient {
	opts := &redis.ClusterOptions{}
	for _, master := range c.Masters {
		opts.Addrs = append(opts.Addrs, master.Addr())
	}
	if proxies != nil {
		opts.Dialer = func(ctx context.Context, network, addr string) (net.Conn, error) {
			if p := proxies[addr]; p != nil {
				addr = p.Addr()
			}
			return new(net.Dialer).DialContext(ctx, network, addr)
		}
	}
	return closing(tb, redis.NewClusterClient(opts))
}

// Slot returns the slot of a Redis key, and the index of the master that
// started with that slot.
func (c *Cluster) Slot(key string) (slot, master int) {
	c.tb.Helper()
	slot = int(c.Masters[0].Do("CLUSTER", "KEYSLOT", key).(int64))
	for slot >= (master+1)*slots/masters {
		master++
	}
	return slot, master
}

// Migrate moves a slot between masters as redis-cli does. It calls midway
// before and after the keys move, while clients are being redirected.
func (c *Cluster) Migrate(slot int, from, to *Server, midway func()) {
	c.tb.Helper()
	to.Do("CLUSTER", "SETSLOT", slot, "IMPORTING", from.id())
	from.Do("CLUSTER", "SETSLOT", slot, "MIGRATING", to.id())
	midway()
	for {
		keys := from.Do("CLUSTER", "GETKEYSINSLOT", slot, 100).([]any)
		if len(keys) == 0 {
			break
		}
		from.Do(slices.Concat([]any{"MIGRATE", "127.0.0.1", to.port, "", 0, patience.Milliseconds(), "KEYS"}, keys)...)
	}
	midway()
	to.Do("CLUSTER", "SETSLOT", slot, "NODE", to.id())
	from.Do("CLUSTER", "SETSLOT", slot, "NODE", to.id())
}

// Failover has a replica take over from its running master, losing no write.
func (c *Cluster) Failover(replica *Server) {
	c.tb.Helper()
	replica.Do("CLUSTER", "FAILOVER")
	c.AwaitPromotion(replica)
}

// AwaitPromotion waits until replica serves as a master.
func (c *Cluster) AwaitPromotion(replica *Server) {
	c.tb.Helper()
	Await(c.tb, "the cluster to promote a replica", func() bool {
		return replica.Info("role") == "master" && replica.clusterUp()
	})
}

func (s *Server) id() string    { return fmt.Sprint(s.Do("CLUSTER", "MYID")) }
func (s *Server) peers() string { return fmt.Sprint(s.Do("CLUSTER", "NODES")) }

func (s *Server) clusterUp() bool { return infoField(s.Do("CLUSTER", "INFO"), "cluster_state") == "ok" }
