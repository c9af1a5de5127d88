package sqltext

import (
	"database/sql/driver"
	"maps"
	"slices"
	"strconv"
)

// Rows tells which rows of one table a statement touches.
type Rows struct {
	Table int // in Statement.Tables

	// Pins has the columns of which every such row has one of these values, both before and after the statement.
	Pins Pins

	// Assigned are the columns that an update or an upsert may change.
	Assigned []string

	// An INSERT has these columns, and so many rows. Conflict has the columns that its ON CONFLICT names.
	Columns, Conflict []string
	Inserted          int
}

// Pins are the possible values of some columns.
type Pins map[string][]Value

// A Value is a literal, or else the argument with the index Arg.
type Value struct {
	Literal driver.Value
	Arg     int
}

// rowsOf returns the rows of a statement whose outermost level has one table, or nil.
func rowsOf(ts tokens, m mention) *Rows {
	if m.table < 0 || ts.has("union", "except", "intersect", "minus", "connect") {
		return nil
	}
	rows, rest := &Rows{Table: m.table}, ts.from(m.end)
	if ts[0].is("insert") && ts.at(1).is("into") {
		return rows.insert(rest)
	}
	if !ts[0].is("select", "update", "delete") || ts.at(1).is("or", "ignore") {
		return nil
	}
	where := rest.index("where")
	if slices.ContainsFunc(rest[:min(where, rest.index("set"))], token.isParens) { // an alias can rename the columns
		return nil
	}
	rows.Pins = pinsOfWhere(rest.from(where + 1))
	if ts[0].is("update") {
		return rows.assign(rest[:where].from(rest.index("set") + 1))
	}
	return rows
}

// insert reads: (columns) VALUES (row), … [ON CONFLICT … | ON DUPLICATE KEY UPDATE …] [RETURNING …].
func (r *Rows) insert(ts tokens) *Rows {
	ts = ts[:ts.index("returning")]
	values := ts.index("values")
	r.Columns = columnsOf(ts.at(0).inner)
	if r.Columns == nil || values > 1 && !ts[1].is("output") {
		return nil
	}
	on := max(values, ts.index("on"))
	r.Pins = pinsOfTuples(r.Columns, ts[:on].from(values+1))
	if r.Pins == nil {
		return nil
	}
	r.Inserted = (on - values) / 2

	upsert := ts.from(on + 1)
	switch {
	case upsert.has("on"): // SQLite allows several
		return nil
	case !upsert.has("update"):
		return r
	case upsert.at(0).is("duplicate"):
		upsert = upsert.from(upsert.index("update") + 1)
	default:
		r.Conflict = columnsOf(upsert.at(1).inner)
		upsert = upsert.from(upsert.index("set") + 1)
	}
	return r.assign(upsert[:upsert.index("where")])
}

// assign reads: column = expression, …. A column keeps its pins only if its new value can join them.
func (r *Rows) assign(ts tokens) *Rows {
	for _, assignment := range ts.split(",") {
		equals := assignment.index("=")
		column, ok := columnOf(assignment[:equals])
		if !ok || column == "rowid" || column == "_rowid" || column == "_rowid_" || column == "oid" { // other names of the key
			return nil
		}
		expression := assignment.from(equals + 1)
		if len(expression) == 1 && expression[0].isName() && expression[0].text == column {
			continue // how GORM says DO NOTHING to MySQL
		}
		r.Assigned = append(r.Assigned, column)
		if value, ok := valueOf(expression); ok && r.Pins[column] != nil {
			r.Pins[column] = append(r.Pins[column], value)
		} else {
			delete(r.Pins, column)
		}
	}
	return r
}

// pinsOfWhere returns the pins of all that follows WHERE.
func pinsOfWhere(ts tokens) Pins {
	end := ts.index("order", "group", "having", "limit", "offset", "returning", "for")
	if ts[end:].has("or", "xor", "|") { // what seemed to end the condition may have been a column
		return nil
	}
	return pinsOf(ts[:end])
}

// pinsOf returns the pins that hold wherever a condition is true.
func pinsOf(ts tokens) (pins Pins) {
	// With these, an AND may not be outermost. MySQL's || means OR.
	if ts.has("select", "case", "xor", "|", "@") {
		return nil
	}
	for i, alternative := range ts.split("or") {
		more := pinsOfAll(alternative)
		if i == 0 {
			pins = more
			continue
		}
		for column := range pins {
			if pins[column] = append(pins[column], more[column]...); more[column] == nil {
				delete(pins, column)
			}
		}
	}
	return pins
}

// pinsOfAll is pinsOf for a condition without OR.
func pinsOfAll(ts tokens) Pins {
	pins, bound := Pins{}, false
	for _, term := range ts.split("and") {
		if !bound {
			maps.Copy(pins, pinsOfTerm(term))
		}
		bound = term.has("between") // the next term is its upper bound
	}
	return pins
}

// pinsOfTerm reads: (condition), column = value, column IN (value, …) or (columns) IN ((values), …).
func pinsOfTerm(ts tokens) Pins {
	if len(ts) == 1 && ts[0].isParens() {
		return pinsOf(ts[0].inner)
	}
	operator := len(ts) - 2
	if !ts.at(operator).is("=", "in") {
		return nil
	}
	left, list := ts[:operator], ts[operator+1:]
	if ts[operator].is("in") {
		list = list[0].inner
	}
	if len(left) == 1 && left[0].isParens() {
		return pinsOfTuples(columnsOf(left[0].inner), list)
	}
	column, ok := columnOf(left)
	if !ok {
		return nil
	}
	pins := Pins{}
	for _, item := range list.split(",") {
		value, ok := valueOf(item)
		if !ok {
			return nil
		}
		pins[column] = append(pins[column], value)
	}
	return pins
}

// pinsOfTuples reads: (values), …. It returns nil if ts has any other form.
func pinsOfTuples(columns []string, ts tokens) Pins {
	tuples := ts.split(",")
	pins := make(Pins, len(columns))
	for _, tuple := range tuples {
		items := tuple.at(0).inner.split(",")
		if len(tuple) != 1 || !tuple[0].isParens() || len(items) != len(columns) {
			return nil
		}
		for i, item := range items {
			if value, ok := valueOf(item); ok {
				pins[columns[i]] = append(pins[columns[i]], value)
			}
		}
	}
	maps.DeleteFunc(pins, func(_ string, values []Value) bool { return len(values) != len(tuples) })
	return pins
}

// columnOf reads a name that may be qualified. With one table in scope, the qualifier says nothing.
func columnOf(ts tokens) (name string, ok bool) {
	for _, part := range ts.split(".") {
		if len(part) != 1 || !part[0].isName() {
			return "", false
		}
		name = part[0].text
	}
	return name, true
}

// columnsOf reads: column, …. It returns nil if ts has any other form.
func columnsOf(ts tokens) (names []string) {
	for _, item := range ts.split(",") {
		name, ok := columnOf(item)
		if !ok {
			return nil
		}
		names = append(names, name)
	}
	return names
}

func valueOf(ts tokens) (Value, bool) {
	switch t := ts.at(0); {
	case len(ts) != 1:
	case t.kind == parameter:
		return Value{Arg: t.arg}, true
	case t.kind == text:
		return Value{Literal: t.text}, true
	case t.kind == number:
		n, err := strconv.ParseInt(t.text, 10, 64)
		return Value{Literal: n}, err == nil
	}
	return Value{}, false
}
