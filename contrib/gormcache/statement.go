package gormcache

import (
	"cmp"
	"context"
	"database/sql"
	"errors"
	"reflect"

	"gorm.io/gorm"

	"example.com/layercache/contrib/gormcache/internal/replay"
	"example.com/layercache/contrib/gormcache/internal/sqltext"
	"example.com/layercache/layered"
)

var errPanicked = errors.New("gormcache: the statement panicked")

// watching returns a callback that runs send with a watcher in the place of the statement's connection.
// With streams, the rows of a query outlive the callback.
func (d *database) watching(send func(*gorm.DB), streams bool) func(*gorm.DB) {
	return func(db *gorm.DB) {
		stmt := db.Statement
		conn := stmt.ConnPool
		if db.Error != nil || db.DryRun { // a subquery is a dry run, and is seen in the text of the outer one
			send(db)
			return
		}
		w := &watcher{ConnPool: conn, database: d, stmt: stmt, streams: streams}
		if outer, ok := conn.(*watcher); ok { // a query made while another is being built
			w.ConnPool = outer.ConnPool
		}
		stmt.ConnPool = w
		failure := errPanicked
		defer func() {
			stmt.ConnPool = conn
			_ = db.AddError(w.finish(failure))
		}()
		send(db)
		failure = db.Error
	}
}

// A watcher sees the SQL of one statement on its way to the database.
type watcher struct {
	gorm.ConnPool
	*database
	stmt    *gorm.Statement
	streams bool
	write   *write // nil unless one is under way
}

// A write is a statement that may change rows, from when it is sent until its rows have been read.
type write struct {
	tx   *transaction
	conn gorm.ConnPool
	ctx  context.Context

	// end is set if the statement is not part of the caller's transaction. It commits or
	// gives up, depending on the statement's error.
	end func(failure error) error

	// later is set if the statement is marked once it has run, since its keys are not known before.
	later *tagger
}

func (w *watcher) GetDBConn() (*sql.DB, error) { return sqlDB(w.ConnPool) }

func (w *watcher) ExecContext(ctx context.Context, query string, args ...any) (sql.Result, error) {
	switch err := w.start(ctx, query, args, false); {
	case err != nil:
		return nil, err
	case w.write == nil:
		return w.ConnPool.ExecContext(ctx, query, args...)
	}
	return w.write.conn.ExecContext(w.write.ctx, query, args...)
}

func (w *watcher) QueryContext(ctx context.Context, query string, args ...any) (*sql.Rows, error) {
	switch err := w.start(ctx, query, args, true); {
	case err != nil:
		return nil, err
	case w.write == nil:
		return w.ConnPool.QueryContext(ctx, query, args...)
	case w.streams:
		return w.runToEnd(query, args).Rows()
	}
	return w.write.conn.QueryContext(w.write.ctx, query, args...)
}

func (w *watcher) QueryRowContext(ctx context.Context, query string, args ...any) *sql.Row {
	switch err := w.start(ctx, query, args, true); {
	case err != nil:
		return replay.Record(nil, err).Row()
	case w.write == nil:
		return w.ConnPool.QueryRowContext(ctx, query, args...)
	}
	return w.runToEnd(query, args).Row()
}

// runToEnd runs and finishes a write whose caller will read its rows afterwards.
func (w *watcher) runToEnd(query string, args []any) *replay.Result {
	result := replay.Record(w.write.conn.QueryContext(w.write.ctx, query, args...))
	result.Err = cmp.Or(result.Err, w.finish(result.Err))
	return result
}

// start tags the result of ctx's loader, if it has one. If the statement may change rows, it sets w.write and marks them.
func (w *watcher) start(ctx context.Context, query string, args []any, returning bool) error {
	if err := w.finish(nil); err != nil { // a dialect's callback may send several statements
		return err
	}
	t := tagger{database: w.database, Statement: w.texts.Parse(query), stmt: w.stmt, args: args, schema: w.schema.latest.Load()}
	tracked := layered.Tracks(ctx)
	if !tracked && t.Kind == sqltext.Data && len(t.Functions) == 0 && !t.writes() {
		return nil
	}

	conn := underneath(w.ConnPool)
	inTransaction := isTransaction(conn)
	if !inTransaction {
		t.schema = w.freshSchema(ctx, conn)
	} else if w.hasAltered(conn) {
		t.schema = t.schema.outdated()
	}
	// A loader that only adds a row, say to a log, does not depend on that table.
	if inserts := t.Rows != nil && t.Rows.Inserted > 0 && !t.Updates; tracked && returning && !inserts {
		w.track(ctx, conn, t)
	}
	if t.Kind == sqltext.Savepoint && !inTransaction {
		t.Statement = &sqltext.Statement{Kind: sqltext.Call, Tables: []sqltext.Table{{Written: true}}}
	}
	if !t.writes() && t.Kind != sqltext.Command {
		return nil
	}

	atomic, err := w.begin(ctx, conn, t.Kind)
	if err != nil {
		return err
	}
	if atomic && !w.streams && t.generatesKeys(returning) {
		later := t
		w.write.later = &later
		return nil
	}
	return w.write.tx.mark(ctx, w.write.tx.tagsOf(t))
}

