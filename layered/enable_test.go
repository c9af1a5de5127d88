package layered_test

import (
	"context"
	"iter"
	"testing"
	"testing/synctest"
	"time"

	"example.com/layercache/layered"
)

func TestBloomFilterHidesNoRowThatWasReadWhileSwitchedOff(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var rows []int
		c := open(t, options{
			Load: func(_ context.Context, key int) (int, error) { return key, nil },
			Bloom: &layered.Bloom[int]{Keys: func(context.Context) iter.Seq2[int, error] {
				return func(yield func(int, error) bool) {
					for _, key := range rows {
						if !yield(key, nil) {
							return
						}
					}
				}
			}},
		})
		time.Sleep(time.Second)
		synctest.Wait()
		wantError(t, c, 7, layered.ErrNotFound)

		rows = append(rows, 7)
		c.SetEnabled(false)
		wantGet(t, c, 7, 7)
		c.SetEnabled(true)
		wantGet(t, c, 7, 7)
	})
}

func TestWhatIsBuiltOnASwitchedOffCacheWithoutAStoreDoesNotLast(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		rows := open(t, options{Load: new(source).load})
		pages := open(t, options{Load: rows.Get, TTL: time.Hour})
		rows.SetEnabled(false)
		wantGet(t, pages, 1, 1)
		time.Sleep(time.Minute)
		wantGet(t, pages, 1, 2)
	})
}

func TestRefreshActsAsDeleteWhileSwitchedOff(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		db := new(source)
		rows := open(t, options{Load: db.load})
		pages := open(t, options{Load: rows.Get})
		wantGet(t, pages, 1, 1)
		rows.SetEnabled(false)
		db.down.Store(true)
		must(t, rows.Refresh(t.Context(), 1))
		wantError(t, pages, 1, errDown)
	})
}
