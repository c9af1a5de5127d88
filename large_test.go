package layercache_test

import (
	"context"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"example.com/layercache/layered"
)

// These tests have values large enough to reach Redis under a key of their own, which the fill renames.

func large(text string) string { return strings.Repeat(text, 10_000) }

// wantNoStage fails if a value is still under its own key, or if the entry would go with that key's short life.
func wantNoStage(t *testing.T, raw *redis.Client) {
	t.Helper()
	if stages := raw.Keys(t.Context(), "lc:{lc:test:*").Val(); len(stages) > 0 {
		t.Errorf("%q are left", stages)
	}
	if ttl := raw.TTL(t.Context(), "lc:test:k").Val(); ttl != -2 && ttl < time.Minute {
		t.Errorf("the entry lasts %v", ttl)
	}
}

func TestLargeValueIsStoredReplacedAndFenced(t *testing.T) {
	f, raw := newSingle(t)
	db := newDatabase("k", large("1"))
	tap, store := f.tapped()
	c, other := open(f, options{Store: store, Load: db.load}), open(f, options{Load: db.load, LocalBytes: -1})
	wantGet(t, c, "k", large("1"))
	awaitFills(t, c)
	wantGet(t, other, "k", large("1"))
	wantNoStage(t, raw)

	db.set("k", large("2"))
	must(t, c.Refresh(t.Context(), "k"))
	wantGet(t, other, "k", large("2"))
	db.wantReads(t, 2)
	wantNoStage(t, raw)

	must(t, c.Delete(t.Context(), "k"))
	fill := tap.holdCall(large("2"))
	wantGet(t, c, "k", large("2"))
	receive(t, fill.reached)
	db.set("k", large("3"))
	must(t, other.Delete(t.Context(), "k"))
	fill.release()
	awaitFills(t, c)
	wantNoStage(t, raw)
	wantGet(t, other, "k", large("3"))
}

func TestLargeValuesOfTwoTypesShareAKey(t *testing.T) {
	f, raw := newSingle(t)
	db := newDatabase("k", large("1"))
	texts := open(f, options{Load: db.load, LocalBytes: -1})
	lists := open(f, layered.Options[string, []string]{Load: func(ctx context.Context, key string) ([]string, error) {
		value, err := db.load(ctx, key)
		return []string{value}, err
	}, LocalBytes: -1})
	for range 2 {
		wantGet(t, texts, "k", large("1"))
		awaitFills(t, texts)
		if got, err := lists.Get(t.Context(), "k"); err != nil || got[0] != large("1") {
			t.Fatal("the list is wrong: ", err)
		}
		awaitFills(t, lists)
	}
	db.wantReads(t, 2)
	wantNoStage(t, raw)
}

// dropStages is a client hook under which every SET expires at once, as if it had been evicted.
type dropStages struct{ trips }

func (*dropStages) ProcessPipelineHook(next redis.ProcessPipelineHook) redis.ProcessPipelineHook {
	return func(ctx context.Context, cmds []redis.Cmder) error {
		for _, cmd := range cmds {
			if cmd.Name() == "set" {
				copy(cmd.Args()[3:], []any{"pxat", 1})
			}
		}
		return next(ctx, cmds)
	}
}

func TestLargeValueThatRedisDroppedFreesItsLease(t *testing.T) {
	f, _ := newSingle(t)
	db, client := newDatabase("k", large("1")), f.client()
	client.AddHook(new(dropStages))
	c := open(f, options{Store: f.storeOn(client), Load: db.load})
	wantGet(t, c, "k", large("1"))
	awaitFills(t, c)
	if info := inspect(t, c, "k"); info.Stored.Present || info.Lease > 0 || c.Stats().Store.Errors != 1 {
		t.Errorf("after %d errors: %+v", c.Stats().Store.Errors, info)
	}
}
