package faulttest

import (
	"time"

	"example.com/layercache/internal/redistest"
)

// A fault strikes a shard, or one instance's links, and then mends what it broke.
type fault struct {
	name   string
	strike func(target)
}

var faults = []fault{
	{"hang", network((*redistest.Proxy).Hang)},
	{"refuse", network((*redistest.Proxy).Refuse)},
	{"silent feed", network((*redistest.Proxy).HangFeed)},
	{"slow network", network(func(p *redistest.Proxy) { p.Delay(60 * time.Millisecond) })},
	{"cut", briefly(network((*redistest.Proxy).Cut))},
	{"cut feed", briefly(network((*redistest.Proxy).CutFeed))},
	{"lost replies", briefly(network(func(p *redistest.Proxy) {
		p.LoseReply("xread")
		for range 4 {
			p.LoseReply("eval")
		}
	}))},
	{"late duplicate", func(at target) {
		trap := at.links[0].Hold("eval")
		select {
		case <-trap.Caught():
			trap.Disconnect()
			time.Sleep(at.lasts / 2)
			trap.Run()
		case <-time.After(at.lasts):
			trap.Release()
		}
	}},
	{"server stopped", server((*redistest.Server).Pause, (*redistest.Server).Resume)},
	{"server full", server(do("CONFIG", "SET", "maxmemory", "1"), do("CONFIG", "SET", "maxmemory", "0"))},
	{"restart from a snapshot", server((*redistest.Server).Snapshot, (*redistest.Server).Restart)},
	{"failover to a replica that lagged", target.failOver},
	{"SCRIPT FLUSH", briefly(server(do("SCRIPT", "FLUSH"), nil))},
	{"FLUSHALL", briefly(server(do("FLUSHALL"), nil))},
	{"log trimmed past an instance", func(at target) {
		for _, p := range at.links {
			p.Refuse()
			defer p.Heal()
		}
		time.Sleep(at.lasts / 4)
		const trim = `for _, key in ipairs(redis.call('KEYS', ARGV[1])) do redis.call('XTRIM', key, 'MAXLEN', ARGV[2]) end return 0`
		for _, sh := range at.shards {
			sh.master.Do("EVAL", trim, 0, logKey, int(at.lasts)%2) // leaves one record, or none
		}
	}},
	{"log evicted", evicted(logKey)},
	{"head evicted", evicted(headKey)},
	{"tag stamps evicted", evicted(tagsKey)},
	{"key stamps evicted", evicted(keyStamps)},
	{"marks and wake-ups evicted", evicted(marksKey, wakeKey)},
	{"jobs and heartbeats evicted", evicted(jobKeys, beatKeys)},
	{"entries and leases evicted", evicted("lc:[^{]*[123]")},
}

func network(begin func(*redistest.Proxy)) func(target) {
	return func(at target) {
		for _, p := range at.links {
			begin(p)
			defer p.Heal()
		}
		time.Sleep(at.lasts)
	}
}

func server(begin, end func(*redistest.Server)) func(target) {
	return func(at target) {
		begin(at.master)
		time.Sleep(at.lasts)
		if end != nil {
			end(at.master)
		}
	}
}

func evicted(patterns ...string) func(target) {
	return briefly(func(at target) {
		for _, sh := range at.shards {
			for _, pattern := range patterns {
				evict(at.t, sh.master, pattern)
			}
		}
		time.Sleep(at.lasts)
	})
}

// briefly shortens the wait after a fault that is over in an instant.
func briefly(strike func(target)) func(target) {
	return func(at target) {
		at.lasts /= 4
		strike(at)
	}
}

func do(command ...any) func(*redistest.Server) {
	return func(s *redistest.Server) { s.Do(command...) }
}
