package layered_test

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"example.com/layercache/layered"
)

type User struct {
	ID    int64
	Email string
}

// userTable stands in for a table with a unique index on its email column.
type userTable map[int64]User

func (db userTable) User(_ context.Context, id int64) (User, error) {
	fmt.Println("query user", id)
	return db[id], nil
}

func (db userTable) IDOf(email string) (int64, error) {
	fmt.Println("query id of", email)
	for id, user := range db {
		if user.Email == email {
			return id, nil
		}
	}
	return 0, layered.ErrNotFound
}

// A user by id and by email, through a change of email.
func Example_secondKey() {
	ctx, db := context.Background(), userTable{1: {1, "old@example.com"}}
	users, err := layered.New(layered.Options[int64, User]{Name: "user", TTL: time.Hour, Load: db.User})
	check(err)
	defer users.Close()

	byEmail, err := layered.New(layered.Options[string, User]{
		Name: "user-by-email", TTL: time.Hour,
		Load: func(ctx context.Context, email string) (User, error) {
			layered.AddTags(ctx, "email:"+email) // tags an absence too
			id, err := db.IDOf(email)
			if err != nil {
				return User{}, err
			}
			return users.Get(ctx, id)
		},
	})
	check(err)
	defer byEmail.Close()

	look := func() {
		for _, email := range []string{"old@example.com", "new@example.com"} {
			user, err := byEmail.Get(ctx, email)
			fmt.Println(user.ID, errors.Is(err, layered.ErrNotFound))
		}
	}
	look()
	user := User{1, "new@example.com"}
	db[user.ID] = user
	err = errors.Join(users.Delete(ctx, user.ID), byEmail.InvalidateTags(ctx, "email:"+user.Email))
	check(err)
	look()
	// Output:
	// query id of old@example.com
	// query user 1
	// 1 false
	// query id of new@example.com
	// 0 true
	// query id of old@example.com
	// 0 true
	// query id of new@example.com
	// query user 1
	// 1 false
}

// IDsIn returns the ids of a city's shops, in order.
func (r *Repo) IDsIn(city string) ([]int64, error) {
	fmt.Println("query", city)
	ids := slices.Sorted(maps.Keys(r.shops))
	return slices.DeleteFunc(ids, func(id int64) bool { return r.shops[id].City != city }), nil
}

// A filtered list, and its count.
func Example_listAndCount() {
	ctx, repo := context.Background(), newRepo()
	lists, err := layered.New(layered.Options[string, []int64]{
		Name: "shops-in", TTL: time.Hour,
		Load: func(ctx context.Context, city string) ([]int64, error) {
			layered.AddTags(ctx, "city:"+city)
			return repo.IDsIn(city)
		},
	})
	check(err)
	defer lists.Close()

	counts, err := layered.New(layered.Options[string, int]{
		Name: "shop-count", TTL: time.Hour,
		Load: func(ctx context.Context, city string) (int, error) {
			ids, err := lists.Get(ctx, city)
			return len(ids), err
		},
	})
	check(err)
	defer counts.Close()

	fmt.Println(counts.Get(ctx, "Oslo"))
	fmt.Println(counts.Get(ctx, "Lima"))
	shop := Shop{Name: "Kiosk", City: "Oslo"}
	_, err = repo.Insert(shop)
	check(err)
	check(lists.InvalidateTags(ctx, "city:"+shop.City))
	fmt.Println(counts.Get(ctx, "Oslo"))
	fmt.Println(counts.Get(ctx, "Lima"))
	// Output:
	// query Oslo
	// 1 <nil>
	// query Lima
	// 1 <nil>
	// query Oslo
	// 2 <nil>
	// 1 <nil>
}

// Permissions built from roles, and revoked with them.
func Example_permissions() {
	ctx := context.Background()
	grants := map[string][]string{"viewer": {"read"}, "editor": {"write", "publish"}}
	rolesOf := func(int64) []string { return []string{"viewer", "editor"} }
	roles, err := layered.New(layered.Options[string, []string]{
		Name: "role", TTL: time.Hour,
		Load: func(_ context.Context, role string) ([]string, error) { return grants[role], nil },
	})
	check(err)
	defer roles.Close()

	permissions, err := layered.New(layered.Options[int64, []string]{
		Name: "permissions", TTL: time.Hour,
		Load: func(ctx context.Context, user int64) (all []string, err error) {
			granted, err := roles.GetMany(ctx, rolesOf(user))
			for _, some := range granted {
				all = append(all, some...)
			}
			slices.Sort(all)
			return all, err
		},
	})
	check(err)
	defer permissions.Close()

	fmt.Println(permissions.Get(ctx, 1))
	grants["editor"] = []string{"write"}
	check(roles.Delete(ctx, "editor")) // and every editor's permissions with it
	fmt.Println(permissions.Get(ctx, 1))
	// Output:
	// [publish read write] <nil>
	// [read write] <nil>
}

