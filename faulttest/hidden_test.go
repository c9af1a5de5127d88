package faulttest

import (
	"fmt"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"example.com/layercache/internal/coherence"
	"example.com/layercache/internal/redistest"
)

func clusterWithoutInfo(tb testing.TB) func() redis.UniversalClient {
	cluster := redistest.StartCluster(tb, 0)
	for _, master := range cluster.Masters {
		master.Do("ACL", "SETUSER", "default", "-info")
	}
	return func() redis.UniversalClient { return cluster.Client(tb) }
}

// The shard goes back to before deletes that have been repeated, and that the log no longer has.
func TestHiddenShardGoesBackPastTheLog(t *testing.T) {
	t.Parallel()
	topologies := map[string]func(testing.TB) func() redis.UniversalClient{"Cluster without INFO": clusterWithoutInfo}
	for _, name := range hiddenShards {
		topologies[name] = redistest.Topologies[name]
	}
	for name, start := range topologies {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			client, db := start(t), newDatabase()
			ctx, raw, writer := t.Context(), client(), join(t, db, client(), patient)
			lost, snapshot := []string{"deleted", "set", "evicted"}, map[string]string{}
			must(t, writer.Refresh(ctx, append(lost, "untouched")...))
			for _, key := range lost {
				snapshot[key] = raw.Get(ctx, redisKey(key)).Val()
			}
			writer.rewrite("deleted", "evicted", "reloaded")
			db.change("set")
			must(t, writer.Set(ctx, "set", db.value("set")))
			must(t, writer.Set(ctx, "kept", db.value("kept")))
			writer.warm("reloaded")
			must(t, writer.store.Close())
			must(t, raw.XTrimMaxLen(ctx, logKey, 0).Err())
			for key, entry := range snapshot {
				must(t, raw.Set(ctx, redisKey(key), entry, time.Hour).Err())
			}

			reader := join(t, db, client(), patient)
			reader.wantCurrent("deleted", "set")
			reader.wantCached("untouched", "kept", "reloaded")
			table := fmt.Sprintf("lc:{lc}:voided:%05x", coherence.AnyKeyOf(cacheName).Space())
			wantEqual(t, "tables evicted", raw.Del(ctx, table).Val(), 1)
			reader.wantCurrent("evicted")
		})
	}
}

// An old replica makes its cache's record, and invalidates through that alone.
func TestOldReplicaOfOneCacheAmongMany(t *testing.T) {
	t.Parallel()
	for _, topology := range append([]string{"cluster"}, hiddenShards...) {
		t.Run(topology, func(t *testing.T) {
			t.Parallel()
			client, db := redistest.Topologies[topology](t), newDatabase()
			in := join(t, db, client(), slim)
			for _, name := range numbered("cache", 40) {
				in.sibling(name)
			}
			c := in.sibling("shared")
			time.Sleep(2 * maxLag) // it learns which records are on one server
			c.warm("k")
			db.change("k")
			must(t, client().HSet(t.Context(), "lc:shared:%record", "head", "an epoch, a seq").Err())
			c.wantCurrentAfterLag("k")
		})
	}
}
