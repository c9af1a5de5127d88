package layercache_test

import (
	"context"
	"sync"
	"testing"

	"example.com/layercache/layered"
)

// Every connection is held by a transaction, so a read that needed one would wait for ever.
func TestWarmReadsInsideUpdateNeedNoConnection(t *testing.T) {
	eachMode(t, func(t *testing.T, f *fleet) {
		const connections = 10
		pool := make(chan struct{}, connections)
		settings, warmer := f.pair(options{Load: func(ctx context.Context, _ string) (string, error) {
			select {
			case pool <- struct{}{}:
				<-pool
				return "v", nil
			case <-ctx.Done():
				return "", ctx.Err()
			}
		}})
		warm(t, "in L1", "v", settings)
		warm(t, "in L2", "v", warmer)

		ctx, cancel := context.WithTimeout(t.Context(), patience)
		defer cancel()
		var began, checkouts sync.WaitGroup
		began.Add(connections)
		for _, order := range numbered("order", connections) {
			checkouts.Go(func() {
				if err := layered.Update(ctx, func(ctx context.Context) error {
					pool <- struct{}{}
					defer func() { <-pool }()
					began.Done()
					began.Wait()
					if err := settings.Delete(ctx, order); err != nil {
						return err
					}
					if _, err := settings.Get(ctx, "in L1"); err != nil {
						return err
					}
					_, err := settings.GetMany(ctx, []string{"in L1", "in L2"})
					return err
				}); err != nil {
					t.Error(err)
				}
			})
		}
		checkouts.Wait()
		if loads := settings.Stats().Loads.OK; f.client != nil && loads != 1 || loads > 2 {
			t.Errorf("%d loads", loads)
		}
	})
}

type inTransaction struct{}

// loadUncommitted tells whether it ran with a transaction's context.
func loadUncommitted(ctx context.Context, _ string) (string, error) {
	if ctx.Value(inTransaction{}) != nil {
		return "uncommitted", nil
	}
	return "committed", nil
}

func TestUpdateReadsItsOwnWritesThroughDependents(t *testing.T) {
	eachChange(t, allChanges, func(t *testing.T, f *fleet, name string) {
		p := newBlueprint(f, newDatabase(), copyOf)
		p.inner.LoadMany, p.inner.Load = nil, loadUncommitted
		a := p.start()
		warm(t, "k", "committed", a.outer)
		warm(t, "other", "committed", a.outer)
		untouched := map[bool]string{false: "committed", true: "uncommitted"}[name == "Clear"]

		wantIs(t, layered.Update(t.Context(), func(ctx context.Context) error {
			ctx = context.WithValue(ctx, inTransaction{}, true)
			wantResult(t, getLater(ctx, a.outer, "k"), "committed")
			must(t, changes[name](ctx, a.inner, "k"))
			for _, c := range []*cache{a.outer, a.inner} {
				wantGet(t, c, "k", "committed") // another request
				wantResult(t, getLater(ctx, c, "k"), "uncommitted")
				wantResult(t, getLater(ctx, c, "other"), untouched)
				wantResult(t, getLater(layered.Bypass(ctx), c, "other"), "uncommitted")
				if found, err := c.GetMany(ctx, []string{"k", "other"}); found["k"] != "uncommitted" || found["other"] != untouched {
					t.Errorf("GetMany = %v, %v", found, err)
				}
				if value, ok, err := c.GetIfPresent(ctx, "k"); ok || err != nil {
					t.Errorf("GetIfPresent = %q, %v, %v", value, ok, err)
				}
			}
			return errDown // a rollback
		}), errDown)
		wantGet(t, a.outer, "k", "committed")
		wantGet(t, a.outer, "other", "committed")
	})
}

func TestMissInsideUpdateKeepsNothingAndJoinsNoLoad(t *testing.T) {
	eachMode(t, func(t *testing.T, f *fleet) {
		db := newDatabase("loading", "committed")
		c := open(f, options{Load: loadUncommitted})
		load, loaded := db.pauseNext(), make(chan error, 1)
		go func() {
			_, err := c.GetOrLoad(t.Context(), "loading", db.load) // perhaps waiting for the transaction's locks
			loaded <- err
		}()
		receive(t, load.reached)
		must(t, layered.Update(t.Context(), func(ctx context.Context) error {
			ctx = context.WithValue(ctx, inTransaction{}, true)
			wantResult(t, getLater(ctx, c, "loading"), "uncommitted")
			wantResult(t, getLater(ctx, c, "cold"), "uncommitted")
			wantCached(t, c, "cold", false)
			return nil
		}))
		close(load.release)
		must(t, receive(t, loaded))
		wantGet(t, c, "loading", "committed")
		wantGet(t, c, "cold", "committed")
	})
}

func TestDirectLoadReturnsTheLoadersOwnValue(t *testing.T) {
	eachMode(t, func(t *testing.T, f *fleet) {
		row := new(int)
		c := open(f, layered.Options[string, *int]{Load: func(context.Context, string) (*int, error) { return row, nil }})
		read := func(ctx context.Context) error {
			one, err := c.Get(ctx, "k")
			must(t, err)
			many, err := c.GetMany(ctx, []string{"k"})
			if one != row || many["k"] != row {
				t.Errorf("got %p and %p, want the loader's %p", one, many["k"], row)
			}
			return err
		}
		must(t, read(layered.Bypass(t.Context())))
		must(t, layered.Update(t.Context(), read))
	})
}
