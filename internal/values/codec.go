package values

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"reflect"
	"slices"
	"unsafe"
)

// Codec turns values into bytes and back.
type Codec[V any] interface {
	Marshal(V) ([]byte, error)
	Unmarshal([]byte) (V, error)
}

// A plan is the nodes of a cache's value type.
type plan struct {
	root *node
	all  []*node
}

func planFor[V any](r rules) (p plan) {
	p.root, p.all = newPlan(reflect.TypeFor[V](), r)
	if p.root.op == opPointer && !p.root.has(open) { // nothing else can point to the same place
		p.root.tracked, p.root.elem.tracked = false, false
	}
	return p
}

// Without returns the default codec, made to leave out the named fields. A name is
// "field", which matches in every struct, or "Type.field".
func Without[V any](fields ...string) Codec[V] {
	unmatched := slices.Clone(fields)
	c := &binaryCodec[V]{isDefault: len(fields) == 0}
	c.plan = planFor[V](rules{drops: func(parent reflect.Type, f reflect.StructField) bool {
		matches := func(name string) bool { return name == f.Name || name == qualify(parent, f.Name) }
		unmatched = slices.DeleteFunc(unmatched, matches)
		return hasDropTag(parent, f) || slices.ContainsFunc(fields, matches)
	}})
	c.fingerprint = planFingerprint(c.root)
	if len(unmatched) > 0 {
		c.err = fmt.Errorf("value type %s has no field %q for layered.Without to leave out", c.root.typ, unmatched)
	}
	for _, wrapper := range oneofWrappers(c.all) {
		Register(wrapper)
	}
	return c
}

// A binaryCodec is the default codec. A Keeper uses only its plan. Its methods serve a user's
// codec that wraps it, whose fingerprint cannot vouch for the plan, so they add their own.
type binaryCodec[V any] struct {
	plan
	fingerprint uint64
	isDefault   bool
	err         error
}

func (c *binaryCodec[V]) Marshal(v V) ([]byte, error) {
	if c.err != nil {
		return nil, c.err
	}
	data, _, err := encode(c.root, unsafe.Pointer(&v))
	if err != nil {
		return nil, err
	}
	return binary.LittleEndian.AppendUint64(data, c.fingerprint), nil
}

func (c *binaryCodec[V]) Unmarshal(data []byte) (v V, err error) {
	data, ok := bytes.CutSuffix(data, binary.LittleEndian.AppendUint64(nil, c.fingerprint))
	if !ok {
		return v, errMalformed
	}
	if _, err = decode(c.root, unsafe.Pointer(&v), data); err != nil {
		return *new(V), err
	}
	return v, nil
}
