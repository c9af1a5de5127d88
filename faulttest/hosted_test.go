package faulttest

import (
	"context"
	"fmt"
	"net"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"example.com/layercache/internal/redistest"
	"example.com/layercache/layered"
	"example.com/layercache/redisstore"
)

// wantNoClear fails the test if an instance has logged that it cleared its
// caches, or has dropped its L1.
func wantNoClear(t *testing.T, instances ...*instance) {
	t.Helper()
	for _, in := range instances {
		if line := in.logLine("clear"); line != "" {
			t.Errorf("an instance logged %s", line)
		}
		wantEqual(t, "gaps", in.Stats().Store.Gaps, 0)
	}
}

// statistic returns a count from a line of INFO such as "errorstat_OOM:count=3",
// or 0 if the server has no such line.
func statistic(server *redistest.Server, name string) (n int) {
	_, line, _ := strings.Cut(fmt.Sprint(server.Do("INFO", "everything")), "\n"+name+":")
	line, _, _ = strings.Cut(line, "\r")
	if _, count, ok := strings.Cut(line, "="); ok {
		line = count
	}
	_, _ = fmt.Sscan(strings.Split(line, ",")[0], &n) // an absent line leaves 0
	return n
}

// hiddenShards are the deployments whose clients do not show that they have shards.
var hiddenShards = []string{"proxied", "wrapped"}

// A store learns of hidden shards from a slot error, which any call may be the
// first to meet.
func TestFirstCallAcrossHiddenShardsSucceeds(t *testing.T) {
	t.Parallel()
	calls := map[string]func(ctx context.Context, in *instance, keys []string) error{
		"Delete":         func(ctx context.Context, in *instance, keys []string) error { return in.Delete(ctx, keys...) },
		"InvalidateTags": func(ctx context.Context, in *instance, keys []string) error { return in.InvalidateTags(ctx, keys...) },
		"Refresh":        func(ctx context.Context, in *instance, keys []string) error { return in.Refresh(ctx, keys...) },
		"Update": func(ctx context.Context, in *instance, keys []string) error {
			return layered.Update(ctx, func(ctx context.Context) error { return in.Delete(ctx, keys...) })
		},
	}
	for _, topology := range hiddenShards {
		t.Run(topology, func(t *testing.T) {
			t.Parallel()
			client, db := redistest.Topologies[topology](t), newDatabase()
			reader := join(t, db, client())
			for name, call := range calls {
				keys := numbered(name, 20)
				reader.warm(keys...)
				db.change(keys...)
				writer := join(t, db, client())
				must(t, call(t.Context(), writer, keys))
				writer.wantCurrent(keys...)
				join(t, db, client()).wantCurrent(keys...)
				wantEqual(t, "failed calls after "+name, writer.Stats().Store.Errors, 0)
			}

			keys := numbered("GetMany", 20)
			must(t, reader.Refresh(t.Context(), keys...))
			loads, newcomer := db.loadCount(), join(t, db, client())
			found, err := newcomer.GetMany(t.Context(), keys)
			must(t, err)
			wantEqual(t, "values", len(found), len(keys))
			wantEqual(t, "loads", db.loadCount(), loads)
			exercise(t, newcomer, reader)
		})
	}
}

func TestTwoCachesShareAStoreBehindOneAddress(t *testing.T) {
	t.Parallel()
	shard, db := redistest.StartShard(t), newDatabase()
	store, err := redisstore.New(shard.Client(t), redisstore.Options{CallTimeout: callTimeout})
	must(t, err)
	defer store.Close()
	var caches []*layered.Cache[string, string]
	for _, name := range []string{"first", "second"} {
		c, err := layered.New(layered.Options[string, string]{Name: name, Store: store, TTL: time.Hour, Load: db.load})
		must(t, err)
		defer c.Close()
		redistest.Await(t, "the store to be up", func() bool { return c.Stats().Store.Up })
		caches = append(caches, c)
	}

	use := func(keys []string) {
		for _, c := range caches {
			_, err := c.GetMany(t.Context(), keys)
			must(t, err)
			must(t, c.Delete(t.Context(), keys...))
			wantEqual(t, "whether the store is up", c.Stats().Store.Up, true)
		}
	}
	use(numbered("first", 20))
	refused := statistic(shard, "errorstat_CROSSSLOT")
	use(numbered("later", 20))
	wantEqual(t, "slot errors once the store has met one", statistic(shard, "errorstat_CROSSSLOT"), refused)
}

// The retry is the first call to name two slots.
func TestPendingDeletesArriveBehindOneAddress(t *testing.T) {
	t.Parallel()
	shard, db, keys := redistest.StartShard(t), newDatabase(), numbered("k", 20)
	must(t, join(t, db, shard.Client(t)).Refresh(t.Context(), keys...))
	proxy := redistest.StartProxy(t, shard.Addr())
	proxy.Refuse()
	writer := launch(t, db, proxy.Client(t))
	db.change(keys...)
	wantUnavailable(t, writer.Delete(t.Context(), keys...))

	proxy.Heal()
	writer.awaitUp()
	join(t, db, shard.Client(t)).wantCurrent(keys...)
}

