// Package replay reads a query's rows to their end, and gives them out again from memory.
//
// A write that returns rows has not ended until they are closed, and *sql.Rows does not tell
// when that is. Only a driver can make a *sql.Rows or *sql.Row, so a Result is one.
package replay

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"errors"
	"io"
	"reflect"
)

// A Result is all that a query returned.
type Result struct {
	Err error // if set, it is returned in the place of the rows

	sets []set
}

type set struct {
	columns []*sql.ColumnType
	rows    [][]any
}

// Record reads and closes rows, unless err is set.
func Record(rows *sql.Rows, err error) *Result {
	if err != nil {
		return &Result{Err: err}
	}
	defer rows.Close()
	r := &Result{}
	for more := true; more; more = r.Err == nil && rows.NextResultSet() {
		var s set
		for s.columns, r.Err = rows.ColumnTypes(); r.Err == nil && rows.Next(); {
			row, targets := make([]any, len(s.columns)), make([]any, len(s.columns))
			for i := range row {
				targets[i] = &row[i]
			}
			s.rows, r.Err = append(s.rows, row), rows.Scan(targets...)
		}
		r.sets = append(r.sets, s)
	}
	r.Err = errors.Join(r.Err, rows.Err(), rows.Close())
	return r
}

// Rows gives out the result. It can be used once.
func (r *Result) Rows() (*sql.Rows, error) {
	db := sql.OpenDB(player{r})
	defer db.Close() // which leaves the connection in use open until the rows are closed
	return db.Query("")
}

// Row is Rows for a query of one row.
func (r *Result) Row() *sql.Row {
	db := sql.OpenDB(player{r})
	defer db.Close()
	return db.QueryRow("")
}

// A player is a driver, its connection and its rows in one.
type player struct{ *Result }

func (p player) Connect(context.Context) (driver.Conn, error) { return p, nil }
func (p player) Open(string) (driver.Conn, error)             { return p, nil }
func (p player) Driver() driver.Driver                        { return p }
func (p player) Prepare(string) (driver.Stmt, error)          { return nil, errors.ErrUnsupported }
func (p player) Begin() (driver.Tx, error)                    { return nil, errors.ErrUnsupported }
func (p player) Close() error                                 { return nil }

func (p player) QueryContext(context.Context, string, []driver.NamedValue) (driver.Rows, error) {
	return p, p.Err
}

func (p player) Columns() (names []string) {
	for _, column := range p.sets[0].columns {
		names = append(names, column.Name())
	}
	return names
}

func (p player) Next(dest []driver.Value) error {
	s := &p.sets[0]
	if len(s.rows) == 0 {
		return io.EOF
	}
	for i, value := range s.rows[0] {
		dest[i] = value
	}
	s.rows = s.rows[1:]
	return nil
}

func (p player) HasNextResultSet() bool { return len(p.sets) > 1 }

func (p player) NextResultSet() error {
	if !p.HasNextResultSet() {
		return io.EOF
	}
	p.sets = p.sets[1:]
	return nil
}

func (p player) column(i int) *sql.ColumnType { return p.sets[0].columns[i] }

func (p player) ColumnTypeScanType(i int) reflect.Type   { return p.column(i).ScanType() }
func (p player) ColumnTypeDatabaseTypeName(i int) string { return p.column(i).DatabaseTypeName() }
func (p player) ColumnTypeLength(i int) (int64, bool)    { return p.column(i).Length() }
func (p player) ColumnTypeNullable(i int) (bool, bool)   { return p.column(i).Nullable() }

func (p player) ColumnTypePrecisionScale(i int) (precision, scale int64, ok bool) {
	return p.column(i).DecimalSize()
}
