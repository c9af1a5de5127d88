package values

import (
	"math/big"
	"reflect"
	"slices"
	"strings"
	"sync"
	"time"
	"unique"
)

// rules are the ways in which plans for one type can differ.
type rules struct {
	// drops reports whether a field is left out.
	drops func(parent reflect.Type, f reflect.StructField) bool
	// noForms is set where a user's codec does all the storing.
	noForms bool
}

func hasDropTag(_ reflect.Type, f reflect.StructField) bool { return f.Tag.Get("cbor") == "-" }

type planner struct {
	rules
	nodes    map[reflect.Type]*node
	order    []*node // each node after its parts, except where they lead back to it
	building map[*node]bool
}

// newPlan returns the node of t, and all the nodes that it leads to.
func newPlan(t reflect.Type, r rules) (root *node, all []*node) {
	p := &planner{rules: r, nodes: map[reflect.Type]*node{}, building: map[*node]bool{}}
	root = p.node(t)
	p.spreadTraits()
	for _, n := range p.order {
		n.findReferences()
	}
	var own []*node
	for _, n := range p.order {
		if f := chooseForm(n); f != nil && !r.noForms {
			structure := *n
			structure.tracked = false
			*n = node{op: opOwn, traits: n.traits &^ unstorable, layout: n.layout, elem: &structure, form: f}
			own = append(own, n)
		}
	}
	for _, n := range own {
		n.stamp = uint32(planFingerprint(n.elem))
		n.elem.measure()
	}
	for _, n := range p.order {
		n.measure()
	}
	return root, p.order
}

func (p *planner) node(t reflect.Type) *node {
	if n := p.nodes[t]; n != nil {
		if p.building[n] {
			n.traits |= recursive
		}
		return n
	}
	n := &node{layout: layoutOf(t)}
	p.nodes[t], p.building[n] = n, true
	if !n.recognize() {
		p.addParts(n)
	}
	p.order, p.building[n] = append(p.order, n), false
	return n
}

// processPackages have structs whose unexported fields mean nothing outside one process.
var processPackages = []string{"context", "internal", "os", "reflect", "runtime", "weak"}

// recognize completes n if its type is one that is not handled by its parts.
func (n *node) recognize() bool {
	t := n.typ
	// A named type such as "type Date time.Time" counts as the one that it is made from.
	is := func(other reflect.Type) bool { return t.Kind() == other.Kind() && t.ConvertibleTo(other) }
	root, _, _ := strings.Cut(t.PkgPath(), "/")
	switch {
	case is(timeType):
		n.op = opTime
	case is(reflect.TypeFor[*time.Location]()):
		n.op = opLocation
	case is(bigIntType):
		n.op, n.traits = opBigInt, mutable
	case is(reflect.TypeFor[sync.Mutex]()), is(reflect.TypeFor[sync.RWMutex]()), is(reflect.TypeFor[sync.WaitGroup]()):
		n.op, n.traits = opLock, partial
	case is(reflect.TypeFor[unique.Handle[string]]()):
		n.op = opHandle
	case t.Kind() == reflect.Uintptr, t.Kind() == reflect.Struct && t.NumField() > 0 && t.Field(0).PkgPath == "unique":
		n.op, n.traits = opOpaque, unstorable
	case t.Kind() == reflect.Func, t.Kind() == reflect.Chan, t.Kind() == reflect.UnsafePointer,
		slices.Contains(processPackages, root) && hasField(t, func(f reflect.StructField) bool { return !f.IsExported() }):
		n.op, n.traits = opOpaque, unstorable|live|mutable
	default:
		return false
	}
	return true
}

var (
	timeType   = reflect.TypeFor[time.Time]()
	bigIntType = reflect.TypeFor[big.Int]()
)

func (p *planner) addParts(n *node) {
	switch t, kind := n.typ, n.typ.Kind(); {
	case kind == reflect.Bool:
		n.op = opBool
	case kind <= reflect.Int64:
		n.op = opInt
	case kind <= reflect.Uint64:
		n.op = opUint
	case kind <= reflect.Float64:
		n.op = opFloat
	case kind == reflect.Complex64:
		n.op, n.len, n.elem = opArray, 2, p.node(reflect.TypeFor[float32]())
	case kind == reflect.Complex128:
		n.op, n.len, n.elem = opArray, 2, p.node(reflect.TypeFor[float64]())
	case kind == reflect.String:
		n.op = opString
	case kind == reflect.Array:
		n.op, n.len, n.elem = opArray, t.Len(), p.node(t.Elem())
	case kind == reflect.Slice:
		n.op, n.traits = opSlice, mutable
		n.elem = p.node(t.Elem())
	case kind == reflect.Pointer:
		n.op, n.traits = opPointer, mutable
		if n.elem = p.node(t.Elem()); n.elem.op != opBigInt {
			n.traits |= linked
		}
	case kind == reflect.Map:
		n.op, n.traits, n.common = opMap, mutable, commonMaps[[2]reflect.Type{t.Key(), t.Elem()}]
		n.key, n.elem = p.node(t.Key()), p.node(t.Elem())
		if n.key.op == opPointer { // a copy of the key would be another key
			n.traits |= unstorable
		}
	case kind == reflect.Interface:
		n.op, n.traits = opInterface, mutable|dynamic
		if t.NumMethod() > 0 {
			n.traits |= polymorphic
		}
	default:
		n.op, n.listElement = opStruct, isListElement(t)
		p.addFields(n)
	}
}

