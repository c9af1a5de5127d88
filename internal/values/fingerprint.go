package values

import (
	"crypto/sha256"
	"encoding/binary"
	"fmt"
	"go/version"
	"io"
	"reflect"
	"regexp"
	"runtime"
	"runtime/debug"
	"slices"
	"strings"
	"sync"
)

func hashOf(codec string, describe func(io.Writer)) uint64 {
	h := sha256.New()
	fmt.Fprintf(h, "%s\n", codec)
	describe(h)
	return binary.BigEndian.Uint64(h.Sum(nil))
}

// planFingerprint identifies all that the default codec relies on: the order, names and
// kinds of the fields that it keeps, and the version of any other module whose unexported
// fields are among them. Tags and the names of types play no part.
func planFingerprint(root *node) uint64 {
	return hashOf("layercache 2", func(w io.Writer) { describePlan(w, root, true, map[describedNode]int{}) })
}

type describedNode struct {
	*node
	versioned bool
}

func describePlan(w io.Writer, n *node, versioned bool, seen map[describedNode]int) {
	if i, ok := seen[describedNode{n, versioned}]; ok {
		fmt.Fprintf(w, "#%d", i)
		return
	}
	if n.op == opStruct || n.has(recursive) {
		seen[describedNode{n, versioned}] = len(seen)
	}
	fmt.Fprintf(w, "%d %s %d(", n.op, n.typ.Kind(), n.len)
	switch n.op {
	case opOwn:
		// Its own form is meant to outlast versions. Where a value needs its structure, the stamp is checked.
		if fmt.Fprintf(w, "%s by %s ", typeName(n.typ), n.form.name); !isStandard(n.typ) {
			describePlan(w, n.elem, false, seen)
		}
	case opStruct:
		for _, f := range n.fields {
			if fmt.Fprintf(w, "%s ", f.name); versioned && f.owner != "" {
				fmt.Fprintf(w, "%s ", moduleVersion(f.owner))
			}
			describePlan(w, f.node, versioned, seen)
		}
	default:
		for _, part := range n.parts() {
			describePlan(w, part, versioned, seen)
		}
	}
	fmt.Fprint(w, ")")
}

var readBuildInfo = sync.OnceValues(debug.ReadBuildInfo)

// moduleVersion identifies the code of a package, or is "" if that belongs to the program itself.
func moduleVersion(pkg string) string {
	var owner *debug.Module
	info, ok := readBuildInfo()
	if ok {
		for _, m := range append([]*debug.Module{&info.Main}, info.Deps...) {
			if strings.HasPrefix(pkg+"/", m.Path+"/") && (owner == nil || len(m.Path) > len(owner.Path)) {
				owner = m
			}
		}
	}
	switch {
	case owner == nil && isStandardPackage(pkg):
		return "std@" + version.Lang(runtime.Version())
	case owner == nil || owner == &info.Main:
		return ""
	case owner.Replace != nil && owner.Replace.Sum != "": // by another module, not by a directory
		owner = owner.Replace
	}
	return owner.Path + "@" + owner.Version
}

// A shape describes a type for a codec that does not follow a plan.
type shape struct {
	tag   func(reflect.StructTag) string // what the codec may use of a tag
	forms map[reflect.Type]*form         // by which types are known to be stored
}

// databaseTags matches tags that configure ORMs and validators, which no codec reads.
var databaseTags = regexp.MustCompile(`(^|\s+)(gorm|bun|db|sql|pg|xorm|boil|validate|binding):"(\\.|[^"\\])*"`)

// customFingerprint is for a user's codec, which may read any other tag.
func customFingerprint(codec string, t reflect.Type) uint64 {
	return shape{tag: func(tag reflect.StructTag) string {
		return strings.TrimSpace(databaseTags.ReplaceAllString(string(tag), ""))
	}}.fingerprint(codec, t)
}

func (s shape) fingerprint(codec string, t reflect.Type) uint64 {
	return hashOf(codec, func(w io.Writer) { s.describe(w, t, map[reflect.Type]int{}) })
}

// describe numbers the types that it has met in seen, so that recursion ends.
func (s shape) describe(w io.Writer, t reflect.Type, seen map[reflect.Type]int) {
	if f := s.forms[t]; f != nil {
		fmt.Fprintf(w, "%s by %s ", typeName(t), f.name)
	}
	if isStandard(t) { // its insides change with the Go version
		fmt.Fprint(w, typeName(t))
		return
	}
	if t.Kind() > reflect.Complex128 && t.Kind() != reflect.String {
		if i, ok := seen[t]; ok {
			fmt.Fprintf(w, "#%d", i)
			return
		}
		seen[t] = len(seen)
	}
	fmt.Fprintf(w, "%s(", t.Kind())
	switch t.Kind() {
	case reflect.Struct:
		for f := range t.Fields() {
			fmt.Fprintf(w, "%s %t %q ", f.Name, f.Anonymous, s.tag(f.Tag))
			s.describe(w, f.Type, seen)
		}
	case reflect.Array:
		fmt.Fprint(w, t.Len())
		s.describe(w, t.Elem(), seen)
	case reflect.Map:
		s.describe(w, t.Key(), seen)
		s.describe(w, t.Elem(), seen)
	case reflect.Pointer, reflect.Slice:
		s.describe(w, t.Elem(), seen)
	case reflect.Interface:
		fmt.Fprint(w, typeName(t))
	}
	fmt.Fprint(w, ")")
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

func isStandardPackage(pkg string) bool {
	root, _, _ := strings.Cut(pkg, "/")
	return slices.Contains(standardRoots, root)
}

// isStandard reports whether t is a struct of the standard library. sql.Null[T]
// is not counted, as T may be the user's.
func isStandard(t reflect.Type) bool {
	return t.Kind() == reflect.Struct && isStandardPackage(t.PkgPath()) && !strings.HasPrefix(typeName(t), "database/sql.Null[")
}
