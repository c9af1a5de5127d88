// Package app is a small monolith that keeps its database behind layercache. Read
// this file first: it has the caches and the writes. repository.go is plain SQL,
// and api.go is the JSON API.
package app

import (
	"context"
	"database/sql"
	"errors"
	"time"

	"example.com/layercache/httpcache"
	"example.com/layercache/layered"
)

const (
	// TTL is how long most entries are fresh.
	TTL = 5 * time.Minute

	// SaleTTL is for shops on sale. It is short so that the demo can watch them expire.
	SaleTTL = time.Second

	// Jitter is wider than the default, because a sale's shops are all loaded together.
	Jitter = 0.5
)

// ShopTTL returns how long a shop is fresh.
func ShopTTL(_ int64, shop Shop) time.Duration {
	if shop.OnSale {
		return SaleTTL
	}
	return TTL
}

// An App is one instance of the shop.
type App struct {
	Group *layered.Group // of the caches below, which share its store, memory and loader slots

	Shops        *layered.Cache[int64, Shop]
	Tree         *layered.Cache[struct{}, []Category] // a single value needs no key
	Dictionaries *layered.Cache[string, []Term]
	Storefronts  *layered.Cache[int64, Storefront] // built from Shops and Tree
	Pages        *httpcache.Cache                  // whole responses of the catalog and storefront routes

	repo Repository
}

// New returns an instance that shares entries with all others on store.
func New(db DB, store layered.Store) (_ *App, err error) {
	repo := Repository{db}
	group, err := layered.NewGroup(layered.GroupOptions{Store: store})
	if err != nil {
		return nil, err
	}
	defer func() {
		if err != nil {
			err = errors.Join(err, group.Close())
		}
	}()
	a := &App{Group: group, repo: repo}

	a.Shops, err = layered.New(layered.Options[int64, Shop]{
		Name: "shop", Group: group, TTL: TTL,
		Load: repo.Shop, LoadMany: repo.Shops, NotFound: sql.ErrNoRows,

		TTLFunc: ShopTTL, Jitter: Jitter,
		// Readers never wait for a shop that has merely expired.
		StaleWhileRevalidate: time.Minute,
		// Anyone can make up ids, and remembering each absence would not stop them.
		Bloom: &layered.Bloom[int64]{Keys: repo.ShopIDs, Expected: 6000},
	})
	if err != nil {
		return nil, err
	}

	a.Tree, err = layered.New(layered.Options[struct{}, []Category]{
		Name: "category", Group: group, TTL: TTL,
		Load: func(ctx context.Context, _ struct{}) ([]Category, error) { return repo.Categories(ctx) },
	})
	if err != nil {
		return nil, err
	}

	a.Dictionaries, err = layered.New(layered.Options[string, []Term]{
		Name: "dictionary", Group: group, TTL: TTL,
		Load: repo.Dictionary, NotFound: sql.ErrNoRows,
	})
	if err != nil {
		return nil, err
	}

	a.Storefronts, err = layered.New(layered.Options[int64, Storefront]{
		Name: "storefront", Group: group, TTL: TTL,
		Load: a.buildStorefront, NotFound: sql.ErrNoRows,
	})
	if err != nil {
		return nil, err
	}

	a.Pages, err = httpcache.New(httpcache.Options{Name: "catalog", Group: group})
	if err != nil {
		return nil, err
	}
	return a, nil
}

// Close closes the caches. The store and the database stay open.
func (a *App) Close() error { return a.Group.Close() }

// Shop returns a shop, or an error that matches sql.ErrNoRows.
func (a *App) Shop(ctx context.Context, id int64) (Shop, error) {
	return a.Shops.Get(ctx, id)
}

// Categories returns the category tree, which is the caller's to edit.
func (a *App) Categories(ctx context.Context) ([]Category, error) {
	return a.Tree.Get(ctx, struct{}{})
}

// Dictionary returns the terms under code, or an error that matches sql.ErrNoRows.
func (a *App) Dictionary(ctx context.Context, code string) ([]Term, error) {
	return a.Dictionaries.Get(ctx, code)
}

// A Storefront is a shop with the name of its category.
type Storefront struct {
	Shop
	Category string `json:"category"`
}

// buildStorefront reads other caches with its loader's context, so a storefront
// is invalidated with its shop and with the tree. No write has to name it.
func (a *App) buildStorefront(ctx context.Context, id int64) (Storefront, error) {
	shop, err := a.Shop(ctx, id)
	if err != nil {
		return Storefront{}, err
	}
	tree, err := a.Categories(ctx)
	category, _ := findCategory(tree, shop.CategoryID)
	return Storefront{shop, category.Name}, err
}

// WarmShops loads shops ahead of their traffic, in one query.
func (a *App) WarmShops(ctx context.Context, ids ...int64) error {
	return a.Shops.Refresh(ctx, ids...)
}

// OpenShop adds a shop, and gives it an id.
func (a *App) OpenShop(ctx context.Context, shop Shop) (opened Shop, err error) {
	err = a.write(ctx, func(ctx context.Context, tx Tx) error {
		shop.ID = 0
		if opened, err = tx.SaveShop(ctx, shop); err != nil {
			return err
		}
		// A new shop is deleted too: that ends its absence and adds it to the Bloom filters.
		return a.invalidate(ctx, opened.ID, categoryTag(opened.CategoryID))
	})
	return opened, err
}

// EditShop applies edit to a shop's row. A shop that moves leaves one catalog and enters another.
func (a *App) EditShop(ctx context.Context, id int64, edit func(Shop) Shop) (edited Shop, err error) {
	err = a.write(ctx, func(ctx context.Context, tx Tx) error {
		old, err := tx.Shop(ctx, id)
		if err != nil {
			return err
		}
		if edited, err = tx.SaveShop(ctx, edit(old)); err != nil {
			return err
		}
		return a.invalidate(ctx, id, categoryTag(old.CategoryID), categoryTag(edited.CategoryID))
	})
	return edited, err
}

// RenameShop changes a shop's name.
func (a *App) RenameShop(ctx context.Context, id int64, name string) (Shop, error) {
	return a.EditShop(ctx, id, shopChange{Name: &name}.apply)
}

// write runs a transaction that invalidates before it commits, so if Redis cannot be
// told, the write rolls back. Update keeps readers from storing the old row until the commit.
func (a *App) write(ctx context.Context, write func(context.Context, Tx) error) error {
	return layered.Update(ctx, func(ctx context.Context) error {
		return a.repo.InTx(ctx, func(tx Tx) error { return write(ctx, tx) })
	})
}

// invalidate drops a shop, whatever was built from it, and the catalogs with these tags.
func (a *App) invalidate(ctx context.Context, id int64, tags ...string) error {
	if err := a.Shops.Delete(ctx, id); err != nil {
		return err
	}
	return a.Group.InvalidateTags(ctx, tags...)
}
