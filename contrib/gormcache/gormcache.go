// Package gormcache is a GORM plugin that keeps caches right with no invalidation code.
//
//	err := db.Use(gormcache.New(group))
//
// A query that is run with a loader's context tags the loader's result with the rows or tables
// that it read. A write invalidates what it touches as [layered.Update] does: it is marked in
// the store before it commits, and rolls back if the store cannot be told.
//
// The plugin goes by the SQL that GORM sends and by the database's catalog, so Raw and Exec are
// treated as any other statement. Where it cannot tell which rows are meant it takes the table,
// and where it cannot tell the table it takes all. It does not see what is sent past GORM.
package gormcache

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"

	"gorm.io/gorm"
	"gorm.io/gorm/clause"
	"gorm.io/gorm/logger"

	"example.com/layercache/contrib/gormcache/internal/sqltext"
	"example.com/layercache/layered"
)

// An Option changes what the plugin assumes or does.
type Option func(*options)

type options struct {
	views, affects map[string][]sqltext.Table
	storeOptional  bool
}

// View declares all tables that a view or a database function reads. Otherwise a query
// of it depends on any write. It also declares that a function writes nothing.
func View(name string, tables ...string) Option {
	return func(o *options) { declare(o.views, name, tables) }
}

// Affects declares all other tables that change when a table is written, through triggers, or when
// a database function is called. Name the table itself too if its trigger changes other rows of it.
// Name none if there are none, or if a follower invalidates them.
// Otherwise a write to a table with a trigger invalidates everything.
func Affects(name string, tables ...string) Option {
	return func(o *options) { declare(o.affects, name, tables) }
}

// CommitWithoutStore lets a write commit although the store cannot be told. This instance
// is right at once and keeps trying to tell the others, which is lost if the process dies.
func CommitWithoutStore() Option { return func(o *options) { o.storeOptional = true } }

func declare(declared map[string][]sqltext.Table, name string, tables []string) {
	name = tableNamed(name).Name
	declared[name] = append(declared[name], tablesNamed(tables)...)
}

func tableNamed(name string) sqltext.Table {
	name = name[strings.LastIndexByte(name, '.')+1:]
	return sqltext.Table{Name: strings.ToLower(strings.Trim(name, "\"`[]"))}
}

func tablesNamed(names []string) []sqltext.Table {
	tables := make([]sqltext.Table, len(names))
	for i, name := range names {
		tables[i] = tableNamed(name)
	}
	return tables
}

// Reads names the tables that one statement reads in ways that the plugin cannot follow,
// such as through a function. It also says that its functions write nothing. Give it to Clauses.
func Reads(tables ...string) clause.Expression { return named{readsClause, tablesNamed(tables)} }

// Writes names the tables that one statement writes in ways that the plugin cannot follow,
// such as through a procedure. Give it to Clauses.
func Writes(tables ...string) clause.Expression { return named{writesClause, tablesNamed(tables)} }

// GORM builds no clauses of these names. Unlike its settings, clauses do not pass to preloads or associations.
const readsClause, writesClause = "gormcache:reads", "gormcache:writes"

type named struct {
	clause string
	tables []sqltext.Table
}

func (named) Build(clause.Builder) {}

func (n named) ModifyStatement(stmt *gorm.Statement) {
	earlier, _ := namedIn(stmt, n.clause)
	n.tables = append(earlier[:len(earlier):len(earlier)], n.tables...)
	stmt.Clauses[n.clause] = clause.Clause{Expression: n}
}

func namedIn(stmt *gorm.Statement, name string) ([]sqltext.Table, bool) {
	n, ok := stmt.Clauses[name].Expression.(named)
	return n.tables, ok
}

// New returns a plugin that invalidates the caches of group, and all others on its store.
// Give it to Use right after gorm.Open. It may be used with several databases.
func New(group *layered.Group, opts ...Option) gorm.Plugin {
	p := &plugin{group: group, options: options{views: map[string][]sqltext.Table{}, affects: map[string][]sqltext.Table{}}}
	for _, opt := range opts {
		opt(&p.options)
	}
	return p
}

type plugin struct {
	options
	group *layered.Group
}

// A database is the plugin as it is attached to one gorm.DB.
type database struct {
	*plugin
	base    gorm.ConnPool // the pool as GORM opened it
	logger  logger.Interface
	texts   sqltext.Memo
	schema  schemaState
	adopted sync.Map // from a weak.Pointer[sql.Tx] to its *transaction
}

var dialects = map[string]sqltext.Dialect{"postgres": sqltext.Postgres, "mysql": sqltext.MySQL, "sqlite": sqltext.SQLite}

func (*plugin) Name() string { return "gormcache" }

// Initialize puts the plugin around the callbacks that send SQL, and around the pool, to see commits.
func (p *plugin) Initialize(db *gorm.DB) error {
	if p.group == nil {
		return errors.New("gormcache: New needs a group")
	}
	d := &database{plugin: p, base: db.ConnPool, logger: db.Logger}
	if prepared, ok := d.base.(*gorm.PreparedStmtDB); ok {
		d.base = prepared.ConnPool
	}
	d.texts.Dialect = dialects[db.Name()]
	if err := d.readFirstSchema(context.Background()); err != nil {
		return fmt.Errorf("gormcache: reading the database's catalog: %w", err)
	}

	c := db.Callback()
	for name, chain := range map[string]callbacks{
		"gorm:create": c.Create(), "gorm:update": c.Update(), "gorm:delete": c.Delete(),
		"gorm:query": c.Query(), "gorm:row": c.Row(), "gorm:raw": c.Raw(),
	} {
		send := chain.Get(name)
		if send == nil {
			return fmt.Errorf("gormcache: the callback %s has been removed, so its statements cannot be seen", name)
		}
		err := chain.Replace(name, d.watching(send, name == "gorm:row"))
		if begin := chain.Get(beginCallback); begin != nil && err == nil {
			err = chain.Replace(beginCallback, d.beginning(begin))
		}
		if err != nil {
			return fmt.Errorf("gormcache: %w", err)
		}
	}
	db.ConnPool, db.Statement.ConnPool = d.wrap(db.ConnPool), d.wrap(db.Statement.ConnPool)
	return nil
}

const beginCallback = "gorm:begin_transaction"

// callbacks are those of one kind of statement. GORM does not export their type.
type callbacks interface {
	Get(name string) func(*gorm.DB)
	Replace(name string, callback func(*gorm.DB)) error
}
