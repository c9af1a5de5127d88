package values

import (
	"encoding/binary"
	"fmt"
	"math"
	"math/big"
	"reflect"
	"time"

	"github.com/fxamacker/cbor/v2"
)

// An encoder writes the CBOR (RFC 8949) that fxamacker/cbor decodes. That
// library's own encoder cannot be told to keep what omitempty drops, prefers
// MarshalJSON to exact forms, writes the zero time as nil, and overflows the
// stack on a cycle.
type encoder struct{ buf []byte }

const (
	majorUint byte = iota << 5
	majorNegative
	majorBytes
	majorText
	majorArray
	majorMap
	majorTag

	cborFalse, cborTrue, cborNull = 0xf4, 0xf5, 0xf6
	cborFloat64                   = 0xfb
	indefinite, cborBreak         = 0x1f, 0xff

	tagTime        = 0
	tagIndirection = 22098
)

// value writes v, which is addressable and of n's type.
func (e *encoder) value(n *node, v reflect.Value, t trail) error {
	if n.method != nil {
		return e.marshaler(n.method, v)
	}
	switch v.Kind() {
	case reflect.Struct:
		return e.fields(n, v, t)
	case reflect.Interface:
		return e.dynamic(v, t)
	case reflect.Array:
		return e.elements(n, v, t)
	case reflect.Pointer, reflect.Slice, reflect.Map:
		return e.reference(n, v, t)
	}
	e.scalar(v)
	return nil
}

func (e *encoder) reference(n *node, v reflect.Value, t trail) error {
	if v.IsNil() {
		e.buf = append(e.buf, cborNull)
		return nil
	}
	switch t, err := t.enter(v); {
	case err != nil:
		return err
	case v.Kind() == reflect.Pointer:
		return e.pointer(n, v, t)
	case v.Kind() == reflect.Slice:
		return e.elements(n, v, t)
	default:
		return e.pairs(n, v, t)
	}
}

func (e *encoder) pointer(n *node, v reflect.Value, t trail) error {
	if elem := v.Elem(); isNil(elem) && n.elem.method == nil {
		if elem.Kind() == reflect.Pointer || elem.Kind() == reflect.Interface {
			return errPointerToNil(n.typ)
		}
		e.head(majorTag, tagIndirection) // a bare null would stand for the pointer
	}
	return e.value(n.elem, v.Elem(), t)
}

func (e *encoder) elements(n *node, v reflect.Value, t trail) (err error) {
	if isBytes(n.typ) {
		appendString(e, majorBytes, v.Bytes())
		return nil
	}
	e.head(majorArray, uint64(v.Len()))
	for i := 0; i < v.Len() && err == nil; i++ {
		err = e.value(n.elem, v.Index(i), t)
	}
	return err
}

func (e *encoder) pairs(n *node, v reflect.Value, t trail) error {
	e.head(majorMap, uint64(v.Len()))
	if n.typ == stringMapType {
		for key, elem := range v.Interface().(map[string]string) {
			appendString(e, majorText, key)
			appendString(e, majorText, elem)
		}
		return nil
	}
	for key, elem := range pairsOf(v) {
		if err := e.value(n.key, key, t); err != nil {
			return err
		}
		if err := e.value(n.elem, elem, t); err != nil {
			return err
		}
	}
	return nil
}

func (e *encoder) fields(n *node, v reflect.Value, t trail) error {
	switch n.typ {
	case timeType:
		return e.time(*v.Addr().Interface().(*time.Time))
	case bigIntType:
		return e.bigInt(v.Addr().Interface().(*big.Int))
	}
	if n.toArray {
		e.buf = append(e.buf, majorArray|indefinite)
	} else {
		e.buf = append(e.buf, majorMap|indefinite)
	}
	for i := range n.fields {
		f := &n.fields[i]
		fv, ok := f.in(v)
		if !ok {
			continue
		}
		if !n.toArray {
			e.buf = append(e.buf, f.label...)
		}
		if err := e.value(f.node, fv, t); err != nil {
			return err
		}
	}
	e.buf = append(e.buf, cborBreak)
	return nil
}

