package gormcache

import (
	"database/sql/driver"
	"fmt"
	"maps"
	"slices"
	"strconv"

	"gorm.io/gorm"

	"example.com/layercache/contrib/gormcache/internal/catalog"
	"example.com/layercache/contrib/gormcache/internal/sqltext"
	"example.com/layercache/dbtag"
	"example.com/layercache/internal/tabletag"
)

const (
	// Past so many rows, a statement stands for its table. Reads have the lower limit
	// because each result of a LoadMany carries the tags of all.
	maxRowsRead    = 100
	maxRowsWritten = 1000
)

// A tagger works out the tags of one statement. It does no I/O but for warnings.
type tagger struct {
	*database
	*sqltext.Statement
	stmt   *gorm.Statement
	schema *schema
	args   []any

	tags    map[string]bool
	visited map[string]bool // the tables and views that have been followed
	unknown []string        // the names whose tables are unknown
}

// read returns the tags of a result that was built from the statement.
func (t tagger) read() []string {
	t.tags, t.visited = map[string]bool{}, map[string]bool{}
	for i, table := range t.Tables {
		if known := t.known(table); known == nil || known.View || known.Policy || t.views[table.Name] != nil || !t.pin(i, known, maxRowsRead) {
			t.readAll(table)
		}
	}
	for _, name := range t.Functions {
		if _, own := t.schema.Functions[name]; own || t.isView(name) {
			t.readAll(sqltext.Table{Name: name})
		}
	}
	if tables, ok := namedIn(t.stmt, readsClause); ok {
		t.unknown = nil
		for _, table := range tables {
			t.readAll(table)
		}
	}
	return t.result("a query of %q depends on any write; name its tables with gormcache.View or gormcache.Reads")
}

func (t *tagger) readAll(table sqltext.Table) {
	known := t.known(table)
	if known == nil && table.Schema == sqltext.Defined && !t.schema.altered && !t.isView(table.Name) || !t.visit(table) {
		return
	}
	if table.Name != "" {
		t.tags[dbtag.Table(table.Name)] = true
	}
	if !t.isView(table.Name) && (known == nil || known.View || known.Policy) {
		t.unknown = append(t.unknown, table.Name)
	}
	for _, source := range t.views[table.Name] {
		t.readAll(source)
	}
}

// written returns the tags that the statement invalidates, with at most maxRows rows among them.
func (t tagger) written(maxRows int) []string {
	t.tags, t.visited = map[string]bool{}, map[string]bool{}
	for i, table := range t.Tables {
		if known := t.known(table); table.Written && (known == nil || known.View) {
			t.writeAll(table)
		} else if table.Written {
			if !t.upsertsByKey(known) || !t.pin(i, known, maxRows) {
				t.tags[dbtag.Table(table.Name)] = true
			}
			t.follow(table.Name, known, t.fires)
		}
	}
	for _, name := range t.Functions {
		if t.functionWrites(name) {
			t.writeAll(sqltext.Table{Name: name})
		}
	}
	if tables, ok := namedIn(t.stmt, writesClause); ok {
		t.unknown = nil
		for _, table := range tables {
			t.writeAll(table)
		}
	}
	return t.result("a write through %q invalidates everything; name its tables with gormcache.Affects, gormcache.View or gormcache.Writes")
}

// writes reports whether the statement may change any row.
func (t tagger) writes() bool {
	_, named := namedIn(t.stmt, writesClause)
	return named || slices.ContainsFunc(t.Tables, func(table sqltext.Table) bool { return table.Written }) ||
		slices.ContainsFunc(t.Functions, t.functionWrites)
}

func (t tagger) functionWrites(name string) bool {
	if _, declared := t.affects[name]; declared {
		return t.schema.Table(sqltext.Table{Name: name}) == nil
	}
	if !t.schema.Functions[name] {
		return false
	}
	_, onlyReads := namedIn(t.stmt, readsClause)
	return !onlyReads && !t.isView(name)
}

// writeAll adds a table in which anything may have happened, or else a view or a function.
func (t *tagger) writeAll(table sqltext.Table) {
	if !t.visit(table) {
		return
	}
	known := t.known(table)
	if _, declared := t.affects[table.Name]; known == nil && !declared || known != nil && known.View && !t.isView(table.Name) {
		t.unknown = append(t.unknown, table.Name)
		return
	}
	t.tags[dbtag.Table(table.Name)] = true
	if known == nil {
		known = &catalog.Table{Trigger: true}
		if t.schema.altered { // it may be a table, with cascades
			t.unknown = append(t.unknown, table.Name)
		}
	}
	if known.View {
		for _, source := range t.views[table.Name] {
			t.writeAll(source)
		}
	}
	t.follow(table.Name, known, func(*catalog.Table, catalog.Cascade) bool { return true })
}

