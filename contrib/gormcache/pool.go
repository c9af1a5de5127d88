package gormcache

import (
	"context"
	"database/sql"
	"errors"
	"runtime"
	"time"

	"gorm.io/gorm"

	"example.com/layercache/contrib/gormcache/internal/sqltext"
)

var errAbandoned = errors.New("gormcache: the transaction was neither committed nor rolled back")

// A pool is a pool or a connection whose transactions are of type tx.
type pool struct {
	gorm.ConnPool
	*database
}

// A managedPool is a pool that keeps the controls of its sql.DB. Other plugins look for them
// by their methods, as dbresolver does to limit the number of connections.
type managedPool struct {
	*pool
	controls
}

type controls interface {
	SetMaxOpenConns(n int)
	SetMaxIdleConns(n int)
	SetConnMaxLifetime(d time.Duration)
	SetConnMaxIdleTime(d time.Duration)
	Stats() sql.DBStats
	Ping() error
	PingContext(ctx context.Context) error
	Close() error
}

func (p *pool) GetDBConn() (*sql.DB, error) { return sqlDB(p.ConnPool) }

func sqlDB(conn gorm.ConnPool) (*sql.DB, error) {
	return (&gorm.DB{Config: &gorm.Config{ConnPool: conn}}).DB()
}

func (p *pool) BeginTx(ctx context.Context, opts *sql.TxOptions) (gorm.ConnPool, error) {
	p.freshSchema(ctx, underneath(p))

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
	if tx.began.Done() == nil || tx.texts.Dialect != sqltext.Postgres {
		return tx.end(tx.committer.Commit)
	}

	// PostgreSQL's driver lets a caller go whose context ends before the server answers, and so does
	// this. Once there is an answer the caller gets it, or it would take a write that stands for failed.
	answer, lifted := make(chan error, 1), make(chan error, 1)
	go func() {
		lifted <- tx.end(func() error {
			err := tx.committer.Commit()
			answer <- err
			return err
		})
	}()
	select {
	case err := <-lifted:
		return err
	case <-tx.began.Done():
	}
	if len(answer) == 0 {
		return tx.began.Err()
	}
	return <-lifted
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
