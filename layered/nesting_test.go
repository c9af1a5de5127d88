package layered_test

import (
	"context"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"example.com/layercache/layered"
)

func upTo(n int) []int {
	keys := make([]int, n)
	for i := range keys {
		keys[i] = i
	}
	return keys
}

// Each product's loader lends its slot while it waits for the settings, which lets the
// next one start. They must not all go on to the database together.
func TestLoadersThatLentTheirSlotsResumeWithinMaxLoads(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const maxLoads = 4
		var mu sync.Mutex
		var querying, most int
		count := func(change int) {
			mu.Lock()
			defer mu.Unlock()
			querying += change
			most = max(most, querying)
		}
		settings := open(t, options{Load: (&source{delay: time.Second}).load})
		products := open(t, options{MaxLoads: maxLoads, Load: func(ctx context.Context, key int) (int, error) {
			_, err := settings.Get(ctx, 0)
			count(1)
			defer count(-1)
			time.Sleep(time.Millisecond)
			return key, err
		}})
		pages := open(t, options{Load: func(ctx context.Context, size int) (int, error) {
			found, err := products.GetMany(ctx, upTo(size))
			return len(found), err
		}})
		wantGet(t, pages, 500, 500)
		if most > maxLoads {
			t.Errorf("%d queries at once, with MaxLoads %d", most, maxLoads)
		}
	})
}

func TestRefreshThatReadsItsOwnOldValueKeepsTheNewOne(t *testing.T) {
	var c *cache
	c = open(t, options{Load: func(ctx context.Context, key int) (int, error) {
		old, _, err := c.GetIfPresent(ctx, key)
		return old + 1, err
	}})
	wantGet(t, c, 1, 1)
	for want := 2; want < 5; want++ {
		must(t, c.Refresh(t.Context(), 1))
		wantGet(t, c, 1, want)
	}
}

// Every key of the batch depends on all that the batch read, which must not cost its square.
func TestBatchBuiltOnABatchFitsInL1(t *testing.T) {
	inner := open(t, options{LoadMany: new(table).loadMany})
	outer := open(t, options{LoadMany: inner.GetMany})
	keys := upTo(1000)
	for range 2 {
		_, err := outer.GetMany(t.Context(), keys)
		must(t, err)
	}
	if s := outer.Stats(); s.Loads.OK != 1 || s.Local.Bytes > 1000*int64(len(keys)) {
		t.Errorf("%d loads, and L1 holds %d entries in %d KiB", s.Loads.OK, s.Local.Entries, s.Local.Bytes>>10)
	}
}

func TestAnotherCachesErrClosedIsAnOrdinaryFailure(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		inner := open(t, options{Load: new(source).load})
		outer := open(t, options{StaleIfError: time.Hour, Load: func(ctx context.Context, key int) (int, error) {
			return inner.Get(layered.Untracked(ctx), key)
		}})
		wantGet(t, outer, 1, 1)
		must(t, inner.Close())
		time.Sleep(time.Minute)
		wantGet(t, outer, 1, 1)
	})
}
