package values

import (
	"cmp"
	"encoding/json"
	"errors"
	"reflect"
	"slices"
	"time"
	"unicode/utf8"
)

// JSON returns a codec on encoding/json. Where that package would silently
// change a value, Marshal returns an error.
func JSON[V any]() Codec[V] { return &jsonCodec[V]{newSchema(reflect.TypeFor[V](), true)} }

type jsonCodec[V any] struct{ *schema }

func (c *jsonCodec[V]) Marshal(v V) ([]byte, error) {
	if c.err != nil {
		return nil, c.err
	}
	if err := checkJSON(c.root, reflect.ValueOf(&v).Elem(), trail{}); err != nil {
		return nil, err
	}
	return json.Marshal(&v) // the address reaches methods on the pointer
}

func (c *jsonCodec[V]) Unmarshal(data []byte) (V, error) {
	return unmarshal[V](c.schema, jsonDecoder{}, data)
}

type jsonDecoder struct{}

func (jsonDecoder) Unmarshal(data []byte, v any) error { return json.Unmarshal(data, v) }

// maxExact is the end of the range in which a float64 holds every integer.
const maxExact = 1 << 53

var (
	errJSONText    = errors.New("JSON would change a string that is not UTF-8: use []byte or the default codec")
	errJSONInteger = errors.New("JSON would round a large integer inside an interface: use the default codec")
	errJSONOffset  = errors.New("JSON would shift a time whose zone offset has seconds: use UTC or the default codec")
)

// checkJSON returns an error if v would not come back as it is. n is nil inside an interface.
func checkJSON(n *node, v reflect.Value, t trail) (err error) {
	var key, elem *node
	switch {
	case isNil(v):
		return nil
	case n != nil && n.method != nil:
		return nil
	case n != nil:
		key, elem = n.key, n.elem
	case !isPlain(v.Type()) && v.Kind() != reflect.Interface, isBytes(v.Type()):
		return errInInterface(v.Type())
	case v.CanInt() && (v.Int() > maxExact || v.Int() < -maxExact), v.CanUint() && v.Uint() > maxExact:
		return errJSONInteger
	}
	if k := v.Kind(); k == reflect.Pointer || k == reflect.Slice || k == reflect.Map {
		if t, err = t.enter(v); err != nil {
			return err
		}
	}

	switch v.Kind() {
	case reflect.String:
		if !utf8.ValidString(v.String()) {
			return errJSONText
		}
	case reflect.Pointer, reflect.Interface:
		if v.Kind() == reflect.Pointer && isNil(v.Elem()) {
			return errPointerToNil(v.Type())
		}
		return checkJSON(elem, v.Elem(), t)
	case reflect.Slice, reflect.Array:
		if isBytes(v.Type()) {
			return nil
		}
		for i := 0; i < v.Len() && err == nil; i++ {
			err = checkJSON(elem, v.Index(i), t)
		}
	case reflect.Map:
		for k, e := range pairsOf(v) {
			if err := cmp.Or(checkJSON(key, k, t), checkJSON(elem, e, t)); err != nil {
				return err
			}
		}
	case reflect.Struct:
		if n.typ == timeType && hasOddOffset(*v.Addr().Interface().(*time.Time)) {
			return errJSONOffset
		}
		for i := 0; i < len(n.fields) && err == nil; i++ {
			if fv, ok := n.fields[i].in(v); ok {
				err = checkJSON(n.fields[i].node, fv, t)
			}
		}
	}
	return err
}

// isJSONKey reports whether encoding/json writes and reads map keys of type t alike.
func isJSONKey(t reflect.Type) bool {
	if byText.writes(t) || byText.reads(t) {
		// It writes a string as it is, yet reads it by UnmarshalText.
		return t.Kind() != reflect.String && t.Implements(byText.marshaler) && byText.covers(t)
	}
	zero := reflect.Zero(t)
	return t.Kind() == reflect.String || zero.CanInt() || zero.CanUint()
}

// needsAddress reports whether n holds, in line, a type that marshals itself only through a pointer.
func (n *node) needsAddress() bool {
	switch {
	case n.method != nil:
		return !n.typ.Implements(n.method.marshaler)
	case n.typ.Kind() == reflect.Array:
		return n.elem.needsAddress()
	}
	return slices.ContainsFunc(n.fields, func(f field) bool { return f.needsAddress() })
}
