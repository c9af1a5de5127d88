package redisstore_test

import (
	"context"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"example.com/layercache/internal/redistest"
	"example.com/layercache/redisstore"
)

// The parts of format 2 that only a fault, a large value or shards bring about.
const (
	voidedKey    = "lc:{lc}:voided:0d6b3" // of the cache "shop"
	abandonedKey = "lc:{lc}:job:abandoned"

	// The member for the key 42 in voidedKey, and the field of the head with that table's highest version.
	voidedTag, voidedField = "c35acdd076d742b9", "c35acc0000000001"

	// The roster's latest deadline, and when the call began. The server's id follows.
	goldenRoll = "1a000000000000 <05000000000000>"

	// The cursor, the holder, and when the hold lapses.
	goldenJob = "00000000000000 00000000<eeeeeeee> <05000000000000>"
)

// follow starts a store with no cache.
func (g golden) follow(maxLag time.Duration) {
	store, err := redisstore.New(g.Client, redisstore.Options{MaxLag: maxLag})
	must(g.t, err)
	g.t.Cleanup(func() { must(g.t, store.Close()) })
}

func TestRollCallOfFormat2(t *testing.T) {
	server := redistest.StartReal(t)
	ctx, g, id := t.Context(), golden{server.Client(t), t}, server.Info("run_id")
	g.follow(time.Hour)
	redistest.Await(t, "the server to be vouched for", func() bool { return g.HGet(ctx, headKey, "server").Val() == id })

	g.do("zadd", rosterKey, 0x1a000000000000, "gone")
	g.do("hset", headKey, "server", "another")
	g.follow(time.Hour)
	redistest.Await(t, "the roll call", func() bool { return g.HExists(ctx, headKey, "roll").Val() })
	wantBytes(t, "the roll call", strings.TrimSuffix(g.HGet(ctx, headKey, "roll").Val(), id), goldenRoll)
}

func TestJobOfFormat2(t *testing.T) {
	g := startGolden(t)
	g.append(epoch+2, goldenMarkTag) // its writer is heard no more
	g.follow(time.Second)
	redistest.Await(t, "the job", func() bool { return g.Exists(t.Context(), abandonedKey).Val() == 1 })
	wantBytes(t, "a job", g.Get(t.Context(), abandonedKey).Val(), goldenJob)
}

func TestVoidVersionsOfFormat2(t *testing.T) {
	ctx, g := t.Context(), golden{redistest.StartShard(t).Client(t), t}
	must(t, openWithoutDatabase(t, g.Client).Delete(ctx, 42))
	_, record := g.last(logKey, "r")
	var version int64
	for _, b := range []byte(record[len(record)-11:][:7]) { // the key's length and text follow
		version = version<<8 | int64(b)
	}
	g.wantStamp(version, "zscore", voidedKey, unhex(t, voidedTag))
	g.wantStamp(version, "hget", headKey, unhex(t, voidedField))
	g.wantStamp(0, "zscore", voidedKey, "floor")
}

// A setHook passes on the arguments of each SET in a pipeline.
type setHook chan []any

func (setHook) DialHook(next redis.DialHook) redis.DialHook          { return next }
func (setHook) ProcessHook(next redis.ProcessHook) redis.ProcessHook { return next }

func (h setHook) ProcessPipelineHook(next redis.ProcessPipelineHook) redis.ProcessPipelineHook {
	return func(ctx context.Context, cmds []redis.Cmder) error {
		if i := slices.IndexFunc(cmds, func(cmd redis.Cmder) bool { return cmd.Name() == "set" }); i >= 0 && len(h) < cap(h) {
			h <- cmds[i].Args()
		}
		return next(ctx, cmds)
	}
}

func TestStageOfFormat2(t *testing.T) {
	ctx, client, sets := t.Context(), redistest.Start(t).Client(t), make(setHook, 1)
	client.AddHook(sets)
	c := openWithoutDatabase(t, client)
	must(t, c.Set(ctx, 42, Shop{42, strings.Repeat("x", 4<<10)}))
	if len(sets) == 0 {
		t.Fatal("the value had no stage")
	}
	args, entry := <-sets, client.Get(ctx, shopKey).Val()
	stage, _ := args[1].(string)
	if staged, _ := args[2].([]byte); !strings.HasPrefix(stage, "lc:{"+shopKey+"}:") || string(staged) != entry || args[3] != "px" {
		t.Errorf("%.80q set the stage of %.80q", args, entry)
	}
	if client.Exists(ctx, stage).Val() != 0 {
		t.Errorf("%s is left", stage)
	}
}
