// Package tabletag gives the tags of package dbtag their meaning.
//
// [Row], [Where], [Table] and [Unknown] are short forms. Each stands for one set of plain tags on
// an entry, which [Read] gives, and for another in an invalidation, which [Written] gives. A write
// reaches an entry if the two sets meet. The plain tags are the methods of [Name].
//
// All these texts end up hashed in stored entries, and are shared by the releases in a
// fleet: changing one loses invalidations.
package tabletag

import (
	"slices"
	"strings"
)

// A short form is prefix, kind, table and arguments, with colons in between. It holds
// nothing that a Cache-Tag header would split or refuse.
const (
	prefix    = "dbtag:"
	rowKind   = "row"
	whereKind = "where"
	tableKind = "table"

	// looseMark precedes a value that some collation may hold equal to a different one.
	looseMark = "~"
)

// Unknown is the short form for SQL whose tables are unknown. An entry with it is
// invalidated by any write, and invalidating it reaches all that was read from any table.
const Unknown = prefix + tableKind + ":"

// Table returns the short form of a whole table, or [Unknown] if its name is empty.
func Table(table string) string { return Unknown + string(NameOf(table)) }

// Row returns the short form of one row. Parts of the key that cannot be compared are left out.
// Invalidating it also reaches all of the table's lists.
func Row(table string, key ...any) string {
	parts := make([]string, 0, MaxKeyParts)
	for _, part := range key {
		if v, ok := valueOf(part); ok {
			parts = append(parts, v.marked())
		}
	}
	if len(parts) == 0 || len(parts) > MaxKeyParts {
		return Table(table)
	}
	slices.Sort(parts)
	return prefix + rowKind + ":" + string(NameOf(table)) + ":" + strings.Join(parts, ":")
}

// Where returns the short form of one list, without its value if that cannot be compared.
func Where(table, column string, value any) string {
	tag := prefix + whereKind + ":" + string(NameOf(table)) + ":" + identifier(column)
	if v, ok := valueOf(value); ok {
		return tag + ":" + v.marked()
	}
	return tag
}

// Read returns the plain tags of an entry that is tagged with texts. Ordinary tags stay as they are.
func Read(texts []string) []string { return expand(texts, form.read) }

// Written returns the plain tags that invalidating texts invalidates. Ordinary tags stay as they are.
func Written(texts []string) []string { return expand(texts, form.written) }

func expand(texts []string, meaning func(form, []string) []string) []string {
	if !slices.ContainsFunc(texts, func(text string) bool { return strings.HasPrefix(text, prefix) }) {
		return texts
	}
	plain := make([]string, 0, 6*len(texts))
	for _, text := range texts {
		if f, ok := parse(text); ok {
			plain = meaning(f, plain)
		} else {
			plain = append(plain, text)
		}
	}
	slices.Sort(plain)
	return slices.Compact(plain)
}

// A form is a short form, taken apart.
type form struct {
	kind   string
	table  Name
	column string
	values []Value // a row's key, or a list's value if it has one
}

func parse(text string) (f form, ok bool) {
	rest, ok := strings.CutPrefix(text, prefix)
	if !ok {
		return f, false
	}
	fields := strings.Split(rest, ":")
	if len(fields) < 2 {
		return f, false
	}
	f.kind, f.table, fields = fields[0], Name(fields[1]), fields[2:]
	switch n := len(fields); {
	case f.kind == whereKind && (n == 1 || n == 2):
		f.column, fields = fields[0], fields[1:]
	case f.kind == rowKind && n >= 1 && n <= MaxKeyParts, f.kind == tableKind && n == 0:
	default:
		return f, false
	}
	for _, field := range fields {
		token, loose := strings.CutPrefix(field, looseMark)
		f.values = append(f.values, Value{token, loose})
	}
	return f, true
}

// read appends the plain tags of an entry.
func (f form) read(tags []string) []string {
	t := f.table
	switch {
	case t == "":
		return append(tags, AnyWrite)
	case len(f.values) == 0:
		return append(tags, everything, t.Changed())
	case slices.ContainsFunc(f.values, Value.isLoose):
		tags = append(tags, t.loose())
	}
	tags = append(tags, everything, t.All())
	if f.kind == whereKind {
		return append(tags, t.Lists(), t.column(f.column), t.list(f.column, f.values[0]))
	}
	for parts := 1; parts < len(f.values); parts++ {
		tags = append(tags, t.longerKeys(parts))
	}
	return append(tags, t.row(f.values))
}

// written appends the plain tags of a write. The writer does not know the column's
// collation, so a loose value of its own may equal any other, and any value may equal a loose one.
func (f form) written(tags []string) []string {
	t := f.table
	if t == "" {
		return append(tags, AnyWrite, everything)
	}
	tags = append(tags, AnyWrite, t.Changed())
	sure := slices.DeleteFunc(f.values, Value.isLoose)
	switch {
	case f.kind == tableKind:
		return append(tags, t.All())
	case f.kind == rowKind:
		return t.AppendRow(append(tags, t.loose(), t.Lists()), sure)
	case len(sure) == 0:
		return append(tags, t.column(f.column))
	}
	return append(tags, t.loose(), t.list(f.column, sure[0]))
}
