// Package catalog asks a database what the text of a statement does not tell: which names are
// views, what each table's key is, and where a write leads on to other tables.
//
// Each dialect has a file of queries. Their rows are facts of five columns: the kind of fact, the
// schema, the table or function, and two more that depend on the kind. See [Catalog.add].
package catalog

import (
	"cmp"
	"context"
	"database/sql"
	_ "embed"
	"maps"
	"reflect"
	"slices"
	"strings"

	"example.com/layercache/contrib/gormcache/internal/sqltext"
)

var (
	//go:embed postgres.sql
	postgres string
	//go:embed mysql.sql
	mysql string
	//go:embed sqlite.sql
	sqlite string
	//go:embed other.sql
	other string

	queries = map[sqltext.Dialect]string{sqltext.Postgres: postgres, sqltext.MySQL: mysql, sqltext.SQLite: sqlite, sqltext.Other: other}
)

// A Catalog describes a database. Names are in lower case. As in tags, they are without
// their schema, so a table is described by what holds for all tables of its name.
type Catalog struct {
	tables  map[string]*Table
	schemas map[string]bool

	// Functions are the database's own functions that may read tables, and whether each may also write.
	Functions map[string]bool
}

// A Table is a table or a view.
type Table struct {
	Key      []Column // nil if rows cannot be told apart by comparing values
	Cascades []Cascade

	View    bool // reading or writing it reads or writes other tables
	Policy  bool // reading it may read other tables
	Trigger bool // writing it may write other tables
	Unique  bool // it has a unique key besides the primary one
	Unruly  bool // a write may delete rows that it does not name, or outlast a rollback
}

// A Column is part of a primary key. It holds integers, or else strings or UUIDs.
type Column struct {
	Name    string
	Integer bool
}

// A Cascade is a foreign key that changes Child when Column is updated, or when a row is deleted if Column is empty.
type Cascade struct{ Child, Column string }

// A Querier is a connection or a pool.
type Querier interface {
	QueryContext(ctx context.Context, query string, args ...any) (*sql.Rows, error)
}

// A fact is one row of a dialect's queries.
type fact struct{ kind, schema, name, column, detail string }

// Read describes the database. A dialect without queries of its own is asked through
// information_schema, and has no known tables if that fails.
func Read(ctx context.Context, dialect sqltext.Dialect, db Querier) (*Catalog, error) {
	var facts []fact
	for query := range strings.SplitSeq(strings.TrimSuffix(strings.TrimSpace(queries[dialect]), ";"), ";") {
		more, err := ask(ctx, db, query)
		if err != nil && (dialect != sqltext.Other || ctx.Err() != nil) {
			return nil, err
		}
		facts = append(facts, more...)
	}
	slices.SortFunc(facts, func(a, b fact) int { return cmp.Or(cmp.Compare(a.column, b.column), cmp.Compare(a.detail, b.detail)) })

	c := &Catalog{tables: map[string]*Table{}, schemas: map[string]bool{}, Functions: map[string]bool{}}
	keys := map[[2]string][]Column{} // by schema and table
	for _, f := range facts {
		c.add(f, keys)
	}
	c.agreeOn(keys)
	return c, nil
}

func ask(ctx context.Context, db Querier, query string) (facts []fact, err error) {
	rows, err := db.QueryContext(ctx, query)
	if err != nil {
		return nil, err
	}
	defer rows.Close()
	for rows.Next() {
		var f fact
		if err := rows.Scan(&f.kind, &f.schema, &f.name, &f.column, &f.detail); err != nil {
			return nil, err
		}
		lower := strings.ToLower
		facts = append(facts, fact{f.kind, lower(f.schema), lower(f.name), lower(f.column), lower(f.detail)})
	}
	return facts, rows.Err()
}

func (c *Catalog) add(f fact, keys map[[2]string][]Column) {
	if f.kind == "function" { // detail is "writes" or "reads"
		c.Functions[f.name] = c.Functions[f.name] || f.detail == "writes"
		return
	}
	t := cmp.Or(c.tables[f.name], &Table{})
	c.tables[f.name], c.schemas[f.schema] = t, true
	id := [2]string{f.schema, f.name}
	switch f.kind {
	case "table":
		keys[id] = append(keys[id], nil...)
	case "key": // detail is "integer", "text", or empty for a type whose values are not compared
		if f.detail == "" {
			f.column = ""
		}
		keys[id] = append(keys[id], Column{f.column, f.detail == "integer"})
	case "cascade": // detail is the child table
		t.Cascades = append(t.Cascades, Cascade{Child: f.detail, Column: f.column})
	case "view":
		t.View = true
	case "policy":
		t.Policy = true
	case "trigger":
		t.Trigger = true
	case "unique":
		t.Unique = true
	case "unruly":
		t.Unruly = true
	}
}

// agreeOn gives each table its key, if that is usable and the same in all schemas.
func (c *Catalog) agreeOn(keys map[[2]string][]Column) {
	for id, key := range keys {
		c.tables[id[1]].Key = key
	}
	for id, key := range keys {
		t := c.tables[id[1]]
		if t.Unruly || !slices.Equal(t.Key, key) || slices.Contains(key, Column{}) {
			t.Key = nil
		}
	}
}

// Table returns the table or view that a statement means, or nil if it is unknown.
func (c *Catalog) Table(t sqltext.Table) *Table {
	if t.Schema != "" && t.Schema != sqltext.Defined && !c.schemas[t.Schema] {
		return nil
	}
	return c.tables[t.Name]
}

// Outdates reports whether c contradicts what older said. A table that has come or gone does not.
func (c *Catalog) Outdates(older *Catalog) bool {
	for name, was := range older.tables {
		if is := c.tables[name]; is != nil && !reflect.DeepEqual(is, was) {
			return true
		}
	}
	return !maps.Equal(c.Functions, older.Functions)
}
