package faulttest

import (
	"fmt"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"example.com/layercache/internal/redistest"
)

func TestScaleConnectionsResetAfterManyTags(t *testing.T) {
	scalable(t)
	instances, caches, tags := sized(4, 50), sized(3, 10), sized(2000, 60_000)
	server, db := redistest.StartReal(t), newDatabase()
	proxy := redistest.StartProxy(t, server.Addr())
	join(t, db, server.Client(t)).invalidateUnrelated("past", caches*tags)

	stores, keys := startFleet(t, instances, db, proxy.Client), numbered("k", 20)
	var fleet []*instance
	for _, store := range stores {
		for _, name := range numbered("cache", caches) {
			in := store.sibling(name)
			in.warm(keys...)
			fleet = append(fleet, in)
		}
	}
	loads, misses, cpu := db.loadCount(), missesOfL1(fleet), cpuSeconds(t, server)
	stop := keepReading(t, sized(50, 1000), fleet, keys)

	proxy.Hang()
	time.Sleep(200 * time.Millisecond)
	proxy.Cut()
	proxy.Heal()
	took := awaitProofs(fleet...)
	time.Sleep(maxLag)
	reads := stop() * len(keys)

	t.Logf("%d instances of %d caches, %d past tags: all up after %v; %d reads; Redis used %.2f s of CPU",
		instances, caches, caches*tags, took, reads, cpuSeconds(t, server)-cpu)
	wantEqual(t, "loads", db.loadCount()-loads, 0)
	wantEqual(t, "reads that missed L1", missesOfL1(fleet)-misses, 0)
	wantEqual(t, "all up within MaxLag", took < maxLag, true)
}

func TestScaleFleetReturnsFromAStall(t *testing.T) {
	scalable(t)
	server, db := redistest.StartReal(t), newDatabase()
	fleet, keys := startFleet(t, sized(10, 200), db, server.Client), numbered("k", 20)
	for _, in := range fleet {
		in.warm(keys...)
	}
	loads, cpu := db.loadCount(), cpuSeconds(t, server)
	stop := repeat(t, sized(10, 200), func(i int) { _ = fleet[i%len(fleet)].Delete(t.Context(), fmt.Sprint("written", i)) })

	server.Pause()
	time.Sleep(3 * time.Second)
	server.Resume()
	start := time.Now()
	awaitProofs(fleet...)
	writes := stop()
	for _, in := range fleet {
		in.awaitUp()
	}
	took := time.Since(start).Round(time.Millisecond)
	t.Logf("%d instances were up, with %d writes delivered, after %v; Redis used %.2f s of CPU",
		len(fleet), writes, took, cpuSeconds(t, server)-cpu)

	misses := missesOfL1(fleet)
	for _, in := range fleet {
		in.wantCurrent(keys...)
	}
	wantEqual(t, "loads", db.loadCount()-loads, 0)
	wantEqual(t, "reads that missed L1", missesOfL1(fleet)-misses, 0)
	wantEqual(t, "all back within three times MaxLag", took < 3*maxLag, true)
}

func TestScaleFailoverReloadsOnlyWhatWasWritten(t *testing.T) {
	scalable(t)
	t.Run("Sentinel", func(t *testing.T) {
		scalable(t)
		s := redistest.StartSentinel(t)
		failOverUnderWrites(t, &failover{s.Master, s.Replica, s.Client, s.Failover})
	})
	t.Run("moved address", func(t *testing.T) {
		scalable(t)
		master := redistest.StartReal(t)
		replica, proxy := master.StartReplica(), redistest.StartProxy(t, master.Addr())
		failOverUnderWrites(t, &failover{master, replica, proxy.Client, func() {
			replica.Do("REPLICAOF", "NO", "ONE")
			time.Sleep(300 * time.Millisecond) // these writes are lost
			master.Kill()
			proxy.Retarget(replica.Addr())
		}})
	})
}

type failover struct {
	master, replica *redistest.Server
	client          func(testing.TB) *redis.Client
	happen          func()
}

func failOverUnderWrites(t *testing.T, f *failover) {
	db := newDatabase()
	fleet := startFleet(t, sized(3, 20), db, f.client)
	untouched, written := numbered("untouched", sized(100, 2000)), numbered("written", sized(500, 3000))
	for _, in := range fleet {
		in.loadsToRead(untouched)
		in.loadsToRead(written)
	}
	f.replica.CatchUp(f.master)
	loads := db.loadsOf(untouched...)

	var failed atomic.Int64
	stop := repeat(t, sized(30, 200), func(i int) {
		key := written[i%len(written)]
		db.change(key)
		if fleet[i%len(fleet)].Delete(t.Context(), key) != nil {
			failed.Add(1)
		}
	})
	time.Sleep(time.Second)
	f.happen()
	took := awaitProofs(fleet...)
	time.Sleep(time.Second)
	writes := stop()
	for _, in := range fleet {
		in.awaitUp()
	}
	awaitProofs(fleet...)

	reloaded := 0
	for _, in := range append([]*instance{join(t, db, f.client(t))}, fleet...) {
		reloaded += in.loadsToRead(written)
		in.loadsToRead(untouched)
	}
	t.Logf("%d instances were up after %v; %d deletes, of which %d returned an error; %d written keys reloaded",
		len(fleet), took, writes, failed.Load(), reloaded)
	wantEqual(t, "loads of untouched keys", db.loadsOf(untouched...)-loads, 0)
	if reloaded > writes {
		t.Errorf("%d loads for %d deletes", reloaded, writes)
	}
}

