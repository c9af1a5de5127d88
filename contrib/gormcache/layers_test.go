package gormcache_test

import (
	"context"
	"database/sql"
	"errors"
	"testing"

	"gorm.io/gorm"
	"gorm.io/gorm/logger"
	"gorm.io/plugin/dbresolver"

	"example.com/layercache/contrib/gormcache"
)

// wantMarkedToTheEnd checks that a write in a transaction keeps its row out of the cache, and can be rolled back.
func wantMarkedToTheEnd(a *app, db *gorm.DB) {
	a.tb.Helper()
	a.reset()
	before := a.actual("post1")
	tx := db.Begin()
	must(a.tb, retitle(tx))
	equal(a.tb, "kept before the transaction has ended", a.isKept("post1"), false)
	must(a.tb, tx.Rollback().Error)
	equal(a.tb, "the row after a rollback", a.actual("post1"), before)
	awaitKept(a, "post1")
}

func TestDBResolver(t *testing.T) {
	for _, order := range []string{"before", "after"} {
		t.Run(order, func(t *testing.T) {
			a := newApp(t, sqliteServer, setup{})
			same := []gorm.Dialector{dialector(a.dialect, a.dsn)}
			resolver := dbresolver.Register(dbresolver.Config{Sources: same, Replicas: same}).SetMaxOpenConns(3)
			a.db = open(t, dialector(a.dialect, a.dsn), gorm.Config{Logger: logger.Discard})
			if plugin := gormcache.New(a.group); order == "before" {
				must(t, errors.Join(a.db.Use(resolver), a.db.Use(plugin)))
			} else {
				must(t, errors.Join(a.db.Use(plugin), a.db.Use(resolver)))
			}
			must(t, resolver.Call(func(conn gorm.ConnPool) error {
				pool, err := (&gorm.DB{Config: &gorm.Config{ConnPool: conn}}).DB()
				must(t, err)
				t.Cleanup(func() { _ = pool.Close() })
				equal(t, "the limit on connections", pool.Stats().MaxOpenConnections, 3)
				return nil
			}))
			for name, write := range eachWay {
				equal(t, name, a.drops(write, "list", "author1"), "list")
				awaitKept(a, "list")
			}
			wantMarkedToTheEnd(a, a.db.Clauses(dbresolver.Write))
		})
	}
}

// A countingLayer is what a plugin puts around a statement's pool or transaction in order to see its SQL.
type countingLayer struct {
	private
	statements *int
}

type private = gorm.ConnPool

func (l countingLayer) ExecContext(ctx context.Context, query string, args ...any) (sql.Result, error) {
	*l.statements++
	return l.private.ExecContext(ctx, query, args...)
}

// A posingLayer also stands in for GORM's own transaction, unless what it wraps has a type that it does not expect.
type posingLayer struct {
	gorm.ConnPool
	under gorm.ConnPool
}

func (l *posingLayer) BeginTx(ctx context.Context, opts *sql.TxOptions) (gorm.ConnPool, error) {
	if beginner, ok := l.under.(gorm.ConnPoolBeginner); ok {
		return beginner.BeginTx(ctx, opts)
	}
	return l, nil
}

func (*posingLayer) Commit() error   { return nil }
func (*posingLayer) Rollback() error { return nil }

func TestAnotherPluginWrapsEachStatement(t *testing.T) {
	for _, kind := range []string{"plain", "posing"} {
		t.Run(kind, func(t *testing.T) {
			a, statements := newApp(t, sqliteServer, setup{}), 0
			must(t, a.db.Callback().Update().Before("*").Register("layer", func(db *gorm.DB) {
				under := db.Statement.ConnPool
				if db.Statement.ConnPool = (countingLayer{under, &statements}); kind == "posing" {
					db.Statement.ConnPool = &posingLayer{db.Statement.ConnPool, under}
				}
			}))
			equal(t, "dropped", a.drops(retitle, "post1", "post2"), "post1")
			wantMarkedToTheEnd(a, a.db)
			equal(t, "statements that the other plugin saw", statements, 2)
		})
	}
}
