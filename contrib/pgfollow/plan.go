package pgfollow

import (
	"slices"

	"github.com/jackc/pglogrepl"

	"example.com/layercache/internal/tabletag"
)

// A plan says which tags a changed row of one relation invalidates in one table.
type plan struct {
	table  tabletag.Name
	key    []field  // the parts of the primary key that can be compared; without any, every row is invalidated
	lists  []field  // the declared columns that can be
	common []string // the tags of all other lists, which any change invalidates
}

// A field is a column as the stream sends it.
type field struct {
	name     string
	position int
	hasOld   bool // it is part of the replica identity
}

// plans returns a plan for each table that rel belongs to.
//
// The catalog is of a slightly different time than rel. Where that matters the table's shape has
// changed in between, and the holder invalidates all of it once it reads the catalog again.
func (c *catalog) plans(rel *pglogrepl.RelationMessage) (plans []plan) {
	for _, t := range c.byLeaf[rel.RelationID] {
		plans = append(plans, t.plan(rel))
	}
	if plans != nil {
		return plans
	}
	// The relation is newer than the catalog, or gone again. It may be any table's partition.
	plans = append(plans, plan{table: tabletag.NameOf(rel.RelationName)})
	for _, t := range c.Tables {
		if t.Partitioned {
			plans = append(plans, plan{table: tabletag.NameOf(t.Name)})
		}
	}
	return plans
}

func (t *table) plan(rel *pglogrepl.RelationMessage) plan {
	const partOfIdentity = 1
	p := plan{table: tabletag.NameOf(t.Name)}
	for _, col := range t.Columns {
		f := field{name: col.Name}
		f.position = slices.IndexFunc(rel.Columns, func(sent *pglogrepl.RelationMessageColumn) bool { return sent.Name == col.Name })
		usable := f.position >= 0 && col.Comparable && !col.Generated
		f.hasOld = usable && rel.Columns[f.position].Flags&partOfIdentity != 0
		if col.Key && f.hasOld {
			p.key = append(p.key, f)
		}
		if col.declared && usable {
			p.lists = append(p.lists, f)
		} else {
			p.common = append(p.common, p.table.Column(col.Name))
		}
	}
	if len(p.lists) == 0 {
		p.common = []string{p.table.Lists()}
	}
	return p
}

// A row is one change. An update has no old tuple if it left the replica identity as it was.
type row struct {
	before, after *pglogrepl.TupleData
	inserted      bool
}

// appendTags appends the tags of the row and of its lists, as it was and as it is.
func (p *plan) appendTags(tags []string, r row) []string {
	for _, tuple := range [...]*pglogrepl.TupleData{r.before, r.after} {
		if tuple == nil {
			continue
		}
		key := make([]tabletag.Value, 0, tabletag.MaxKeyParts)
		for _, f := range p.key {
			if v, ok := r.value(tuple, f); ok {
				key = append(key, v)
			}
		}
		tags = p.table.AppendRow(tags, key)
		for _, f := range p.lists {
			if v, ok := r.value(tuple, f); ok && (f.hasOld || r.inserted) {
				tags = append(tags, p.table.List(f.name, v))
			} else {
				tags = append(tags, p.table.Column(f.name))
			}
		}
	}
	return tags
}

// value returns a field of one of r's tuples, if the stream has it.
func (r row) value(tuple *pglogrepl.TupleData, f field) (tabletag.Value, bool) {
	if f.position >= len(tuple.Columns) {
		return tabletag.Value{}, false
	}
	switch sent := tuple.Columns[f.position]; {
	case sent.DataType == pglogrepl.TupleDataTypeText:
		return tabletag.Text(string(sent.Data)), true
	case sent.DataType == pglogrepl.TupleDataTypeNull:
		return tabletag.Value{}, true
	case tuple == r.after && r.before != nil: // a large value that did not change is not sent twice
		return r.value(r.before, f)
	}
	return tabletag.Value{}, false
}
