package layercache_test

import (
	"context"
	"errors"
	"sync/atomic"
	"testing"

	"example.com/layercache/layered"
)

// A loader's error can rest on what it read, just as its value can.
func TestResultBuiltOnAnErrorFollowsWhatTheFailedLoaderRead(t *testing.T) {
	eachMode(t, func(t *testing.T, f *fleet) {
		denied := errors.New("denied")
		db, store := newDatabase("ann", "guest"), f.store()
		roles := open(f, options{Name: "roles", Store: store, Load: db.load})
		reports := open(f, options{Name: "reports", Store: store, Load: func(ctx context.Context, user string) (string, error) {
			if role, _ := roles.Get(ctx, user); role != "admin" {
				return "", denied
			}
			return "the report", nil
		}})
		pages := open(f, options{Name: "pages", Store: store, Load: func(ctx context.Context, user string) (string, error) {
			report, err := reports.Get(ctx, user)
			if errors.Is(err, denied) {
				return "no access", nil
			}
			return report, err
		}})
		wantGet(t, pages, "ann", "no access")
		db.set("ann", "admin")
		must(t, roles.Delete(t.Context(), "ann"))
		wantGet(t, pages, "ann", "the report")
	})
}

// A flight that took its lease before a mark, and loads after it, reads the row from before
// the commit. If the writer then dies, no record comes to void what was built on that.
func TestNothingIsKeptThatWasBuiltOnALoadQueuedBeforeAMark(t *testing.T) {
	f := newFleet(t)
	ctx, db, store := t.Context(), newDatabase("busy", "v", "k", "v1"), f.store()
	rows := open(f, options{Name: "rows", Store: store, Load: db.load, MaxLoads: 1})
	slot := db.pauseNext()
	var pageLoads atomic.Int32
	pages := open(f, options{Name: "pages", Store: store, Load: func(ctx context.Context, key string) (string, error) {
		if pageLoads.Add(1) == 1 {
			ctx = &onWait{Context: ctx, do: func() { close(slot.release) }}
		}
		return rows.Get(ctx, key)
	}})
	getLater(ctx, rows, "busy")
	receive(t, slot.reached)
	getLater(ctx, rows, "k")
	eventually(t, "the load to queue", func() bool { return rows.Stats().Loads.Queued == 1 })

	must(t, layered.Update(ctx, func(tx context.Context) error {
		must(t, rows.Delete(tx, "k"))
		wantGet(t, pages, "k", "v1")
		awaitFills(t, pages)
		if inspect(t, pages, "k").Stored.Valid {
			t.Error("Redis has a valid page that was built on a marked key")
		}
		return nil
	}))
}

// An onWait calls do when a read first waits on it, which is after the read has found its flight.
type onWait struct {
	context.Context
	do     func()
	waited atomic.Bool
}

func (w *onWait) Done() <-chan struct{} {
	if !w.waited.Swap(true) {
		w.do()
	}
	return w.Context.Done()
}
