package faulttest

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"

	"example.com/layercache/layered"
)

// A view is built from two rows, and a page from two views. Their caches are
// never written: they must follow the rows by themselves.
const (
	rowsPerView = 2
	rowsPerPage = 2 * rowsPerView
)

// A rowSet is the value of a view or a page. It leaves out absent rows.
type rowSet = map[int]row

// span returns the n keys that are the parts of each id.
func span(n int, ids ...int) (keys []int) {
	for _, id := range ids {
		for i := range n {
			keys = append(keys, id*n+i)
		}
	}
	return keys
}

func union(sets map[int]rowSet) rowSet {
	all := rowSet{}
	for _, set := range sets {
		maps.Copy(all, set)
	}
	return all
}

// loadView reads its rows in any of the ways that a loader may.
func (a *actor) loadView(ctx context.Context, view int) (rows rowSet, _ error) {
	defer func(e event) { a.built(e, rows) }(a.begin("load of a view"))
	keys := span(rowsPerView, view)
	if rand.IntN(3) == 0 {
		return a.cache.GetMany(ctx, keys)
	}
	rows = rowSet{}
	for _, key := range keys {
		var r row
		var err error
		present := false
		if rand.IntN(3) == 0 {
			r, present, err = a.cache.GetIfPresent(ctx, key)
		}
		if !present && err == nil {
			r, err = a.cache.Get(ctx, key)
		}
		if err == nil {
			rows[key] = r
		} else if !errors.Is(err, layered.ErrNotFound) {
			return nil, err
		}
	}
	return rows, nil
}

func (a *actor) loadPages(ctx context.Context, ids []int) (map[int]rowSet, error) {
	e := a.begin(fmt.Sprint("load of ", len(ids), " pages"))
	views, err := a.views.GetMany(ctx, span(2, ids...))
	a.built(e, union(views))
	pages := map[int]rowSet{}
	for _, id := range ids {
		pages[id] = union(map[int]rowSet{0: views[2*id], 1: views[2*id+1]})
	}
	return pages, err
}

// built ends the loader of a view or of pages, and adds it to its rows' histories.
func (a *actor) built(e event, rows rowSet) {
	a.dawdle()
	e.ended = a.ledger.now()
	for key, r := range rows {
		account := a.ledger.lock(key)
		e.version = r.Version
		account.builds.add(e)
		account.mu.Unlock()
	}
}

func (a *actor) getView(rng *rand.Rand, e event) {
	view := pick(rng, anyKey) / rowsPerView
	a.readSet(e, span(rowsPerView, view), func() (rowSet, error) { return a.views.Get(a.ctx, view) })
}

func (a *actor) getPage(rng *rand.Rand, e event) { a.readPageOf(e, pick(rng, anyKey)) }

func (a *actor) readPageOf(e event, key int) {
	page := key / rowsPerPage
	a.readSet(e, span(rowsPerPage, page), func() (rowSet, error) { return a.pages.Get(a.ctx, page) })
}

func (a *actor) readPages(e event, ids []int) {
	a.readSet(e, span(rowsPerPage, ids...), func() (rowSet, error) {
		pages, err := a.pages.GetMany(a.ctx, ids)
		return union(pages), err
	})
}

func (a *actor) getPages(rng *rand.Rand, e event) {
	ids := pickSome(rng, 3, anyKey)
	for i := range ids {
		ids[i] /= rowsPerPage
	}
	a.readPages(e, slices.Compact(ids))
}

// buildOnOldCopy has another instance build a page just after this one has
// written a cold row of it, perhaps from a copy that it has yet to drop.
func (a *actor) buildOnOldCopy(rng *rand.Rand, e event) {
	key := pickCold(rng)
	builder := a.actors[rng.IntN(instances)].Load()
	builder.read(builder.begin("Get"), key, func() (row, error) { return builder.cache.Get(a.ctx, key) })
	a.rewrite(e, key)
	builder.readPageOf(builder.begin("page"), key)
	a.readPageOf(a.begin("page"), key)
}

// readOwnWrite reads, inside a transaction that has changed a row, that row and
// the page that is built on it.
func (a *actor) readOwnWrite(ctx context.Context, c change) {
	f := a.floors(c.key)
	f.p2 = max(f.p2, c.version)
	e := a.begin("Get inside Update")
	r, err := a.cache.Get(ctx, c.key)
	if ctx.Err() == nil {
		a.observe(e, c.key, f, r, err)
	}
	e = a.begin("page inside Update")
	page, err := a.pages.Get(ctx, c.key/rowsPerPage)
	if ctx.Err() == nil {
		a.observeIn(page, e, c.key, f, err)
	}
}
