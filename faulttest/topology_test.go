package faulttest

import (
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"example.com/layercache/internal/redistest"
	"example.com/layercache/redisstore"
)

// startLoad starts checked traffic that leaves room for other tests.
func startLoad[C redis.UniversalClient](t *testing.T, client func(testing.TB) C) *run {
	t.Helper()
	r := startRun(t, setup{
		seed:   *seedFlag,
		client: func(int) redis.UniversalClient { return client(t) },
		store:  redisstore.Options{MaxLag: maxLag, CallTimeout: callTimeout},
		pause:  40 * time.Millisecond,
	})
	r.awaitRecovery()
	r.proceed(300)
	return r
}

func TestClusterSharesOneCache(t *testing.T) {
	t.Parallel()
	cluster, db := redistest.StartCluster(t, 0), newDatabase()
	a, b := join(t, db, cluster.Client(t)), join(t, db, cluster.Client(t))

	keys := append(numbered("k", 150), numbered("{braces}", 150)...)
	for _, in := range []*instance{a, b} {
		in.loadsToRead(keys)
	}
	wantEqual(t, "loads", db.loadCount(), len(keys))
	for i, master := range cluster.Masters {
		if n := master.Do("DBSIZE").(int64); n < 60 {
			t.Errorf("master %d holds %d of %d entries", i, n, len(keys))
		}
		wantExpiries(t, master)
	}

	a.rewrite(keys[:100]...)
	db.change(keys[100:200]...)
	must(t, a.InvalidateTags(t.Context(), keys[100:200]...))
	newcomer := join(t, db, cluster.Client(t))
	newcomer.wantCurrent(keys[:200]...)
	newcomer.wantCached(keys[200:]...)
	exercise(t, a, b)
	b.wantCurrent(keys...)
}

func TestClusterSlotMigrationUnderLoad(t *testing.T) {
	t.Parallel()
	cluster, db := redistest.StartCluster(t, 0), newDatabase()
	r := startLoad(t, cluster.Client)
	// The slots of the log and of the hottest entries.
	for _, key := range []string{logKey, redisKey("1"), redisKey("2"), redisKey("3")} {
		slot, from := cluster.Slot(key)
		r.ledger.noteFault("migrating " + key)
		cluster.Migrate(slot, cluster.Masters[from], cluster.Masters[(from+1)%3], func() { r.proceed(200) })
	}
	wantEqual(t, "failed writes", r.finish().failedWrites, 0)

	// A lease is taken on one master and filled on the next.
	in := join(t, db, cluster.Client(t))
	slow := db.stopNextLoad("k")
	read := in.getLater("k")
	receive(t, "the load", slow.reached)
	slot, from := cluster.Slot(redisKey("k"))
	cluster.Migrate(slot, cluster.Masters[from], cluster.Masters[(from+1)%3], func() {})
	close(slow.open)
	read()
	in.awaitFills()
	join(t, db, cluster.Client(t)).wantCached("k")
}

func TestClusterFailoverUnderLoad(t *testing.T) {
	t.Parallel()
	cluster, db := redistest.StartCluster(t, 1), newDatabase()
	other := func(c *config) { c.cache.Name = "other" }
	keys := numbered("k", 30)
	bystander := join(t, db, cluster.Client(t), other)
	bystander.warm(keys...)

	r := startLoad(t, cluster.Client)
	_, first := cluster.Slot(logKey)
	for _, i := range []int{first, (first + 1) % 3} {
		r.ledger.noteFault("failover")
		cluster.Failover(cluster.Replicas[i])
		r.proceed(500)
		r.awaitRecovery()
	}
	r.finish()

	bystander.awaitUp()
	join(t, db, cluster.Client(t), other).wantCached(keys...)
}

// deaths are the ways for a master to go: with its connections closed, or, as
// when its host loses power, in silence.
var deaths = map[string]func(*redistest.Process){"killed": (*redistest.Process).Kill, "hung": (*redistest.Process).Pause}

func TestClusterMasterDiesUnderLoad(t *testing.T) {
	t.Parallel()
	for name, die := range deaths {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			cluster := redistest.StartCluster(t, 1)
			_, i := cluster.Slot(redisKey("1"))
			startLoad(t, cluster.Client).outlive(func() {
				die(cluster.Masters[i].Process)
				cluster.AwaitPromotion(cluster.Replicas[i])
			})
		})
	}
}

