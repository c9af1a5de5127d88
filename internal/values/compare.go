package values

import (
	"bytes"
	"math/big"
	"reflect"
	"time"
	"unsafe"
)

// A comparer finds the first difference between two values. It ignores the order of
// maps, locks, monotonic clock readings and fields that are left out.
type comparer struct {
	// lenient also ignores differences that no method of a standard type shows in
	// its results: a zero big.Int's spare memory, and Local against UTC where they agree.
	lenient bool
	// sharing is set once both values are found to hold the very same pointer.
	sharing bool

	depth int
	seen  map[[2]target]bool
}

// compare returns the path to a difference, as a loss with nothing else filled in, or nil.
func (c *comparer) compare(n *node, a, b unsafe.Pointer) *loss {
	same := true
	switch n.op {
	case opBool, opInt, opUint, opFloat:
		same = bitsAt(a, n.size) == bitsAt(b, n.size)
	case opString:
		same = *(*string)(a) == *(*string)(b)
	case opTime:
		x, y := *(*time.Time)(a), *(*time.Time)(b)
		same = x.Equal(y) && (sameZone(x, y) || c.lenient && bothUniversal(x, y))
	case opLocation:
		x, y := (*time.Location)(word(a)), (*time.Location)(word(b))
		same = x == y || x != nil && y != nil && sameZone(anyInstant.In(x), anyInstant.In(y))
	case opBigInt:
		x, y := (*big.Int)(a), (*big.Int)(b)
		same = x.Cmp(y) == 0 && (c.lenient || (x.Bits() == nil) == (y.Bits() == nil))
	case opHandle, opOpaque:
		same = sameOpaque(n, a, b)
	case opOwn:
		return c.compare(n.elem, a, b)
	case opStruct:
		for _, f := range n.fields {
			if l := c.compare(f.node, unsafe.Add(a, f.offset), unsafe.Add(b, f.offset)); l != nil {
				return l.under("." + f.name)
			}
		}
	case opArray:
		return c.elements(n.elem, a, b, n.len)
	case opPointer, opSlice, opMap:
		return c.references(n, n.target(a), n.target(b))
	case opInterface:
		x, inA := n.unbox(a)
		y, inB := n.unbox(b)
		if same = x == y; same && x != nil {
			return c.compare(x.node, inA, inB)
		}
	}
	if !same {
		return &loss{}
	}
	return nil
}

func sameOpaque(n *node, a, b unsafe.Pointer) bool {
	switch n.typ.Kind() {
	case reflect.Func: // the same code, as what a closure holds cannot be seen
		return n.at(a).Pointer() == n.at(b).Pointer()
	case reflect.Chan:
		return n.at(a).Cap() == n.at(b).Cap() && n.at(a).Len() == 0 && (word(a) == nil) == (word(b) == nil)
	}
	return bytes.Equal(bytesAt(a, int(n.size)), bytesAt(b, int(n.size)))
}

func (c *comparer) elements(n *node, a, b unsafe.Pointer, count int) *loss {
	for i := range count {
		if l := c.compare(n, n.index(a, i), n.index(b, i)); l != nil {
			return l.under("[]")
		}
	}
	return nil
}

func (c *comparer) references(n *node, a, b target) *loss {
	switch {
	case a == b:
		c.sharing = c.sharing || a.ptr != nil && a.len != 0
		return nil
	case a.ptr == nil || b.ptr == nil || a.len != b.len || n.resource || c.depth == maxDepth:
		return &loss{}
	case n.has(open) && c.met(a, b):
		return nil
	}
	c.depth++
	defer func() { c.depth-- }()
	switch n.op {
	case opPointer:
		return c.compare(n.elem, a.ptr, b.ptr)
	case opSlice:
		return c.elements(n.elem, a.ptr, b.ptr, a.len)
	}
	return c.maps(n, a.ptr, b.ptr)
}

// met reports whether this pair has been reached before, so that cycles end.
func (c *comparer) met(a, b target) bool {
	if c.seen == nil {
		c.seen = map[[2]target]bool{}
	}
	met := c.seen[[2]target{a, b}]
	c.seen[[2]target{a, b}] = true
	return met
}

func (c *comparer) maps(n *node, a, b unsafe.Pointer) *loss {
	others, other := n.asMap(b), n.elem.alloc()
	if n.asMap(a).Len() != others.Len() {
		return &loss{}
	}
	for key, elem := range n.pairs(a) {
		found := others.MapIndex(n.key.at(key))
		if !found.IsValid() {
			return new(loss).under("[key]")
		}
		n.elem.at(other).Set(found)
		if l := c.compare(n.elem, elem, other); l != nil {
			return l.under("[]")
		}
	}
	return nil
}