// dynamic writes what an interface holds, if that comes back with the same meaning.
func (e *encoder) dynamic(v reflect.Value, t trail) (err error) {
	if v.Kind() == reflect.Interface && !v.IsNil() {
		v = v.Elem()
	}
	switch typ := v.Type(); {
	case isNil(v):
		e.buf = append(e.buf, cborNull)
	case typ == timeType:
		return e.time(v.Interface().(time.Time))
	case typ == bigIntPointerType:
		return e.bigInt(v.Interface().(*big.Int))
	case !isPlain(typ):
		return errInInterface(typ)
	case isBytes(typ):
		appendString(e, majorBytes, v.Bytes())
	case v.Kind() == reflect.Slice:
		e.head(majorArray, uint64(v.Len()))
		t, err = t.enter(v)
		for i := 0; i < v.Len() && err == nil; i++ {
			err = e.dynamic(v.Index(i), t)
		}
	case v.Kind() == reflect.Map:
		e.head(majorMap, uint64(v.Len()))
		t, err = t.enter(v)
		for it := v.MapRange(); err == nil && it.Next(); {
			e.scalar(it.Key())
			err = e.dynamic(it.Value(), t)
		}
	default:
		e.scalar(v)
	}
	return err
}

func (e *encoder) marshaler(m *method, v reflect.Value) error {
	data, err := m.marshal(v.Addr().Interface())
	switch {
	case err != nil:
	case m == byCBOR:
		e.buf = append(e.buf, data...)
	case m == byText:
		appendString(e, majorText, data)
	default:
		appendString(e, majorBytes, data)
	}
	if err != nil {
		return fmt.Errorf("%s.Marshal%s: %w", v.Type(), m.name, err)
	}
	return nil
}

func (e *encoder) time(t time.Time) error {
	if hasOddOffset(t) {
		t = t.UTC()
	}
	text, err := t.AppendText(make([]byte, 0, len(time.RFC3339Nano)))
	e.head(majorTag, tagTime)
	appendString(e, majorText, text)
	return err
}

// hasOddOffset reports whether t's zone is not a whole number of minutes from
// UTC, as was usual before 1900. RFC 3339 would shift such a time.
func hasOddOffset(t time.Time) bool {
	_, offset := t.Zone()
	return offset%60 != 0
}

func (e *encoder) bigInt(n *big.Int) error {
	data, err := cbor.Marshal(n)
	e.buf = append(e.buf, data...)
	return err
}

func (e *encoder) scalar(v reflect.Value) {
	switch {
	case v.Kind() == reflect.String:
		appendString(e, majorText, v.String())
	case v.CanInt():
		e.int(v.Int())
	case v.CanUint():
		e.head(majorUint, v.Uint())
	case v.CanFloat():
		e.buf = binary.BigEndian.AppendUint64(append(e.buf, cborFloat64), math.Float64bits(v.Float()))
	case v.Bool():
		e.buf = append(e.buf, cborTrue)
	default:
		e.buf = append(e.buf, cborFalse)
	}
}

func (e *encoder) int(n int64) {
	if n < 0 {
		e.head(majorNegative, uint64(^n))
	} else {
		e.head(majorUint, uint64(n))
	}
}

func appendString[S string | []byte](e *encoder, major byte, s S) {
	e.head(major, uint64(len(s)))
	e.buf = append(e.buf, s...)
}

// head writes an item's type and its number, in the fewest bytes.
func (e *encoder) head(major byte, n uint64) {
	switch {
	case n < 24:
		e.buf = append(e.buf, major|byte(n))
	case n <= math.MaxUint8:
		e.buf = append(e.buf, major|24, byte(n))
	case n <= math.MaxUint16:
		e.buf = binary.BigEndian.AppendUint16(append(e.buf, major|25), uint16(n))
	case n <= math.MaxUint32:
		e.buf = binary.BigEndian.AppendUint32(append(e.buf, major|26), uint32(n))
	default:
		e.buf = binary.BigEndian.AppendUint64(append(e.buf, major|27), n)
	}
}
