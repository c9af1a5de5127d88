package pgfollow_test

import (
	"context"
	"io"
	"net"
	"os"
	"regexp"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/redis/go-redis/v9"

	"example.com/layercache/contrib/pgfollow"
	"example.com/layercache/internal/redistest"
)

var ann, bob = row("users", 1), row("users", 2)

const (
	renameAnn = `UPDATE users SET name = name || '+' WHERE id = 1`
	slotCount = `SELECT count(*) FROM pg_replication_slots`
)

// wantPrecise checks that a change reaches its row on each replica, and no other row.
func wantPrecise(replicas ...*replica) {
	replicas[0].tb.Helper()
	for _, r := range replicas {
		r.warm(ann, bob)
	}
	replicas[0].exec(renameAnn)
	for _, r := range replicas {
		r.awaitGone(ann)
		r.wantKept(bob)
	}
}

// It comes first since it waits out Start's 10 s, while the others run.
func TestAFailureAfterStartHasStoppedWaitingIsRetried(t *testing.T) {
	r := newRig(t, usersSchema+"CREATE TABLE others (id int)").replica()
	long := r.begin("INSERT INTO others VALUES (1)")
	r.follow("users")
	r.await("SELECT count(pg_terminate_backend(active_pid, 10000)) = 1 FROM pg_replication_slots")
	must(t, long.Commit(t.Context()))
	r.catchUp()
	wantPrecise(r)
}

func TestANewSlotInvalidatesWhatWasCachedBefore(t *testing.T) {
	r := newRig(t, usersSchema).replica()
	r.warm(ann, row("others", 1))
	r.follow("users")
	r.wantGone(ann)
	r.wantKept(row("others", 1))
}

func TestAnotherReplicaTakesOverWithNothingLostOrCleared(t *testing.T) {
	rig := newRig(t, usersSchema)
	first, second := rig.replica().follow("users"), rig.replica().follow("users")
	if !first.Stats().Active || second.Stats().Active || rig.ask(slotCount) != "1" {
		t.Fatalf("want one slot, held by the first: %+v, %+v", first.Stats(), second.Stats())
	}
	second.warm(ann, bob)
	must(t, first.Close())
	rig.exec(renameAnn)
	second.catchUp()
	second.wantGone(ann)
	second.wantKept(bob)
}

func TestChangesWhileNoFollowerRunsAreFound(t *testing.T) {
	r := newRig(t, usersSchema+"CREATE TABLE posts (id int PRIMARY KEY)").replica().follow("users", "posts")
	r.warm(ann, bob, row("posts", 1))
	must(t, r.Close())
	r.exec(renameAnn, "ALTER TABLE posts ADD title text")
	r.follow("users", "posts").catchUp()
	r.wantGone(ann, row("posts", 1))
	r.wantKept(bob)
}

// freezer relays connections to addr, and passes nothing on while frozen is set.
func freezer(t *testing.T, addr string, frozen *atomic.Bool) string {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	var relays sync.WaitGroup
	relay := func(to, from net.Conn) {
		defer to.Close()
		for buf := make([]byte, 32<<10); ; {
			n, err := io.ReadAtLeast(from, buf, 1)
			for frozen.Load() {
				time.Sleep(10 * time.Millisecond)
			}
			if _, failure := to.Write(buf[:n]); err != nil || failure != nil {
				return
			}
		}
	}
	relays.Go(func() {
		for client, err := listener.Accept(); err == nil; client, err = listener.Accept() {
			if server, err := net.Dial("tcp", addr); err == nil {
				relays.Go(func() { relay(server, client) })
				relays.Go(func() { relay(client, server) })
			}
		}
	})
	t.Cleanup(func() { _ = listener.Close(); relays.Wait() })
	return listener.Addr().String()
}

func TestASilentHolderLosesTheSlot(t *testing.T) {
	rig := newRig(t, usersSchema)
	var frozen atomic.Bool
	defer frozen.Store(false)
	url := strings.Replace(rig.url(), rig.pg.Addr(), freezer(t, rig.pg.Addr(), &frozen), 1)
	first := rig.replica()
	must(t, first.tryStart(pgfollow.Options{URL: url, Tables: tags{"users"}}))
	second := rig.replica().follow("users")
	frozen.Store(true)
	wantPrecise(second)
	frozen.Store(false)
	redistest.Await(t, "the first to stand by", func() bool { return !first.Stats().Active })
}

