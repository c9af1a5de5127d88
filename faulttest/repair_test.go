package faulttest

import (
	"encoding/binary"
	"testing"
	"time"

	"example.com/layercache/internal/redistest"
)

// saveEntry returns a function that puts a key's entry back as it is now, as a
// shard does that has rolled back, or been spared the log's rollback.
func saveEntry(server *redistest.Server, key string) (restore func()) {
	dump := server.Do("DUMP", redisKey(key))
	return func() { server.Do("RESTORE", redisKey(key), time.Hour.Milliseconds(), dump, "REPLACE") }
}

// The log has rolled back and then grown past the position of the only instance
// that knows what it lost.
func TestRollbackHiddenByLaterWrites(t *testing.T) {
	t.Parallel()
	p := startPair(t)
	p.near.warm(append(eachKey(""), "untouched")...)
	must(t, p.near.store.Close())
	p.server.Snapshot()
	rewriteEach(p.far, "")

	p.proxy.Refuse()
	p.server.Restart()
	unaware := launch(t, p.db, p.server.Client(t))
	redistest.Await(t, "a write", func() bool { return unaware.Delete(t.Context(), "later") == nil })
	p.proxy.Heal()
	unaware.awaitUp()

	unaware.wantCurrent(eachKey("")...)
	unaware.wantCached("untouched")
	wantEqual(t, "gaps", p.far.Stats().Store.Gaps, 0)
}

func TestRestartFromBeforeAFlush(t *testing.T) {
	t.Parallel()
	p := startPair(t)
	p.far.warm("k")
	p.server.Snapshot()
	evict(t, p.server, "*")
	p.near.rewrite("k")
	awaitProofs(p.far)

	p.server.Restart()
	p.far.stayCurrent("k")
	p.newcomer().wantCurrent("k")
	wantEqual(t, "the log names the cause", p.near.log.has("before it was last cleared") || p.far.log.has("before it was last cleared"), true)
}

// setLogAhead moves the log's position an hour past the server's clock, as after
// a failover to a host whose clock is behind. Positions then grow by one.
func setLogAhead(t *testing.T, server *redistest.Server) {
	t.Helper()
	first := join(t, newDatabase(), server.Client(t))
	must(t, first.store.Close())
	head := []byte(server.Do("HGET", headKey, "head").(string))
	ahead := binary.BigEndian.AppendUint64(nil, uint64(time.Now().Add(time.Hour).UnixMicro()))
	copy(head[7:14], ahead[1:]) // after the epoch; see lua/log.lua
	server.Do("HSET", headKey, "head", head)
}

// The log rolls back from 100 to 90 while an entry with position 100 survives,
// and the entry's tag is then stamped 91.
func TestTagStampedBelowASurvivingEntry(t *testing.T) {
	t.Parallel()
	server, db := redistest.StartReal(t), newDatabase()
	setLogAhead(t, server)
	proxy := redistest.StartProxy(t, server.Addr())
	witness := join(t, db, proxy.Client(t))
	witness.rewrite("first")
	server.Snapshot()
	for _, key := range numbered("lost", 10) {
		witness.rewrite(key)
	}
	witness.warm("k")
	restore := saveEntry(server, "k")

	proxy.Refuse()
	server.Restart()
	restore()
	writer := launch(t, db, server.Client(t))
	db.change("k")
	redistest.Await(t, "a write", func() bool { return writer.InvalidateTags(t.Context(), "k") == nil })
	proxy.Heal()
	writer.awaitUp()

	for _, in := range []*instance{join(t, db, server.Client(t)), writer, witness} {
		restore()
		in.wantCurrent("k")
	}
}

func TestScaleOneInstanceRepairsARollback(t *testing.T) {
	scalable(t)
	server, db := redistest.StartReal(t), newDatabase()
	fleet, keys := startFleet(t, sized(5, 50), db, server.Client), numbered("k", sized(1200, 10_000))
	fleet[0].loadsToRead(keys)
	server.Snapshot()
	for _, key := range keys {
		fleet[0].rewrite(key)
	}
	awaitProofs(fleet...)

	server.Restart()
	start := time.Now()
	awaitProofs(fleet...)
	for _, in := range fleet {
		in.awaitUp()
	}
	repeated := fleet[0].Stats().Invalidations.Received + fleet[1].Stats().Invalidations.Received - uint64(len(keys))
	t.Logf("%d instances repaired %d lost deletes in %v, with %d records",
		len(fleet), len(keys), time.Since(start).Round(time.Millisecond), server.Do("XLEN", logKey))
	if repeated > 2*uint64(len(keys)) {
		t.Errorf("two instances heard %d deletes again, want each at most once", repeated)
	}
	wantEqual(t, "lost deletes' entries left in Redis", evict(t, server, redisKey("*")), 0)
}

