package layercache_test

import (
	"context"
	"errors"
	"math/rand/v2"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"example.com/layercache/layered"
)

func numbered(prefix string, n int) (keys []string) {
	for i := range n {
		keys = append(keys, prefix+strconv.Itoa(i))
	}
	return keys
}

func TestLoadersMayReadTheirOwnCache(t *testing.T) {
	eachMode(t, func(t *testing.T, f *fleet) {
		var c *cache
		var loads atomic.Int64
		c = open(f, options{MaxLoads: 2, Load: func(ctx context.Context, path string) (string, error) {
			loads.Add(1)
			if len(path) == 1 {
				return path, nil
			}
			parent, err := c.Get(ctx, path[:len(path)-1])
			return parent + path[len(path)-1:], err
		}})
		var results []<-chan result
		for i := 1; i < 300; i++ {
			results = append(results, getLater(t.Context(), c, strconv.Itoa(300-i)))
		}
		for i, r := range results {
			wantResult(t, r, strconv.Itoa(299-i))
		}
		if loads.Load() != 299 {
			t.Errorf("%d loads", loads.Load())
		}
	})
}

func TestLoaderThatAsksForItsOwnKey(t *testing.T) {
	var c *cache
	c = open(&fleet{t: t}, options{Load: func(ctx context.Context, key string) (string, error) { return c.Get(ctx, key) }})
	for _, ctx := range []context.Context{t.Context(), layered.Bypass(t.Context())} {
		if _, err := c.Get(ctx, "k"); err == nil || !strings.Contains(err.Error(), "key that it is loading") {
			t.Fatalf("Get: %v", err)
		}
	}
}

func TestParentLateInABatchLoadsOnce(t *testing.T) {
	eachMode(t, func(t *testing.T, f *fleet) {
		var c *cache
		db := newDatabase("parent", "p")
		c = open(f, options{Load: func(ctx context.Context, key string) (string, error) {
			if key == "parent" {
				return db.load(ctx, key)
			}
			return c.Get(ctx, "parent")
		}})
		if got, err := c.GetMany(t.Context(), append(numbered("child", 300), "parent")); len(got) != 301 {
			t.Fatalf("GetMany gave %d values, %v", len(got), err)
		}
		db.wantReads(t, 1)
	})
}

func TestBatchesThatReadEachOthersKeys(t *testing.T) {
	eachMode(t, func(t *testing.T, f *fleet) {
		var c *cache
		var both, batches sync.WaitGroup
		both.Add(2)
		c = open(f, options{LoadTimeout: patience, LoadMany: func(ctx context.Context, keys []string) (_ map[string]string, err error) {
			if len(keys) == 2 {
				both.Done()
				both.Wait()
				_, err = c.Get(ctx, "parent of "+keys[0])
			}
			return map[string]string{keys[0]: "v", keys[len(keys)-1]: "v"}, err
		}})
		for _, keys := range [][]string{{"a", "parent of b"}, {"b", "parent of a"}} {
			batches.Go(func() {
				if _, err := c.GetMany(t.Context(), keys); err != nil {
					t.Error(err)
				}
			})
		}
		batches.Wait()
	})
}

func TestLoadersReadsStayWithinMaxLoads(t *testing.T) {
	eachMode(t, func(t *testing.T, f *fleet) {
		var c *cache
		var running atomic.Int64
		keys, queued := numbered("k", 100), make(chan struct{})
		c = open(f, options{MaxLoads: 1, Load: func(ctx context.Context, key string) (string, error) {
			if key == "list" {
				<-queued
				_, err := c.GetMany(ctx, keys)
				return key, err
			}
			defer running.Add(-1)
			if running.Add(1) > 1 {
				t.Error("two loaders at once")
			}
			time.Sleep(100 * time.Microsecond)
			return key, nil
		}})
		list := getLater(t.Context(), c, "list")
		eventually(t, "the loader", func() bool { return c.Stats().Loads.Running == 1 })
		var results []<-chan result
		for _, key := range keys {
			results = append(results, getLater(t.Context(), c, key))
		}
		eventually(t, "the queue", func() bool { return c.Stats().Loads.Queued == len(keys) })
		close(queued)
		wantResult(t, list, "list")
		for i, r := range results {
			wantResult(t, r, keys[i])
		}
	})
}

// Every kind of call on a few keys, with loaders that fail and read the cache, and
// callers that give up: no read is older than a write before it, and nothing sticks.
func TestEverythingAtOnce(t *testing.T) {
	eachMode(t, func(t *testing.T, f *fleet) {
		keys := numbered("", 4)
		var rows [4]atomic.Int64
		var workers sync.WaitGroup
		for instance := range uint64(2) {
			var c *cache
			c = open(f, options{
				TTL: 20 * time.Millisecond, StaleWhileRevalidate: 20 * time.Millisecond, StaleIfError: time.Second, MaxLoads: 3, Tags: tagByKey,
				Load: func(ctx context.Context, key string) (string, error) {
					row := rows[key[0]-'0'].Load()
					if key == "0" {
						_, _ = c.GetMany(ctx, keys[2:])
					}
					if time.Sleep(rand.N(time.Millisecond)); rand.N(8) == 0 {
						return "", errDown
					}
					return strconv.FormatInt(row, 10), nil
				},
			})
			for worker := range uint64(5) {
				workers.Go(func() { churn(t, c, keys, &rows, rand.New(rand.NewPCG(instance, worker))) })
			}
		}
		workers.Wait()
	})
}

func churn(t *testing.T, c *cache, keys []string, rows *[4]atomic.Int64, random *rand.Rand) {
	var written [4]int64
	for range 500 {
		n := random.IntN(len(keys))
		key, got := keys[n], ""
		ctx, cancel := context.WithTimeout(t.Context(), time.Duration(random.IntN(10))*time.Millisecond)
		var err error
		switch op := random.IntN(24); {
		case op < 4:
			written[n] = rows[n].Add(1)
			err = [...]func() error{
				func() error { return c.Delete(ctx, key) },
				func() error { return c.InvalidateTags(ctx, "tag:"+key) },
				func() error { return c.Clear(ctx) },
				func() error {
					return layered.Update(ctx, func(ctx context.Context) error { return c.Delete(ctx, key) })
				},
			}[op]()
		case op < 5:
			err = c.Refresh(ctx, key, keys[3-n])
		case op < 9:
			var found map[string]string
			found, err = c.GetMany(ctx, keys)
			got = found[key]
		case op < 12:
			got, _, err = c.GetIfPresent(ctx, key)
		default:
			got, err = c.Get(ctx, key)
		}
		cancel()
		if row, _ := strconv.ParseInt(got, 10, 64); got != "" && row < written[n] {
			t.Errorf("read %d after writing %d", row, written[n])
		}
		if err != nil && !errors.Is(err, errDown) && !errors.Is(err, context.DeadlineExceeded) {
			t.Error(err)
		}
	}
}