func TestAHolderWithoutRedisConfirmsNothingAndStepsDown(t *testing.T) {
	rig := newRig(t, usersSchema)
	proxy := redistest.StartProxy(t, rig.redis.Addr())
	first := rig.replicaOn(proxy.Client(t), "").follow("users")
	second := rig.replica()
	second.warm(ann, bob)
	proxy.Refuse()
	defer proxy.Heal()
	rig.exec(renameAnn)
	redistest.Await(t, "the holder to step down", func() bool { return !first.Stats().Active })
	redistest.Await(t, "the lag to show", func() bool { return first.Stats().Lag > 1500*time.Millisecond })

	second.follow("users").catchUp()
	second.wantGone(ann)
	second.wantKept(bob)
}

func TestStartSucceedsWhileRedisIsDown(t *testing.T) {
	rig := newRig(t, usersSchema)
	proxy := redistest.StartProxy(t, rig.redis.Addr())
	proxy.Refuse()
	r := rig.replicaOn(proxy.Client(t), "").follow("users")
	if got := rig.ask(slotCount); got != "0" {
		t.Errorf("%s slots before the store's id is known", got)
	}
	proxy.Heal()
	r.catchUp()
	wantPrecise(r)
}

func TestAFlushedRedisLeavesOneSlot(t *testing.T) {
	rig := newRig(t, usersSchema)
	first := rig.replica().follow("users")
	must(t, first.Close())
	must(t, rig.redis.Client(t).FlushAll(t.Context()).Err())
	rig.await("SELECT NOT active FROM pg_replication_slots")
	second := rig.replica().follow("users")
	second.catchUp()
	wantPrecise(second)
	if got := rig.ask(slotCount); got != "1" {
		t.Errorf("%s slots", got)
	}
}

func TestEachStoreHasItsOwnSlot(t *testing.T) {
	rig := newRig(t, usersSchema)
	var services []*replica
	for _, prefix := range (tags{"shop", "billing"}) {
		services = append(services, rig.replicaOn(rig.redis.Client(t), prefix).follow("users"))
	}
	alone := []*replica{rig.replicaOn(nil, "").follow("users"), rig.replicaOn(nil, "").follow("users")}
	wantPrecise(append(services, alone...)...)
	for _, r := range alone {
		must(t, r.Close())
	}
	rig.await("SELECT count(*) = 2 FROM pg_replication_slots")
}

func TestAnUnreadSlotIsDroppedAndItsOwnerMissesNothing(t *testing.T) {
	const wait = 3 * time.Second
	pgfollow.AbandonAfter(t, wait)
	rig := newRig(struct{ testing.TB }{t}, usersSchema) // not in parallel
	stays := rig.replicaOn(rig.redis.Client(t), "shop").follow("users")
	leaves := rig.replicaOn(rig.redis.Client(t), "billing").follow("users")
	leaves.warm(ann)
	left := time.Now()
	must(t, leaves.Close())
	rig.exec(renameAnn)
	rig.await("SELECT count(*) = 1 FROM pg_replication_slots")
	if unread := time.Since(left); unread < wait {
		t.Errorf("the slot was dropped after %v", unread)
	}

	leaves.follow("users").catchUp()
	leaves.wantGone(ann)
	stays.catchUp()
	wantPrecise(stays, leaves)
}

// Were they to share a slot's name, each holder would take the other's note for that of a copied Redis.
func TestDatabasesOfOneNameOnTwoServersKeepApart(t *testing.T) {
	first := newRig(t, usersSchema)
	second := newRig(struct{ testing.TB }{t}, usersSchema) // the test is parallel already
	second.redis = first.redis
	first.replica().follow("users")
	second.replica().follow("users")
	const name = "SELECT slot_name FROM pg_replication_slots"
	if got := first.ask(name); got == second.ask(name) {
		t.Errorf("both have the slot %s", got)
	}
}

