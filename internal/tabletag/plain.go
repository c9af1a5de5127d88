package tabletag

import (
	"slices"
	"strconv"
	"strings"
)

// MaxKeyParts is the most parts that a row's key has. A longer key stands for its table.
const MaxKeyParts = 4

// plainPrefix differs from that of the short forms, so that a plain tag is not expanded again.
const plainPrefix = "dbtag="

const (
	// AnyWrite is the plain tag that every write invalidates. Entries from unknown tables have it.
	AnyWrite = plainPrefix + "any"

	// everything is on all other entries, and a write to unknown tables invalidates it.
	everything = plainPrefix + "everything"
)

// A Name is a table's name as tags hold it. Its methods return plain tags, for a writer that
// knows more than the short forms can say. Such a writer invalidates [AnyWrite] and [Name.Changed]
// with every change, and then [Name.All], or else both the rows and the lists that it touched.
type Name string

// NameOf returns the name of a table, which may be qualified or quoted.
func NameOf(table string) Name { return Name(identifier(table)) }

func (t Name) tag(what string) string { return plainPrefix + string(t) + ":" + what }

// Changed is on the entries that any change to the table affects.
func (t Name) Changed() string { return t.tag("changed") }

// All is on all of the table's rows and lists.
func (t Name) All() string { return t.tag("all") }

// Lists is on all of the table's lists.
func (t Name) Lists() string { return t.tag("lists") }

// Column is on all lists by one column.
func (t Name) Column(column string) string { return t.column(identifier(column)) }

func (t Name) column(id string) string { return t.tag("column:" + id) }

// List is on the list in which column is v.
func (t Name) List(column string, v Value) string { return t.list(identifier(column), v) }

func (t Name) list(id string, v Value) string { return t.tag("list:" + id + ":" + v.token) }

// loose is on the rows and lists that were named by a loose value.
func (t Name) loose() string { return t.tag("loose") }

// longerKeys is on the rows that were named by more than so many parts.
func (t Name) longerKeys(parts int) string { return t.tag("longer:" + strconv.Itoa(parts)) }

// row is on the row that was named by exactly these parts, in any order.
func (t Name) row(key []Value) string {
	tokens := make([]string, 0, MaxKeyParts)
	for _, part := range key {
		tokens = append(tokens, part.token)
	}
	slices.Sort(tokens)
	return t.tag("row:" + strings.Join(tokens, ":"))
}

// AppendRow appends the tags that reach a row, given those parts of its key that the writer can
// compare. A reader may have left some of them out, or have named others as well.
func (t Name) AppendRow(tags []string, key []Value) []string {
	if len(key) == 0 || len(key) > MaxKeyParts {
		return append(tags, t.All())
	}
	subset := make([]Value, 0, MaxKeyParts)
	for members := 1; members < 1<<len(key); members++ {
		subset = subset[:0]
		for i, part := range key {
			if members>>i&1 == 1 {
				subset = append(subset, part)
			}
		}
		tags = append(tags, t.row(subset))
	}
	return append(tags, t.longerKeys(len(key)))
}
