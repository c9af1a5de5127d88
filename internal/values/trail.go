package values

import (
	"errors"
	"fmt"
	"reflect"
	"unsafe"
)

// maxDepth bounds the references on one path through a value, and so the stack.
const maxDepth = 10_000

var (
	errCycle = errors.New("value refers to itself")
	errDepth = fmt.Errorf("value is nested more than %d deep", maxDepth)
)

// A reference identifies what a pointer, slice or map refers to.
type reference struct {
	typ reflect.Type
	ptr unsafe.Pointer
	len int
}

func referenceOf(v reflect.Value) reference {
	r := reference{typ: v.Type(), ptr: v.UnsafePointer()}
	if v.Kind() == reflect.Slice {
		r.len = v.Len()
	}
	return r
}

// A trail follows one path down through a value. It finds a cycle long before
// maxDepth copies of it fill the memory, by remembering the reference at each
// depth that is a power of two (Brent's algorithm).
type trail struct {
	depth    int
	landmark *reference
}

// enter extends the trail by v, which is a pointer, slice or map.
func (t trail) enter(v reflect.Value) (trail, error) {
	const shallow = 16 // most values end above this depth, and allocate no landmark
	switch t.depth++; {
	case t.depth < shallow:
	case t.depth > maxDepth:
		return t, errDepth
	case t.landmark != nil && *t.landmark == referenceOf(v):
		return t, errCycle
	case t.depth&(t.depth-1) == 0:
		t.landmark = new(referenceOf(v))
	}
	return t, nil
}

// errInInterface is for a value that would come back from an interface as something else.
func errInInterface(t reflect.Type) error {
	return fmt.Errorf("a %s inside an interface would lose its type: give the field that type, or set a Codec of your own", t)
}

func errPointerToNil(t reflect.Type) error {
	return fmt.Errorf("a %s that points to nil would itself become nil", t)
}

func isNil(v reflect.Value) bool {
	switch v.Kind() {
	case reflect.Pointer, reflect.Slice, reflect.Map, reflect.Interface:
		return v.IsNil()
	}
	return false
}

// isPlain reports whether t may be held in an interface: a predeclared type, or a
// slice or string-keyed map, whose elements are judged in their turn.
func isPlain(t reflect.Type) bool {
	switch t.Kind() {
	case reflect.Slice:
		return t.NumMethod() == 0
	case reflect.Map:
		return t.Key() == reflect.TypeFor[string]() && t.NumMethod() == 0
	case reflect.Struct, reflect.Array, reflect.Pointer, reflect.Chan, reflect.Func,
		reflect.Uintptr, reflect.Complex64, reflect.Complex128:
		return false
	}
	return t.PkgPath() == ""
}