type Product struct {
	Name  string
	Stock int
}

// A product whose stock is an entry of its own, so that a sale reloads one column.
func Example_busyColumn() {
	ctx, inStock := context.Background(), 5
	details, err := layered.New(layered.Options[int64, Product]{
		Name: "product-details", TTL: time.Hour,
		Load: func(context.Context, int64) (Product, error) {
			fmt.Println("query details")
			return Product{Name: "Kettle"}, nil
		},
	})
	check(err)
	defer details.Close()
	stock, err := layered.New(layered.Options[int64, int]{
		Name: "stock", TTL: time.Hour,
		Load: func(context.Context, int64) (int, error) {
			fmt.Println("query stock")
			return inStock, nil
		},
	})
	check(err)
	defer stock.Close()

	products, err := layered.New(layered.Options[int64, Product]{
		Name: "product", TTL: time.Hour,
		Load: func(ctx context.Context, id int64) (Product, error) {
			product, err := details.Get(ctx, id)
			if err != nil {
				return product, err
			}
			product.Stock, err = stock.Get(ctx, id)
			return product, err
		},
	})
	check(err)
	defer products.Close()

	fmt.Println(products.Get(ctx, 42))
	inStock--
	check(stock.Delete(ctx, 42))
	fmt.Println(products.Get(ctx, 42))
	// Output:
	// query details
	// query stock
	// {Kettle 5} <nil>
	// query stock
	// {Kettle 4} <nil>
}

type txKey struct{}

// A transaction that reads its own writes through the cache.
func Example_ownWrites() {
	ctx, repo := context.Background(), newRepo()
	shops, err := layered.New(layered.Options[int64, Shop]{
		Name: "shop", TTL: time.Hour,
		Load: func(ctx context.Context, id int64) (Shop, error) {
			if tx, ok := ctx.Value(txKey{}).(*Repo); ok { // never in a load that fills the cache
				return tx.Shop(ctx, id)
			}
			return repo.Shop(ctx, id)
		},
	})
	check(err)
	defer shops.Close()
	check(errors.Join(shops.Refresh(ctx, 1), shops.Refresh(ctx, 2)))

	tx := newRepo() // its changes are its own until it commits
	err = layered.Update(ctx, func(ctx context.Context) error {
		ctx = context.WithValue(ctx, txKey{}, tx)
		tx.Rename(1, "Patisserie")
		if err := shops.Delete(ctx, 1); err != nil {
			return err
		}
		fmt.Println(shops.Get(ctx, 1)) // from the transaction
		fmt.Println(shops.Get(ctx, 2)) // from the cache
		return tx.CommitTo(repo)
	})
	check(err)
	// Output:
	// query 1
	// query 2
	// query 1
	// {1 Patisserie Oslo} <nil>
	// {2 Florist Lima} <nil>
}

func (r *Repo) Rename(id int64, name string) { r.shops[id] = Shop{id, name, r.shops[id].City} }

func (r *Repo) CommitTo(db *Repo) error {
	db.shops = r.shops
	return nil
}

type traceKey struct{}

func ExampleCarry() {
	traces, err := layered.New(layered.Options[int64, string]{
		Name: "trace", TTL: time.Hour,
		LoadContext: layered.Carry(traceKey{}),
		Load: func(ctx context.Context, _ int64) (string, error) {
			fmt.Println(ctx.Value(traceKey{}), ctx.Value(txKey{}))
			return "", nil
		},
	})
	check(err)
	defer traces.Close()

	ctx := context.WithValue(context.Background(), traceKey{}, "trace 7")
	_, err = traces.Get(context.WithValue(ctx, txKey{}, newRepo()), 1)
	check(err)
	// Output: trace 7 <nil>
}
