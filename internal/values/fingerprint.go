package values

import (
	"crypto/sha256"
	"encoding/binary"
	"fmt"
	"io"
	"reflect"
	"slices"
	"strings"
)

// fingerprint hashes a description of the codec and of t. s is nil for a custom codec.
func fingerprint(codec string, t reflect.Type, s *schema) uint64 {
	h := sha256.New()
	fmt.Fprintf(h, "%s\n", codec)
	describer{h, s, map[reflect.Type]int{}}.describe(t)
	return binary.BigEndian.Uint64(h.Sum(nil))
}

type describer struct {
	w      io.Writer
	schema *schema
	seen   map[reflect.Type]int // the types met so far, numbered, so that recursion ends
}

func (d describer) describe(t reflect.Type) {
	if d.schema != nil {
		if n := d.schema.nodes[t]; n != nil && n.method != nil {
			fmt.Fprintf(d.w, "%s by %s ", typeName(t), n.method.name)
		}
	}
	if isStandard(t) { // its insides change with the Go version
		fmt.Fprint(d.w, typeName(t))
		return
	}
	if !isNumeric(t.Kind()) && t.Kind() != reflect.String {
		if i, ok := d.seen[t]; ok {
			fmt.Fprintf(d.w, "#%d", i)
			return
		}
		d.seen[t] = len(d.seen)
	}
	fmt.Fprintf(d.w, "%s(", t.Kind())
	switch t.Kind() {
	case reflect.Struct:
		for f := range t.Fields() {
			fmt.Fprintf(d.w, "%s %t %q ", f.Name, f.Anonymous, f.Tag)
			d.describe(f.Type)
		}
	case reflect.Array:
		fmt.Fprint(d.w, t.Len())
		d.describe(t.Elem())
	case reflect.Map:
		d.describe(t.Key())
		d.describe(t.Elem())
	case reflect.Pointer, reflect.Slice:
		d.describe(t.Elem())
	case reflect.Interface:
		fmt.Fprint(d.w, typeName(t))
	}
	fmt.Fprint(d.w, ")")
}

func typeName(t reflect.Type) string {
	if t.Kind() == reflect.Pointer && t.Name() == "" {
		t = t.Elem()
	}
	return t.PkgPath() + "." + t.Name()
}

// standardRoots is a list, because a user's module path need not contain a dot.
var standardRoots = strings.Fields(`archive bufio bytes container context crypto database encoding go
	hash html image internal io log math mime net os reflect regexp runtime strings sync text time unique weak`)

// isStandard reports whether t is a struct of the standard library. sql.Null[T]
// is not counted, as T may be the user's.
func isStandard(t reflect.Type) bool {
	root, _, _ := strings.Cut(t.PkgPath(), "/")
	return t.Kind() == reflect.Struct && slices.Contains(standardRoots, root) && !strings.HasPrefix(typeName(t), "database/sql.Null[")
}