func TestShardLosesADeleteWithoutASign(t *testing.T) {
	t.Parallel()
	const lag = maxLag / 4 // the repeat comes after five of these
	quick := func(c *config) { c.store.MaxLag = lag }
	cluster, db := redistest.StartCluster(t, 0), newDatabase()
	in := join(t, db, cluster.Client(t), quick)
	_, i := cluster.Slot(redisKey("lost"))
	shard := cluster.Masters[i]
	in.warm("lost")
	restore := saveEntry(shard, "lost")

	in.rewrite("set")
	must(t, in.Set(t.Context(), "set", db.value("set")))
	in.rewrite("lost")
	restore()
	for _, reader := range []*instance{in, join(t, db, cluster.Client(t), quick)} {
		if value, ok, _ := reader.GetIfPresent(t.Context(), "lost"); ok {
			t.Errorf("an entry that the log names was served: %q", value)
		}
	}

	redistest.Await(t, "the delete to be repeated", func() bool { return shard.Do("EXISTS", redisKey("lost")) == int64(0) })
	join(t, db, cluster.Client(t)).wantCached("set") // the repeat has spared the later Set
}

// sideShard returns a master that does not have the log, and some of its keys.
func sideShard(cluster *redistest.Cluster) (_ *redistest.Server, keys []string) {
	_, logMaster := cluster.Slot(logKey)
	side := (logMaster + 1) % len(cluster.Masters)
	for _, key := range numbered("k", 30) {
		if _, i := cluster.Slot(redisKey(key)); i == side {
			keys = append(keys, key)
		}
	}
	return cluster.Masters[side], keys
}

func TestRestartedShardIsRepairedBeforeTheRepeat(t *testing.T) {
	t.Parallel()
	cluster, db := redistest.StartCluster(t, 0), newDatabase()
	shard, keys := sideShard(cluster)
	proxy := redistest.StartProxy(t, shard.Addr())
	client := cluster.ClientThrough(t, map[string]*redistest.Proxy{shard.Addr(): proxy})
	in := join(t, db, client, func(c *config) { c.store.MaxLag = 4 * maxLag }) // the repeat is 40 s away
	in.warm(keys...)
	shard.Snapshot()
	in.rewrite(keys[0])

	proxy.Refuse()
	shard.Restart()
	cluster.AwaitPromotion(shard)
	proxy.LoseReply(":beat", "return") // with the script's source: the first heartbeat that runs there
	proxy.Heal()
	redistest.Await(t, "the repair", func() bool { return shard.Do("EXISTS", redisKey(keys[0])) == int64(0) })
	join(t, db, cluster.Client(t)).wantCached(keys[1:]...)
}

// The lost delete is further back than a new instance reads the log, and its
// first read reaches the shard before its first heartbeat does.
func TestShardRestartsWithNoInstanceRunning(t *testing.T) {
	t.Parallel()
	cluster, db := redistest.StartCluster(t, 0), newDatabase()
	in := join(t, db, cluster.Client(t))
	shard, keys := sideShard(cluster)
	in.warm(keys...)
	shard.Snapshot()
	in.rewrite(keys...)
	must(t, in.store.Close())
	_, logMaster := cluster.Slot(logKey)
	trimLog(cluster.Masters[logMaster])
	shard.Restart()
	cluster.AwaitPromotion(shard)

	proxy := redistest.StartProxy(t, shard.Addr())
	beat := proxy.Hold(":beat")
	newcomer := launch(t, db, cluster.ClientThrough(t, map[string]*redistest.Proxy{shard.Addr(): proxy}))
	newcomer.wantCurrent(keys[0])
	beat.Release()
	newcomer.awaitUp()
	newcomer.wantCurrent(keys...)
}