// copyRedis returns a client of a new server that has the data of the rig's.
func (r *rig) copyRedis() *redis.Client {
	host, port, _ := net.SplitHostPort(r.redis.Addr())
	client, ctx := redistest.StartReal(r.tb, "--replicaof", host, port).Client(r.tb), r.tb.Context()
	redistest.Await(r.tb, "the copy", func() bool { return strings.Contains(client.Info(ctx).Val(), "master_link_status:up") })
	must(r.tb, client.Do(ctx, "REPLICAOF", "NO", "ONE").Err())
	return client
}

func TestCopiesOfRedisThatTakeTurnsMissNothing(t *testing.T) {
	rig := newRig(t, usersSchema)
	original := rig.replica().follow("users")
	original.warm(ann)
	client := rig.copyRedis()
	must(t, original.Close())
	rig.await("SELECT NOT active FROM pg_replication_slots")

	copied := rig.replicaOn(client, "").follow("users")
	rig.exec(renameAnn)
	copied.catchUp()
	must(t, copied.Close())
	rig.await("SELECT NOT bool_or(active) FROM pg_replication_slots")

	original.follow("users").catchUp()
	original.wantGone(ann)
}

func TestACopyOfRedisGetsItsOwnSlot(t *testing.T) {
	rig := newRig(t, usersSchema)
	original := rig.replica().follow("users")
	copied := rig.replicaOn(rig.copyRedis(), "").follow("users")
	rig.await("SELECT count(*) = 2 FROM pg_replication_slots")
	copied.catchUp()
	wantPrecise(original, copied)
}

func TestReplicasMayDifferInTables(t *testing.T) {
	rig := newRig(t, usersSchema+"CREATE TABLE posts (id int PRIMARY KEY, author int); ALTER TABLE posts REPLICA IDENTITY FULL")
	former, latter := rig.replica().follow("users"), rig.replica()
	latter.warm(row("posts", 1), bob)
	early := rig.begin("INSERT INTO posts VALUES (1, 7)") // it is written before the table is published
	must(t, latter.tryStart(pgfollow.Options{Tables: tags{"posts"}, Columns: map[string][]string{"posts": {"author"}}}))
	latter.wantGone(row("posts", 1))
	former.catchUp()
	latter.hear()
	latter.warm(row("posts", 1))
	must(t, early.Commit(t.Context()))
	latter.awaitGone(row("posts", 1))

	former.catchUp()
	latter.hear()
	latter.warm(where("posts", "author", 7), row("posts", 1))
	rig.exec("INSERT INTO posts VALUES (2, 7)")
	latter.awaitGone(where("posts", "author", 7))
	latter.wantKept(row("posts", 1), bob)

	must(t, former.Close())
	wantPrecise(latter)
}

// With a synchronous standby that never answers, a commit is in the log but hidden until its wait is cancelled.
func TestACommitIsInvalidatedOnlyOnceReadersCanSeeIt(t *testing.T) {
	r := newRig(t, usersSchema, "synchronous_standby_names = 'absent'", "synchronous_commit = local").replica().follow("users")
	tx := r.begin("SET LOCAL synchronous_commit = on; " + renameAnn)
	committed := make(chan error, 1)
	go func() { committed <- tx.Commit(context.Background()) }()
	const release = "SELECT count(pg_cancel_backend(pid)) FROM pg_stat_activity WHERE wait_event = 'SyncRep'"
	r.await("SELECT count(*) = 1 FROM pg_stat_activity WHERE wait_event = 'SyncRep'")
	r.await("SELECT sent_lsn >= '" + r.ask("SELECT pg_current_wal_flush_lsn()") + "' FROM pg_stat_replication")
	sent := time.Now()
	redistest.Await(t, "the lag to show", func() bool { return r.Stats().Lag > 2*time.Second || time.Since(sent) > 3*time.Second })
	if name := r.ask("SELECT name FROM users WHERE id = 1"); name != "ann" || r.Stats().Transactions != 0 {
		t.Errorf("readers see %q; %+v", name, r.Stats())
	}
	r.warm(ann)
	r.ask(release)
	must(t, <-committed)
	r.awaitGone(ann)
}

