package values

import (
	"encoding"
	"encoding/json"
	"reflect"

	"github.com/fxamacker/cbor/v2"
)

// A method is a pair of methods by which a type marshals itself.
type method struct {
	name                   string // what follows Marshal and Unmarshal
	marshaler, unmarshaler reflect.Type
	marshal                func(pointer any) ([]byte, error)
}

var (
	byCBOR   = newMethod[cbor.Unmarshaler]("CBOR", cbor.Marshaler.MarshalCBOR)
	byBinary = newMethod[encoding.BinaryUnmarshaler]("Binary", encoding.BinaryMarshaler.MarshalBinary)
	byText   = newMethod[encoding.TextUnmarshaler]("Text", encoding.TextMarshaler.MarshalText)
	byJSON   = newMethod[json.Unmarshaler]("JSON", json.Marshaler.MarshalJSON)
)

func newMethod[U, M any](name string, marshal func(M) ([]byte, error)) *method {
	return &method{name, reflect.TypeFor[M](), reflect.TypeFor[U](),
		func(pointer any) ([]byte, error) { return marshal(pointer.(M)) }}
}

func (m *method) writes(t reflect.Type) bool { return has(t, m.marshaler) }
func (m *method) reads(t reflect.Type) bool  { return has(t, m.unmarshaler) }

// covers reports whether m both writes and reads the whole of a t.
func (m *method) covers(t reflect.Type) bool {
	return m.writes(t) && m.reads(t) && m.lender(t) == ""
}

// lender names an embedded field from which t may have got m, if the method
// would then miss t's other fields or be called on a nil pointer.
func (m *method) lender(t reflect.Type) string {
	if t.Kind() != reflect.Struct {
		return ""
	}
	for f := range t.Fields() {
		if !f.Anonymous || !m.writes(f.Type) && !m.reads(f.Type) {
			continue
		}
		indirect := f.Type.Kind() == reflect.Pointer || f.Type.Kind() == reflect.Interface
		if t.NumField() > 1 || indirect || m.lender(f.Type) != "" {
			return f.Name
		}
	}
	return ""
}

func has(t, methods reflect.Type) bool {
	return t.Implements(methods) || reflect.PointerTo(t).Implements(methods)
}

// ownMethod returns the most exact method that covers t, or nil.
func ownMethod(t reflect.Type) *method {
	for _, m := range []*method{byCBOR, byBinary, byText, byJSON} {
		if m.covers(t) {
			return m
		}
	}
	return nil
}
