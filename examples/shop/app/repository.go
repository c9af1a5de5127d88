package app

import (
	"context"
	"database/sql"
	_ "embed" // the schema
	"encoding/json"
	"errors"
	"fmt"
	"iter"
	"net/url"

	_ "modernc.org/sqlite" // the driver
)

// Schema creates the tables and fills them with sample rows.
//
//go:embed schema.sql
var Schema string

// OpenDB opens the SQLite database in the file at path.
func OpenDB(path string) (*sql.DB, error) {
	const options = "?_txlock=immediate&_pragma=busy_timeout(30000)&_pragma=journal_mode(wal)&_pragma=foreign_keys(on)"
	return sql.Open("sqlite", "file:"+url.PathEscape(path)+options)
}

// A Shop sells things of one category.
type Shop struct {
	ID         int64  `json:"id"`
	Name       string `json:"name"`
	CategoryID int64  `json:"category_id"`
	OnSale     bool   `json:"on_sale"`
}

// A Category is a node of the three-level category tree.
type Category struct {
	ID       int64      `json:"id"`
	Name     string     `json:"name"`
	Children []Category `json:"children,omitempty"`
}

// findCategory returns the category of tree that has this id.
func findCategory(tree []Category, id int64) (Category, bool) {
	for _, category := range tree {
		if category.ID == id {
			return category, true
		}
		if found, ok := findCategory(category.Children, id); ok {
			return found, true
		}
	}
	return Category{}, false
}

// ids returns the ids of c and of every category below it.
func (c Category) ids() []int64 {
	ids := []int64{c.ID}
	for _, child := range c.Children {
		ids = append(ids, child.ids()...)
	}
	return ids
}

// A Term is one choice in a dictionary, such as a way to pay.
type Term struct {
	Value string `json:"value"`
	Label string `json:"label"`
}

// DB is what the shop uses of a *sql.DB.
type DB interface {
	QueryContext(ctx context.Context, query string, args ...any) (*sql.Rows, error)
	BeginTx(ctx context.Context, opts *sql.TxOptions) (*sql.Tx, error)
}

// A Repository is the shop's SQL. It knows nothing of caches, and reports a
// missing row as sql.ErrNoRows.
type Repository struct{ DB DB }

const shopColumns = "id, name, category_id, on_sale"

func (s *Shop) fields() []any { return []any{&s.ID, &s.Name, &s.CategoryID, &s.OnSale} }

// Shop returns one shop.
func (r Repository) Shop(ctx context.Context, id int64) (Shop, error) {
	shops, err := query(ctx, r.DB, (*Shop).fields, "SELECT "+shopColumns+" FROM shop WHERE id = ?", id)
	if err != nil {
		return Shop{}, err
	}
	if len(shops) == 0 {
		return Shop{}, sql.ErrNoRows
	}
	return shops[0], nil
}

// Shops returns those of ids that exist.
func (r Repository) Shops(ctx context.Context, ids []int64) (map[int64]Shop, error) {
	list, err := json.Marshal(ids)
	if err != nil {
		return nil, err
	}
	shops, err := query(ctx, r.DB, (*Shop).fields,
		"SELECT "+shopColumns+" FROM shop WHERE id IN (SELECT value FROM json_each(?))", string(list))
	byID := make(map[int64]Shop, len(shops))
	for _, shop := range shops {
		byID[shop.ID] = shop
	}
	return byID, err
}

// ShopsIn returns the first shops of some categories.
func (r Repository) ShopsIn(ctx context.Context, categoryIDs []int64) ([]Shop, error) {
	list, err := json.Marshal(categoryIDs)
	if err != nil {
		return nil, err
	}
	return query(ctx, r.DB, (*Shop).fields,
		"SELECT "+shopColumns+" FROM shop WHERE category_id IN (SELECT value FROM json_each(?)) ORDER BY id LIMIT 20", string(list))
}

// ShopIDs yields the id of every shop.
func (r Repository) ShopIDs(ctx context.Context) iter.Seq2[int64, error] {
	return func(yield func(int64, error) bool) {
		ids, err := query(ctx, r.DB, func(id *int64) []any { return []any{id} }, "SELECT id FROM shop")
		if err != nil {
			yield(0, err)
			return
		}
		for _, id := range ids {
			if !yield(id, nil) {
				return
			}
		}
	}
}

// Categories returns the whole tree.
func (r Repository) Categories(ctx context.Context) ([]Category, error) {
	type row struct {
		Category
		parentID int64
	}
	rows, err := query(ctx, r.DB, func(c *row) []any { return []any{&c.ID, &c.parentID, &c.Name} },
		"SELECT id, coalesce(parent_id, 0), name FROM category ORDER BY id")
	var childrenOf func(int64) []Category
	childrenOf = func(id int64) (children []Category) {
		for _, c := range rows {
			if c.parentID == id {
				children = append(children, Category{c.ID, c.Name, childrenOf(c.ID)})
			}
		}
		return children
	}
	return childrenOf(0), err
}

// Dictionary returns the terms under one code.
func (r Repository) Dictionary(ctx context.Context, code string) ([]Term, error) {
	terms, err := query(ctx, r.DB, func(t *Term) []any { return []any{&t.Value, &t.Label} },
		"SELECT value, label FROM dictionary WHERE code = ? ORDER BY value", code)
	if err == nil && len(terms) == 0 {
		err = sql.ErrNoRows
	}
	return terms, err
}

// InTx runs write in a transaction, and commits unless it fails.
func (r Repository) InTx(ctx context.Context, write func(Tx) error) error {
	tx, err := r.DB.BeginTx(ctx, nil)
	if err != nil {
		return err
	}
	defer func() { _ = tx.Rollback() }() // does nothing after a commit
	if err := write(Tx{tx}); err != nil {
		return err
	}
	return tx.Commit()
}

// A Tx is an open transaction.
type Tx struct{ tx *sql.Tx }

// Shop returns one shop, as the transaction sees it.
func (t Tx) Shop(ctx context.Context, id int64) (shop Shop, err error) {
	err = t.tx.QueryRowContext(ctx, "SELECT "+shopColumns+" FROM shop WHERE id = ?", id).Scan(shop.fields()...)
	return shop, err
}

// ErrNoCategory means that a write named a category that does not exist.
var ErrNoCategory = errors.New("there is no category")

// SaveShop writes a shop's row. A shop with no id is given one.
func (t Tx) SaveShop(ctx context.Context, shop Shop) (saved Shop, err error) {
	err = t.tx.QueryRowContext(ctx,
		"REPLACE INTO shop ("+shopColumns+") SELECT nullif(?, 0), ?, id, ? FROM category WHERE id = ? RETURNING "+shopColumns,
		shop.ID, shop.Name, shop.OnSale, shop.CategoryID).Scan(saved.fields()...)
	if errors.Is(err, sql.ErrNoRows) {
		err = fmt.Errorf("%w %d", ErrNoCategory, shop.CategoryID)
	}
	return saved, err
}

// query scans each row into the fields of a new T.
func query[T any](ctx context.Context, db DB, fields func(*T) []any, text string, args ...any) ([]T, error) {
	rows, err := db.QueryContext(ctx, text, args...)
	if err != nil {
		return nil, err
	}
	defer rows.Close()
	all := []T{}
	for err == nil && rows.Next() {
		var row T
		err = rows.Scan(fields(&row)...)
		all = append(all, row)
	}
	return all, errors.Join(err, rows.Err())
}
