package values

import (
	"math/big"
	"reflect"
	"unsafe"
)

// at returns the value that p points to. It can be read and set even if it is an unexported field.
func (n *node) at(p unsafe.Pointer) reflect.Value { return reflect.ValueOf(n.pointer(p)).Elem() }

// pointer returns p with its real type. It is faster than reflect.NewAt, which must look that type up.
func (n *node) pointer(p unsafe.Pointer) any { return interfaceWords{n.pointerID, p}.value() }

// These two are what reflect.New and Value.Set end in, after checks that cost an L1 hit
// an eighth of its time. The runtime promises to keep both (go.dev/issue/67401).

//go:linkname unsafeNew reflect.unsafe_New
func unsafeNew(typ unsafe.Pointer) unsafe.Pointer

//go:linkname typedmemmove reflect.typedmemmove
//go:noescape
func typedmemmove(typ, dst, src unsafe.Pointer)

// alloc returns a new zero value.
func (n *node) alloc() unsafe.Pointer { return unsafeNew(n.id) }

// duplicate returns a new plain copy of *p.
func (n *node) duplicate(p unsafe.Pointer) unsafe.Pointer {
	to := n.alloc()
	typedmemmove(n.id, to, p)
	return to
}

// index returns the address of the i-th of the values that begin at p.
func (n *node) index(p unsafe.Pointer, i int) unsafe.Pointer {
	return unsafe.Add(p, uintptr(i)*n.size)
}

// word reads a pointer or a map.
func word(p unsafe.Pointer) unsafe.Pointer { return *(*unsafe.Pointer)(p) }

func setWord(p, to unsafe.Pointer) { *(*unsafe.Pointer)(p) = to }

// bytesAt returns the n bytes that begin at p.
func bytesAt(p unsafe.Pointer, n int) []byte { return unsafe.Slice((*byte)(p), n) }

// bitsAt reads a number of size bytes, without extending its sign.
func bitsAt(p unsafe.Pointer, size uintptr) uint64 {
	switch size {
	case 8:
		return *(*uint64)(p)
	case 4:
		return uint64(*(*uint32)(p))
	case 2:
		return uint64(*(*uint16)(p))
	}
	return uint64(*(*uint8)(p))
}

func setBits(p unsafe.Pointer, size uintptr, bits uint64) {
	switch size {
	case 8:
		*(*uint64)(p) = bits
	case 4:
		*(*uint32)(p) = uint32(bits)
	case 2:
		*(*uint16)(p) = uint16(bits)
	default:
		*(*uint8)(p) = uint8(bits)
	}
}

// signed extends the sign of a number of size bytes.
func signed(bits uint64, size uintptr) int64 {
	shift := 64 - 8*size
	return int64(bits<<shift) >> shift
}

// sliceHeader is the layout of every slice.
type sliceHeader struct {
	data     unsafe.Pointer
	len, cap int
}

// noElements is what empty slices point to, as they must not be nil.
var noElements uint64

// makeSlice returns a slice of n's type with count zero elements.
func (n *node) makeSlice(count int) (s sliceHeader) {
	switch {
	case count == 0:
		s.data = unsafe.Pointer(&noElements)
	case n.elem.op == opString:
		s.data = unsafe.Pointer(&make([]string, count)[0])
	default:
		n.at(unsafe.Pointer(&s)).Grow(count) // reflect.MakeSlice would also allocate a header
	}
	s.len, s.cap = count, count
	return s
}

// duplicateSlice returns a slice of plain copies of the elements of from, which is not nil.
func (n *node) duplicateSlice(from sliceHeader) (to sliceHeader) {
	switch {
	case n.elem.isByte():
		*(*[]byte)(unsafe.Pointer(&to)) = cloneSlice(*(*[]byte)(unsafe.Pointer(&from)))
	case n.elem.op == opString:
		*(*[]string)(unsafe.Pointer(&to)) = cloneSlice(*(*[]string)(unsafe.Pointer(&from)))
	default:
		to = n.makeSlice(from.len)
		reflect.Copy(n.at(unsafe.Pointer(&to)), n.at(unsafe.Pointer(&from)))
	}
	return to
}

// cloneSlice is faster than slices.Clone, which goes through append.
func cloneSlice[E any](from []E) []E {
	if from == nil {
		return nil
	}
	to := make([]E, len(from))
	copy(to, from)
	return to
}

func cloneBigInt(from *big.Int) (to big.Int) {
	if to.SetBits(cloneSlice(from.Bits())); from.Sign() < 0 {
		to.Neg(&to)
	}
	return to
}

// interfaceWords is the layout of every interface. data points to the value,
// unless the value is itself one pointer and so is held in data directly.
type interfaceWords struct{ typ, data unsafe.Pointer }

func (w interfaceWords) value() any { return *(*any)(unsafe.Pointer(&w)) }

// unbox returns the type in the interface at p and the address of its value, which must
// not be written to. It returns nil for a nil interface.
func (n *node) unbox(p unsafe.Pointer) (*concrete, unsafe.Pointer) {
	words := (*interfaceWords)(p)
	if words.typ == nil {
		return nil, nil
	}
	var c *concrete
	if n.has(polymorphic) {
		c = concreteOf(n.at(p).Elem().Type())
	} else {
		c = concreteOf(reflect.TypeOf(*(*any)(p)))
	}
	if c.direct {
		return c, unsafe.Pointer(&words.data)
	}
	return c, words.data
}
