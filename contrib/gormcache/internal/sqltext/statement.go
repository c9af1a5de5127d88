// Package sqltext finds the tables, and where it can the rows, that a SQL statement reads and writes.
//
// It is no full parser, and errs one way only: what it does not understand, it reports as
// a table without a name, or as a column without pins. All names are in lower case.
package sqltext

import "slices"

// A Dialect says how strings, comments and parameters are written.
type Dialect int

// The dialects. MariaDB's is MySQL.
const (
	Other Dialect = iota
	Postgres
	MySQL
	SQLite
)

// A Kind is what a statement means for the transaction around it.
type Kind int

const (
	// Data is a query or a change of rows. It can run in a transaction, and does not end it.
	Data Kind = iota
	// Savepoint is harmless inside a transaction. Elsewhere it may commit one that was begun in SQL.
	Savepoint
	// Call runs a procedure, which may commit.
	Call
	// Command is anything else. It may commit, and may change the schema.
	Command
)

// A Table is one mention of a table, a view, or a function in the place of one.
type Table struct {
	Schema  string // empty if it is not qualified
	Name    string // empty if it could be any table
	Written bool
}

// A Statement is what some SQL does. The SQL may hold several statements.
type Statement struct {
	Kind      Kind
	Tables    []Table
	Functions []string // and all other names that precede parentheses
	Args      int      // how many arguments it takes

	// Unreadable is set if the text could not be cut into tokens. It is then a Command on any table.
	Unreadable bool

	// Updates and Deletes say what may happen to the existing rows of the written tables.
	Updates, Deletes bool

	// Rows narrows Tables[Rows.Table]. It is nil unless the statement has a simple form.
	Rows *Rows
}

// Parse returns what sql does.
func Parse(dialect Dialect, sql string) *Statement {
	l := lexer{dialect: dialect, rest: sql}
	parts := slices.DeleteFunc(l.level(0).split(";"), func(part tokens) bool { return len(part) == 0 })
	s := &scanner{Statement: &Statement{Args: l.args, Unreadable: l.failed}}
	if l.failed {
		s.anything(Command)
		return s.Statement
	}
	for _, part := range parts {
		s.statement(part)
	}
	if len(parts) == 1 && s.Kind == Data && len(s.outermost) == 1 {
		s.Rows = rowsOf(parts[0], s.outermost[0])
	}
	return s.Statement
}

// A scanner collects the tables and functions of a statement.
type scanner struct {
	*Statement
	outermost []mention // the tables that are in no brackets, and the subqueries that stand for one
}

// A mention is where a table is named.
type mention struct {
	table int // in Statement.Tables; -1 if it is none of them
	end   int // the position of the token after its name
}

func (s *scanner) anything(kind Kind) {
	s.Kind, s.Tables = max(s.Kind, kind), append(s.Tables, Table{Written: true})
}

func (s *scanner) statement(ts tokens) {
	switch first := ts[0]; {
	case first.isParens(), first.is("select", "with", "values", "table", "insert", "replace", "update", "delete", "merge"):
		s.scan(ts, level{outermost: true})
	case first.is("show", "describe", "desc", "pragma", "reset", "listen", "unlisten", "notify", "vacuum", "reindex", "checkpoint"):
		s.Tables = append(s.Tables, Table{})
	case first.is("explain", "analyze", "set") && !ts.has("autocommit", "statement"): // these can hold a query or a write
		s.Tables = append(s.Tables, Table{})
		s.scan(ts, level{})
	case first.is("savepoint", "release", "lock", "save"), first.is("rollback") && len(ts) > 2:
		s.Kind = max(s.Kind, Savepoint)
	case first.is("call", "exec", "execute"):
		s.anything(Call)
	case first.is("comment"), first.is("create", "drop") && (ts.at(1).is("index") || ts.at(1).is("unique") && ts.at(2).is("index")):
		s.Kind = Command
	case ts.has("rename", "partition", "inherit", "switch"), ts.has("cascade") && !ts.has("references"):
		s.anything(Command)
	case first.is("truncate"):
		s.Kind, s.Deletes = Command, true
		s.scan(ts[1:], level{writes: true, inList: true, wantsTable: true})
	case first.is("alter") && ts.at(1).is("table"):
		s.Kind, s.Updates = Command, true
		s.table(ts, 2, level{writes: true})
	default:
		s.anything(Command)
	}
}

// A level is the scanner's state within one pair of brackets.
type level struct {
	outermost  bool
	hasVerb    bool // FROM names tables here, as it does not in EXTRACT(year FROM t)
	writes     bool // the latest verb is that of a write
	inList     bool // a comma is followed by a table
	wantsTable bool
	defined    []string // the names of common table expressions
}

