package layered_test

import (
	"context"
	"errors"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"example.com/layercache/layered"
)

const batchWindow = 2 * time.Millisecond

// A table has every key but 0, with the key as its value, and records the size of each query.
type table struct {
	mu      sync.Mutex
	queries []int
}

func (db *table) loadMany(_ context.Context, keys []int) (map[int]int, error) {
	db.mu.Lock()
	defer db.mu.Unlock()
	db.queries = append(db.queries, len(keys))
	found := map[int]int{}
	for _, key := range keys {
		found[key] = key
	}
	delete(found, 0)
	return found, nil
}

func (db *table) wantQueries(t *testing.T, sizes ...int) {
	t.Helper()
	db.mu.Lock()
	defer db.mu.Unlock()
	if slices.Sort(db.queries); !slices.Equal(db.queries, sizes) {
		t.Errorf("the queries had %v keys, want %v", db.queries, sizes)
	}
}

// fanOut reads keys 1 to n of a table, each on its own goroutine, a pause apart.
func fanOut(t *testing.T, c *cache, n int, pause time.Duration) {
	var reads sync.WaitGroup
	for key := 1; key <= n; key++ {
		reads.Go(func() {
			if got, err := c.Get(t.Context(), key); got != key || err != nil {
				t.Errorf("Get(%d) = %d, %v", key, got, err)
			}
		})
		time.Sleep(pause)
	}
	reads.Wait()
}

func TestBatchWindowMergesSingleMisses(t *testing.T) {
	for name, test := range map[string]struct {
		window, pause time.Duration
		keys          int
		want          []int
	}{
		"a fan-out":                {batchWindow, time.Microsecond, 200, []int{200}},
		"more than a call takes":   {batchWindow, 0, 2500, []int{500, 1000, 1000}},
		"a trickle delays no read": {batchWindow, batchWindow * 2 / 5, 6, []int{3, 3}},
		"off by default":           {0, time.Microsecond, 3, []int{1, 1, 1}},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				db := new(table)
				fanOut(t, open(t, options{LoadMany: db.loadMany, BatchWindow: test.window}), test.keys, test.pause)
				db.wantQueries(t, test.want...)
			})
		})
	}
}

func TestBatchWindowKeepsCallersIndependent(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		db := new(table)
		c := open(t, options{LoadMany: db.loadMany, BatchWindow: batchWindow})
		hasty, cancel := context.WithTimeout(t.Context(), batchWindow/2)
		defer cancel()
		var reads sync.WaitGroup
		for _, read := range []struct {
			get  func() (int, error)
			want int
			err  error
		}{
			{get: func() (int, error) { return c.Get(hasty, 1) }, err: context.DeadlineExceeded},
			{get: func() (int, error) { return c.Get(t.Context(), 0) }, err: layered.ErrNotFound},
			{get: func() (int, error) { return c.Get(t.Context(), 2) }, want: 2},
			{get: func() (int, error) { return c.GetOrLoad(t.Context(), 3, new(source).load) }, want: 1},
		} {
			reads.Go(func() {
				if got, err := read.get(); got != read.want || !errors.Is(err, read.err) {
					t.Errorf("got %d, %v; want %d, %v", got, err, read.want, read.err)
				}
			})
			synctest.Wait()
		}
		reads.Wait()
	})
}

// The window puts keys 1 and 2 in one call, and loading 1 reads 2.
func TestBatchWindowMakesNoFalseCycle(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var c *cache
		db, began := new(table), time.Now()
		c = open(t, options{MaxLoads: 1, BatchWindow: batchWindow, LoadMany: func(ctx context.Context, keys []int) (map[int]int, error) {
			if slices.Contains(keys, 1) {
				if _, err := c.Get(ctx, 2); err != nil {
					return nil, err
				}
			}
			return db.loadMany(ctx, keys)
		}})
		fanOut(t, c, 2, 0)
		db.wantQueries(t, 1, 2)
		if took := time.Since(began); took > 2*batchWindow {
			t.Errorf("the reads took %v", took)
		}
	})
}

func TestCloseEndsABatchWindow(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c, began := open(t, options{LoadMany: new(table).loadMany, BatchWindow: time.Second}), time.Now()
		time.AfterFunc(time.Millisecond, func() { c.Close() })
		wantError(t, c, 1, layered.ErrClosed)
		if took := time.Since(began); took >= time.Second {
			t.Errorf("the read took %v", took)
		}
	})
}

func TestNewRefusesBadWindowsAndTimeouts(t *testing.T) {
	loadMany := new(table).loadMany
	for _, test := range []struct {
		want string
		opts options
	}{
		{"LoadContext", options{BatchWindow: batchWindow, LoadMany: loadMany, LoadContext: layered.Carry()}},
		{"LoadMany", options{BatchWindow: batchWindow, Load: new(source).load}},
		{"Options.BatchWindow", options{BatchWindow: -1, LoadMany: loadMany}},
		{"Options.SoftTimeout", options{SoftTimeout: -1, StaleIfError: time.Hour}},
	} {
		test.opts.Name, test.opts.TTL = "test", time.Minute
		if got := refusal(test.opts); !strings.Contains(got, test.want) {
			t.Errorf("want an error that names %s, got %s", test.want, got)
		}
	}
}
