package layercache_test

import (
	"context"
	"log/slog"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/alicebob/miniredis/v2"
	"github.com/redis/go-redis/v9"

	"example.com/layercache/internal/redistest"
)

// tappedCache returns an instance whose calls the test can count and hold up. It has
// loaded a key, so Redis knows its scripts and no call is sent twice.
func tappedCache(f *fleet, opts options) (*cache, *tap) {
	f.t.Helper()
	tap, store := f.tapped()
	opts.Store = store
	c := open(f, opts)
	_, err := c.GetOrLoad(f.t.Context(), "scripts", newDatabase("scripts", "v").load)
	must(f.t, err)
	awaitFills(f.t, c)
	return c, tap
}

// GetIfPresent starts no flight, so only singleflight can make these calls share a read.
func TestConcurrentLookupsOfOneKeyShareARedisRead(t *testing.T) {
	f := newFleet(t)
	must(t, open(f, options{}).Set(t.Context(), "key", "v"))
	c, tap := tappedCache(f, options{LocalBytes: -1})
	// The first call meets no other, and reads by itself. The second reads for the rest.
	first, second := tap.holdCall("lc:test:key"), tap.holdCall("lc:test:key")
	var lookups sync.WaitGroup
	for range 50 {
		lookups.Go(func() {
			if value, _, err := c.GetIfPresent(t.Context(), "key"); value != "v" {
				t.Errorf("GetIfPresent = %q, %v", value, err)
			}
		})
	}
	receive(t, first.reached)
	time.Sleep(50 * time.Millisecond) // no counter shows that a read has joined
	first.release()
	second.release()
	lookups.Wait()
	if reads := strings.Count(strings.Join(tap.take("lc:test:key"), ""), "lc:test:key"); reads > 10 {
		t.Errorf("Redis was asked for the key %d times", reads)
	}
}

func TestLookupThatLandsAfterAWriteKeepsNothing(t *testing.T) {
	newFleet := sharedRedis(t)
	for name, write := range changes {
		for _, notFoundTTL := range []time.Duration{-1, time.Hour} {
			t.Run(name+"/"+notFoundTTL.String(), func(t *testing.T) {
				f := newFleet(t)
				must(t, open(f, options{Tags: tagByKey}).Set(t.Context(), "key", "v1"))
				c, tap := tappedCache(f, options{Load: newDatabase().load, Tags: tagByKey, NotFoundTTL: notFoundTTL})
				reply := tap.holdReply("lc:test:key")
				var early sync.WaitGroup
				early.Go(func() { _, _, _ = c.GetIfPresent(t.Context(), "key") })
				receive(t, reply.reached)
				must(t, write(t.Context(), c, "key")) // a Refresh finds the row gone

				lookUp := func() {
					if value, _, err := c.GetIfPresent(t.Context(), "key"); value == "v1" || err != nil {
						t.Errorf("GetIfPresent = %q, %v", value, err)
					}
				}
				early.Go(lookUp) // it may not share the earlier answer either
				time.Sleep(10 * time.Millisecond)
				reply.release()
				early.Wait()
				lookUp()
			})
		}
	}
}

func TestStaleIfErrorSparesAFailingDatabase(t *testing.T) {
	f, db := newFleet(t), newDatabase("k", "v")
	var instances []*cache
	for range 6 {
		instances = append(instances, open(f, options{Load: db.load, TTL: time.Millisecond, StaleIfError: time.Hour}))
	}
	must(t, instances[0].Refresh(t.Context(), "k"))
	time.Sleep(2 * time.Millisecond)
	db.fail(errDown)
	began := time.Now()
	for i := range 3000 {
		wantGet(t, instances[i%len(instances)], "k", "v")
	}
	const shortestPause = 50 * time.Millisecond
	if loads, most := db.count()-1, len(instances)*int(1+time.Since(began)/shortestPause); loads > most {
		t.Errorf("%d loads, want at most %d", loads, most)
	}

	db.set("k", "recovered")
	db.fail(nil)
	converges(t, instances[0], "k", "recovered")
}

