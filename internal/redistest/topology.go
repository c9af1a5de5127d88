package redistest

import (
	"fmt"
	"strings"
	"testing"

	"github.com/redis/go-redis/v9"
)

// StartReplica starts a replica of s and waits until it is in step. A restart
// makes it a master.
func (s *Server) StartReplica() *Server {
	s.tb.Helper()
	replica := StartReal(s.tb)
	replica.Do("REPLICAOF", "127.0.0.1", s.port)
	replica.CatchUp(s)
	return replica
}

// CatchUp waits until s has all that its master has written so far.
func (s *Server) CatchUp(master *Server) {
	s.tb.Helper()
	Await(s.tb, "the replica to connect", func() bool { return s.Info("master_link_status") == "up" })
	// A master starts to stream only after a replica's first acknowledgement,
	// so make sure there is something to wait for.
	master.Do("PUBLISH", "redistest", "")
	written := master.offset()
	Await(s.tb, "the replica to catch up", func() bool { return s.offset() >= written })
}

func (s *Server) offset() (n int64) {
	s.tb.Helper()
	_, err := fmt.Sscan(s.Info("master_repl_offset"), &n)
	must(s.tb, err)
	return n
}

// A Sentinel is a master and a replica, watched by one sentinel that takes a
// master for dead after two silent seconds.
type Sentinel struct {
	Master, Replica *Server // as they started
	sentinel        *Server
}

const masterName = "main"

// StartSentinel starts a Sentinel that is ready to fail over.
func StartSentinel(tb testing.TB) *Sentinel {
	tb.Helper()
	s := &Sentinel{Master: StartReal(tb)}
	s.Replica = s.Master.StartReplica()
	s.sentinel = start(tb, fmt.Sprintf(
		"sentinel monitor %[1]s 127.0.0.1 %[2]d 1\nsentinel down-after-milliseconds %[1]s 2000\nsentinel failover-timeout %[1]s 5000\n",
		masterName, s.Master.port), "--sentinel")
	Await(tb, "the sentinel to find the replica", func() bool {
		return strings.Contains(fmt.Sprint(s.sentinel.Do("SENTINEL", "REPLICAS", masterName)), "master-link-status ok")
	})
	return s
}

// Client returns a new default client, closed when tb ends.
func (s *Sentinel) Client(tb testing.TB) *redis.Client {
	return closing(tb, redis.NewFailoverClient(&redis.FailoverOptions{
		MasterName: masterName, SentinelAddrs: []string{s.sentinel.Addr()},
	}))
}

// Failover has the sentinel promote the replica while the master still runs.
func (s *Sentinel) Failover() {
	s.sentinel.tb.Helper()
	s.sentinel.Do("SENTINEL", "FAILOVER", masterName)
	s.AwaitPromotion()
}

// AwaitPromotion waits until the sentinel has announced the replica as master.
func (s *Sentinel) AwaitPromotion() {
	s.sentinel.tb.Helper()
	Await(s.sentinel.tb, "the sentinel to promote the replica", func() bool {
		return strings.Contains(s.sentinel.log(), "+switch-master")
	})
}