func (p *planner) addFields(n *node) {
	var links []field
	for sf := range n.typ.Fields() {
		f := field{offset: sf.Offset, name: sf.Name, owner: sf.PkgPath}
		switch drop := p.drops(n.typ, sf) || isMessageState(n.typ, sf); {
		case sf.Name == "_" || sf.Type.Size() == 0:
			continue
		case drop:
			f.node = &node{layout: layoutOf(sf.Type)}
			n.dropped = append(n.dropped, f)
			n.traits |= partial
			continue
		case sf.PkgPath == "sync/atomic" && sf.Type.Kind() == reflect.UnsafePointer:
			sf.Type = n.typ.Field(0).Type.Elem() // an atomic.Pointer[T] begins with a [0]*T
		}
		if f.node = p.node(sf.Type); sf.Type.Kind() == reflect.Pointer && isListElement(sf.Type.Elem()) {
			links = append(links, f)
		} else {
			n.fields = append(n.fields, f)
		}
	}
	// A list often holds one element inside itself, to mark its ends. Links go
	// last so that a walk meets that element there before it follows a link to it.
	n.fields = append(n.fields, links...)
}

// isListElement reports whether t is a struct with an unexported pointer to another t.
func isListElement(t reflect.Type) bool {
	return hasField(t, func(f reflect.StructField) bool { return !f.IsExported() && f.Type == reflect.PointerTo(t) })
}

func hasField(t reflect.Type, matches func(reflect.StructField) bool) bool {
	return t.Kind() == reflect.Struct && slices.ContainsFunc(slices.Collect(t.Fields()), matches)
}

// parts returns the nodes that n leads to directly.
func (n *node) parts() (parts []*node) {
	for _, f := range n.fields {
		parts = append(parts, f.node)
	}
	return slices.DeleteFunc(append(parts, n.key, n.elem), func(part *node) bool { return part == nil })
}

// spreadTraits gives each node the traits of its parts. Recursive types need more than one pass.
func (p *planner) spreadTraits() {
	for changed := true; changed; {
		changed = false
		for _, n := range p.order {
			before := n.traits
			for _, part := range n.parts() {
				inherited := part.traits
				if part.has(unstorable) && !p.noForms && bestForm(part.typ) != nil {
					inherited &^= unstorable
				}
				n.traits |= inherited
			}
			if n.hasPrivate(linked | dynamic) {
				n.traits |= secretive
			}
			changed = changed || n.traits != before
		}
	}
}

// hasPrivate reports whether an unexported field of n has one of these traits.
func (n *node) hasPrivate(t trait) bool {
	return slices.ContainsFunc(n.fields, func(f field) bool { return f.owner != "" && f.has(t) })
}

// findReferences works out how n's references are copied, from the traits of its parts.
func (n *node) findReferences() {
	switch n.op {
	case opStruct:
		n.deep = slices.DeleteFunc(slices.Clone(n.fields), func(f field) bool { return !f.has(mutable) })
	case opSlice, opMap:
		n.tracked = n.elem.has(open)
	case opPointer:
		to := n.elem
		if to.op == opStruct && to.size > 0 {
			to.tracked = true
		}
		n.tracked = to.op == opStruct && to.tracked || to.has(open) && to.size > 0
		n.resource = to.has(live) && to.has(unstorable) && bestForm(to.typ) == nil &&
			(to.op == opOpaque || to.hasPrivate(live) && moduleVersion(to.typ.PkgPath()) != "")
	}
}

// measure sets n.least, and returns it.
func (n *node) measure() int {
	if n.least > 0 {
		return n.least
	}
	switch n.op {
	case opFloat:
		n.least = int(n.size)
	case opArray:
		n.least = n.len * n.elem.measure()
	case opStruct:
		for _, f := range n.fields {
			n.least += f.measure()
		}
	}
	n.least = max(n.least, 1)
	return n.least
}
