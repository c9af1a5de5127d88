package layercache_test

import (
	"context"
	"testing"
	"time"
)

func TestRefreshHasNoColdMoment(t *testing.T) {
	eachMode(t, func(t *testing.T, f *fleet) {
		db := newDatabase("k", "v1")
		a, b := f.pair(options{Load: db.load})
		must(t, a.Refresh(t.Context(), "k", "k", "none"))
		wantGet(t, b, "k", "v1")
		db.wantReads(t, 2)

		db.fail(errDown)
		wantIs(t, a.Refresh(t.Context(), "k"), errDown)
		db.fail(nil)
		db.set("k", "v2")
		load, refreshed := db.pauseNext(), make(chan error, 1)
		go func() { refreshed <- a.Refresh(t.Context(), "k") }()
		receive(t, load.reached)
		wantGet(t, a, "k", "v1")
		wantGet(t, b, "k", "v1")
		close(load.release)
		must(t, receive(t, refreshed))
		wantGet(t, a, "k", "v2")
		converges(t, b, "k", "v2")
		db.wantReads(t, 4)
	})
}

func TestOneInstanceRevalidatesForAll(t *testing.T) {
	f, db := newFleet(t), newDatabase("k", "v1")
	opts := options{Load: db.load, StaleWhileRevalidate: time.Hour, TTLFunc: func(_, value string) time.Duration {
		return map[string]time.Duration{"v1": time.Millisecond, "v2": time.Hour}[value]
	}}
	a, b := f.pair(opts)
	must(t, a.Set(t.Context(), "k", "v1"))
	time.Sleep(2 * time.Millisecond)
	opts.LocalBytes = -1
	withoutL1 := open(f, opts)

	db.set("k", "v2")
	load := db.pauseNext()
	request, end := context.WithCancel(t.Context())
	wantResult(t, getLater(request, withoutL1, "k"), "v1")
	end()
	receive(t, load.reached)
	wantGet(t, a, "k", "v1")
	wantGet(t, b, "k", "v1")
	wantGet(t, withoutL1, "k", "v1")
	close(load.release)
	for _, c := range []*cache{a, b, withoutL1} {
		converges(t, c, "k", "v2")
	}
	db.wantReads(t, 1)
}

func TestStaleIfErrorComesFromRedisToo(t *testing.T) {
	f, db := newFleet(t), newDatabase("k", "v1")
	a, b := f.pair(options{Load: db.load, TTL: time.Millisecond, StaleIfError: time.Hour})
	wantGet(t, a, "k", "v1")
	time.Sleep(2 * time.Millisecond)
	db.fail(errDown)
	wantGet(t, b, "k", "v1")
	if got := b.Stats().Reads.Stale; got != 1 {
		t.Fatalf("Stale = %d", got)
	}
}

func TestReaderWithoutAnL1EntryDoesNotWaitForARefresh(t *testing.T) {
	f, db := newFleet(t), newDatabase("k", "v1")
	a, b := f.pair(options{Load: db.load})
	wantGet(t, a, "k", "v1")
	load := db.pauseNext()
	defer close(load.release)
	go func() { _ = b.Refresh(t.Context(), "k") }()
	receive(t, load.reached)
	wantGet(t, b, "k", "v1")
}

func TestFailedRefreshFailsNoReader(t *testing.T) {
	f, db := newFleet(t), newDatabase("k", "v")
	c := open(f, options{Load: db.load})
	db.fail(errDown)
	load, refreshed := db.pauseNext(), make(chan error, 1)
	go func() { refreshed <- c.Refresh(t.Context(), "k") }()
	receive(t, load.reached)
	db.fail(nil)
	reader := getLater(t.Context(), c, "k")
	awaitCalls(t, c, 2)
	close(load.release)
	wantIs(t, receive(t, refreshed), errDown)
	wantResult(t, reader, "v")
}

func TestRefreshThatGetsNoLeaseStillWins(t *testing.T) {
	f, db := newFleet(t), newDatabase("k", "v1")
	slow, hasty := open(f, options{Load: db.load}), open(f, options{Load: db.load, LoadTimeout: time.Second})
	load := db.pauseNext()
	early := getLater(t.Context(), slow, "k")
	receive(t, load.reached)
	db.set("k", "v2")
	must(t, hasty.Refresh(t.Context(), "k"))
	close(load.release)
	wantResult(t, early, "v1")
	wantGet(t, hasty, "k", "v2")
}
