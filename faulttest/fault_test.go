package faulttest

import (
	"testing"
	"time"

	"example.com/layercache/internal/redistest"
)

// A stage is a server with a proxy for each instance.
type stage struct {
	server  *redistest.Server
	proxies []*redistest.Proxy
}

func startStage(t *testing.T, instances int) *stage {
	t.Helper()
	s := &stage{server: redistest.StartReal(t)}
	for range instances {
		s.proxies = append(s.proxies, redistest.StartProxy(t, s.server.Addr()))
	}
	return s
}

// A fault strikes the server, or one instance's proxy, for about the time given,
// and then mends what it broke.
type fault struct {
	name   string
	strike strike
}

var faults = []fault{
	{"hang", network((*redistest.Proxy).Hang)},
	{"refuse", network((*redistest.Proxy).Refuse)},
	{"silent feed", network((*redistest.Proxy).HangFeed)},
	{"slow network", network(func(p *redistest.Proxy) { p.Delay(60 * time.Millisecond) })},
	{"cut", briefly(network((*redistest.Proxy).Cut))},
	{"cut feed", briefly(network((*redistest.Proxy).CutFeed))},
	{"lost message", network(func(p *redistest.Proxy) { p.DropMessage() })},
	{"lost replies", briefly(network(func(p *redistest.Proxy) {
		for range 4 {
			p.LoseReply("eval")
		}
	}))},
	{"late duplicate", func(_ *stage, p *redistest.Proxy, d time.Duration) {
		trap := p.Hold("eval")
		select {
		case <-trap.Caught():
			trap.Disconnect()
			time.Sleep(d / 2)
			trap.Run()
		case <-time.After(d):
			trap.Release()
		}
	}},
	{"server stopped", server((*redistest.Server).Pause, (*redistest.Server).Resume)},
	{"server full", server(do("CONFIG", "SET", "maxmemory", "1"), do("CONFIG", "SET", "maxmemory", "0"))},
	{"restart from a snapshot", server((*redistest.Server).Snapshot, (*redistest.Server).Restart)},
	{"failover to a replica that lagged", func(s *stage, _ *redistest.Proxy, d time.Duration) {
		replica := s.server.StartReplica()
		time.Sleep(d / 2)
		replica.Do("REPLICAOF", "NO", "ONE")
		time.Sleep(d / 2)
		s.server.Kill()
		s.server = replica
		for _, p := range s.proxies {
			p.Retarget(replica.Addr())
		}
	}},
	{"SCRIPT FLUSH", briefly(server(do("SCRIPT", "FLUSH"), nil))},
	{"FLUSHALL", briefly(server(do("FLUSHALL"), nil))},
	{"record evicted", briefly(server(do("DEL", recordKey), nil))},
}

type strike = func(*stage, *redistest.Proxy, time.Duration)

func network(begin func(*redistest.Proxy)) strike {
	return func(_ *stage, p *redistest.Proxy, d time.Duration) {
		begin(p)
		time.Sleep(d)
		p.Heal()
	}
}

func server(begin, end func(*redistest.Server)) strike {
	return func(s *stage, _ *redistest.Proxy, d time.Duration) {
		begin(s.server)
		time.Sleep(d)
		if end != nil {
			end(s.server)
		}
	}
}

// briefly shortens the wait after a fault that is over in an instant.
func briefly(f strike) strike {
	return func(s *stage, p *redistest.Proxy, d time.Duration) { f(s, p, d/4) }
}

func do(command ...any) func(*redistest.Server) {
	return func(s *redistest.Server) { s.Do(command...) }
}
