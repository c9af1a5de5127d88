package faulttest

import (
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"example.com/layercache/internal/redistest"
)

// A stage is a server or a Cluster, with a proxy between each instance and each
// node.
type stage struct {
	t       *testing.T
	cluster *redistest.Cluster // nil for one server
	shards  []*shard
	proxies []map[string]*redistest.Proxy // by instance, then by the node's address
}

// A shard has a replica only on a Cluster.
type shard struct{ master, replica *redistest.Server }

func startStage(t *testing.T, instances int) *stage {
	t.Helper()
	s := &stage{t: t, shards: []*shard{{master: redistest.StartReal(t)}}}
	s.startProxies(instances, s.shards[0].master)
	return s
}

func startClusterStage(t *testing.T, instances int) *stage {
	t.Helper()
	s := &stage{t: t, cluster: redistest.StartCluster(t, 1)}
	for i, master := range s.cluster.Masters {
		s.shards = append(s.shards, &shard{master, s.cluster.Replicas[i]})
	}
	s.startProxies(instances, slices.Concat(s.cluster.Masters, s.cluster.Replicas)...)
	return s
}

func (s *stage) startProxies(instances int, nodes ...*redistest.Server) {
	for range instances {
		proxies := map[string]*redistest.Proxy{}
		for _, node := range nodes {
			proxies[node.Addr()] = redistest.StartProxy(s.t, node.Addr())
		}
		s.proxies = append(s.proxies, proxies)
	}
}

func (s *stage) client(instance int) redis.UniversalClient {
	if s.cluster != nil {
		return s.cluster.ClientThrough(s.t, s.proxies[instance])
	}
	return s.proxies[instance][s.shards[0].master.Addr()].Client(s.t)
}

// A target is where one fault strikes, and for about how long.
type target struct {
	*stage
	*shard
	links []*redistest.Proxy // of one instance
	lasts time.Duration
}

// aim chooses a shard, and either all of an instance's links or the one to that
// shard. The log's shard is chosen half of the time.
func (s *stage) aim(rng *rand.Rand, instance int, lasts time.Duration) target {
	at := target{stage: s, shard: s.shards[0], lasts: lasts}
	if s.cluster != nil {
		s.findMasters()
		_, i := s.cluster.Slot(logKey)
		at.shard = s.shards[(i+max(0, rng.IntN(4)-1))%len(s.shards)]
	}
	whole := rng.IntN(2) == 0
	for addr, proxy := range s.proxies[instance] {
		if whole || addr == at.master.Addr() {
			at.links = append(at.links, proxy)
		}
	}
	return at
}

// findMasters waits until the Cluster has settled, and notes each node's role.
func (s *stage) findMasters() {
	for _, sh := range s.shards {
		redistest.Await(s.t, "a shard to have one master", func() bool {
			return sh.master.Info("role") != sh.replica.Info("role")
		})
		if sh.replica.Info("role") == "master" {
			sh.master, sh.replica = sh.replica, sh.master
		}
		s.cluster.AwaitPromotion(sh.master)
	}
}

// failOver replaces the master by a replica that has missed its latest writes.
func (at target) failOver() {
	if at.cluster != nil {
		crashAhead(at.master, at.replica, func() { time.Sleep(at.lasts) })
		at.replica.Do("CLUSTER", "FAILOVER", "TAKEOVER")
		at.cluster.AwaitPromotion(at.replica)
		at.master.Restart() // as the next replica
		return
	}
	old, replica := at.master, at.master.StartReplica()
	time.Sleep(at.lasts / 2)
	replica.Do("REPLICAOF", "NO", "ONE")
	time.Sleep(at.lasts / 2)
	old.Kill()
	at.master = replica
	for i, proxies := range at.proxies {
		proxies[old.Addr()].Retarget(replica.Addr())
		at.proxies[i] = map[string]*redistest.Proxy{replica.Addr(): proxies[old.Addr()]}
	}
}

// evict deletes the server's keys that match a pattern, and returns how many
// there were.
func evict(t *testing.T, server *redistest.Server, pattern string) int {
	t.Helper()
	const script = `local keys = redis.call('KEYS', ARGV[1])
		for _, key in ipairs(keys) do redis.call('DEL', key) end
		return #keys`
	return int(server.Do("EVAL", script, 0, pattern).(int64))
}
