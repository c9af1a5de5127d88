package gormcache

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"time"
	"weak"

	"gorm.io/gorm"
)

// maxPause is the longest that the marks of an adopted transaction outlast it.
const maxPause = 20 * time.Millisecond

// transactionOf returns the marks of the transaction conn.
func (d *database) transactionOf(ctx context.Context, conn gorm.ConnPool) (*transaction, error) {
	switch conn := conn.(type) {
	case *tx:
		return conn.transaction, nil
	case *sql.Tx:
		return d.adopt(ctx, conn)
	}
	return nil, fmt.Errorf("gormcache: cannot see when a %T commits; begin the transaction on the gorm.DB that has the plugin", conn)
}

// adopt returns the marks of a transaction that was not begun through the plugin, as one within Connection is not.
//
// A sql.Tx counts as done from before it sends its commit. But it closes its prepared statements only
// once it has the answer, so the marks stand until a statement that is prepared here has been closed.
// If the connection breaks, that never happens, and they stand until the sql.Tx is collected.
func (d *database) adopt(ctx context.Context, foreign *sql.Tx) (*transaction, error) {
	id := weak.Make(foreign)
	if t, ok := d.adopted.Load(id); ok {
		return t.(*transaction), nil
	}
	probe, err := foreign.PrepareContext(ctx, "SELECT 1")
	if err != nil {
		return nil, err
	}
	t := d.newTransaction(func(error) {
		if foreign := id.Value(); foreign != nil {
			_ = foreign.Rollback() // its Commit then fails
		}
	})
	if other, raced := d.adopted.LoadOrStore(id, t); raced {
		return other.(*transaction), nil
	}
	go func(probe weak.Pointer[sql.Stmt]) {
		defer d.adopted.Delete(id)
		for pause := time.Millisecond; isOpen(probe.Value()); pause = min(2*pause, maxPause) {
			time.Sleep(pause)
		}
		if t.settle() == nil {
			t.lift(false)
		}
	}(weak.Make(probe))
	return t, nil
}

// isOpen reports whether stmt has yet to be closed. It sends nothing, since its context has ended.
func isOpen(stmt *sql.Stmt) bool {
	if stmt == nil {
		return false
	}
	ctx, cancel := context.WithCancel(context.Background())
	cancel()
	_, err := stmt.ExecContext(ctx)
	return errors.Is(err, context.Canceled) || errors.Is(err, sql.ErrTxDone)
}

// hasAltered reports whether the transaction conn has run DDL.
func (d *database) hasAltered(conn gorm.ConnPool) bool {
	switch conn := conn.(type) {
	case *tx:
		return conn.ranDDL()
	case *sql.Tx:
		t, ok := d.adopted.Load(weak.Make(conn))
		return ok && t.(*transaction).ranDDL()
	}
	return false
}
