package drill

import (
	"context"
	"database/sql"
	"math/rand/v2"
	"sync/atomic"
	"time"

	"example.com/layercache/examples/shop/app"
)

// SQLite answers in microseconds, so it is given a busy server's latency and
// connection limit.
const (
	queryTime   = 10 * time.Millisecond
	connections = 48
)

// The drills' shops have a category of their own. It is its own parent, so the
// category tree does not reach it and no catalog lists them.
const addCategory = "INSERT INTO category VALUES (-1, -1, 'Drills');"

// A database is the shop's, with a meter on it. It implements app.DB.
type database struct {
	*sql.DB
	queries atomic.Uint64
	trial   atomic.Pointer[trial] // the one that is running
}

func createDatabase(ctx context.Context, path string) (*database, error) {
	db, err := app.OpenDB(path)
	if err != nil {
		return nil, err
	}
	if _, err := db.ExecContext(ctx, app.Schema+addCategory); err != nil {
		db.Close()
		return nil, err
	}
	db.SetMaxOpenConns(connections)
	db.SetMaxIdleConns(connections)
	return &database{DB: db}, nil
}

// addShops adds n shops that nobody else knows of. Their ids are random, and negative
// so that the ids of users' new shops go on in order.
func (d *database) addShops(ctx context.Context, n int, onSale bool) ([]int64, error) {
	ids := sequence(-1<<40-rand.Int64N(1<<40), n)
	_, err := d.ExecContext(ctx, `
		WITH RECURSIVE n (id) AS (SELECT ? UNION ALL SELECT id + 1 FROM n WHERE id < ?)
		INSERT INTO shop SELECT id, 'Drill', -1, ? FROM n`, ids[0], ids[n-1], onSale)
	return ids, err
}

// removeShops removes all that addShops has added.
func (d *database) removeShops(ctx context.Context) error {
	_, err := d.ExecContext(ctx, "DELETE FROM shop WHERE category_id = -1 AND id < 0")
	return err
}

// QueryContext counts a query and delays its answer. SQLite has taken its
// snapshot by then, so a slow answer can be an outdated one.
func (d *database) QueryContext(ctx context.Context, query string, args ...any) (*sql.Rows, error) {
	d.queries.Add(1)
	delay := func() { time.Sleep(queryTime) }
	if t := d.trial.Load(); t != nil && len(args) == 1 && t.count(args[0]) && t.delay != nil {
		delay = t.delay
	}
	rows, err := d.DB.QueryContext(ctx, query, args...)
	delay()
	return rows, err
}
