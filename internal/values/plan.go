// Package values encodes, copies and weighs cached values, so that the loader,
// L1 and L2 give equal values and no caller can edit another's.
//
// Everything is planned once per type: a schema says how a built-in codec stores
// it, or why it cannot, and a copier says what a deep copy must duplicate.
package values

import (
	"reflect"
	"unsafe"
)

// Codec turns values into bytes and back.
type Codec[V any] interface {
	Marshal(V) ([]byte, error)
	Unmarshal([]byte) (V, error)
}

// Plan is what a cache needs to know of V. Clone and Size take values that
// came from the codec's Unmarshal.
type Plan[V any] struct {
	// Fingerprint identifies the codec and the names, types and tags of V's
	// fields. It is the same in every process, build and Go version.
	Fingerprint uint64
	// Flat reports that nothing mutable lies behind a V, so a plain copy suffices.
	Flat bool
	// Clone returns a deep copy. It is nil if V cannot be copied safely.
	Clone func(*V) V
}

// Inspect plans the handling of V. With a built-in codec it refuses a type that
// would lose data, naming the field and a remedy.
func Inspect[V any](codec Codec[V]) (*Plan[V], error) {
	t := reflect.TypeFor[V]()
	var s *schema // nil for a custom codec
	name := typeName(reflect.TypeOf(codec))
	switch c := codec.(type) {
	case *cborCodec[V]:
		s, name = c.schema, "cbor 1"
	case *jsonCodec[V]:
		s, name = c.schema, "json 1"
	}
	if s != nil && s.err != nil {
		return nil, s.err
	}

	p := &Plan[V]{Fingerprint: fingerprint(name, t, s)}
	switch c, ok := newCopier(t, s); {
	case ok && c == nil:
		p.Flat = true
		p.Clone = func(v *V) V { return *v }
	case ok:
		p.Clone = func(v *V) V {
			out := *v
			c.detach(unsafe.Pointer(&out), unsafe.Pointer(v))
			return out
		}
	}
	return p, nil
}

// Size estimates the heap bytes behind *v, not counting V itself. encodedLen
// stands in for the parts that cannot be followed.
func (p *Plan[V]) Size(v *V, encodedLen int) int64 {
	var s scale
	if p.Clone == nil {
		s.seen = map[reference]bool{}
	}
	s.add(reflect.ValueOf(v).Elem())
	if s.partial {
		return max(s.bytes, opaqueFactor*int64(encodedLen))
	}
	return s.bytes
}
