package layered_test

import (
	"context"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"
)

// The row's flight takes its lease before the Delete, and so is told of no window. It
// gets its slot inside the window, and the page's loader shares it.
func TestWhatIsBuiltOnALoadQueuedBeforeADeleteEndsWithTheWindow(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var replica atomic.Int64
		replica.Store(1)
		rows := open(t, options{MaxLoads: 1, DoubleDelete: 5 * time.Second, Load: func(context.Context, int) (int, error) {
			time.Sleep(time.Second)
			return int(replica.Load()), nil
		}})
		pages := open(t, options{Load: rows.Get})
		for key := range 2 {
			go func() { _, _ = rows.Get(t.Context(), key) }()
			synctest.Wait()
		}

		must(t, rows.Delete(t.Context(), 1))
		wantGet(t, pages, 1, 1)
		replica.Store(2)
		time.Sleep(5 * time.Second)
		wantGet(t, rows, 1, 2)
		wantGet(t, pages, 1, 2)
	})
}