// follow adds the tables that a write leads on to.
func (t *tagger) follow(name string, table *catalog.Table, fires func(*catalog.Table, catalog.Cascade) bool) {
	others, declared := t.affects[name]
	if table.Trigger && !declared {
		t.unknown = append(t.unknown, name)
	}
	for _, other := range others {
		t.writeAll(other)
	}
	for _, cascade := range table.Cascades {
		if fires(table, cascade) {
			t.writeAll(sqltext.Table{Name: cascade.Child})
		}
	}
}

// fires reports whether the statement can set off a cascade of a table that it writes.
func (t tagger) fires(table *catalog.Table, cascade catalog.Cascade) bool {
	if cascade.Column == "" {
		return t.Deletes || table.Unruly
	}
	return t.Updates && (t.Rows == nil || slices.Contains(t.Rows.Assigned, cascade.Column))
}

func (t tagger) known(table sqltext.Table) *catalog.Table {
	if t.schema.altered {
		return nil
	}
	return t.schema.Table(table)
}

func (t tagger) isView(name string) bool {
	_, declared := t.views[name]
	return declared
}

func (t tagger) visit(table sqltext.Table) (first bool) {
	id := table.Schema + "." + table.Name
	first, t.visited[id] = !t.visited[id], true
	return first
}

// result returns the tags, and warns once of each name that made them coarse.
func (t tagger) result(warning string) []string {
	if len(t.unknown) == 0 {
		return slices.Collect(maps.Keys(t.tags))
	}
	for _, name := range t.unknown {
		switch state := &t.database.schema; {
		case t.Unreadable && state.firstSight("unreadable"):
			t.logger.Warn(t.stmt.Context, "gormcache: a statement invalidates everything, since it has %s", "a comment, number or quote that servers read differently")
		case name == "" || t.schema.altered:
		case t.schema.Table(sqltext.Table{Name: name}) == nil && state.firstSight("missing "+name):
			state.due.Store(0) // another process may have made it just now
		case state.firstSight(warning + name):
			t.logger.Warn(t.stmt.Context, "gormcache: "+warning, name)
		}
	}
	return []string{tabletag.Unknown}
}

// upsertsByKey reports whether the statement is no upsert, or one that can update only the rows whose keys it gives.
func (t tagger) upsertsByKey(table *catalog.Table) bool {
	if t.Rows == nil || t.Rows.Inserted == 0 || len(t.Rows.Assigned) == 0 || !table.Unique {
		return true
	}
	return len(t.Rows.Conflict) == len(table.Key) &&
		!slices.ContainsFunc(table.Key, func(c catalog.Column) bool { return !slices.Contains(t.Rows.Conflict, c.Name) })
}

// pin adds the rows that the statement touches in Tables[i], and reports whether they are known and at most limit.
func (t tagger) pin(i int, table *catalog.Table, limit int) bool {
	if t.Rows == nil || t.Rows.Table != i || t.Args != len(t.args) || table.Key == nil {
		return false
	}
	keys := [][]any{nil} // every combination of the columns' values
	for _, column := range table.Key {
		values := map[any]bool{}
		for _, pinned := range t.Rows.Pins[column.Name] {
			value, ok := keyPart(column, pinned, t.args)
			if values[value] = true; !ok || len(values)*len(keys) > limit {
				return false
			}
		}
		var longer [][]any
		for value := range values {
			for _, key := range keys {
				longer = append(longer, append(slices.Clip(key), value))
			}
		}
		keys = longer
	}
	for _, key := range keys {
		t.tags[dbtag.Row(t.Tables[i].Name, key...)] = true
	}
	return len(keys) > 0
}

// keyPart returns a value as the column holds it, unless the database might convert it in its own way.
func keyPart(column catalog.Column, pinned sqltext.Value, args []any) (any, bool) {
	given := pinned.Literal
	if given == nil {
		given = args[pinned.Arg]
	}
	value, err := driver.DefaultParameterConverter.ConvertValue(given)
	if _, printed := given.(fmt.Stringer); err != nil || printed && dbtag.Row("t", given) != dbtag.Row("t", value) {
		return nil, false // pgx may send what String returns
	}
	switch value := value.(type) {
	case int64:
		return value, column.Integer && value != 0 // MySQL takes 0 as a request for the next id
	case string:
		if !column.Integer {
			return value, true
		}
		n, err := strconv.ParseInt(value, 10, 64)
		return n, err == nil && n != 0
	}
	return nil, false
}
