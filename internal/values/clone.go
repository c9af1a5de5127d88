package values

import (
	"math/big"
	"unsafe"
)

// detach gives dst, a plain copy of src, its own copy of all that is mutable. It is the copy
// of an L1 hit, and works only on a held value that is not delicate.
//
// The two may be one address. They are passed apart because dst must not
// escape, or every hit would allocate its result.
func (n *node) detach(dst, src unsafe.Pointer) {
	switch n.op {
	case opStruct:
		for i := range n.deep {
			f := &n.deep[i]
			if to, from := unsafe.Add(dst, f.offset), unsafe.Add(src, f.offset); f.op == opSlice && f.elem.op == opString {
				*(*[]string)(to) = cloneSlice(*(*[]string)(from)) // common enough to be spared two calls
			} else {
				f.detach(to, from)
			}
		}
	case opArray:
		n.elem.detachAll(dst, src, n.len)
	case opSlice:
		if from := *(*sliceHeader)(src); from.data != nil {
			to := n.duplicateSlice(from)
			n.elem.detachAll(to.data, from.data, from.len)
			*(*sliceHeader)(dst) = to
		}
	case opPointer:
		if from := word(src); from != nil && !n.resource {
			setWord(dst, n.elem.clone(from))
		}
	case opMap:
		if from := word(src); from != nil {
			setWord(dst, n.clonePairs(from))
		}
	case opInterface:
		switch in, from := n.unbox(src); {
		case in == nil || !in.has(mutable) || in.isSentinel():
		case in.direct:
			in.detach(unsafe.Pointer(&(*interfaceWords)(dst).data), from)
		default:
			(*interfaceWords)(dst).data = in.clone(from)
		}
	case opBigInt:
		*(*big.Int)(dst) = cloneBigInt((*big.Int)(src))
	case opOwn:
		n.elem.detach(dst, src)
	}
}

func (n *node) detachAll(dst, src unsafe.Pointer, count int) {
	if !n.has(mutable) {
		return
	}
	for i := range count {
		n.detach(n.index(dst, i), n.index(src, i))
	}
}

// clone returns a new deep copy of *p.
func (n *node) clone(p unsafe.Pointer) unsafe.Pointer {
	to := n.duplicate(p)
	n.detach(to, p)
	return to
}

func (n *node) clonePairs(from unsafe.Pointer) unsafe.Pointer {
	if n.common != nil {
		return n.common.clone(from)
	}
	to := n.makeMap(n.asMap(from).Len())
	for key, elem := range n.pairs(from) {
		n.elem.detach(elem, elem)
		n.put(to, key, elem)
	}
	return to
}
