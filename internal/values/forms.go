package values

import (
	"bytes"
	"encoding"
	"encoding/gob"
	"encoding/json"
	"math/big"
	"reflect"
	"slices"
	"unsafe"

	"github.com/fxamacker/cbor/v2"
)

// A form is a pair of methods by which a type marshals itself.
type form struct {
	name                   string
	marshaler, unmarshaler reflect.Type
	marshal                func(pointer any) ([]byte, error)
	unmarshal              func(pointer any, data []byte) error
}

var (
	byBinary = newForm("Binary", encoding.BinaryMarshaler.MarshalBinary, encoding.BinaryUnmarshaler.UnmarshalBinary)
	byGob    = newForm("Gob", gob.GobEncoder.GobEncode, gob.GobDecoder.GobDecode)
	byCBOR   = newForm("CBOR", cbor.Marshaler.MarshalCBOR, cbor.Unmarshaler.UnmarshalCBOR)
	byText   = newForm("Text", encoding.TextMarshaler.MarshalText, encoding.TextUnmarshaler.UnmarshalText)
	byJSON   = newForm("JSON", json.Marshaler.MarshalJSON, json.Unmarshaler.UnmarshalJSON)
)

func newForm[M, U any](name string, marshal func(M) ([]byte, error), unmarshal func(U, []byte) error) *form {
	return &form{name, reflect.TypeFor[M](), reflect.TypeFor[U](),
		func(pointer any) ([]byte, error) { return marshal(pointer.(M)) },
		func(pointer any, data []byte) error { return unmarshal(pointer.(U), data) }}
}

func (f *form) writes(t reflect.Type) bool { return reflect.PointerTo(t).Implements(f.marshaler) }
func (f *form) reads(t reflect.Type) bool  { return reflect.PointerTo(t).Implements(f.unmarshaler) }

// covers reports whether f both writes and reads the whole of a t.
func (f *form) covers(t reflect.Type) bool { return f.writes(t) && f.reads(t) && !f.borrowed(t) }

// borrowed reports whether t may have got f from an embedded field, in such a way that
// it would miss t's other fields or be called on a nil pointer.
func (f *form) borrowed(t reflect.Type) bool {
	if t.Kind() != reflect.Struct {
		return false
	}
	for sf := range t.Fields() {
		switch inner := sf.Type; {
		case !sf.Anonymous:
		case inner.Kind() == reflect.Pointer || inner.Kind() == reflect.Interface:
			if inner.Implements(f.marshaler) || inner.Implements(f.unmarshaler) {
				return true
			}
		case (f.writes(inner) || f.reads(inner)) && (t.NumField() > 1 || f.borrowed(inner)):
			return true
		}
	}
	return false
}

// firstForm returns the first of forms that covers t, or nil.
func firstForm(t reflect.Type, forms ...*form) *form {
	if i := slices.IndexFunc(forms, func(f *form) bool { return f.covers(t) }); i >= 0 {
		return forms[i]
	}
	return nil
}

func bestForm(t reflect.Type) *form { return firstForm(t, byBinary, byGob, byCBOR, byText, byJSON) }

// chooseForm returns the methods to try before n's structure, or nil. Structure is faster
// and never omits anything, but unexported state may be an index into a table, or an
// interned pointer, that only the type's own methods can carry to another process.
func chooseForm(n *node) *form {
	private := 0
	for _, f := range n.fields {
		if f.owner != "" {
			private++
		}
	}
	switch {
	case n.has(unstorable), private == 1 && len(n.fields)+len(n.dropped) == 1 && n.fields[0].op == opPointer:
		return bestForm(n.typ)
	case n.has(partial | recursive): // methods might write what is left out, or follow a cycle for ever
		return nil
	case n.op == opInt || n.op == opUint:
		return firstForm(n.typ, byBinary)
	case n.has(polymorphic) && n.op != opPointer: // its methods know the concrete types
		return bestForm(n.typ)
	case private == 0:
		return nil
	case private == len(n.fields) && (n.has(secretive) || private == 1 && n.fields[0].isNumber()):
		return bestForm(n.typ) // it looks so much like a handle that even JSON is worth a try
	}
	return firstForm(n.typ, byBinary, byGob, byCBOR, byText)
}

// structure returns the node that describes n's memory.
func (n *node) structure() *node {
	if n.op == opOwn {
		return n.elem
	}
	return n
}

// unmarshal fills the zero value at p by its own method, which may keep the bytes that it gets.
func (n *node) unmarshal(p unsafe.Pointer, data []byte) error {
	return n.form.unmarshal(n.pointer(p), bytes.Clone(data))
}

// A remake is a value that went through its own methods and came back the same.
type remake struct {
	data  []byte
	value unsafe.Pointer // nil if it did not come back the same
	// irreplaceable is set if only the methods can copy the value, because it holds
	// funcs, or a pointer that its package hands to everyone and may compare by identity.
	irreplaceable bool
}

// remake sends the value at p through its own methods. If the result differs, it says where.
func (n *node) remake(p unsafe.Pointer) (r remake, l *loss) {
	failed := func() *loss { return &loss{problem: "is rejected by its own " + n.form.name + " methods"} }
	defer func() {
		if recover() != nil { // zero values often make such methods panic
			r, l = remake{}, failed()
		}
	}()
	// The method gets a copy because others may be reading *p, and it may write to its receiver.
	data, err := n.form.marshal(n.pointer(n.duplicate(p)))
	value := n.alloc()
	if err != nil || n.unmarshal(value, data) != nil {
		return r, failed()
	}
	c := comparer{lenient: n.elem.has(unstorable)}
	if l = c.compare(n.elem, p, value); l != nil {
		l.problem = "is changed by the " + n.form.name + " methods of " + n.typ.String()
		return r, l
	}
	return remake{data, value, c.sharing || n.has(live)}, nil
}

// mayBeIrreplaceable is a quick test that spares most values, such as decimals, a remake.
func (n *node) mayBeIrreplaceable(p unsafe.Pointer) bool {
	switch n = n.structure(); n.op {
	case opStruct:
		return slices.ContainsFunc(n.deep, func(f field) bool { return f.mayBeIrreplaceable(unsafe.Add(p, f.offset)) })
	case opPointer:
		return word(p) != nil && (n.elem.op != opBigInt || (*big.Int)(word(p)).Sign() == 0)
	case opSlice, opMap, opInterface:
		return word(p) != nil && n.has(linked|dynamic|live)
	}
	return n.has(linked | dynamic | live)
}
