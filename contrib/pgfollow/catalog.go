package pgfollow

import (
	"context"
	_ "embed"
	"errors"
	"fmt"
	"slices"
	"strings"
)

//go:embed catalog.sql
var catalogSQL string

// A catalog is the publication and its tables at one moment, with the tables that this replica
// was asked to follow. It is not changed once it has been read.
type catalog struct {
	Exists  bool // the publication does
	Partial bool // it leaves out some kind of change, or hides which partition had it
	Version int  // the server's major one
	Tables  []*table

	byLeaf map[uint32][]*table // a leaf has several if a partition is also followed by its own name
}

// A table is what users name, and what tags name.
type table struct {
	Name    string
	SQL     string   // its name in a statement
	AskedAs []string // its names in Options.Tables

	Published   bool
	Filtered    bool // the publication has only some of its rows or columns
	Partitioned bool
	Leaves      []leaf
	Columns     []column
	Shape       string // changes whenever its rows may have, other than through the stream
}

// A leaf holds rows: it is a plain table, or a partition.
type leaf struct {
	ID       uint32
	SQL      string
	Logged   bool     // its changes are in the log
	Full     bool     // its replica identity is the whole row
	Virtual  bool     // and that has a virtual generated column
	Identity []string // or else these columns
}

type column struct {
	Name       string
	Key        bool // it is part of the primary key
	Generated  bool // older servers leave it out of the stream
	Comparable bool // equal values of it have equal tags

	declared bool // it is in Options.Columns
}

func (c column) is(name string) bool { return strings.EqualFold(c.Name, strings.Trim(name, `"`)) }

func (f *Follower) readCatalog(ctx context.Context) (*catalog, error) {
	c, err := query[catalog](ctx, f, catalogSQL, f.opts.Name, f.opts.Tables)
	if err != nil {
		return nil, fmt.Errorf("reading the catalog: %w", err)
	}
	c.byLeaf = map[uint32][]*table{}
	for _, t := range c.Tables {
		for _, l := range t.Leaves {
			c.byLeaf[l.ID] = append(c.byLeaf[l.ID], t)
		}
		for i, col := range t.Columns {
			t.Columns[i].declared = slices.ContainsFunc(t.AskedAs, func(name string) bool {
				return slices.ContainsFunc(f.opts.Columns[name], col.is)
			})
		}
	}
	return &c, nil
}

// named returns the table that has this name in Options.Tables, or nil.
func (c *catalog) named(name string) *table {
	for _, t := range c.Tables {
		if slices.Contains(t.AskedAs, name) {
			return t
		}
	}
	return nil
}

// tableProblems returns why any of Options.Tables cannot be followed.
func (f *Follower) tableProblems(c *catalog) error {
	var problems []error
	for _, name := range f.opts.Tables {
		if t := c.named(name); t == nil {
			problems = append(problems, fmt.Errorf("there is no table %q", name))
		} else {
			problems = append(problems, t.unfit())
		}
	}
	return errors.Join(problems...)
}

// unfit returns why the table must not be published, or why that would not show all its changes.
func (t *table) unfit() error {
	if !t.Partitioned && len(t.Leaves) > 1 {
		return fmt.Errorf("other tables inherit from %s; only declarative partitioning can be followed", t.SQL)
	}
	var problems []error
	for _, l := range t.Leaves {
		switch {
		case !l.Logged:
			problems = append(problems, fmt.Errorf("changes to %s are not in the log: it is a view, or an unlogged or foreign table", l.SQL))
		case l.Virtual:
			problems = append(problems, fmt.Errorf("%[1]s has a virtual column in its replica identity, so publishing it would make its updates fail; "+
				"store the column, or: ALTER TABLE %[1]s REPLICA IDENTITY DEFAULT", l.SQL))
		case !l.Full && len(l.Identity) == 0:
			problems = append(problems, fmt.Errorf("%[1]s has no replica identity, so publishing it would make its updates fail; "+
				"add a primary key, or: ALTER TABLE %[1]s REPLICA IDENTITY FULL", l.SQL))
		}
	}
	return errors.Join(problems...)
}

// lacks returns why the stream does not show the old values of the declared columns.
func (t *table) lacks(declared []string) error {
	var problems []error
	for _, name := range declared {
		if !slices.ContainsFunc(t.Columns, func(c column) bool { return c.is(name) }) {
			problems = append(problems, fmt.Errorf("%s has no column %q", t.SQL, name))
		}
	}
	for _, l := range t.Leaves {
		i := slices.IndexFunc(t.Columns, func(c column) bool { return c.declared && !c.Generated && !slices.Contains(l.Identity, c.Name) })
		if i >= 0 && !l.Full {
			problems = append(problems, fmt.Errorf("the log lacks the old values of %[1]s.%[2]s; "+
				"take it out of Options.Columns, or: ALTER TABLE %[1]s REPLICA IDENTITY FULL", l.SQL, t.Columns[i].Name))
		}
	}
	return errors.Join(problems...)
}
