// The promises, end to end, through the public API and a real Redis. Package
// faulttest holds them to the same while Redis and the network fail.
package layercache_test

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"math"
	"reflect"
	"runtime"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"example.com/layercache/layered"
)

var errDown = errors.New("the database is down")

func TestOneLoadAcrossInstances(t *testing.T) {
	f, db := newFleet(t), newDatabase("k", "v")
	load := db.pauseNext()
	var results []<-chan result
	var instances []*cache
	for range 8 {
		c := open(f, options{Load: db.load})
		instances = append(instances, c)
		for range 125 {
			results = append(results, getLater(t.Context(), c, "k"))
		}
	}
	for _, c := range instances {
		awaitCalls(t, c, 1)
	}
	close(load.release) // only a message can wake the waiters before the test's patience ends
	for _, r := range results {
		wantResult(t, r, "v")
	}
	db.wantReads(t, 1)
}

func TestOneLoadWithAnInstantLoader(t *testing.T) {
	eachMode(t, func(t *testing.T, f *fleet) {
		var loads atomic.Int64
		a, b := f.pair(options{Load: func(_ context.Context, key string) (string, error) {
			loads.Add(1)
			return key, nil
		}})
		const keys = 200
		var readers sync.WaitGroup
		for i := range 32 {
			readers.Go(func() {
				for key := range keys {
					if v, err := []*cache{a, b}[i%2].Get(t.Context(), strconv.Itoa(key)); err != nil || v != strconv.Itoa(key) {
						t.Errorf("Get = %q, %v", v, err)
					}
				}
			})
		}
		readers.Wait()
		if loads.Load() != keys {
			t.Fatalf("%d loads for %d keys", loads.Load(), keys)
		}
	})
}

func TestAbsenceIsRememberedAndErrorsAreNot(t *testing.T) {
	eachMode(t, func(t *testing.T, f *fleet) {
		db := newDatabase("k", "v")
		a, b := f.pair(options{NotFound: sql.ErrNoRows, Load: db.load})
		db.fail(fmt.Errorf("scanning: %w", sql.ErrNoRows))
		for _, c := range []*cache{a, a, b} { // the loader, L1, L2
			_, err := c.Get(t.Context(), "nothing")
			wantIs(t, err, layered.ErrNotFound)
			wantIs(t, err, sql.ErrNoRows)
		}
		db.wantReads(t, 1)

		db.fail(errDown)
		_, err := a.Get(t.Context(), "k")
		wantIs(t, err, errDown)
		db.fail(nil)
		wantGet(t, a, "k", "v")
	})
}

// writes are the ways to invalidate "k" after its row has become "v2".
var writes = map[string]func(context.Context, *cache) error{
	"Delete":         func(ctx context.Context, c *cache) error { return c.Delete(ctx, "k") },
	"Set":            func(ctx context.Context, c *cache) error { return c.Set(ctx, "k", "v2") },
	"InvalidateTags": func(ctx context.Context, c *cache) error { return c.InvalidateTags(ctx, "tag:k") },
	"Clear":          func(ctx context.Context, c *cache) error { return c.Clear(ctx) },
}

func eachWrite(t *testing.T, test func(t *testing.T, f *fleet, write func(context.Context, *cache) error)) {
	t.Parallel()
	for name, write := range writes {
		t.Run(name, func(t *testing.T) { eachMode(t, func(t *testing.T, f *fleet) { test(t, f, write) }) })
	}
}

func TestInvalidationReachesEveryRead(t *testing.T) {
	eachWrite(t, func(t *testing.T, f *fleet, write func(context.Context, *cache) error) {
		db := newDatabase("k", "v1")
		opts := options{Load: db.load, Tags: tagByKey, StaleWhileRevalidate: time.Hour, StaleIfError: time.Hour}
		a, b := f.pair(opts)
		wantGet(t, a, "k", "v1")
		wantGet(t, b, "k", "v1")

		db.set("k", "v2")
		db.fail(errDown)
		cancelled, cancel := context.WithCancel(t.Context())
		cancel()
		must(t, write(cancelled, a))
		for _, c := range []*cache{a, open(f, opts)} {
			present, _, _ := c.GetIfPresent(t.Context(), "k")
			many, _ := c.GetMany(t.Context(), []string{"k"})
			one, _ := c.Get(t.Context(), "k")
			if present == "v1" || many["k"] == "v1" || one == "v1" {
				t.Fatalf("GetIfPresent, GetMany, Get = %q, %q, %q", present, many["k"], one)
			}
		}
		db.fail(nil)
		wantGet(t, a, "k", "v2")
		converges(t, b, "k", "v2")
	})
}

