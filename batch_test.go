package layercache_test

import (
	"context"
	"maps"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"example.com/layercache/layered"
)

func TestGetMany(t *testing.T) {
	eachMode(t, func(t *testing.T, f *fleet) {
		db := newDatabase("a", "1", "b", "2", "c", "3")
		a, b := f.pair(options{LoadMany: db.loadMany})
		wantGet(t, a, "a", "1")
		keys := []string{"a", "b", "b", "none", "c", "none", "a"}

		db.fail(errDown)
		got, err := a.GetMany(t.Context(), keys)
		if wantIs(t, err, errDown); !maps.Equal(got, map[string]string{"a": "1"}) {
			t.Fatalf("on error, GetMany = %v", got)
		}
		db.fail(nil)
		for _, c := range []*cache{a, a, b} {
			if got, err := c.GetMany(t.Context(), keys); err != nil || !maps.Equal(got, db.rows) {
				t.Fatalf("GetMany = %v, %v", got, err)
			}
		}
		db.wantReads(t, 3)
	})
}

func TestGetManyReturnsWhatItHasWhenItsContextEnds(t *testing.T) {
	f, db := newFleet(t), newDatabase("a", "1", "b", "2")
	a, b := f.pair(options{Load: db.load})
	wantGet(t, a, "a", "1")
	load := db.pauseNext()
	defer close(load.release)
	ctx, cancel := context.WithCancel(t.Context())
	go func() {
		<-load.reached
		awaitCalls(t, b, 2) // on a Cluster, the keys' answers come apart
		eventually(t, "the hit", func() bool { return b.Stats().Local.Entries == 1 })
		cancel()
	}()
	got, err := b.GetMany(ctx, []string{"a", "b"})
	if wantIs(t, err, context.Canceled); !maps.Equal(got, map[string]string{"a": "1"}) {
		t.Fatalf("GetMany = %v", got)
	}
}

// A census is a loader of any integer that counts its calls and keys.
type census struct{ calls, keys atomic.Int64 }

func (n *census) load(_ context.Context, keys []int) (map[int]int, error) {
	n.calls.Add(1)
	n.keys.Add(int64(len(keys)))
	found := make(map[int]int, len(keys))
	for _, key := range keys {
		found[key] = -key
	}
	return found, nil
}

func wantRange(t *testing.T, c *layered.Cache[int, int], n, step int) {
	keys := make([]int, n)
	for i := range keys {
		keys[i] = i * step % n
	}
	got, err := c.GetMany(t.Context(), keys)
	for _, key := range keys {
		if value, ok := got[key]; err != nil || !ok || value != -key {
			t.Errorf("key %d: %d, %v, %v", key, value, ok, err)
			return
		}
	}
}

func TestGetManyOfAHundredThousand(t *testing.T) {
	eachMode(t, func(t *testing.T, f *fleet) {
		var n census
		c := open(f, layered.Options[int, int]{LoadMany: n.load, LocalBytes: 1 << 20})
		wantRange(t, c, 100_000, 1)
		if n.calls.Load() != 100 || n.keys.Load() != 100_000 {
			t.Fatalf("%d calls for %d keys", n.calls.Load(), n.keys.Load())
		}
	})
}

func TestCrossingBatchesLoadEachKeyOnce(t *testing.T) {
	eachMode(t, func(t *testing.T, f *fleet) {
		const keys = 3001
		var n census
		opts := layered.Options[int, int]{LoadMany: n.load, MaxLoads: 1}
		a := open(f, opts)
		b := a
		if f.client != nil {
			b = open(f, opts)
		}
		var readers sync.WaitGroup
		readers.Go(func() { wantRange(t, a, keys, 1) })
		readers.Go(func() { wantRange(t, b, keys, keys-1) })
		readers.Go(func() { wantRange(t, a, keys, 7) })
		readers.Go(func() {
			for key := range 100 {
				if value, err := b.Get(t.Context(), key); err != nil || value != -key {
					t.Errorf("Get(%d) = %d, %v", key, value, err)
				}
			}
		})
		readers.Wait()
		if n.keys.Load() != keys {
			t.Fatalf("%d keys were loaded", n.keys.Load())
		}
	})
}

func TestGetManyOfLargeAndSmallValues(t *testing.T) {
	f := newFleet(t)
	db := newDatabase("small", "s", "large", strings.Repeat("large ", 1<<18), "noise", noise(200<<10))
	a, b := f.pair(options{LoadMany: db.loadMany})
	for _, c := range []*cache{a, b} {
		if got, err := c.GetMany(t.Context(), []string{"large", "small", "noise"}); err != nil || !maps.Equal(got, db.rows) {
			t.Fatalf("GetMany gave %d values, %v", len(got), err)
		}
	}
	db.wantReads(t, 1)
}

func TestGetDoesNotWaitForTheRestOfABatch(t *testing.T) {
	eachMode(t, func(t *testing.T, f *fleet) {
		db, release := newDatabase("last", "v"), make(chan struct{})
		c := open(f, options{MaxLoads: 8, LoadMany: func(ctx context.Context, keys []string) (map[string]string, error) {
			if len(keys) > 1 {
				<-release
				return nil, nil
			}
			return db.loadMany(ctx, keys)
		}})
		batch := make(chan result, 1)
		go func() {
			found, err := c.GetMany(t.Context(), append(numbered("k", 8000), "last"))
			batch <- result{found["last"], err}
		}()
		eventually(t, "the batch", func() bool { return c.Stats().Loads.Running == 4 })
		wantGet(t, c, "last", "v")
		close(release)
		wantResult(t, batch, "v")
		db.wantReads(t, 1)
	})
}
