package httpcache_test

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"example.com/layercache/httpcache"
	"example.com/layercache/internal/redistest"
	"example.com/layercache/layered"
	"example.com/layercache/redisstore"
)

// A storefront is an instance whose page "/42" shows product "42", with no Cache-Tag.
type storefront struct {
	*rig
	products *layered.Cache[string, int64]
}

// A catalog is a database in which every product has one price. At 0 there are none.
type catalog struct {
	price     atomic.Int64
	afterRead func(run int64) // if set, runs in the handler once it has its product
}

func (db *catalog) open(t *testing.T, pageStore, productStore layered.Store) storefront {
	products, err := layered.New(layered.Options[string, int64]{
		Name: "product", Store: productStore, TTL: time.Hour,
		Tags: func(id string, _ int64) []string { return []string{"product:" + id} },
		Load: func(context.Context, string) (int64, error) {
			if price := db.price.Load(); price != 0 {
				return price, nil
			}
			return 0, layered.ErrNotFound
		},
	})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { products.Close() })
	return storefront{newRig(t, httpcache.Options{Store: pageStore}, func(w http.ResponseWriter, r *http.Request, run int64) {
		id, ctx := strings.TrimPrefix(r.URL.Path, "/"), r.Context()
		layered.AddTags(ctx, "page:"+id)
		if r.URL.Query().Has("untracked") {
			ctx = layered.Untracked(ctx)
		}
		add(w.Header(), public, "Vary: Accept-Language")
		price, err := products.Get(ctx, id)
		if db.afterRead != nil {
			db.afterRead(run)
		}
		if errors.Is(err, layered.ErrNotFound) {
			w.WriteHeader(http.StatusNotFound)
		}
		fmt.Fprint(w, price)
	}), products}
}

func (s storefront) page(target string, lines ...string) reply {
	return s.do(http.MethodGet, target, lines...)
}

// eachLayout runs a test on two instances, which without any store are the same one.
func eachLayout(t *testing.T, test func(t *testing.T, db *catalog, a, b storefront)) {
	for _, layout := range []string{"one store", "pages without a store", "no store"} {
		t.Run(layout, func(t *testing.T) {
			db := new(catalog)
			db.price.Store(1)
			if layout == "no store" {
				only := db.open(t, nil, nil)
				test(t, db, only, only)
				return
			}
			server := redistest.Start(t)
			start := func() storefront {
				store, err := redisstore.New(server.Client(t), redisstore.Options{CallTimeout: 10 * time.Second, MaxLag: 20 * time.Second})
				if err != nil {
					t.Fatal(err)
				}
				t.Cleanup(func() { store.Close() })
				if layout == "one store" {
					return db.open(t, store, store)
				}
				return db.open(t, nil, store)
			}
			test(t, db, start(), start())
		})
	}
}

// change sets the price, and tells the cache of it.
func (db *catalog) change(t *testing.T, price int64, tell func() error) {
	t.Helper()
	db.price.Store(price)
	if err := tell(); err != nil {
		t.Fatal(err)
	}
}

func TestPageGoesWithTheEntriesThatItRead(t *testing.T) {
	eachLayout(t, func(t *testing.T, db *catalog, a, b storefront) {
		ctx, languages := t.Context(), []string{"Accept-Language: en", "Accept-Language: nb"}
		shows := func(price int64) {
			t.Helper()
			for _, language := range languages {
				want := fmt.Sprint(price)
				a.page("/42", language).is(200, want)
				redistest.Await(t, "the other instance's page", func() bool { return b.page("/42", language).body == want })
			}
		}
		shows(1)
		a.page("/43").is(200, "1")
		a.page("/42?untracked").is(200, "1")
		for i, write := range []func() error{
			func() error { return a.products.Delete(ctx, "42") },
			func() error { return a.products.Set(ctx, "42", db.price.Load()) },
			func() error { return a.products.Refresh(ctx, "42") },
			func() error { return a.products.InvalidateTags(ctx, "product:42") },
			func() error {
				return layered.Update(ctx, func(ctx context.Context) error { return a.products.Delete(ctx, "42") })
			},
		} {
			db.change(t, int64(i+2), write)
			shows(db.price.Load())
			runs := a.runs.Load()
			a.page("/42", languages[0])
			a.page("/43").is(200, "1")
			a.page("/42?untracked").is(200, "1")
			a.ran(runs)
		}
		db.change(t, 9, func() error { return a.products.Clear(ctx) })
		shows(9)
	})
}

func TestNotFoundPageGoesWhenItsRowIsInserted(t *testing.T) {
	eachLayout(t, func(t *testing.T, db *catalog, a, _ storefront) {
		db.price.Store(0)
		a.page("/42").is(404, "0")
		a.page("/42").is(404, "0")
		a.ran(1)
		db.change(t, 2, func() error { return a.products.Delete(t.Context(), "42") })
		a.page("/42").is(200, "2")
	})
}

func TestHandlerCanAddTags(t *testing.T) {
	eachLayout(t, func(t *testing.T, _ *catalog, a, _ storefront) {
		for i, tag := range []string{"page:43", "page:42"} {
			a.page("/42").is(200, "1")
			if err := a.InvalidateTags(t.Context(), tag); err != nil {
				t.Fatal(err)
			}
			a.page("/42").is(200, "1")
			a.ran(int64(i + 1))
		}
	})
}

func TestPageOvertakenByAWriteIsNotKept(t *testing.T) {
	eachLayout(t, func(t *testing.T, db *catalog, a, _ storefront) {
		db.afterRead = func(run int64) {
			if run == 1 {
				db.price.Store(2)
				if err := a.products.Delete(t.Context(), "42"); err != nil {
					t.Error(err)
				}
			}
		}
		a.page("/42").is(200, "1")
		a.page("/42").is(200, "2")
	})
}

// The fragment is not stored, so its load ends with its header, before it reads the product.
func TestPageGoesWithWhatItsFragmentsRead(t *testing.T) {
	for _, line := range []string{public, "Cache-Control: no-store"} {
		db := new(catalog)
		db.price.Store(1)
		products := db.open(t, nil, nil).products
		fragments := newRig(t, httpcache.Options{Name: "fragments"}, func(w http.ResponseWriter, r *http.Request, _ int64) {
			add(w.Header(), line)
			w.WriteHeader(http.StatusOK)
			time.Sleep(10 * time.Millisecond)
			price, _ := products.Get(r.Context(), "42")
			fmt.Fprint(w, price)
		})
		pages := newRig(t, httpcache.Options{}, func(w http.ResponseWriter, r *http.Request, _ int64) {
			add(w.Header(), public)
			request, _ := http.NewRequestWithContext(r.Context(), http.MethodGet, "/fragment", nil)
			fragment := httptest.NewRecorder()
			fragments.ServeHTTP(fragment, request)
			fmt.Fprint(w, fragment.Body)
		})
		pages.get().is(200, "1")
		pages.get().is(200, "1")
		pages.ran(1)
		db.change(t, 2, func() error { return products.Delete(t.Context(), "42") })
		pages.get().is(200, "2")
	}
}