func TestOvertakenLoadIsNotKept(t *testing.T) {
	eachWrite(t, func(t *testing.T, f *fleet, write func(context.Context, *cache) error) {
		db := newDatabase("k", "v1")
		opts := options{Load: db.load, Tags: tagByKey}
		a, b := f.pair(opts)
		load := db.pauseNext()
		early := getLater(t.Context(), a, "k")
		receive(t, load.reached)

		db.set("k", "v2")
		must(t, write(t.Context(), b))
		late := getLater(t.Context(), b, "k")
		close(load.release)
		wantResult(t, early, "v1")
		wantResult(t, late, "v2")
		wantGet(t, b, "k", "v2")
		wantGet(t, open(f, opts), "k", "v2")
		converges(t, a, "k", "v2")
	})
}

// With nobody else loading, only the fence keeps the old value out of Redis.
func TestFenceRefusesALateFill(t *testing.T) {
	f, db := newFleet(t), newDatabase("k", "v1")
	a, b := f.pair(options{Load: db.load})
	load := db.pauseNext()
	early := getLater(t.Context(), a, "k")
	receive(t, load.reached)
	db.set("k", "v2")
	must(t, b.Delete(t.Context(), "k"))
	close(load.release)
	wantResult(t, early, "v1")
	wantGet(t, b, "k", "v2")
	awaitFills(t, a)
	if got := a.Stats().Loads.Fenced; got != 1 {
		t.Fatalf("Fenced = %d", got)
	}
}

func TestLaterReadersDoNotWaitForAnOvertakenLoad(t *testing.T) {
	eachWrite(t, func(t *testing.T, f *fleet, write func(context.Context, *cache) error) {
		db := newDatabase("k", "v1")
		c := open(f, options{Load: db.load, Tags: tagByKey})
		wantGet(t, c, "k", "v1")
		load := db.pauseNext()
		refreshed := make(chan error, 1)
		go func() { refreshed <- c.Refresh(t.Context(), "k") }()
		receive(t, load.reached)

		db.set("k", "v2")
		must(t, write(t.Context(), c))
		wantGet(t, c, "k", "v2")
		close(load.release)
		must(t, receive(t, refreshed))
		wantGet(t, c, "k", "v2")
	})
}

func TestSetOutlivesALoadThatFoundNothing(t *testing.T) {
	eachMode(t, func(t *testing.T, f *fleet) {
		db := newDatabase()
		a, b := f.pair(options{Load: db.load})
		load := db.pauseNext()
		early := getLater(t.Context(), a, "k")
		receive(t, load.reached)
		must(t, b.Set(t.Context(), "k", "set"))
		close(load.release)
		wantIs(t, receive(t, early).err, layered.ErrNotFound)
		wantGet(t, b, "k", "set")
		converges(t, a, "k", "set")
		db.wantReads(t, 1)
	})
}

func TestLastWriteWins(t *testing.T) {
	eachMode(t, func(t *testing.T, f *fleet) {
		c := open(f, options{})
		for i := range 300 {
			must(t, c.Set(t.Context(), "k", strconv.Itoa(i)))
			if i%2 == 1 {
				must(t, c.Delete(t.Context(), "k"))
			}
			if v, ok, err := c.GetIfPresent(t.Context(), "k"); err != nil || ok != (i%2 == 0) || ok && v != strconv.Itoa(i) {
				t.Fatalf("round %d: GetIfPresent = %q, %v, %v", i, v, ok, err)
			}
		}
	})
}

func TestInvalidationSparesOtherEntries(t *testing.T) {
	eachMode(t, func(t *testing.T, f *fleet) {
		db, store := newDatabase("k", "v", "other", "v"), f.store()
		c := open(f, options{Store: store, Load: db.load, Tags: tagByKey})
		neighbour := open(f, options{Store: store, Name: "test:k", Load: db.load})
		wantGet(t, c, "other", "v")
		wantGet(t, neighbour, "k", "v")
		must(t, errors.Join(c.Delete(t.Context(), "k", "k:k"), c.InvalidateTags(t.Context(), "tag:k")))
		wantGet(t, c, "other", "v")
		must(t, c.Clear(t.Context()))
		wantGet(t, neighbour, "k", "v")
		db.wantReads(t, 2)
	})
}