func TestFailedKeyIsServedStaleWhileAnotherInstanceTries(t *testing.T) {
	f, db := newFleet(t), newDatabase("k", "v")
	a, b := f.pair(options{Load: db.load, TTL: time.Millisecond, StaleIfError: time.Hour})
	must(t, a.Refresh(t.Context(), "k"))
	time.Sleep(2 * time.Millisecond)
	db.fail(errDown)
	wantGet(t, a, "k", "v")
	awaitFills(t, a)

	attempt := db.pauseNext()
	trying := getLater(t.Context(), b, "k")
	receive(t, attempt.reached)
	for range 30 { // for longer than a first pauses
		wantGet(t, a, "k", "v")
		time.Sleep(10 * time.Millisecond)
	}
	close(attempt.release)
	wantResult(t, trying, "v")
}

func TestGetManyWithOnlyLoadWaitsForFewRoundTrips(t *testing.T) {
	f, _ := newSingle(t)
	c, tap := tappedCache(f, options{Load: func(context.Context, string) (string, error) { return "loaded", nil }})
	fill := tap.holdCall("loaded")
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	defer cancel()
	if found, err := c.GetMany(ctx, numbered("key", 900)); len(found) != 900 {
		t.Fatalf("GetMany gave %d values, %v", len(found), err)
	}
	receive(t, fill.reached)
	fill.release()
	reads := 0
	for _, trip := range tap.take("lc:test:key") {
		if !strings.Contains(trip, "loaded") {
			reads++
		}
	}
	if reads > 16 {
		t.Errorf("reading and leasing 900 keys took %d round trips", reads)
	}
}

// The read uses most of CallTimeout, so the lease gets only the rest.
func TestReadAndLeaseShareOneCallTimeout(t *testing.T) {
	f := newFleet(t)
	f.opts.CallTimeout = 2 * time.Second
	c, tap := tappedCache(f, options{Load: newDatabase("key", "v").load, LocalBytes: -1})
	for range 200 { // after mostly hits, a read begins without the lease
		wantGet(t, c, "scripts", "v")
	}
	read, lease := tap.holdCall("lc:test:key"), tap.holdCall("lc:test:key")
	defer lease.release()
	got := getLater(t.Context(), c, "key")
	receive(t, read.reached)
	time.Sleep(f.opts.CallTimeout * 3 / 4)
	read.release()
	select {
	case r := <-got:
		must(t, r.err)
	case <-time.After(f.opts.CallTimeout * 9 / 10):
		t.Error("the lease got a CallTimeout of its own")
	}
}

func TestWaitingRefreshesShareTheNextLoad(t *testing.T) {
	f, db := newFleet(t), newDatabase("k", "v1")
	c := open(f, options{Load: db.load})
	var refreshes sync.WaitGroup
	refresh := func() {
		if err := c.Refresh(t.Context(), "k"); err != nil {
			t.Error(err)
		}
	}
	first := db.pauseNext()
	refreshes.Go(refresh)
	receive(t, first.reached)
	db.set("k", "v2")
	for range 20 {
		refreshes.Go(refresh)
	}
	time.Sleep(100 * time.Millisecond) // no counter shows that a Refresh waits
	close(first.release)
	refreshes.Wait()
	wantGet(t, c, "k", "v2")
	if loads := db.count(); loads > 4 {
		t.Errorf("21 calls made %d loads", loads)
	}
}

func TestCachesWhoseLoadersReadEachOther(t *testing.T) {
	eachMode(t, func(t *testing.T, f *fleet) {
		const slots = 2
		var caches [2]*cache
		var full sync.WaitGroup
		full.Add(len(caches) * slots)
		store := f.store()
		for i, name := range []string{"left", "right"} {
			caches[i] = open(f, options{Name: name, Store: store, MaxLoads: slots, Load: func(ctx context.Context, key string) (string, error) {
				if strings.HasPrefix(key, "leaf") {
					return key, nil
				}
				full.Done()
				full.Wait()
				return caches[1-i].Get(ctx, "leaf of "+key)
			}})
		}
		results := map[<-chan result]string{}
		for _, c := range caches {
			for _, key := range numbered("k", slots) {
				results[getLater(t.Context(), c, key)] = "leaf of " + key
			}
		}
		for got, want := range results {
			wantResult(t, got, want)
		}
	})
}

