package values

import (
	"math/big"
	"time"
	"unsafe"
)

// A copier makes deep copies of any value, whatever its cycles and depth. The copy is what
// decoding would give: locks are open, left-out fields are zero, and times are in shared zones.
type copier struct {
	trail
	arena
	// ownText is set to copy strings too. A loader's strings may be slices of
	// something huge, or unsafe views of a buffer that is about to be reused.
	ownText  bool
	delicate bool  // see [Held]
	err      error // why the copy is no good
}

// copy makes the value at dst, which is a plain copy of the one at src, independent of it.
// The two may be one address.
func (c *copier) copy(n *node, dst, src unsafe.Pointer) {
	c.value(n, dst, src)
	for in, ok := c.resume(); ok; in, ok = c.resume() {
		c.enter(in)
	}
	c.release()
}

func (c *copier) value(n *node, dst, src unsafe.Pointer) {
	switch n.op {
	case opString:
		if c.ownText {
			*(*string)(dst) = c.clone(*(*string)(src))
		}
	case opTime:
		*(*time.Time)(dst), _ = restorable(*(*time.Time)(src))
	case opLocation:
		if l := (*time.Location)(word(src)); l != nil {
			shared, _ := restorable(anyInstant.In(l))
			*(**time.Location)(dst) = shared.Location()
		}
	case opBigInt:
		*(*big.Int)(dst) = cloneBigInt((*big.Int)(src))
	case opLock:
		n.at(dst).SetZero()
	case opStruct:
		if n.tracked && !c.addInline(n, src, dst) {
			c.err = errSplitList
		}
		c.fields(n, dst, src)
	case opArray:
		c.elements(n.elem, dst, src, n.len)
	case opPointer, opSlice, opMap:
		c.reference(n, dst, src)
	case opInterface:
		c.boxed(n, dst, src)
	case opOwn:
		c.own(n, dst, src)
	}
}

func (c *copier) fields(n *node, dst, src unsafe.Pointer) {
	for i := range n.fields {
		if f := &n.fields[i]; !f.isNumber() {
			c.value(f.node, unsafe.Add(dst, f.offset), unsafe.Add(src, f.offset))
		}
	}
	for _, f := range n.dropped {
		f.at(unsafe.Add(dst, f.offset)).SetZero()
	}
}

func (c *copier) elements(n *node, dst, src unsafe.Pointer, count int) {
	if n.isNumber() {
		return
	}
	for i := range count {
		c.value(n, n.index(dst, i), n.index(src, i))
	}
}

func (c *copier) reference(n *node, dst, src unsafe.Pointer) {
	from := n.target(src)
	if from.ptr == nil || n.resource {
		return
	}
	to, contents := from, n.elem
	if n.tracks(from) {
		if i := c.find(from); i >= 0 {
			to.ptr, c.delicate = c.visits()[i].copy, true
			n.refer(dst, to)
			return
		}
	}
	switch n.op {
	case opPointer:
		to.ptr = n.elem.duplicate(from.ptr)
	case opSlice:
		to.ptr = n.duplicateSlice(*(*sliceHeader)(src)).data
	default:
		to.ptr, contents = n.makeMap(n.asMap(from.ptr).Len()), n
	}
	if n.refer(dst, to); n.tracks(from) {
		c.add(visit{target: from, copy: to.ptr})
	}
	c.enter(content{contents, to.ptr, from.ptr, from.len})
}

func (c *copier) enter(in content) {
	if c.depth == maxDepth {
		c.later, c.delicate = append(c.later, in), true
		return
	}
	c.depth++
	switch n := in.n; {
	case in.count == wholeMap:
		for key, elem := range n.pairs(in.src) {
			if !n.key.has(mutable) { // a copy of any other key would be a different key
				c.value(n.key, key, key)
			}
			c.value(n.elem, elem, elem)
			n.put(in.dst, key, elem)
		}
	case in.count != oneValue:
		c.elements(n, in.dst, in.src, in.count)
	case n.op == opStruct:
		c.fields(n, in.dst, in.src)
	default:
		c.value(n, in.dst, in.src)
	}
	c.depth--
}

func (c *copier) boxed(n *node, dst, src unsafe.Pointer) {
	switch in, from := n.unbox(src); {
	case in == nil || in.isNumber() || in.isSentinel():
	case in.direct:
		c.value(in.node, unsafe.Pointer(&(*interfaceWords)(dst).data), from)
	default:
		to := in.duplicate(from)
		(*interfaceWords)(dst).data = to
		c.enter(content{in.node, to, from, oneValue})
	}
}

func (c *copier) own(n *node, dst, src unsafe.Pointer) {
	if n.mayBeIrreplaceable(src) {
		if r, _ := n.remake(src); r.irreplaceable {
			typedmemmove(n.id, dst, r.value)
			c.delicate = true
			return
		}
	}
	c.value(n.elem, dst, src)
}
