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

// A gauge is a database that records the most queries that it ran at once.
type gauge struct {
	mu            sync.Mutex
	running, most int
}

func (g *gauge) query() {
	g.add(1)
	time.Sleep(time.Millisecond)
	g.add(-1)
}

func (g *gauge) add(n int) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.running += n
	g.most = max(g.most, g.running)
}

// Every product's loader waits for the settings. They must not all go on to the database together.
func TestLoadersThatReadAnotherCacheStayWithinMaxLoads(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const maxLoads = 4
		var db gauge
		settings := open(t, options{Load: (&source{delay: time.Second}).load})
		products := open(t, options{MaxLoads: maxLoads, Load: func(ctx context.Context, key int) (int, error) {
			_, err := settings.Get(ctx, 0)
			db.query()
			return key, err
		}})
		pages := open(t, options{Load: func(ctx context.Context, size int) (int, error) {
			found, err := products.GetMany(ctx, upTo(size))
			return len(found), err
		}})
		wantGet(t, pages, 500, 500)
		if db.most > maxLoads {
			t.Errorf("%d queries at once, with MaxLoads %d", db.most, maxLoads)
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

// A user's loader reads a team, whose loader reads its owner. Every user's slot is
// taken before anything shows that the two caches read each other.
func TestFirstCircleOfCachesFindsASlot(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const owner, members = 0, 32
		var users *cache
		teams := open(t, options{Load: func(ctx context.Context, _ int) (int, error) {
			time.Sleep(time.Millisecond)
			return users.Get(ctx, owner)
		}})
		users = open(t, options{MaxLoads: members, Load: func(ctx context.Context, user int) (_ int, err error) {
			if user != owner {
				_, err = teams.Get(ctx, 1)
			}
			return user, err
		}})
		began := time.Now()
		fanOut(t, users, members, 0)
		if took := time.Since(began); took > time.Second {
			t.Errorf("the reads took %v", took)
		}
	})
}

// A loader that reads its own cache lends its slot, and must have it back before it goes on.
func TestLoadersOfOneCacheResumeWithinMaxLoads(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const maxLoads, list, shared = 4, -1, -2
		var c *cache
		var db gauge
		c = open(t, options{MaxLoads: maxLoads, Load: func(ctx context.Context, key int) (_ int, err error) {
			switch key {
			case list:
				found, err := c.GetMany(ctx, upTo(500))
				return len(found), err
			case shared:
			default:
				_, err = c.Get(ctx, shared)
			}
			db.query()
			return key, err
		}})
		wantGet(t, c, list, 500)
		if db.most > maxLoads {
			t.Errorf("%d queries at once, with MaxLoads %d", db.most, maxLoads)
		}
	})
}