// A lockedLog can be read while a cache writes to it.
type lockedLog struct {
	mu   sync.Mutex
	text strings.Builder
}

func (l *lockedLog) Write(p []byte) (int, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.text.Write(p)
}

func (l *lockedLog) String() string {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.text.String()
}

// A case-blind column finds "sale" for "SALE", which therefore is not known to be absent.
func TestBatchThatReturnsAKeyNobodyAskedFor(t *testing.T) {
	eachMode(t, func(t *testing.T, f *fleet) {
		var log lockedLog
		db := newDatabase("sale", "10%", "gift", "5%")
		c := open(f, options{Load: newDatabase("SALE", "10%", "gift", "5%").load, Logger: slog.New(slog.NewTextHandler(&log, nil)),
			LoadMany: func(ctx context.Context, keys []string) (map[string]string, error) {
				return db.loadMany(ctx, strings.Fields(strings.ToLower(strings.Join(keys, " "))))
			}})
		for range 5 {
			must(t, c.Delete(t.Context(), "gift"))
			if found, err := c.GetMany(t.Context(), []string{"SALE", "gift"}); err != nil || len(found) != 1 || found["gift"] != "5%" {
				t.Fatalf("GetMany = %v, %v", found, err)
			}
			awaitFills(t, c)
		}
		wantCached(t, c, "gift", true)
		wantCached(t, c, "sale", false)
		wantGet(t, c, "SALE", "10%")
		if text := log.String(); strings.Count(text, "\n") != 1 || !strings.Contains(text, "LoadMany") || strings.Contains(strings.ToLower(text), "sale") {
			t.Errorf("want one line that names LoadMany and no key, got:\n%s", text)
		}
	})
}

func TestSlowFillKeepsItsLease(t *testing.T) {
	f, db := newFleet(t), newDatabase("key", "loaded")
	f.opts.LeaseTTL = time.Second
	c, tap := tappedCache(f, options{Load: db.load, LocalBytes: -1})
	fill := tap.holdCall("lc:test:key", "loaded")
	wantGet(t, c, "key", "loaded")
	receive(t, fill.reached)
	waiting := getLater(t.Context(), open(f, options{Load: db.load}), "key")
	time.Sleep(f.opts.LeaseTTL * 3 / 2)
	wantGet(t, c, "key", "loaded") // from the flight, as neither tier has it
	fill.release()
	wantResult(t, waiting, "loaded")
	db.wantReads(t, 1)
}

func TestFillAcknowledgedAfterAWriteConfirmsNothing(t *testing.T) {
	newFleet := sharedRedis(t)
	for _, name := range []string{"Delete", "Set", "InvalidateTags", "Clear"} {
		for _, where := range []string{"here", "elsewhere"} {
			t.Run(name+"/"+where, func(t *testing.T) {
				f, db := newFleet(t), newDatabase("key", "outdated")
				opts := options{Load: db.load, Tags: tagByKey}
				c, tap := tappedCache(f, opts)
				acknowledgement := tap.holdReply("lc:test:key", "outdated")
				wantGet(t, c, "key", "outdated")
				receive(t, acknowledgement.reached)

				db.set("key", "v2")
				if where == "here" {
					must(t, changes[name](t.Context(), c, "key"))
				} else {
					must(t, changes[name](t.Context(), open(f, opts), "key"))
					eventually(t, "the invalidation", func() bool { return c.Stats().Invalidations.Received > 0 })
				}
				acknowledgement.release()
				awaitFills(t, c)
				wantGet(t, c, "key", "v2")
			})
		}
	}
}

