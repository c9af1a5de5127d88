package gormcache

import (
	"context"
	"database/sql"
	"errors"
	"runtime"

	"gorm.io/gorm"
)

var errAbandoned = errors.New("gormcache: the transaction was neither committed nor rolled back")

// wrap returns conn such that the plugin sees its transactions end. GORM and its
// users look for a PreparedStmtDB by its type, so that stays outermost.
func (d *database) wrap(conn gorm.ConnPool) gorm.ConnPool {
	switch conn := conn.(type) {
	case *pool, gorm.TxCommitter:
		return conn
	case *gorm.PreparedStmtDB:
		if inner := d.wrap(conn.ConnPool); inner != conn.ConnPool {
			return &gorm.PreparedStmtDB{ConnPool: inner, Mux: conn.Mux, Stmts: conn.Stmts}
		}
		return conn
	}
	return &pool{ConnPool: conn, database: d}
}

// underneath returns the pool, connection or transaction that conn sends its statements to.
func underneath(conn gorm.ConnPool) gorm.ConnPool {
	switch conn := conn.(type) {
	case *gorm.PreparedStmtDB:
		return underneath(conn.ConnPool)
	case *gorm.PreparedStmtTX:
		return underneath(conn.Tx)
	case *pool:
		return underneath(conn.ConnPool)
	}
	return conn
}

// beginning returns GORM's callback that begins a statement's own transaction, made to do so through
// the plugin where Connection or another plugin has replaced the pool.
func (d *database) beginning(begin func(*gorm.DB)) func(*gorm.DB) {
	return func(db *gorm.DB) {
		conn := db.Statement.ConnPool
		db.Statement.ConnPool = d.wrap(conn)
		begin(db)
		if _, begun := db.Statement.ConnPool.(gorm.TxCommitter); !begun {
			db.Statement.ConnPool = conn
		}
	}
}

// A pool is a pool or a connection whose transactions are of type tx.
type pool struct {
	gorm.ConnPool
	*database
}

func (p *pool) GetDBConn() (*sql.DB, error) { return sqlDB(p.ConnPool) }

func sqlDB(conn gorm.ConnPool) (*sql.DB, error) {
	return (&gorm.DB{Config: &gorm.Config{ConnPool: conn}}).DB()
}

func (p *pool) BeginTx(ctx context.Context, opts *sql.TxOptions) (gorm.ConnPool, error) {
	p.freshSchema(ctx, p.ConnPool)

	// The driver gets a context that ctx cancels only until the commit is sent. If it
	// stopped waiting for the answer, the marks would be lifted too soon.
	detached, cancel := context.WithCancel(context.WithoutCancel(ctx))
	stop := context.AfterFunc(ctx, cancel)
	inner, err := begin(detached, p.ConnPool, opts)
	if stop(); err != nil {
		cancel()
		if ctx.Err() != nil {
			err = ctx.Err()
		}
		return (*tx)(nil), err // GORM's Rollback ignores a nil pointer, but not a nil interface
	}

	t := p.newTransaction(func(error) {
		_ = inner.Rollback() // fails only if the connection has, which ends the transaction too
		cancel()
	})
	unwatch := context.AfterFunc(ctx, func() { t.abort(ctx.Err()) })
	own := &tx{committer: inner, transaction: t, began: ctx}
	cleanup := runtime.AddCleanup(own, func(t *transaction) {
		if t.hasMarked() { // otherwise its rows may still be being read, and nobody waits for it
			unwatch()
			go t.abort(errAbandoned)
		}
	}, t)
	own.release = func() {
		unwatch()
		cleanup.Stop()
		cancel()
	}
	return own, nil
}

type committer interface {
	gorm.ConnPool
	gorm.TxCommitter
}

func canBegin(conn gorm.ConnPool) bool {
	switch conn.(type) {
	case gorm.TxBeginner, gorm.ConnPoolBeginner:
		return true
	}
	return false
}

func begin(ctx context.Context, conn gorm.ConnPool, opts *sql.TxOptions) (committer, error) {
	switch conn := conn.(type) {
	case gorm.TxBeginner:
		return conn.BeginTx(ctx, opts)
	case gorm.ConnPoolBeginner:
		begun, err := conn.BeginTx(ctx, opts)
		if inner, ok := begun.(committer); ok || err != nil {
			return inner, err
		}
	}
	return nil, gorm.ErrInvalidTransaction
}

// A tx is a transaction as GORM holds it. Nothing else refers to it, so it is collected if its user drops it.
type tx struct {
	committer
	*transaction
	began   context.Context
	release func()
}

func (tx *tx) GetDBConn() (*sql.DB, error) { return sqlDB(tx.committer) }

func (tx *tx) StmtContext(ctx context.Context, stmt *sql.Stmt) *sql.Stmt {
	if inner, ok := tx.committer.(gorm.Tx); ok {
		return inner.StmtContext(ctx, stmt)
	}
	return stmt
}

// Commit commits if the marks stand, and lifts them once the server has answered.
func (tx *tx) Commit() error {
	if err := tx.began.Err(); err != nil {
		tx.abort(err)
	}
	if err := tx.settleToCommit(tx.began); err != nil {
		return err
	}
	if tx.began.Done() == nil {
		return tx.end(tx.committer.Commit)
	}
	outcome := make(chan error, 1)
	go func() { outcome <- tx.end(tx.committer.Commit) }()
	select {
	case err := <-outcome:
		return err
	case <-tx.began.Done():
		return tx.began.Err()
	}
}

// Rollback returns nil if the plugin has rolled back already, since GORM would hide the cause behind a second error.
func (tx *tx) Rollback() error {
	switch err := tx.settle(); {
	case err == nil:
		return tx.end(tx.committer.Rollback)
	case errors.Is(err, sql.ErrTxDone):
		return err
	}
	return nil
}

func (tx *tx) end(send func() error) error {
	err := send()
	tx.release()
	tx.lift(err != nil && connectionFailed(err))
	return err
}
