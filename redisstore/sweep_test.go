package redisstore_test

import (
	"testing"
	"time"

	"example.com/layercache/internal/redistest"
	"example.com/layercache/layered"
)

// The golden positions are years old.
func TestOldStampsAreFreedWithoutAWrite(t *testing.T) {
	const stamp = epoch + 2
	retired := func(t *testing.T) golden {
		g := startGolden(t)
		g.do("zadd", keyStampsKey, stamp-1, "another", stamp, unhex(t, keyTag))
		g.do("hset", headKey, unhex(t, anyKeyTag), stamp)
		g.do("del", logKey)
		g.append(stamp+1, "05000000000002 dddddddddddddddd 05000000000003 eeeeeeeeeeeeeeee "+goldenNothing)
		return g
	}
	wantEmptied := func(g golden, table string) {
		g.t.Helper()
		redistest.Await(g.t, table+" to be emptied", func() bool { return g.ZCard(g.t.Context(), table).Val() == 1 })
		g.wantStamp(stamp, "zscore", table, "floor")
	}

	t.Run("what they voided stays void", func(t *testing.T) {
		g := retired(t)
		g.follow(time.Second)
		wantEmptied(g, keyStampsKey)
		c := openWithoutDatabase(t, g.Client)
		wantShop(t, c, 43, errUnexpectedLoad)
		wantShop(t, c, 42, nil)
		wantShop(t, c, 404, layered.ErrNotFound)
	})

	t.Run("after a new epoch", func(t *testing.T) {
		g := retired(t)
		g.do("del", marksKey)
		g.follow(time.Second)
		wantEmptied(g, keyStampsKey)
	})

	t.Run("tags and void versions", func(t *testing.T) {
		g := retired(t)
		g.do("zadd", tagsKey, stamp, unhex(t, goldenTag))
		g.do("zadd", voidedKey, 0, "floor", stamp, unhex(t, voidedTag))
		g.do("hset", headKey, unhex(t, voidedField), stamp)
		g.follow(time.Second)
		wantEmptied(g, tagsKey)
		wantEmptied(g, voidedKey)
	})

	t.Run("a table with a recent stamp stays", func(t *testing.T) {
		g := retired(t)
		g.do("zadd", tagsKey, stamp, unhex(t, goldenTag), time.Now().Add(-6*24*time.Hour).UnixMicro(), "another")
		g.follow(time.Second)
		wantEmptied(g, keyStampsKey)
		if n := g.ZCard(t.Context(), tagsKey).Val(); n != 3 {
			t.Errorf("the table has %d members, want its floor and 2 stamps", n)
		}
	})
}
