package faulttest

import (
	"testing"
	"time"

	"example.com/layercache/internal/redistest"
)

// Redis loses writes of near while far is cut off, so far finds nothing amiss in the log.
func TestLostInvalidationThatOnlyItsWriterKnew(t *testing.T) {
	t.Parallel()
	for name, lose := range map[string]func(near *instance, link *redistest.Proxy, restart func()){
		"it closes before the restart": func(near *instance, _ *redistest.Proxy, restart func()) {
			must(near.t, near.store.Close())
			restart()
		},
		"it closes just after": func(near *instance, _ *redistest.Proxy, restart func()) {
			restart()
			must(near.t, near.store.Close())
		},
		"it is cut off": func(_ *instance, link *redistest.Proxy, restart func()) {
			link.Refuse()
			restart()
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			p := startPair(t)
			link := redistest.StartProxy(t, p.server.Addr())
			near, built, keys := join(t, p.db, link.Client(t)), p.far.derive("built"), eachKey("")
			must(t, p.near.store.Close())
			built.warm(keys...)
			p.server.Snapshot()
			p.proxy.Refuse()
			rewriteEach(near, "")

			lose(near, link, p.server.Restart)
			p.proxy.Heal()
			built.wantCurrentAfterLag(keys...)
			built.stayCurrent(keys...)
			p.newcomer().derive("built").wantCurrent(keys...)
		})
	}
}

// Without INFO nobody else can tell that the server has changed. The writer's feed
// is silent and its next proof far off, so only the proof in Close shows it the loss.
func TestCloseFindsAndRepairsALoss(t *testing.T) {
	t.Parallel()
	server, db := redistest.StartReal(t), newDatabase()
	server.AddStockRole()
	link := redistest.StartProxy(t, server.Addr())
	writer := join(t, db, redistest.StockClient(t, link.Addr()), patient, func(c *config) { c.store.MaxLag = 100 * maxLag })
	writer.derive("built").warm(eachKey("")...)
	server.Snapshot()
	link.HangFeed()
	rewriteEach(writer, "")

	server.Restart()
	closed := make(chan error, 1)
	go func() { closed <- writer.store.Close() }()
	redistest.Await(t, "the repair", func() bool { return server.Do("EXISTS", redisKey("Delete")) == int64(0) })
	link.Heal()
	must(t, receive(t, "Close", closed))
	join(t, db, redistest.StockClient(t, server.Addr())).derive("built").wantCurrent(eachKey("")...)
}

func TestInstancesThatWentEarlierCostARestartNothing(t *testing.T) {
	t.Parallel()
	p := startPair(t, patient)
	p.near.warm("k")
	p.proxy.Refuse() // far is as good as dead
	redistest.Await(t, "far to be taken for dead", func() bool { return p.server.Do("ZCARD", rosterKey) == int64(2) })
	must(t, join(t, p.db, p.server.Client(t), patient).store.Close())
	p.server.Snapshot()

	p.server.Restart()
	join(t, p.db, p.server.Client(t), patient).wantCached("k")
	wantNoClear(t, p.near)
}

// The server is back with no log to compare, and another instance has written since.
func TestRollbackHiddenByAnEvictedLog(t *testing.T) {
	t.Parallel()
	for name, info := range map[string]bool{"the next record shows it": false, "only the server's id does": true} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			server, db := redistest.StartReal(t), newDatabase()
			server.AddStockRole()
			if info {
				server.Do("ACL", "SETUSER", "stock", "+info")
				server.Do("CONFIG", "REWRITE")
			}
			link, otherLink := redistest.StartProxy(t, server.Addr()), redistest.StartProxy(t, server.Addr())
			writer, other := join(t, db, redistest.StockClient(t, link.Addr())), join(t, db, redistest.StockClient(t, otherLink.Addr()))
			writer.warm("k")
			evict(t, server, logKey)
			server.Snapshot()
			otherLink.Refuse()
			writer.rewrite("k")

			link.Refuse()
			server.Restart()
			otherLink.Heal()
			redistest.Await(t, "a write", func() bool { return other.Delete(t.Context(), "later") == nil })
			if info {
				evict(t, server, logKey)
			}
			link.Heal()
			awaitProofs(writer)
			writer.wantCurrent("k")
			join(t, db, redistest.StockClient(t, server.Addr())).wantCurrent("k")
		})
	}
}

// None of the processes lives for as long as an instance waits for a witness.
func TestShortJobsGetTheirCacheBackAfterARestart(t *testing.T) {
	t.Parallel()
	server, db := redistest.StartReal(t), newDatabase()
	must(t, join(t, db, server.Client(t)).store.Close())
	server.Snapshot()
	server.Restart()

	client := server.Client(t)
	redistest.Await(t, "a job that reads from Redis", func() bool {
		job := launch(t, db, client)
		job.wantCurrent("k")
		must(t, job.store.Close())
		time.Sleep(maxLag / 8)
		return job.Stats().Reads.L2 > 0
	})
}
