package drill

import (
	"context"
	"database/sql"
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
	if _, err := db.ExecContext(ctx, app.Schema); err != nil {
		db.Close()
		return nil, err
	}
	db.SetMaxOpenConns(connections)
	db.SetMaxIdleConns(connections)
	return &database{DB: db}, nil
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
