package faulttest

import (
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"example.com/layercache/internal/redistest"
)

func TestWrappedClusterClientKeepsItsCache(t *testing.T) {
	t.Parallel()
	client, db, keys := redistest.Topologies["wrapped"](t), newDatabase(), numbered("k", 50)
	a, b := join(t, db, client()), join(t, db, client())
	must(t, a.Refresh(t.Context(), keys...))
	for end := time.Now().Add(2 * maxLag); time.Now().Before(end); time.Sleep(50 * time.Millisecond) {
		rewriteEach(a, "other")
		b.wantCached(keys...)
	}
	join(t, db, client()).wantCached(keys...)
	wantNoClear(t, a, b)
}

func TestAutomaticClearsAreLogged(t *testing.T) {
	t.Parallel()
	cutOff := func(p pair) {
		p.proxy.Refuse()
		p.far.awaitDown()
	}
	// Each fault returns the instance that must clear.
	for name, fault := range map[string]func(*testing.T, pair) *instance{
		"a flush": func(_ *testing.T, p pair) *instance {
			p.server.Do("FLUSHALL")
			return p.far
		},
		"a restart that no instance saw": func(t *testing.T, p pair) *instance {
			cutOff(p)
			p.server.Snapshot()
			p.server.Restart()
			return launch(t, p.db, p.server.Client(t))
		},
		"too many pending deletes": func(t *testing.T, p pair) *instance {
			cutOff(p)
			wantUnavailable(t, p.far.Delete(t.Context(), numbered("k", 10_001)...))
			p.proxy.Heal()
			return p.far
		},
		"too many pending tags": func(t *testing.T, p pair) *instance {
			cutOff(p)
			wantUnavailable(t, p.far.InvalidateTags(t.Context(), numbered("t", 100_001)...))
			p.proxy.Heal()
			return p.far
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			p := pair{server: redistest.StartReal(t), db: newDatabase()}
			p.proxy = redistest.StartProxy(t, p.server.Addr())
			p.far = join(t, p.db, p.proxy.Client(t))
			wantNoClear(t, p.far)
			in := fault(t, p)
			in.awaitLog("clear")
			if line := in.logLine("clear"); !strings.Contains(line, "cause=") {
				t.Errorf("no cause in %s", line)
			}
		})
	}
}

func TestNothingIsReadFromAReplica(t *testing.T) {
	t.Parallel()
	for name, opts := range map[string]redis.ClusterOptions{
		"ReadOnly":       {ReadOnly: true},
		"RouteRandomly":  {RouteRandomly: true},
		"RouteByLatency": {RouteByLatency: true},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			master := redistest.StartShard(t)
			readBesideALaggingReplica(t, master, master.StartShardReplica(), func() redis.UniversalClient {
				opts := opts // a client edits its options
				opts.Addrs = []string{master.Addr()}
				client := redis.NewClusterClient(&opts)
				t.Cleanup(func() { _ = client.Close() })
				return client
			})
		})
	}
	t.Run("Sentinel", func(t *testing.T) {
		t.Parallel()
		s := redistest.StartSentinel(t)
		readBesideALaggingReplica(t, s.Master, s.Replica, func() redis.UniversalClient { return s.RoutingClient(t) })
	})
}

func readBesideALaggingReplica(t *testing.T, master, replica *redistest.Server, client func() redis.UniversalClient) {
	db, prefixes := newDatabase(), numbered("k", 10)
	keys := eachKey(prefixes...)
	writer, reader := join(t, db, client()), join(t, db, client())
	must(t, writer.Refresh(t.Context(), append(keys, "untouched")...))
	reader.warm(keys...)
	replica.CatchUp(master)
	master.StopReplication()
	replica.Do("CONFIG", "RESETSTAT")

	for _, prefix := range prefixes {
		rewriteEach(writer, prefix)
	}
	newcomer := join(t, db, client())
	newcomer.wantCurrent(keys...)
	newcomer.wantCached("untouched")
	reader.wantCurrentAfterLag(keys...)
	wantNoClear(t, writer, reader, newcomer)
	wantEqual(t, "keys read on the replica", statistic(replica, "keyspace_hits")+statistic(replica, "keyspace_misses"), 0)
}

