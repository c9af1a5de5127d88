package layered_test

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"iter"
	"log"
	"time"

	"example.com/layercache/layered"
)

type Shop struct {
	ID   int64
	Name string
	City string
}

// A Repo stands in for a database.
type Repo struct {
	shops map[int64]Shop
	err   error
}

func newRepo() *Repo {
	return &Repo{shops: map[int64]Shop{1: {1, "Bakery", "Oslo"}, 2: {2, "Florist", "Lima"}}}
}

func (r *Repo) Shop(_ context.Context, id int64) (Shop, error) {
	fmt.Println("query", id)
	shop, ok := r.shops[id]
	if r.err == nil && !ok {
		return shop, sql.ErrNoRows
	}
	return shop, r.err
}

func (r *Repo) Shops(_ context.Context, ids []int64) (map[int64]Shop, error) {
	fmt.Println("query", ids)
	found := map[int64]Shop{}
	for _, id := range ids {
		if shop, ok := r.shops[id]; ok {
			found[id] = shop
		}
	}
	return found, nil
}

func (r *Repo) IDs(context.Context) iter.Seq2[int64, error] {
	return func(yield func(int64, error) bool) {
		for id := range r.shops {
			if !yield(id, nil) {
				return
			}
		}
	}
}

// InTx runs f and commits if it returns nil.
func (r *Repo) InTx(f func(tx *Repo) error) error { return f(r) }