func TestScaleLostMasterCostsItsOwnKeys(t *testing.T) {
	scalable(t)
	cluster, db := redistest.StartCluster(t, 0), newDatabase()
	_, logMaster := cluster.Slot(logKey)
	lost := (logMaster + 1) % 3
	keys := numbered("k", sized(90, 3000))
	var theirs, others []string
	for _, key := range keys {
		if _, master := cluster.Slot(redisKey(key)); master == lost {
			theirs = append(theirs, key)
		} else {
			others = append(others, key)
		}
	}
	for _, master := range cluster.Masters {
		master.Do("CONFIG", "SET", "cluster-require-full-coverage", "no") // or Redis itself stops serving
	}
	warm := join(t, db, cluster.Client(t))
	bare := join(t, db, cluster.Client(t), func(c *config) { c.cache.LocalBytes = -1 })
	warm.loadsToRead(keys)

	cluster.Masters[lost].Kill()
	bare.awaitDown()
	time.Sleep(maxLag)
	wantEqual(t, "loads by an instance with the keys in L1", warm.loadsToRead(keys), 0)
	wantEqual(t, "loads of the other masters' keys", bare.loadsToRead(others), 0)
	wantEqual(t, "loads of the lost master's keys", bare.loadsToRead(theirs), len(theirs))
	t.Logf("with no L1, %d of %d reads loaded", len(theirs), len(keys))

	bare.rewrite(others[0])
	db.change(theirs[0])
	wantUnavailable(t, bare.Delete(t.Context(), theirs[0]))
	bare.wantCurrent(others[0], theirs[0])
	warm.wantCurrentAfterLag(others[0])
}

func TestScaleCleanRestartKeepsEveryEntry(t *testing.T) {
	scalable(t)
	server, db := redistest.StartReal(t, "--appendonly", "yes", "--appendfsync", "always"), newDatabase()
	fleet, keys := startFleet(t, sized(2, 20), db, server.Client), numbered("k", sized(50, 2000))
	fleet[0].rewrite(keys...)
	for _, in := range fleet {
		awaitProofs(in)
		in.loadsToRead(keys)
	}

	server.Restart()
	took := awaitProofs(fleet...)
	for _, in := range append(fleet, join(t, db, server.Client(t))) {
		wantEqual(t, "loads", in.loadsToRead(keys), 0)
	}
	t.Logf("%d instances were up after %v, and none of %d entries reloaded", len(fleet), took, len(keys))
}

func TestScaleUnrelatedTagsReloadNothing(t *testing.T) {
	scalable(t)
	server, db := redistest.StartReal(t), newDatabase()
	fiveTags := func(c *config) {
		c.cache.Tags = func(key, _ string) []string { return append(numbered(key+"/", 4), key) }
	}
	reader, writer := join(t, db, server.Client(t), fiveTags), join(t, db, server.Client(t))
	keys, voided := numbered("k", sized(200, 2000)), numbered("voided", 2)
	reader.loadsToRead(keys)
	reader.loadsToRead(voided)
	db.change(voided...)
	must(t, writer.InvalidateTags(t.Context(), voided...))

	tags := sized(30_000, 1_000_000)
	writer.invalidateUnrelated("unrelated", tags)
	awaitProofs(reader)
	wantEqual(t, "loads on a running instance", reader.loadsToRead(keys), 0)
	wantEqual(t, "loads on a new instance", join(t, db, server.Client(t), fiveTags).loadsToRead(keys), 0)
	mebibytes := func(key string) float64 {
		return float64(server.Do("MEMORY", "USAGE", key, "SAMPLES", 0).(int64)) / (1 << 20)
	}
	t.Logf("after %d tags, the stamps take %.1f MiB of Redis and the log %.1f MiB", tags, mebibytes(tagsKey), mebibytes(logKey))

	// Past the limit the oldest stamps go, and what they voided must stay void.
	writer.invalidateUnrelated("more", sized(0, 100_000))
	join(t, db, server.Client(t), fiveTags).wantCurrent(voided[0])
	reader.wantCurrent(voided[1])
	if n := server.Do("ZCARD", tagsKey).(int64); n > 1<<20+1 {
		t.Errorf("Redis holds %d stamps, past the limit", n)
	}
}
