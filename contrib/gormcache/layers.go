package gormcache

import (
	"database/sql"
	"reflect"

	"gorm.io/gorm"
)

// This file finds the plugin's place among the layers that GORM and other plugins put around a pool.

// wrap returns conn such that the plugin sees its transactions end. GORM and its
// users look for a PreparedStmtDB by its type, so that stays outermost.
func (d *database) wrap(conn gorm.ConnPool) gorm.ConnPool {
	switch layer := conn.(type) {
	case *pool, *managedPool, gorm.TxCommitter:
		return conn
	case *gorm.PreparedStmtDB:
		if inner := d.wrap(layer.ConnPool); inner != layer.ConnPool {
			return &gorm.PreparedStmtDB{ConnPool: inner, Mux: layer.Mux, Stmts: layer.Stmts}
		}
		return conn
	case controls:
		return &managedPool{&pool{ConnPool: conn, database: d}, layer}
	}
	return &pool{ConnPool: conn, database: d}
}

// underneath returns the pool, connection or transaction that conn sends its statements to.
func underneath(conn gorm.ConnPool) gorm.ConnPool {
	if next := nextLayer(conn); next != nil {
		return underneath(next)
	}
	return conn
}

// nextLayer returns what conn wraps, or nil.
func nextLayer(conn gorm.ConnPool) gorm.ConnPool {
	switch conn := conn.(type) {
	case *sql.DB, *sql.Conn, *sql.Tx, *tx:
		return nil
	case *gorm.PreparedStmtDB:
		return conn.ConnPool
	case *gorm.PreparedStmtTX:
		return conn.Tx
	case *pool:
		return conn.ConnPool
	case *managedPool:
		return conn.ConnPool
	}
	return poolWithin(conn)
}

// poolWithin returns the first gorm.ConnPool among the fields of another plugin's layer, or nil. GORM has no
// way to ask a layer what it wraps. Private fields count too, since a write in a transaction that
// was taken for a pool would have its marks lifted before the commit.
func poolWithin(layer gorm.ConnPool) gorm.ConnPool {
	v := reflect.Indirect(reflect.ValueOf(layer))
	if v.Kind() != reflect.Struct {
		return nil
	}
	if !v.CanAddr() {
		addressable := reflect.New(v.Type()).Elem()
		addressable.Set(v)
		v = addressable
	}
	for i := range v.NumField() {
		if field := v.Field(i); field.Type() == reflect.TypeFor[gorm.ConnPool]() {
			return *(*gorm.ConnPool)(field.Addr().UnsafePointer())
		}
	}
	return nil
}

// canBegin reports whether every layer of conn can begin a transaction, and none claims to be one.
func canBegin(conn gorm.ConnPool) bool {
	for ; conn != nil; conn = nextLayer(conn) {
		if isTransaction(conn) || !isBeginner(conn) {
			return false
		}
	}
	return true
}

func isTransaction(conn gorm.ConnPool) bool {
	_, ok := conn.(gorm.TxCommitter)
	return ok
}

func isBeginner(conn gorm.ConnPool) bool {
	switch conn.(type) {
	case gorm.TxBeginner, gorm.ConnPoolBeginner:
		return true
	}
	return false
}

// beginning returns GORM's callback that begins a statement's own transaction, made to do so through
// the plugin where Connection or another plugin has replaced the pool.
func (d *database) beginning(begin func(*gorm.DB)) func(*gorm.DB) {
	return func(db *gorm.DB) {
		conn := db.Statement.ConnPool
		if isTransaction(conn) && isBeginner(conn) {
			// This layer stands in for GORM's transaction in order to stay in the statement's way, as that of
			// gorm.io/sharding does. Over the plugin's types it would step aside, or commit the caller's transaction.
			return
		}
		if canBegin(conn) {
			db.Statement.ConnPool = d.wrap(conn)
		}
		begin(db)
		if !isTransaction(db.Statement.ConnPool) {
			db.Statement.ConnPool = conn
		}
	}
}