func (r *Repo) Insert(shop Shop) (int64, error) {
	shop.ID = int64(len(r.shops) + 1)
	r.shops[shop.ID] = shop
	return shop.ID, nil
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

// newShops returns a cache over repo, with any further options.
func newShops(repo *Repo, opts layered.Options[int64, Shop]) *layered.Cache[int64, Shop] {
	opts.Name, opts.Load, opts.NotFound = "shop", repo.Shop, sql.ErrNoRows
	if opts.TTL == 0 {
		opts.TTL = 30 * time.Minute
	}
	shops, err := layered.New(opts)
	check(err)
	return shops
}

func Example() {
	ctx, repo := context.Background(), newRepo()
	shops, err := layered.New(layered.Options[int64, Shop]{
		Name: "shop", TTL: 30 * time.Minute,
		Load: repo.Shop, NotFound: sql.ErrNoRows,
	})
	check(err)
	defer shops.Close()

	for range 2 {
		fmt.Println(shops.Get(ctx, 1))
		_, err = shops.Get(ctx, 404)
		fmt.Println(errors.Is(err, sql.ErrNoRows))
	}
	// Output:
	// query 1
	// {1 Bakery Oslo} <nil>
	// query 404
	// true
	// {1 Bakery Oslo} <nil>
	// true
}

func ExampleCache_GetOrLoad() {
	ctx, repo := context.Background(), newRepo()
	shops, err := layered.New(layered.Options[int64, Shop]{Name: "shop", TTL: time.Hour})
	check(err)
	defer shops.Close()

	shop, err := shops.GetOrLoad(ctx, 1, func(ctx context.Context, id int64) (Shop, error) {
		return repo.Shop(ctx, id)
	})
	fmt.Println(shop, err)
	// Output:
	// query 1
	// {1 Bakery Oslo} <nil>
}

func ExampleCache_GetMany() {
	ctx, repo := context.Background(), newRepo()
	shops := newShops(repo, layered.Options[int64, Shop]{LoadMany: repo.Shops})
	defer shops.Close()

	fmt.Println(shops.GetMany(ctx, []int64{1, 2, 2, 404}))
	// Output:
	// query [1 2 404]
	// map[1:{1 Bakery Oslo} 2:{2 Florist Lima}] <nil>
}

func ExampleCache_Refresh() {
	ctx := context.Background()
	shops := newShops(newRepo(), layered.Options[int64, Shop]{})
	defer shops.Close()

	check(shops.Refresh(ctx, 1))
	fmt.Println(shops.GetIfPresent(ctx, 1))
	// Output:
	// query 1
	// {1 Bakery Oslo} true <nil>
}

func ExampleCache_InvalidateTags() {
	ctx := context.Background()
	shops := newShops(newRepo(), layered.Options[int64, Shop]{
		Tags: func(_ int64, shop Shop) []string { return []string{"city:" + shop.City} },
	})
	defer shops.Close()

	for range 2 {
		for id := range int64(2) {
			_, err := shops.Get(ctx, id+1)
			check(err)
		}
		check(shops.InvalidateTags(ctx, "city:Oslo"))
	}
	// Output:
	// query 1
	// query 2
	// query 1
}

func ExampleCache_Clear() {
	ctx := context.Background()
	shops := newShops(newRepo(), layered.Options[int64, Shop]{})
	defer shops.Close()

	check(shops.Set(ctx, 7, Shop{Name: "Kiosk"}))
	check(shops.Clear(ctx))
	_, ok, err := shops.GetIfPresent(ctx, 7)
	fmt.Println(ok, err)
	// Output: false <nil>
}

func ExampleUpdate() {
	ctx, repo := context.Background(), newRepo()
	shops, search := newShops(repo, layered.Options[int64, Shop]{}), newShops(repo, layered.Options[int64, Shop]{})
	defer shops.Close()
	defer search.Close()
	_, _ = shops.Get(ctx, 3) // remembered as absent
	shop := Shop{Name: "Kiosk", City: "Oslo"}

	err := layered.Update(ctx, func(ctx context.Context) error {
		return repo.InTx(func(tx *Repo) error {
			id, err := tx.Insert(shop)
			if err != nil {
				return err
			}
			return errors.Join(shops.Delete(ctx, id), search.InvalidateTags(ctx, "city:"+shop.City))
		})
	})
	check(err)
	fmt.Println(shops.Get(ctx, 3))
	// Output:
	// query 3
	// query 3
	// {3 Kiosk Oslo} <nil>
}

func ExampleBypass() {
	ctx := context.Background()
	shops := newShops(newRepo(), layered.Options[int64, Shop]{})
	defer shops.Close()

	check(shops.Set(ctx, 1, Shop{Name: "cached"}))
	fmt.Println(shops.Get(layered.Bypass(ctx), 1))
	// Output:
	// query 1
	// {1 Bakery Oslo} <nil>
}

func ExampleBloom() {
	ctx, repo := context.Background(), newRepo()
	shops := newShops(repo, layered.Options[int64, Shop]{
		Bloom: &layered.Bloom[int64]{Keys: repo.IDs, Expected: 1_000_000},
	})
	defer shops.Close()
	for !shops.Stats().BloomReady {
		time.Sleep(time.Millisecond)
	}

	_, err := shops.Get(ctx, 404) // no query
	fmt.Println(errors.Is(err, layered.ErrNotFound))
	// Output: true
}

func ExampleOptions_ttlFunc() {
	ctx := context.Background()
	shops := newShops(newRepo(), layered.Options[int64, Shop]{
		TTLFunc: func(_ int64, shop Shop) time.Duration {
			if shop.City == "Lima" {
				return 0 // never stored
			}
			return time.Hour
		},
	})
	defer shops.Close()

	for _, id := range []int64{1, 1, 2, 2} {
		_, err := shops.Get(ctx, id)
		check(err)
	}
	// Output:
	// query 1
	// query 2
	// query 2
}

func ExampleOptions_staleIfError() {
	ctx, repo := context.Background(), newRepo()
	shops := newShops(repo, layered.Options[int64, Shop]{TTL: time.Millisecond, StaleIfError: time.Hour})
	defer shops.Close()

	check(shops.Refresh(ctx, 1))
	time.Sleep(time.Millisecond)
	repo.err = errors.New("the database is down")
	fmt.Println(shops.Get(ctx, 1))
	// Output:
	// query 1
	// query 1
	// {1 Bakery Oslo} <nil>
}

func ExampleOptions_staleWhileRevalidate() {
	ctx, slowQuery := context.Background(), make(chan string)
	news, err := layered.New(layered.Options[struct{}, string]{
		Name: "news", TTL: time.Millisecond, StaleWhileRevalidate: time.Hour,
		Load: func(context.Context, struct{}) (string, error) { return <-slowQuery, nil },
	})
	check(err)
	defer news.Close()

	check(news.Set(ctx, struct{}{}, "yesterday's"))
	time.Sleep(time.Millisecond)
	fmt.Println(news.Get(ctx, struct{}{})) // at once, while the query runs
	slowQuery <- "today's"
	// Output: yesterday's <nil>
}

// A key that is being read is reloaded shortly before it expires, with no option set.
func Example_earlyRefresh() {
	ctx, loads := context.Background(), make(chan int, 2)
	loads <- 1
	loads <- 2
	close(loads)
	counter, err := layered.New(layered.Options[struct{}, int]{
		Name: "counter", TTL: 200 * time.Millisecond,
		Load: func(context.Context, struct{}) (int, error) { return <-loads, nil },
	})
	check(err)
	defer counter.Close()

	n := 1
	for n == 1 && err == nil {
		n, err = counter.Get(ctx, struct{}{})
	}
	fmt.Println(n, err)
	// Output: 2 <nil>
}

func ExampleOptions_doubleDelete() {
	ctx, replica := context.Background(), newRepo()
	shops := newShops(replica, layered.Options[int64, Shop]{DoubleDelete: 20 * time.Millisecond})
	defer shops.Close()

	check(shops.Delete(ctx, 1))
	fmt.Println(shops.Get(ctx, 1)) // the replica lags
	replica.shops[1] = Shop{1, "Patisserie", "Oslo"}
	time.Sleep(20 * time.Millisecond)
	fmt.Println(shops.Get(ctx, 1))
	// Output:
	// query 1
	// {1 Bakery Oslo} <nil>
	// query 1
	// {1 Patisserie Oslo} <nil>
}