// track tags the result of ctx's loader with what t reads.
func (w *watcher) track(ctx context.Context, conn gorm.ConnPool, t tagger) {
	layered.AddTags(ctx, t.read()...)
	switch conn := conn.(type) {
	case *tx:
		if sameContext(conn.began, ctx) {
			return
		}
	case gorm.TxCommitter, *sql.Conn:
	default:
		return
	}
	// A transaction that is older than the load may show rows as they were before an invalidation
	// that the load began after. Invalidating a tag of the result now keeps it from being stored.
	const oldSnapshot = "gormcache:old-snapshot"
	layered.AddTags(ctx, oldSnapshot)
	_ = w.group.InvalidateTags(context.Background(), oldSnapshot) // this instance drops it even if the store fails
}

func sameContext(a, b context.Context) bool { return reflect.ValueOf(a).Comparable() && a == b }

// begin sets w.write, and reports whether the statement runs in a transaction.
func (w *watcher) begin(ctx context.Context, conn gorm.ConnPool, kind sqltext.Kind) (atomic bool, err error) {
	write := &write{conn: w.ConnPool, ctx: ctx}
	_, held := conn.(*sql.Conn) // its user may have begun a transaction in SQL
	switch {
	case isTransaction(conn):
		atomic = true
		write.tx, err = w.transactionOf(ctx, conn)
	case kind == sqltext.Data && !held && canBegin(w.ConnPool) && w.texts.Dialect != sqltext.Other:
		atomic, err = true, write.beginOwn(w.database)
	default:
		write.beginBare(w.database)
	}
	if err == nil {
		w.write = write
	}
	return atomic, err
}

// beginOwn gives the statement a transaction. Without one, it would commit before its generated keys are
// marked, and a server could still commit it after its caller had given up and its marks were lifted.
func (w *write) beginOwn(d *database) (err error) {
	if w.conn, err = d.wrap(w.conn).(gorm.ConnPoolBeginner).BeginTx(w.ctx, nil); err != nil {
		return err
	}
	own := underneath(w.conn).(*tx)
	w.tx = own.transaction
	w.end = func(failure error) error {
		if failure != nil && !errors.Is(failure, gorm.ErrRecordNotFound) {
			_ = own.Rollback() // the statement's error says more
			return nil
		}
		return own.Commit()
	}
	return nil
}

// beginBare marks around a statement that commits by itself.
func (w *write) beginBare(d *database) {
	ctx, cancel := context.WithCancelCause(w.ctx)
	w.ctx, w.tx = ctx, d.newTransaction(cancel)
	w.end = func(failure error) error {
		defer cancel(nil)
		_ = w.tx.settle() // fails if the marks lapsed, and the statement was cancelled for it
		w.tx.lift(failure != nil && (ctx.Err() != nil || connectionFailed(failure)))
		return nil
	}
}

// finish ends the write that is under way, if any. It returns no error but its own.
func (w *watcher) finish(failure error) (err error) {
	write := w.write
	if write == nil {
		return nil
	}
	w.write = nil
	if write.later != nil {
		// A failed insert has no keys, so it stands for its table. Most often it was refused as a
		// duplicate and is about to be rolled back, which must not cost the table's entries.
		tags := write.tx.tagsOf(write.later.withGeneratedKeys())
		if own, ok := underneath(write.conn).(*tx); ok && failure != nil {
			own.markAtCommit(tags)
		} else {
			err = write.tx.mark(write.ctx, tags)
		}
	}
	if write.end != nil {
		err = cmp.Or(err, write.end(cmp.Or(failure, err)))
	}
	if failure != nil && !errors.Is(failure, gorm.ErrRecordNotFound) {
		return nil // GORM would hide the first error behind a second
	}
	return err
}
