package gormcache

import (
	"reflect"
	"slices"

	"example.com/layercache/contrib/gormcache/internal/sqltext"
)

// generatesKeys reports whether the statement inserts models whose keys GORM will fill in, and can
// be relied on to fill in right. Without RETURNING it guesses all keys but the first.
func (t tagger) generatesKeys(returning bool) bool {
	if t.Rows == nil || t.Rows.Inserted == 0 || t.Rows.Inserted > 1 && !returning {
		return false
	}
	column, keys := t.modelKeys()
	return len(keys) == t.Rows.Inserted && !slices.Contains(t.Rows.Columns, column) && !slices.Contains(t.Rows.Assigned, column) &&
		!slices.ContainsFunc(keys, func(key any) bool { return key != nil })
}

// withGeneratedKeys returns the tagger of the same insert, had it named the keys that its models have now.
func (t tagger) withGeneratedKeys() tagger {
	column, keys := t.modelKeys()
	values := make([]sqltext.Value, len(keys))
	for i := range keys {
		values[i].Arg = i
	}
	statement, rows := *t.Statement, *t.Rows
	statement.Rows, statement.Args, rows.Pins = &rows, len(keys), sqltext.Pins{column: values}
	t.Statement, t.args = &statement, keys
	return t
}

// modelKeys returns the table's key column, and its value in each of the statement's models, or nil where that is zero.
func (t tagger) modelKeys() (column string, keys []any) {
	table := t.known(t.Tables[t.Rows.Table])
	if table == nil || len(table.Key) != 1 || t.stmt.Schema == nil {
		return "", nil
	}
	field, models := t.stmt.Schema.PrioritizedPrimaryField, t.stmt.ReflectValue
	if field == nil || tableNamed(field.DBName).Name != table.Key[0].Name {
		return "", nil
	}
	add := func(model reflect.Value) {
		if model = reflect.Indirect(model); model.IsValid() && model.Type() == t.stmt.Schema.ModelType {
			key, zero := field.ValueOf(t.stmt.Context, model)
			if zero {
				key = nil
			}
			keys = append(keys, key)
		}
	}
	if kind := models.Kind(); kind == reflect.Slice || kind == reflect.Array {
		for i := range models.Len() {
			add(models.Index(i))
		}
	} else {
		add(models)
	}
	return table.Key[0].Name, keys
}