type shop struct {
	Name    string
	Opened  time.Time
	Big     uint64
	Nil     []string
	Empty   []string
	Hours   map[string][]int
	Manager *string
}

func TestOneValueFromEveryTier(t *testing.T) {
	f := newFleet(t)
	fresh := func() shop {
		return shop{
			Name: "caf\xe9", Opened: time.Date(2020, 1, 2, 3, 4, 5, 6, time.UTC), Big: math.MaxUint64,
			Empty: []string{}, Hours: map[string][]int{"mon": {9, 17}}, Manager: new("Ann"),
		}
	}
	spoil := func(s shop) { s.Hours["mon"][0], s.Hours["tue"], *s.Manager = 0, nil, "" }
	opts := layered.Options[int, shop]{Load: func(context.Context, int) (shop, error) { return fresh(), nil }}
	a, b := open(f, opts), open(f, opts)
	given := fresh()
	must(t, a.Set(t.Context(), 2, given))
	spoil(given)
	for key := 1; key <= 2; key++ {
		for i, c := range []*layered.Cache[int, shop]{a, a, b, b} {
			got, err := c.Get(t.Context(), key)
			if err != nil || !reflect.DeepEqual(got, fresh()) {
				t.Fatalf("key %d, read %d: %+v, %v", key, i, got, err)
			}
			spoil(got)
		}
	}
}

func TestZeroValuesAreValues(t *testing.T) {
	f := newFleet(t)
	wantStored(f, "")
	wantStored(f, []byte(nil))
	wantStored(f, []byte{})
	wantStored(f, (*shop)(nil))
	wantStored(f, &shop{})
	wantStored(f, shop{})
	wantStored(f, 0)
	wantStored(f, struct{}{})
}

func wantStored[V any](f *fleet, value V) {
	opts := layered.Options[struct{}, V]{Name: fmt.Sprintf("%#v", value)}
	must(f.t, open(f, opts).Set(f.t.Context(), struct{}{}, value))
	if got, ok, err := open(f, opts).GetIfPresent(f.t.Context(), struct{}{}); err != nil || !ok || !reflect.DeepEqual(got, value) {
		f.t.Errorf("stored %#v, got %#v, %v, %v", value, got, ok, err)
	}
}

func TestCopyingToL1KeepsTheDeadline(t *testing.T) {
	f, db := newFleet(t), newDatabase("k", "v1")
	const ttl = time.Second
	a, b := f.pair(options{Load: db.load, TTL: ttl, Jitter: -1})
	wantGet(t, a, "k", "v1")
	expired := time.Now().Add(ttl)
	time.Sleep(ttl / 2)
	_, _, err := b.GetIfPresent(t.Context(), "k")
	must(t, err)
	db.set("k", "v2")
	time.Sleep(time.Until(expired) + 50*time.Millisecond)
	wantGet(t, b, "k", "v2")
}

func TestFirstCallerLeaves(t *testing.T) {
	eachMode(t, func(t *testing.T, f *fleet) {
		db := newDatabase("k", "v")
		a, b := f.pair(options{Load: db.load})
		load := db.pauseNext()
		ctx, cancel := context.WithCancel(t.Context())
		first := getLater(ctx, a, "k")
		receive(t, load.reached)
		second, third := getLater(t.Context(), a, "k"), getLater(t.Context(), b, "k")
		cancel()
		wantIs(t, receive(t, first).err, context.Canceled)
		close(load.release)
		wantResult(t, second, "v")
		wantResult(t, third, "v")
		db.wantReads(t, 1)
	})
}

func TestLoaderSeesOnlyWhatLoadContextPasses(t *testing.T) {
	type user struct{}
	f := &fleet{t: t}
	load := func(ctx context.Context, _ string) (string, error) { return fmt.Sprint(ctx.Value(user{})), nil }
	ctx := context.WithValue(t.Context(), user{}, "ann")
	wantResult(t, getLater(ctx, open(f, options{Load: load}), "k"), "<nil>")
	wantResult(t, getLater(ctx, open(f, options{Load: load, LoadContext: context.WithoutCancel}), "k"), "ann")
}