// joinTenant starts an instance whose client has a hook.
func joinTenant(t *testing.T, db *database, client redis.UniversalClient, hook redistest.PrefixHook) *instance {
	t.Helper()
	client.AddHook(hook)
	return join(t, db, client)
}

// tenantDatabases returns two databases that differ in the rows of keys.
func tenantDatabases(keys ...string) (red, blue *database) {
	red, blue = newDatabase(), newDatabase()
	for range 100 {
		blue.change(keys...)
	}
	return red, blue
}

func TestPrefixHookKeepsTenantsApart(t *testing.T) {
	t.Parallel()
	for _, topology := range []string{"standalone", "cluster"} {
		t.Run(topology, func(t *testing.T) {
			t.Parallel()
			redistest.StartReal(t) // skips without one
			client, keys := redistest.Topologies[topology](t), eachKey("", "k")
			red, blue := tenantDatabases(keys...)
			start := func(db *database, prefix string) *instance {
				return joinTenant(t, db, client(), redistest.PrefixHook{Prefix: prefix})
			}
			bystander := start(blue, "blue:")
			must(t, bystander.Refresh(t.Context(), keys...))

			a, b := start(red, "red:"), start(red, "red:")
			b.warm(keys...)
			exercise(t, a, b)

			bystander.wantCached(keys...)
			start(blue, "blue:").wantCached(keys...)
			wantEqual(t, "invalidations heard by the other tenant", bystander.Stats().Invalidations.Received, 0)
		})
	}
}

// A hook edits arguments in place, so a command that is sent again after
// NOSCRIPT must be a new one.
func TestPrefixHookSeesEachKeyOnce(t *testing.T) {
	t.Parallel()
	server, db := redistest.StartReal(t), newDatabase()
	hook := redistest.PrefixHook{Prefix: "red:"}
	a, b := joinTenant(t, db, server.Client(t), hook), joinTenant(t, db, server.Client(t), hook)
	server.Do("SCRIPT", "FLUSH")
	exercise(t, a, b)
	keys := server.Do("KEYS", "*").([]any)
	wantEqual(t, "keys with one prefix", len(server.Do("KEYS", "red:lc:*").([]any)), len(keys))
}

// A hook that overlooks a command sends it to keys without the prefix, where a
// third program may keep a cache of the same name.
func TestPrefixHookThatOverlooksACommand(t *testing.T) {
	t.Parallel()
	for _, skip := range []string{"getex", "mget", "xread", "xrange", "eval evalsha"} {
		t.Run(skip, func(t *testing.T) {
			t.Parallel()
			server, keys := redistest.StartReal(t), eachKey("", "k")
			red, plain := tenantDatabases(keys...)
			neighbour := join(t, plain, server.Client(t))
			must(t, neighbour.Refresh(t.Context(), keys...))
			rewriteEach(neighbour, "k")
			start := func() *instance {
				client := server.Client(t)
				client.AddHook(redistest.PrefixHook{Prefix: "red:", Skip: strings.Fields(skip)})
				in := launch(t, red, client)
				redistest.Await(t, "the store to work, or to say why not", func() bool {
					return in.Stats().Store.Up || in.logLine("hook") != ""
				})
				return in
			}

			writer, reader := start(), start()
			for _, in := range []*instance{writer, reader} {
				found, err := in.GetMany(t.Context(), keys)
				must(t, err)
				for _, key := range keys {
					wantEqual(t, key, found[key], red.value(key))
				}
			}
			red.change(keys...)
			err := writer.Delete(t.Context(), keys...)
			reader.wantCurrentAfterLag(keys...)
			join(t, plain, server.Client(t)).wantCurrent(keys...)

			if writer.logLine("hook") == "" { // it has not complained, so it must work
				must(t, err)
				must(t, writer.Refresh(t.Context(), keys...))
				loads := red.loadCount()
				_, err := start().GetMany(t.Context(), keys)
				must(t, err)
				wantEqual(t, "loads", red.loadCount(), loads)
			}
		})
	}
}
