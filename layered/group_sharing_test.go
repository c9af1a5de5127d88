package layered_test

import (
	"context"
	"fmt"
	"runtime"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"example.com/layercache/layered"
)

// The busy cache's keys take a third of the memory, so an even split would hold them all.
func TestIdleCacheYieldsMemoryToOneThatReadsInALoop(t *testing.T) {
	const total, valueBytes, keys = 4 << 20, 4 << 10, 320
	g, loads := newGroup(t, layered.GroupOptions{LocalBytes: total}), 0
	opts := layered.Options[int, string]{TTL: time.Hour, Load: func(context.Context, int) (string, error) {
		loads++
		return strings.Repeat("x", valueBytes), nil
	}}
	idle, busy := join(t, g, "idle", opts), join(t, g, "busy", opts)
	read := func(c *layered.Cache[int, string], keys int) {
		loads = 0
		for key := range keys {
			_, err := c.Get(t.Context(), key)
			must(t, err)
		}
	}
	read(idle, 2*total/valueBytes)
	for range 200 {
		read(busy, keys)
	}
	if loads > keys/10 {
		t.Errorf("%d of %d keys still miss; the busy cache has %d KiB, and the idle one %d",
			loads, keys, busy.Stats().Local.Bytes>>10, idle.Stats().Local.Bytes>>10)
	}
}

func TestBackgroundLoadsTakeAQuarterOfAGroupsSlots(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g := newGroup(t, layered.GroupOptions{MaxLoads: 16})
		var caches []*cache
		for i := range 10 {
			c := join(t, g, fmt.Sprint(i), options{Load: (&source{delay: time.Second}).load, StaleWhileRevalidate: time.Hour})
			readAll(t, c, 4)()
			caches = append(caches, c)
		}
		time.Sleep(2 * time.Minute)
		running := 0
		for _, c := range caches {
			readAll(t, c, 4)()
			running += c.Stats().Loads.Running
		}
		if running > 4 {
			t.Errorf("loads that nobody waits for have %d of 16 slots", running)
		}
	})
}

func TestNamesOfTagsCountTowardLocalBytes(t *testing.T) {
	const total = 8 << 20
	before := liveHeap()
	c := open(t, options{LocalBytes: total, TTL: time.Hour, Load: func(ctx context.Context, key int) (int, error) {
		for i := range 10 {
			layered.AddTags(ctx, fmt.Sprintf("tenant:%036d:order:%036d", key, i))
		}
		return key, nil
	}})
	for key := range 8000 {
		wantGet(t, c, key, key)
	}
	if heap := liveHeap() - before; heap > 1.3*total {
		t.Errorf("the heap is %.2f times LocalBytes", heap/total)
	}
	runtime.KeepAlive(c)
}

func liveHeap() float64 {
	runtime.GC()
	runtime.GC()
	var m runtime.MemStats
	runtime.ReadMemStats(&m)
	return float64(m.HeapAlloc)
}
