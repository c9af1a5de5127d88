// Package dbtag names the rows, lists and tables of a SQL database as cache tags.
//
// A loader says what it read, with layered.AddTags, Options.Tags or a Cache-Tag header:
//
//	layered.AddTags(ctx, dbtag.Row("users", id))
//
// The modules contrib/pgfollow and contrib/gormcache then invalidate its result when that
// changes. The same tags can be given to InvalidateTags.
//
// Names match without their schema, quotes or case, so `public."Users"` is "users". Values
// match as the database compares them: 42, "042" and a pointer to a named int are one key, and
// so are all spellings of a UUID. Integers, strings, bytes, booleans, nil and a
// [database/sql/driver.Valuer] of those are precise. Any other value, such as a float or a time,
// makes a tag that is invalidated more often than it need be, and never less.
package dbtag

import "example.com/layercache/internal/tabletag"

// Row returns the tag of the row with this primary key, whether or not it exists.
// The parts of a composite key may come in any order.
//
// Invalidating it says that the row has changed. That reaches what is tagged with the row or
// with its [Table], and every [Where] of the table, since the row may have joined or left any list.
func Row(table string, key ...any) string { return tabletag.Row(table, key...) }

// Where returns the tag of the rows whose column equals value, or is NULL if value is nil.
// It suits any query of the table that has this condition, whatever else narrows it.
//
// Invalidating it reaches what is tagged with that list or with its [Table], but no [Row].
func Where(table, column string, value any) string { return tabletag.Where(table, column, value) }

// Table returns the tag of a query that any change to the table may affect.
//
// Invalidating it reaches everything that is tagged with the table, or with a [Row] or [Where] of it.
func Table(table string) string { return tabletag.Table(table) }
