package values

import (
	"math/big"
	"reflect"
	"strings"
	"time"
	"unsafe"
)

var (
	bigIntPointerType = reflect.TypeFor[*big.Int]()
	stringMapType     = reflect.TypeFor[map[string]string]()
)

// A copier turns a plain copy of a value into a deep one. A type with nothing
// mutable behind it has a nil copier.
type copier struct {
	op    op
	typ   reflect.Type
	elem  *copier
	size  uintptr // of an element
	len   int     // of an array
	parts []part
	// cloneMap is set for common maps, to spare them reflection.
	cloneMap func(unsafe.Pointer) unsafe.Pointer
}

type part struct {
	offset uintptr
	*copier
}

type op int

const (
	opStruct op = iota
	opArray
	opPointer
	opSlice
	opBytes
	opStrings
	opMap
	opAny
)

// A place is a type together with what is known of its surroundings.
type place struct {
	typ reflect.Type
	// hidden is set below an unexported field, where a pointer may be a
	// sentinel that its package compares by identity.
	hidden bool
	// foreign is set where a user's code did the decoding, and so may have
	// built a cycle or put anything in an interface.
	foreign bool
}

type copyPlanner struct {
	schema  *schema
	copiers map[place]*copier
	open    map[place]bool // being planned, so meeting one again is recursion
	opaque  bool           // some reference cannot be copied safely
}

// newCopier plans the deep copy of a t decoded by s, or by a custom codec if s
// is nil. It returns false if no copy is safe.
func newCopier(t reflect.Type, s *schema) (*copier, bool) {
	p := copyPlanner{schema: s, copiers: map[place]*copier{}, open: map[place]bool{}}
	c := p.plan(place{typ: t, foreign: s == nil})
	return c, !p.opaque
}

// isShared reports whether t refers to something immutable whose identity matters.
func isShared(t reflect.Type) bool {
	return t == reflect.TypeFor[*time.Location]() || t.PkgPath() == "unique" && strings.HasPrefix(t.Name(), "Handle[")
}

func (p *copyPlanner) plan(at place) *copier {
	t := at.typ
	if isShared(t) {
		return nil
	}
	if !at.foreign {
		n := p.schema.nodes[t]
		at.foreign = n != nil && n.method != nil
	}
	if c, ok := p.copiers[at]; ok {
		p.opaque = p.opaque || p.open[at] && at.foreign
		return c
	}
	c := &copier{typ: t}
	p.copiers[at], p.open[at] = c, true
	if !p.fill(c, at) {
		c = nil
	}
	p.copiers[at], p.open[at] = c, false
	return c
}

// fill completes c and reports whether it has anything to do.
func (p *copyPlanner) fill(c *copier, at place) bool {
	t := at.typ
	below := func(t reflect.Type) *copier { return p.plan(place{t, at.hidden, at.foreign}) }
	switch t.Kind() {
	case reflect.Struct:
		for f := range t.Fields() {
			if !at.foreign && p.schema.drops(f) {
				continue // zero in every decoded value
			}
			hidden := at.hidden || isHidden(f)
			if fc := p.plan(place{f.Type, hidden, at.foreign}); fc != nil {
				c.parts = append(c.parts, part{f.Offset, fc})
			}
		}
		return len(c.parts) > 0
	case reflect.Array:
		if t.Len() > 0 {
			c.op, c.elem, c.size, c.len = opArray, below(t.Elem()), t.Elem().Size(), t.Len()
		}
		return c.elem != nil
	case reflect.Slice:
		c.op, c.elem, c.size = opSlice, below(t.Elem()), t.Elem().Size()
		switch t.Elem().Kind() {
		case reflect.Uint8:
			c.op = opBytes
		case reflect.String:
			c.op = opStrings
		}
	case reflect.Pointer:
		if at.hidden && t != bigIntPointerType {
			p.opaque = true
			break
		}
		c.op, c.typ, c.elem = opPointer, t.Elem(), below(t.Elem())
	case reflect.Map:
		c.op, c.elem = opMap, below(t.Elem())
		c.cloneMap = mapCloners[[2]reflect.Type{t.Key(), t.Elem()}]
		if below(t.Key()) != nil || at.hidden {
			p.opaque = true
		}
	case reflect.Interface:
		c.op = opAny
		p.opaque = p.opaque || at.hidden || at.foreign || t.NumMethod() > 0
	case reflect.Chan, reflect.Func, reflect.UnsafePointer:
		p.opaque = true
	default:
		return false
	}
	return true
}
