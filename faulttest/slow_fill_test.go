package faulttest

import (
	"context"
	"errors"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"example.com/layercache/internal/redistest"
)

const heldValueBytes = 1 << 20

// holdValues is a client hook that holds up each pipeline with a large value until ctx ends.
type holdValues struct{ ctx context.Context }

func (holdValues) DialHook(next redis.DialHook) redis.DialHook          { return next }
func (holdValues) ProcessHook(next redis.ProcessHook) redis.ProcessHook { return next }

func (h holdValues) ProcessPipelineHook(next redis.ProcessPipelineHook) redis.ProcessPipelineHook {
	isLarge := func(arg any) bool {
		value, _ := arg.([]byte)
		return len(value) >= heldValueBytes
	}
	return func(ctx context.Context, cmds []redis.Cmder) error {
		if slices.ContainsFunc(cmds, func(cmd redis.Cmder) bool { return slices.ContainsFunc(cmd.Args(), isLarge) }) {
			<-h.ctx.Done()
		}
		return next(ctx, cmds)
	}
}

func TestScaleValuesThatWaitForRedisAreBounded(t *testing.T) {
	if !*largeFlag {
		t.Skip("runs with -large, since it weighs the heap")
	}
	const limit, beside = 256 << 20, 32 << 20 // L1, and four values on their way to each master
	errQuery := errors.New("the query failed")
	for _, topology := range []string{"standalone", "cluster"} {
		t.Run(topology, func(t *testing.T) {
			newClient := redistest.Topologies[topology](t)
			held, release := context.WithCancel(t.Context())
			defer release()
			client := newClient()
			redistest.Watch(client, holdValues{held})
			slow := join(t, newDatabase(), client, patient, slim, func(c *config) {
				c.store.LeaseTTL = time.Hour // so that none lapses
				c.cache.Load = func(_ context.Context, key string) (string, error) {
					if key == "failing" {
						return "", errQuery
					}
					return strings.Repeat("x", heldValueBytes), nil
				}
			})

			before := liveHeap()
			for _, key := range append(numbered("k", 2*limit/heldValueBytes), "refused") {
				if value, err := slow.Get(t.Context(), key); err != nil || len(value) != heldValueBytes {
					t.Fatalf("Get(%q) gave %d bytes, %v", key, len(value), err)
				}
			}
			grown := liveHeap() - before
			t.Logf("%d values wait, and the heap has grown by %d MiB", slow.Stats().Local.KeyLocks, grown>>20)
			if grown > 2*(limit+beside) {
				t.Error("that is more than the limit, encoded and decoded")
			}

			if _, err := slow.Get(t.Context(), "failing"); !errors.Is(err, errQuery) {
				t.Fatal("want the loader's error, got ", err)
			}
			for _, key := range []string{"refused", "failing"} {
				redistest.Await(t, "the lease on "+key+" to be released", func() bool {
					info, err := slow.Inspect(t.Context(), key)
					return err == nil && info.Lease == 0
				})
			}
			release()
			slow.awaitFills()
		})
	}
}
