package faulttest

import (
	"testing"
	"time"

	"example.com/layercache/internal/redistest"
)

// rewriteEach changes three rows, and invalidates each in another way.
func rewriteEach(in *instance, prefix string) {
	in.t.Helper()
	for _, name := range keyedWrites {
		in.db.change(prefix + name)
		must(in.t, writes[name](in, prefix+name))
	}
}

var keyedWrites = []string{"Delete", "Set", "InvalidateTags"}

// eachKey returns the keys that rewriteEach changes.
func eachKey(prefixes ...string) (keys []string) {
	for _, prefix := range prefixes {
		for _, name := range keyedWrites {
			keys = append(keys, prefix+name)
		}
	}
	return keys
}

// stayCurrent reads keys all through a recovery: until in is up, and then for
// MaxLag.
func (in *instance) stayCurrent(keys ...string) {
	in.t.Helper()
	var up time.Time
	redistest.Await(in.t, "the instance to recover", func() bool {
		in.wantCurrent(keys...)
		if up.IsZero() || !in.Stats().Store.Up {
			up = time.Now()
		}
		return time.Since(up) > maxLag
	})
}

func TestRestartFromAnOldSnapshot(t *testing.T) {
	t.Parallel()
	for name, reader := range map[string]func(p pair, restart func()) *instance{
		"the writer": func(p pair, restart func()) *instance {
			restart()
			return p.near
		},
		"an instance that heard": func(p pair, restart func()) *instance {
			awaitProofs(p.far)
			must(p.near.t, p.near.store.Close())
			restart()
			return p.far
		},
		"an instance started since the write": func(p pair, restart func()) *instance {
			defer restart()
			return p.newcomer()
		},
		"a new instance, with no other left": func(p pair, restart func()) *instance {
			must(p.near.t, p.near.store.Close())
			must(p.near.t, p.far.store.Close())
			restart()
			return p.newcomer()
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			p := startPair(t)
			p.far.warm(eachKey("")...)
			p.server.Snapshot()
			rewriteEach(p.near, "")
			reader(p, p.server.Restart).stayCurrent(eachKey("")...)
		})
	}
}

// replicated returns two instances that reach a master through one address,
// as on a managed service, and a replica that is in step.
func replicated(t *testing.T, keys ...string) (p pair, replica *redistest.Server) {
	t.Helper()
	p = pair{server: redistest.StartReal(t), db: newDatabase()}
	replica = p.server.StartReplica()
	p.proxy = redistest.StartProxy(t, p.server.Addr())
	p.near, p.far = join(t, p.db, p.proxy.Client(t), patient), join(t, p.db, p.proxy.Client(t), patient)
	p.near.warm(keys...)
	replica.CatchUp(p.server)
	return p, replica
}

func TestFailoverToAReplicaThatLagged(t *testing.T) {
	t.Parallel()
	keys := eachKey("a", "b")
	p, replica := replicated(t, append(keys, "untouched")...)
	replica.Do("REPLICAOF", "NO", "ONE") // it hears nothing from here on
	rewriteEach(p.near, "a")
	rewriteEach(p.near, "b")
	p.server.Kill()
	p.proxy.Retarget(replica.Addr())

	p.near.stayCurrent(eachKey("a")...)
	p.far.awaitUp()
	p.far.wantCurrent(eachKey("a")...)
	newcomer := join(t, p.db, replica.Client(t))
	newcomer.wantCurrent(keys...)
	newcomer.wantCached("untouched")
}

// The only instance left learnt of the write from a proof, not from its feed.
func TestFailoverAfterASilentFeed(t *testing.T) {
	t.Parallel()
	p, replica := replicated(t, "k")
	replica.Do("REPLICAOF", "NO", "ONE")
	writer := p.newcomer()
	p.proxy.HangFeed()
	writer.rewrite("k")
	must(t, writer.store.Close())
	awaitProofs(p.far)
	p.proxy.CutFeed()
	p.proxy.Heal()

	p.server.Kill()
	p.proxy.Retarget(replica.Addr())
	join(t, p.db, replica.Client(t)).wantCurrent("k")
}

// The old master runs a Delete and dies before its reply is out, so go-redis
// sends it to the new one.
func TestDeleteThatStraddlesAFailover(t *testing.T) {
	t.Parallel()
	p, replica := replicated(t, "needle")
	p.near.rewrite("first") // loads the script
	replica.CatchUp(p.server)
	replica.Do("REPLICAOF", "NO", "ONE")

	reply := p.proxy.HoldReply(logKey, "needle")
	p.db.change("needle")
	deleted := make(chan error, 1)
	go func() { deleted <- p.near.Delete(t.Context(), "needle") }()
	receive(t, "the reply", reply.Caught())
	p.server.Kill()
	p.proxy.Retarget(replica.Addr())

	if err := receive(t, "Delete", deleted); err != nil {
		wantUnavailable(t, err)
		p.near.awaitUp()
	}
	join(t, p.db, replica.Client(t)).wantCurrent("needle")
}

// A host that loses power closes no connection, so only a proof shows the restart.
func TestSilentRestartFromAnOldSnapshot(t *testing.T) {
	t.Parallel()
	p := startPair(t)
	p.near.warm(eachKey("a", "b")...)
	p.server.Snapshot()
	rewriteEach(p.far, "a")
	rewriteEach(p.far, "b")
	must(t, p.near.store.Close())
	unaware := join(t, p.db, p.proxy.Client(t))

	p.proxy.HangFeed()
	p.server.Restart()
	p.far.wantCurrent(eachKey("a")...)
	unaware.wantCurrentAfterLag(eachKey("b")...)
}

func TestCleanFailoverKeepsTheCacheWarm(t *testing.T) {
	t.Parallel()
	keys := numbered("k", 50)
	p, replica := replicated(t, keys...)
	p.near.rewrite(keys...) // recent invalidations that the replica has seen
	p.near.warm(keys...)
	replica.CatchUp(p.server)
	p.server.Kill()
	replica.Do("REPLICAOF", "NO", "ONE")
	p.proxy.Retarget(replica.Addr())

	p.near.stayCurrent()
	p.far.awaitUp()
	p.far.wantCached(keys...)
	join(t, p.db, replica.Client(t)).wantCached(keys...)
}
