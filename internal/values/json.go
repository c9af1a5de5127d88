package values

import (
	"encoding/json"
	"reflect"
	"unsafe"
)

// JSON returns a codec on encoding/json. Its Marshal decodes what it wrote, and
// returns an error that matches ErrInexact if that is not the value it was given.
func JSON[V any]() Codec[V] { return &jsonCodec[V]{planFor[V](rules{drops: jsonDrops})} }

type jsonCodec[V any] struct{ plan }

// jsonDrops reports whether f is both invisible to JSON and tagged to be left out.
func jsonDrops(parent reflect.Type, f reflect.StructField) bool {
	return hasDropTag(parent, f) && (f.Tag.Get("json") == "-" || !f.IsExported()) && !readsJSON(parent)
}

func readsJSON(t reflect.Type) bool { return byJSON.reads(t) || byText.reads(t) }

func jsonTags(tag reflect.StructTag) string {
	if tag.Get("cbor") == "-" {
		return tag.Get("json") + " dropped"
	}
	return tag.Get("json")
}

func (c *jsonCodec[V]) Marshal(v V) ([]byte, error) {
	data, _, err := c.roundTrip(v)
	return data, err
}

func (c *jsonCodec[V]) Unmarshal(data []byte) (v V, err error) {
	defer recoverDecoding(&err)
	if err := json.Unmarshal(data, &v); err != nil {
		return *new(V), err
	}
	return v, nil
}

// roundTrip returns v's encoding, and the equal value that this decodes to.
func (c *jsonCodec[V]) roundTrip(v V) (data []byte, decoded V, _ error) {
	var l *loss
	if data = throughJSON(&v, &decoded); data == nil {
		l = findRejected(c.root, unsafe.Pointer(&v), 0)
		l.problem = "cannot be written as JSON and read again"
	} else if l = (&comparer{lenient: true}).compare(c.root, unsafe.Pointer(&v), unsafe.Pointer(&decoded)); l != nil {
		l.problem = "is changed by JSON"
	} else {
		return data, decoded, nil
	}
	l.remedy = "use the default codec"
	return nil, *new(V), l
}

// throughJSON encodes *from and decodes it into *to. It returns the encoding, or nil if either
// step fails. The cause is not returned, because its text may quote the value.
func throughJSON(from, to any) (data []byte) {
	defer func() { _ = recover() }() // a method that panics leaves data nil
	encoded, err := json.Marshal(from)
	if err != nil || json.Unmarshal(cloneSlice(encoded), to) != nil {
		return nil
	}
	return encoded
}

// findRejected narrows a value that JSON rejects down to a part that it rejects.
func findRejected(n *node, p unsafe.Pointer, depth int) *loss {
	const enough = 8 // steps, which also ends a cycle
	var found *loss
	try := func(part *node, p unsafe.Pointer, step string) {
		if found == nil && throughJSON(part.pointer(p), part.pointer(part.alloc())) == nil {
			found = findRejected(part, p, depth+1).under(step)
		}
	}
	switch {
	case depth == enough || readsJSON(n.typ):
	case n.op == opStruct:
		for _, f := range n.fields {
			if f.owner == "" {
				try(f.node, unsafe.Add(p, f.offset), "."+f.name)
			}
		}
	case n.op == opPointer && word(p) != nil:
		try(n.elem, word(p), "")
	case n.op == opSlice:
		for i := range (*sliceHeader)(p).len {
			try(n.elem, n.elem.index(word(p), i), "[]")
		}
	}
	if found == nil {
		return &loss{}
	}
	return found
}
