package faulttest

import (
	"strings"
	"testing"
	"time"

	"example.com/layercache/internal/redistest"
)

// Two instances owe one repair, and the one that heard less of it comes first.
func TestRepairGoesOnPastWhatItsFirstHolderHeard(t *testing.T) {
	t.Parallel()
	longLease := func(c *config) { c.store.LeaseTTL = time.Hour } // waiting for a hold to lapse does not help
	server, db := redistest.StartReal(t), newDatabase()
	toWriter, toListener := redistest.StartProxy(t, server.Addr()), redistest.StartProxy(t, server.Addr())
	writer, listener := join(t, db, toWriter.Client(t), longLease), join(t, db, toListener.Client(t), longLease)
	listener.warm("heard", "unheard")
	server.Snapshot()
	writer.rewrite("heard")
	awaitProofs(listener)
	toListener.Refuse()
	writer.rewrite("unheard")
	toWriter.Refuse()

	server.Restart()
	toListener.Heal()
	awaitProofs(listener)
	listener.awaitUp()
	toWriter.Heal()
	awaitProofs(writer)
	listener.wantCurrentAfterLag("heard", "unheard")
}

// A full page of the log takes longer to arrive than a check may take.
func TestCatchUpOverASlowLink(t *testing.T) {
	t.Parallel()
	p := startPair(t)
	p.far.warm("untouched")
	p.proxy.Refuse()
	p.far.awaitDown()
	must(t, p.near.Delete(t.Context(), numbered(strings.Repeat("k", 100), 10_000)...))
	p.proxy.Heal()
	p.proxy.Throttle(500 << 10)

	awaitProofs(p.far)
	p.far.wantCached("untouched")
}

// A proof names a record, and a failover loses it before the instance has read it.
func TestFailoverBetweenAProofAndItsCatchUp(t *testing.T) {
	t.Parallel()
	p := startPair(t, patient)
	replica, link := p.server.StartReplica(), redistest.StartProxy(t, p.server.Addr())
	writer := join(t, p.db, link.Client(t))
	must(t, p.near.store.Close())
	p.far.warm("untouched")
	replica.CatchUp(p.server)
	replica.Do("REPLICAOF", "NO", "ONE")

	p.proxy.HangFeed()
	catchUp := p.proxy.Hold("xrange")
	must(t, writer.Delete(t.Context(), "lost"))
	receive(t, "the read of the log", catchUp.Caught())
	p.proxy.Retarget(replica.Addr())
	p.proxy.Heal()
	link.Retarget(replica.Addr())

	awaitProofs(p.far)
	p.far.wantCached("untouched")
	wantEqual(t, "gaps", p.far.Stats().Store.Gaps, 0)
}

// The only instance that knows of a lost delete closes while its repair is under way.
func TestCloseFinishesARepairOrSaysSo(t *testing.T) {
	t.Parallel()
	p := startPair(t)
	p.far.warm("k")
	must(t, p.near.store.Close())
	p.server.Snapshot()
	p.far.rewrite("k")

	claim := p.proxy.Hold(":job:")
	p.server.Restart()
	receive(t, "the repair", claim.Caught())
	if err := p.far.store.Close(); err == nil && p.server.Do("EXISTS", redisKey("k")) == int64(1) {
		t.Fatal("Close returned nil, and left an entry whose delete it knew to be lost")
	}
}

func TestDeleteThatWaitsForAHiddenShardIsLoggedOnce(t *testing.T) {
	t.Parallel()
	cluster, db := redistest.StartCluster(t, 0), newDatabase()
	shard, keys := sideShard(cluster)
	proxy := redistest.StartProxy(t, shard.Addr())
	in := join(t, db, redistest.Wrapped{UniversalClient: cluster.ClientThrough(t, map[string]*redistest.Proxy{shard.Addr(): proxy})})
	_, logMaster := cluster.Slot(logKey)
	records := func() int64 { return cluster.Masters[logMaster].Do("XLEN", logKey).(int64) }

	proxy.Refuse()
	wantUnavailable(t, in.Delete(t.Context(), keys...))
	before := records()
	time.Sleep(2 * maxLag) // several retries
	wantEqual(t, "records added by the retries", records()-before, 0)
	proxy.Heal()
	in.awaitUp()
}

// A slot stops being a master's first, and long afterwards becomes another master's.
func TestSlotThatMovesTwiceClearsNothing(t *testing.T) {
	t.Parallel()
	const slot = 16384 / 3 // the first of the second master; the first master has the log
	quick := func(c *config) { c.store.MaxLag = maxLag / 4 }
	cluster, db := redistest.StartCluster(t, 0), newDatabase()
	masters := cluster.Masters
	follow := func(in *instance) { // until it has surveyed the slots twice
		for range 20 {
			awaitProofs(in)
		}
	}
	first := join(t, db, cluster.Client(t), quick)
	first.warm("kept")
	cluster.Migrate(slot, masters[1], masters[0], func() {})
	follow(first)
	first.rewrite("later")
	follow(first)
	must(t, first.store.Close())
	trimLog(masters[0])

	cluster.Migrate(slot, masters[0], masters[2], func() {})
	redistest.Await(t, "every master to know", func() bool {
		return len(masters[1].Do("CLUSTER", "SLOTS").([]any)) == 4
	})
	second := join(t, db, cluster.Client(t), quick)
	follow(second)
	second.wantCached("kept")
}