// A shard that fails over behind the address can lose a delete while the log,
// which is on another, shows nothing amiss.
func TestHiddenShardLosesADelete(t *testing.T) {
	t.Parallel()
	for _, topology := range hiddenShards {
		t.Run(topology, func(t *testing.T) {
			t.Parallel()
			client, db := redistest.Topologies[topology](t), newDatabase()
			ctx, raw, writer := t.Context(), client(), join(t, db, client())
			must(t, writer.Refresh(ctx, "read", "unread"))
			for _, key := range []string{"read", "unread"} {
				old, err := raw.Get(ctx, redisKey(key)).Result()
				must(t, err)
				writer.rewrite(key)
				must(t, raw.Set(ctx, redisKey(key), old, time.Hour).Err())
			}

			join(t, db, client()).wantCurrent("read")
			redistest.Await(t, "the delete to be repeated", func() bool {
				return !strings.HasPrefix(raw.Get(ctx, redisKey("unread")).Val(), "LC1V")
			})
		})
	}
}

func TestStockRoleSuffices(t *testing.T) {
	t.Parallel()
	client, db := redistest.Topologies["stock-role"](t), newDatabase()
	if err := client().Info(t.Context()).Err(); err == nil {
		t.Fatal("the stock role may run INFO")
	}
	exercise(t, join(t, db, client()), join(t, db, client()))
}

// Without INFO, only the log can show that the server has gone back in time.
func TestStockRoleRepairsLostInvalidations(t *testing.T) {
	t.Parallel()
	// Each fault notes the server's data, and returns what goes back to them.
	for name, fault := range map[string]func(*redistest.Server, *redistest.Proxy) func(){
		"failover": func(master *redistest.Server, address *redistest.Proxy) func() {
			replica := master.StartReplica()
			replica.AddStockRole()
			replica.Do("REPLICAOF", "NO", "ONE")
			return func() {
				master.Kill()
				address.Retarget(replica.Addr())
			}
		},
		"restart": func(master *redistest.Server, _ *redistest.Proxy) func() {
			master.Snapshot()
			return master.Restart
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			master, db := redistest.StartReal(t), newDatabase()
			master.AddStockRole()
			address := redistest.StartProxy(t, master.Addr())
			client := redistest.StockClient(t, address.Addr())
			writer := join(t, db, client)
			must(t, writer.Refresh(t.Context(), append(eachKey("read", "unread"), "untouched")...))

			rollBack := fault(master, address)
			rewriteEach(writer, "read")
			rewriteEach(writer, "unread")
			rollBack()
			writer.stayCurrent(eachKey("read")...)
			must(t, client.Close())

			newcomer := join(t, db, redistest.StockClient(t, address.Addr()))
			newcomer.wantCurrent(eachKey("read", "unread")...)
			newcomer.wantCached("untouched")
		})
	}
}

func TestFailoverByDNS(t *testing.T) {
	t.Parallel()
	for name, follows := range map[string]bool{"the old master follows the new": true, "the old master hears nothing": false} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			failOverByDNS(t, follows)
		})
	}
}

func failOverByDNS(t *testing.T, follows bool) {
	old, db, keys := redistest.StartReal(t), newDatabase(), numbered("k", 30)
	next := old.StartReplica()
	var name redistest.Hostname
	name.PointAt(old)
	writer, reader := join(t, db, withFullPools(t, name.Client(t))), join(t, db, withFullPools(t, name.Client(t)))
	must(t, writer.Refresh(t.Context(), append(eachKey(""), keys...)...))
	reader.warm(eachKey("")...)
	next.CatchUp(old)

	link := redistest.StartProxy(t, next.Addr())
	if !follows {
		link.Refuse()
	}
	host, port, err := net.SplitHostPort(link.Addr())
	must(t, err)
	next.Do("REPLICAOF", "NO", "ONE")
	old.Do("REPLICAOF", host, port)
	name.PointAt(next)

	time.Sleep(2 * maxLag) // no call of a user helps to find the dead connections
	for _, in := range []*instance{writer, reader} {
		wantEqual(t, "whether the store is up", in.Stats().Store.Up, true)
	}
	rewriteEach(writer, "")
	reader.wantCached(keys...)
	reader.wantCurrentAfterLag(eachKey("")...)
	wantNoClear(t, writer, reader)
	redistest.Await(t, "both feeds to reach the new master", func() bool { return next.Info("blocked_clients") == "2" })
}

// withFullPools has a client open connections, as a busy program's has, both for
// single commands and for pipelines.
func withFullPools(t *testing.T, client *redis.Client) *redis.Client {
	var calls sync.WaitGroup
	for range 16 {
		calls.Go(func() { client.Do(t.Context(), "BLPOP", "nothing", 0.2) })
		calls.Go(func() {
			pipe := client.Pipeline()
			pipe.Do(t.Context(), "BLPOP", "nothing", 0.2)
			_, _ = pipe.Exec(t.Context()) // it finds nothing
		})
	}
	calls.Wait()
	return client
}