type pickyCodec struct{ layered.Codec[string] }

func (c pickyCodec) Marshal(value string) ([]byte, error) {
	if value == "unencodable" {
		return nil, errors.New("cannot encode")
	}
	return c.Codec.Marshal(value)
}

func TestEveryEndOfALoadFreesTheLease(t *testing.T) {
	t.Parallel()
	for want, end := range map[string]func() (string, error){
		"database is down":  func() (string, error) { return "", errDown },
		"layered_test.go":   func() (string, error) { panic("the stack names this file") },
		"exited":            func() (string, error) { runtime.Goexit(); return "", nil },
		"cannot encode":     func() (string, error) { return "unencodable", nil },
		"value: unstorable": func() (string, error) { return "unstorable", nil },
	} {
		t.Run(want, func(t *testing.T) {
			f, started, release := newFleet(t), make(chan struct{}), make(chan struct{})
			opts := options{
				Codec:   pickyCodec{layered.JSON[string]()},
				TTLFunc: func(_, v string) time.Duration { return map[string]time.Duration{"v": time.Hour}[v] },
				Load: func(context.Context, string) (string, error) {
					close(started)
					<-release
					return end()
				},
			}
			holder := getLater(t.Context(), open(f, opts), "k")
			receive(t, started)
			opts.Load = newDatabase("k", "v").load
			other := open(f, opts)
			waiter := getLater(t.Context(), other, "k")
			awaitCalls(t, other, 1)
			close(release)
			if r := receive(t, holder); !strings.Contains(fmt.Sprintf("value: %s, error: %v", r.value, r.err), want) {
				t.Fatalf("Get = %q, %v", r.value, r.err)
			}
			wantResult(t, waiter, "v")
		})
	}
}

func TestSlowLoaderKeepsItsLease(t *testing.T) {
	f, db := newFleet(t), newDatabase("k", "v")
	f.opts.LeaseTTL = time.Second
	a, b := f.pair(options{Load: db.load})
	load := db.pauseNext()
	holder := getLater(t.Context(), a, "k")
	receive(t, load.reached)
	waiter := getLater(t.Context(), b, "k")
	time.Sleep(f.opts.LeaseTTL * 3 / 2)
	close(load.release)
	wantResult(t, holder, "v")
	wantResult(t, waiter, "v")
	db.wantReads(t, 1)
}

func TestUnstorableResultsLoadSideBySide(t *testing.T) {
	f := newFleet(t)
	const waiters = 4
	var calls atomic.Int64
	first, together := make(chan struct{}), make(chan struct{})
	opts := options{
		TTLFunc: func(string, string) time.Duration { return 0 },
		Load: func(context.Context, string) (string, error) {
			switch calls.Add(1) {
			case 1:
				<-first
			case 1 + waiters:
				close(together)
			default:
				<-together
			}
			return "v", nil
		},
	}
	var results []<-chan result
	for range 1 + waiters {
		c := open(f, opts)
		results = append(results, getLater(t.Context(), c, "k"))
		awaitCalls(t, c, 1)
	}
	close(first)
	for _, r := range results {
		wantResult(t, r, "v")
	}
}

func TestCloseUnderTraffic(t *testing.T) {
	eachMode(t, func(t *testing.T, f *fleet) {
		c := open(f, options{Load: func(_ context.Context, key string) (string, error) { return key, nil }})
		var callers sync.WaitGroup
		for i := range 16 {
			callers.Go(func() {
				var err error
				for n := 0; err == nil; n++ {
					key := strconv.Itoa(n % 50)
					switch i % 4 {
					case 0:
						err = c.Set(t.Context(), key, key)
					case 1:
						err = c.Delete(t.Context(), key)
					case 2:
						_, err = c.GetMany(t.Context(), []string{key, "x"})
					default:
						_, err = c.Get(t.Context(), key)
					}
				}
				if !errors.Is(err, layered.ErrClosed) {
					t.Error(err)
				}
			})
		}
		eventually(t, "traffic", func() bool { return c.Stats().Reads.Total() > 500 })
		must(t, c.Close())
		callers.Wait()
	})
}
