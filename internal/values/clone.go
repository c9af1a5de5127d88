package values

import (
	"iter"
	"maps"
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
	unsafe  bool
}

// newCopier plans the deep copy of a t decoded by s, or by a custom codec if s
// is nil. It returns false if no copy is safe.
func newCopier(t reflect.Type, s *schema) (*copier, bool) {
	p := copyPlanner{schema: s, copiers: map[place]*copier{}, open: map[place]bool{}}
	c := p.plan(place{typ: t, foreign: s == nil})
	return c, !p.unsafe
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
		p.unsafe = p.unsafe || p.open[at] && at.foreign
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
			p.unsafe = true
			break
		}
		c.op, c.typ, c.elem = opPointer, t.Elem(), below(t.Elem())
	case reflect.Map:
		c.op, c.elem = opMap, below(t.Elem())
		c.cloneMap = mapCloners[[2]reflect.Type{t.Key(), t.Elem()}]
		if below(t.Key()) != nil || at.hidden {
			p.unsafe = true
		}
	case reflect.Interface:
		c.op = opAny
		p.unsafe = p.unsafe || at.hidden || at.foreign || t.NumMethod() > 0
	case reflect.Chan, reflect.Func, reflect.UnsafePointer:
		p.unsafe = true
	default:
		return false
	}
	return true
}

func isHidden(f reflect.StructField) bool {
	return !f.IsExported() && (!f.Anonymous || f.Type.Kind() != reflect.Struct)
}

// detach gives dst, a plain copy of src, its own copy of all that is mutable.
// dst must not escape, or every Clone would allocate its result.
func (c *copier) detach(dst, src unsafe.Pointer) {
	switch c.op {
	case opStruct:
		for _, p := range c.parts {
			p.detach(unsafe.Add(dst, p.offset), unsafe.Add(src, p.offset))
		}
	case opArray:
		c.detachElements(dst, src, c.len)
	case opBytes:
		*(*[]byte)(dst) = cloneSlice(*(*[]byte)(src))
	case opStrings:
		*(*[]string)(dst) = cloneSlice(*(*[]string)(src))
	case opAny:
		*(*any)(dst) = cloneAny(*(*any)(src))
	case opSlice:
		c.detachSlice(dst, src)
	case opPointer:
		if from := *(*unsafe.Pointer)(src); from != nil {
			to := reflect.New(c.typ)
			to.Elem().Set(reflect.NewAt(c.typ, from).Elem())
			if c.elem != nil {
				c.elem.detach(to.UnsafePointer(), from)
			}
			*(*unsafe.Pointer)(dst) = to.UnsafePointer()
		}
	case opMap:
		switch from := *(*unsafe.Pointer)(src); {
		case from == nil:
		case c.cloneMap != nil:
			*(*unsafe.Pointer)(dst) = c.cloneMap(from)
		default:
			*(*unsafe.Pointer)(dst) = c.cloneAnyMap(reflect.NewAt(c.typ, src).Elem())
		}
	}
}

func (c *copier) detachElements(dst, src unsafe.Pointer, n int) {
	for i := range uintptr(n) {
		c.elem.detach(unsafe.Add(dst, i*c.size), unsafe.Add(src, i*c.size))
	}
}

// sliceHeader is the layout of every slice.
type sliceHeader struct {
	data     unsafe.Pointer
	len, cap int
}

func (c *copier) detachSlice(dst, src unsafe.Pointer) {
	to, from := (*sliceHeader)(dst), (*sliceHeader)(src)
	if from.len == 0 {
		to.cap = 0 // or two appends would share the spare capacity
		return
	}
	// Growing a full slice copies it in one allocation, where reflect.MakeSlice takes two.
	*to = sliceHeader{}
	v := reflect.NewAt(c.typ, dst).Elem()
	v.Grow(from.len)
	to.len = from.len
	reflect.Copy(v, reflect.NewAt(c.typ, src).Elem())
	if c.elem != nil {
		c.detachElements(to.data, from.data, from.len)
	}
}

func (c *copier) cloneAnyMap(from reflect.Value) unsafe.Pointer {
	to := reflect.MakeMapWithSize(c.typ, from.Len())
	for key, elem := range pairsOf(from) {
		if c.elem != nil {
			c.elem.detachInPlace(elem)
		}
		to.SetMapIndex(key, elem)
	}
	return to.UnsafePointer()
}

func (c *copier) detachInPlace(v reflect.Value) {
	old := reflect.New(v.Type())
	old.Elem().Set(v)
	c.detach(v.Addr().UnsafePointer(), old.UnsafePointer())
}

// pairsOf ranges over a map through one addressable key and element, which it reuses.
func pairsOf(m reflect.Value) iter.Seq2[reflect.Value, reflect.Value] {
	return func(yield func(key, elem reflect.Value) bool) {
		key, elem := reflect.New(m.Type().Key()).Elem(), reflect.New(m.Type().Elem()).Elem()
		for it := m.MapRange(); it.Next(); {
			key.SetIterKey(it)
			elem.SetIterValue(it)
			if !yield(key, elem) {
				return
			}
		}
	}
}

var mapCloners = map[[2]reflect.Type]func(unsafe.Pointer) unsafe.Pointer{}

func init() {
	addMapCloner(maps.Clone[map[string]string])
	addMapCloner(maps.Clone[map[string]int])
	addMapCloner(maps.Clone[map[string]int64])
	addMapCloner(maps.Clone[map[string]float64])
	addMapCloner(maps.Clone[map[string]bool])
	addMapCloner(func(m map[string]any) map[string]any { return cloneMap(m, cloneAny) })
	addMapCloner(func(m map[string][]string) map[string][]string { return cloneMap(m, cloneSlice) })
}

func addMapCloner[K comparable, E any](clone func(map[K]E) map[K]E) {
	mapCloners[[2]reflect.Type{reflect.TypeFor[K](), reflect.TypeFor[E]()}] = func(from unsafe.Pointer) unsafe.Pointer {
		to := clone(*(*map[K]E)(unsafe.Pointer(&from)))
		return *(*unsafe.Pointer)(unsafe.Pointer(&to))
	}
}

func cloneMap[E any](from map[string]E, clone func(E) E) map[string]E {
	to := make(map[string]E, len(from))
	for key, elem := range from {
		to[key] = clone(elem)
	}
	return to
}

// cloneSlice is faster than slices.Clone, which goes through append.
func cloneSlice[E any](from []E) []E {
	if from == nil {
		return nil
	}
	to := make([]E, len(from))
	copy(to, from)
	return to
}

// cloneAny copies what a built-in codec decodes into an interface.
func cloneAny(v any) any {
	switch v := v.(type) {
	case map[string]any:
		return cloneMap(v, cloneAny)
	case []any:
		to := make([]any, len(v))
		for i, elem := range v {
			to[i] = cloneAny(elem)
		}
		return to
	case []byte:
		return cloneSlice(v)
	case *big.Int:
		return new(big.Int).Set(v)
	}
	return v
}