func TestDeadlineDoesNotDependOnTheServersClock(t *testing.T) {
	t.Parallel()
	for _, skew := range []time.Duration{10 * time.Second, -10 * time.Second} {
		t.Run(skew.String(), func(t *testing.T) {
			t.Parallel()
			server := miniredis.RunT(t) // whose clock can be set, and whose keys never expire
			server.SetTime(time.Now().Add(skew))
			var clock sync.WaitGroup
			t.Cleanup(clock.Wait)
			clock.Go(func() {
				for ; t.Context().Err() == nil; time.Sleep(time.Millisecond) {
					server.SetTime(time.Now().Add(skew))
				}
			})
			f := &fleet{t, func() redis.UniversalClient {
				return closedWith(t, redis.NewClient(&redis.Options{Addr: server.Addr()}))
			}, patient}
			const ttl = 2 * time.Second
			a, b := f.pair(options{TTL: ttl, Jitter: -1})
			must(t, a.Set(t.Context(), "k", "v"))
			expiry := time.Now().Add(ttl)
			wantCached(t, b, "k", true)
			time.Sleep(time.Until(expiry) + ttl/4)
			wantCached(t, b, "k", false)
		})
	}
}

func closedWith(t *testing.T, client redis.UniversalClient) redis.UniversalClient {
	t.Cleanup(func() { client.Close() })
	return client
}

// A replica can hold an entry that the master has deleted.
func TestEveryRedisReadGoesToTheMaster(t *testing.T) {
	t.Parallel()
	master := redistest.StartReal(t)
	nodes := []redis.ClusterNode{{Addr: master.Addr()}, {Addr: master.StartReplica().Addr()}}
	connect := func() redis.UniversalClient {
		return closedWith(t, redis.NewClusterClient(&redis.ClusterOptions{ReadOnly: true, ClusterSlots: func(context.Context) ([]redis.ClusterSlot, error) {
			return []redis.ClusterSlot{{End: 16383, Nodes: nodes}}, nil
		}}))
	}
	c := open(&fleet{t, connect, patient}, options{Load: newDatabase("k", "v").load, LocalBytes: -1})
	warm(t, "k", "v", c)
	const reads = 200
	before, _ := strconv.Atoi(master.Info("keyspace_hits"))
	for range reads {
		wantGet(t, c, "k", "v")
	}
	if after, _ := strconv.Atoi(master.Info("keyspace_hits")); after-before < reads {
		t.Errorf("the master answered %d of %d reads", after-before, reads)
	}
}

func TestSoftTimeoutWhileAnotherInstanceLoads(t *testing.T) {
	f, db := newFleet(t), newDatabase("k", "v1")
	a, b := f.pair(options{Load: db.load, StaleIfError: time.Hour, SoftTimeout: 10 * time.Millisecond, TTLFunc: func(_, value string) time.Duration {
		return map[string]time.Duration{"v1": time.Millisecond, "v2": time.Hour}[value]
	}})
	must(t, a.Set(t.Context(), "k", "v1"))
	time.Sleep(2 * time.Millisecond)
	db.set("k", "v2")
	load := db.pauseNext()
	wantGet(t, a, "k", "v1")
	receive(t, load.reached)
	wantGet(t, b, "k", "v1") // which only Redis had
	close(load.release)
	converges(t, b, "k", "v2")
	db.wantReads(t, 1)
}

// Each instance's batch holds some leases and must not wait for the other's.
func TestBatchWindowsOfTwoInstancesLoadEachKeyOnce(t *testing.T) {
	f, keys := newFleet(t), numbered("k", 200)
	var calls, loaded atomic.Int64
	a, b := f.pair(options{BatchWindow: 200 * time.Millisecond, LoadMany: func(_ context.Context, keys []string) (map[string]string, error) {
		calls.Add(1)
		loaded.Add(int64(len(keys)))
		found := map[string]string{}
		for _, key := range keys {
			found[key] = key
		}
		return found, nil
	}})
	results := map[<-chan result]string{}
	for i, key := range keys {
		other := keys[len(keys)-1-i]
		results[getLater(t.Context(), a, key)], results[getLater(t.Context(), b, other)] = key, other
	}
	for got, want := range results {
		wantResult(t, got, want)
	}
	if calls.Load() > 6 || loaded.Load() != int64(len(keys)) {
		t.Errorf("%d calls loaded %d keys", calls.Load(), loaded.Load())
	}
}
