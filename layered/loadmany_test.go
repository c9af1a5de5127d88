package layered_test

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"example.com/layercache/layered"
)

// An error of LoadMany fails all its keys, so it must not say of each that it is absent.
func TestFailedBatchIsNoAbsence(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const missing, exists = 0, 1
		rows := open(t, options{Load: func(_ context.Context, key int) (int, error) {
			if key == missing {
				return 0, layered.ErrNotFound
			}
			return key, nil
		}})
		views := open(t, options{BatchWindow: time.Millisecond, LoadMany: func(ctx context.Context, keys []int) (found map[int]int, err error) {
			found = map[int]int{}
			for _, key := range keys {
				if found[key], err = rows.Get(ctx, key); err != nil {
					return nil, err
				}
			}
			return found, nil
		}})
		pages := open(t, options{Load: views.Get})

		go func() { _, _ = views.Get(t.Context(), missing) }()
		if _, err := pages.Get(t.Context(), exists); errors.Is(err, layered.ErrNotFound) {
			t.Errorf("a key that exists gave: %v", err)
		}
		wantGet(t, pages, exists, exists)
	})
}