func (s *scanner) scan(ts tokens, at level) {
	for i := 0; i < len(ts); i++ {
		t, before, after := ts[i], ts.at(i-1), ts.at(i+1)
		if t.isName() && after.isParens() && !before.is("into") {
			s.Functions = append(s.Functions, t.text)
		}
		switch {
		case t.kind == group:
			inner := level{defined: at.defined}
			if at.wantsTable { // a subquery, or joins in parentheses
				inner.writes, inner.inList, inner.wantsTable = at.writes, true, true
				s.note(at, mention{table: -1})
				if at.writes && i <= 2 || !t.isParens() { // the target of a write, or a name in [brackets]
					s.Tables = append(s.Tables, Table{Written: at.writes})
				}
			}
			at.wantsTable = false
			s.scan(t.inner, inner)
		case before.is("."): // a name, whatever it spells
		case at.wantsTable && t.is("into", "from", "table", "only", "lateral", "ignore", "low_priority", "high_priority", "delayed", "quick"):
		case at.wantsTable && t.is("or"): // SQLite's UPDATE OR REPLACE
			s.Deletes = s.Deletes || after.is("replace")
			i++
		case at.wantsTable && !t.is("select", "with", "values"):
			i, at.wantsTable = s.table(ts, i, at)-1, false
		default:
			s.keyword(ts, i, &at)
		}
	}
	if at.wantsTable {
		s.Tables = append(s.Tables, Table{Written: at.writes})
	}
}

// keyword changes the state if ts[i] begins or ends a list of tables.
func (s *scanner) keyword(ts tokens, i int, at *level) {
	t, before, after := ts[i], ts.at(i-1), ts.at(i+1)
	switch {
	case t.is("select"):
		at.hasVerb, at.writes, at.inList, at.wantsTable = true, false, false, false
	case t.is("with"):
		at.defined, at.wantsTable = slices.Concat(at.defined, definedBy(ts[i+1:])), false
	case t.is("update") && (before.is("for") || before.is("key") && ts.at(i-2).is("no")): // a lock
	case t.is("insert", "update", "delete") && before.is("do", "key", "then"): // the second half of an upsert
		s.Updates, s.Deletes, at.inList = true, s.Deletes || t.is("delete"), false
	case t.is("update", "delete"), t.is("insert", "replace", "merge") && (i == 0 && after.isName() || after.is("into", "or")):
		s.Updates, s.Deletes = s.Updates || t.is("update"), s.Deletes || t.is("delete", "replace")
		at.hasVerb, at.writes, at.inList, at.wantsTable = true, true, t.is("update", "delete"), true
	case t.is("into"): // SELECT INTO
		s.anything(Command)
	case t.is("from") && at.hasVerb && (!before.is("distinct") || !ts.at(i-2).is("is", "not")),
		t.is("join", "straight_join", "apply") && !before.is("for", "select"),
		t.is("using") && at.hasVerb && (!after.isParens() || after.inner.has("select", "join", "values", "table")):
		at.inList, at.wantsTable = true, true
	case t.is("table"):
		at.writes, at.wantsTable = false, true
	case t.is("in") && after.isName() && at.hasVerb && !after.is("share"): // SQLite's x IN table
		s.Tables = append(s.Tables, Table{})
	case t.is(","):
		at.wantsTable = at.inList
	case t.is("where", "having", "limit", "union", "returning", "values"),
		t.is("set") && at.writes,
		t.is("group", "order") && !before.is("for"): // but for MySQL's USE INDEX FOR ORDER BY
		at.inList, at.wantsTable = false, false
	}
}

// table adds the table whose name begins at ts[i], and returns the position after that name.
func (s *scanner) table(ts tokens, i int, at level) (end int) {
	table := Table{Written: at.writes}
	for end = i; ts.at(end).isName(); end += 2 {
		if table.Schema, table.Name = table.Name, ts[end].text; !ts.at(end + 1).is(".") {
			break
		}
	}
	if !ts.at(end).isName() {
		table = Table{Written: at.writes}
	}
	end++
	if !at.writes && table.Schema == "" && slices.Contains(at.defined, table.Name) {
		// Whether this is the expression or a table that it hides depends on scope, so both count.
		table.Schema = Defined
	}
	if !at.writes && ts.at(end).isParens() {
		s.Functions = append(s.Functions, table.Name)
	}
	s.note(at, mention{len(s.Tables), end})
	s.Tables = append(s.Tables, table)
	return end
}

// Defined is the schema of a name that the statement defines with WITH. It need not exist in the database.
const Defined = "(with)"

func (s *scanner) note(at level, m mention) {
	if at.outermost {
		s.outermost = append(s.outermost, m)
	}
}

// definedBy returns the names that the tokens after WITH define, each as in: name [(columns)] AS [MATERIALIZED] (query).
func definedBy(ts tokens) (names []string) {
	if ts.at(0).is("recursive") {
		ts = ts[1:]
	}
	for ts.at(0).isName() {
		i := 1
		if ts.at(i).isParens() {
			i++
		}
		if !ts.at(i).is("as") {
			break
		}
		for i++; ts.at(i).is("not", "materialized"); {
			i++
		}
		if names = append(names, ts[0].text); !ts.at(i + 1).is(",") {
			break
		}
		ts = ts[i+2:]
	}
	return names
}