func TestARestartKeepsEntriesAndACrashDropsThem(t *testing.T) {
	r := newRig(t, usersSchema).replica().follow("users")
	r.warm(ann, bob)
	r.pg.Stop() // the follower must not hold this up
	r.pg.Restart()
	r.db.Reset()
	r.exec(renameAnn)
	r.catchUp()
	r.wantGone(ann)
	r.wantKept(bob)

	// Readers may have seen a commit that was not yet on disk, and that the crash has undone.
	r.pg.Restart()
	r.db.Reset()
	r.catchUp()
	r.wantGone(bob)
}

func TestALostSlotOrPublicationIsMadeAgain(t *testing.T) {
	const outrun = "CREATE TABLE filler (); DROP TABLE filler; SELECT pg_switch_wal()"
	for name, statements := range map[string][]string{
		"slot dropped":        {"SELECT pg_drop_replication_slot(slot_name) FROM pg_replication_slots", renameAnn},
		"slot outrun":         {renameAnn, outrun, outrun, outrun, outrun, "CHECKPOINT"},
		"publication dropped": {"DROP PUBLICATION layercache", renameAnn},
		"publication limited": {"ALTER PUBLICATION layercache SET (publish = 'insert')", renameAnn},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, usersSchema, "max_slot_wal_keep_size = 32MB", "wal_init_zero = off").replica().follow("users")
			r.warm(ann)
			must(t, r.Close())
			r.await("SELECT NOT active FROM pg_replication_slots")
			r.exec(statements...)
			if name == "slot outrun" {
				r.await("SELECT wal_status = 'lost' FROM pg_replication_slots")
			}
			r.follow("users").catchUp()
			r.wantGone(ann)
			wantPrecise(r)
		})
	}
}

func TestTheSlotMovesWhileItsTablesAreIdle(t *testing.T) {
	r := newRig(t, usersSchema).replica().follow("users")
	r.exec("CREATE TABLE busy AS SELECT generate_series(1, 10000)", "CREATE DATABASE other")
	position := r.ask("SELECT pg_current_wal_flush_lsn()")
	redistest.Await(t, "the WAL to be released", func() bool {
		r.exec("INSERT INTO busy VALUES (0)", "CHECKPOINT")
		return r.ask("SELECT restart_lsn >= '"+position+"' FROM pg_replication_slots") == "true"
	})
}

func TestDoubleDeleteEndsWhatWasLoadedFromALateStandby(t *testing.T) {
	rig := newRig(t, usersSchema)
	rig.doubleDelete = 2 * time.Second
	r := rig.replica().follow("users")
	r.exec(renameAnn)
	began := time.Now()
	redistest.Await(t, "the commit", func() bool { return r.Stats().Transactions > 0 })
	r.warm(ann)
	if time.Since(began) > time.Second {
		t.Skip("the machine was too slow to load within the window")
	}
	r.awaitGone(ann)
}

func TestMetrics(t *testing.T) {
	r := newRig(t, usersSchema).replica().follow("users")
	r.exec(renameAnn)
	r.catchUp()
	registry := prometheus.NewPedanticRegistry()
	must(t, registry.Register(r.Follower))
	families, err := registry.Gather()
	must(t, err)
	got := map[string]float64{}
	for _, family := range families {
		m := family.GetMetric()[0]
		got[strings.TrimPrefix(family.GetName(), "layercache_pgfollow_")] = m.GetGauge().GetValue() + m.GetCounter().GetValue()
	}
	if len(got) != 5 || got["active"] != 1 || got["transactions_total"] != 1 || got["lag_seconds"] <= 0 || got["retained_wal_bytes"] <= 0 {
		t.Errorf("got %v", got)
	}

	for _, file := range []string{"dashboard.json", "alerts.yml"} {
		text, err := os.ReadFile("../../metrics/" + file)
		must(t, err)
		used := regexp.MustCompile(`layercache_pgfollow_(\w+)`).FindAllStringSubmatch(string(text), -1)
		if len(used) == 0 {
			t.Errorf("%s uses no metric of the follower", file)
		}
		for _, name := range used {
			if _, ok := got[name[1]]; !ok {
				t.Errorf("%s uses %s, which the follower does not export", file, name[0])
			}
		}
	}
}