func TestSentinelMasterDiesUnderLoad(t *testing.T) {
	t.Parallel()
	for name, die := range deaths {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			sentinel := redistest.StartSentinel(t)
			startLoad(t, sentinel.Client).outlive(func() {
				die(sentinel.Master.Process)
				sentinel.AwaitPromotion()
			})
		})
	}
}

// outlive finishes the run after a failover.
func (r *run) outlive(failover func()) {
	r.t.Helper()
	r.ledger.noteFault("failover begins")
	failover()
	r.ledger.noteFault("failover ends")
	r.awaitRecovery()
	r.proceed(600)
	r.finish()
}

// crashAhead kills a master after write has run, of which its replica hears
// nothing.
func crashAhead(master, replica *redistest.Server, write func()) {
	replica.CatchUp(master)
	master.Do("ACL", "SETUSER", "default", "-psync", "-sync")
	master.Do("CLIENT", "KILL", "TYPE", "replica")
	write()
	master.Kill()
}

func TestClusterFailoverToAReplicaThatLagged(t *testing.T) {
	t.Parallel()
	for name, next := range map[string]int{"the log's master": 0, "another master": 1} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			crashClusterMaster(t, next)
		})
	}
}

func crashClusterMaster(t *testing.T, afterLog int) {
	cluster, db := redistest.StartCluster(t, 1), newDatabase()
	writer, reader := join(t, db, cluster.Client(t)), join(t, db, cluster.Client(t))
	prefixes := numbered("k", 10) // some on every master
	keys := eachKey(prefixes...)
	reader.warm(keys...)

	_, i := cluster.Slot(logKey)
	i = (i + afterLog) % 3
	crashAhead(cluster.Masters[i], cluster.Replicas[i], func() {
		for _, prefix := range prefixes {
			rewriteEach(writer, prefix)
		}
	})
	cluster.AwaitPromotion(cluster.Replicas[i])
	writer.awaitUp()
	reader.awaitUp()
	join(t, db, cluster.Client(t)).wantCurrent(keys...)
	reader.wantCurrent(keys...)
	writer.wantCurrent(keys...)
}

func TestSentinelFailoverUnderLoad(t *testing.T) {
	t.Parallel()
	sentinel := redistest.StartSentinel(t)
	startLoad(t, sentinel.Client).outlive(sentinel.Failover)
}

func TestSentinelFailoverMovesTheFeed(t *testing.T) {
	t.Parallel()
	sentinel, db := redistest.StartSentinel(t), newDatabase()
	a, b := join(t, db, sentinel.Client(t)), join(t, db, sentinel.Client(t))
	keys := numbered("k", 30)
	a.warm(keys...)
	sentinel.Replica.CatchUp(sentinel.Master)
	sentinel.Failover()
	a.stayCurrent()
	b.awaitUp()
	b.wantCached(keys...)

	redistest.Await(t, "an invalidation from the new master", func() bool {
		heard := b.Stats().Invalidations.Received
		a.rewrite("news")
		time.Sleep(50 * time.Millisecond)
		return b.Stats().Invalidations.Received > heard
	})
}

func TestSentinelFailoverToAReplicaThatLagged(t *testing.T) {
	t.Parallel()
	sentinel, db := redistest.StartSentinel(t), newDatabase()
	writer, reader := join(t, db, sentinel.Client(t)), join(t, db, sentinel.Client(t))
	reader.warm(eachKey("a", "b")...)
	crashAhead(sentinel.Master, sentinel.Replica, func() {
		rewriteEach(writer, "a")
		rewriteEach(writer, "b")
	})
	writer.awaitDown()
	sentinel.AwaitPromotion()
	writer.stayCurrent(eachKey("a")...)
	join(t, db, sentinel.Client(t)).wantCurrent(eachKey("a", "b")...)
	reader.wantCurrent(eachKey("a", "b")...)
}

// wantExpiries fails the test if a key outside the log's slot has no expiry.
func wantExpiries(t *testing.T, server *redistest.Server) {
	t.Helper()
	const script = `local found = {}
		for _, key in ipairs(redis.call('KEYS', '*')) do
			if key:sub(1, #ARGV[1]) ~= ARGV[1] and redis.call('PTTL', key) == -1 then table.insert(found, key) end
		end
		return found`
	if keys := server.Do("EVAL", script, 0, "lc:{lc}:").([]any); len(keys) > 0 {
		t.Errorf("keys without an expiry: %q", keys)
	}
}
