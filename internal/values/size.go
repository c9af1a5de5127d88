package values

import (
	"math/big"
	"math/bits"
	"reflect"
	"unsafe"
)

const (
	// opaqueFactor guesses the heap per encoded byte of a value that cannot be followed to its end.
	opaqueFactor = 3
	// resourceBytes guesses the heap behind a pointer to a resource, such as a template.
	resourceBytes = 4 << 10
)

// A scale adds up the heap behind a value.
type scale struct {
	trail
	bytes int64
	// delicate is set if the value may have cycles.
	delicate bool
	// wary is set for what a user's codec decoded, where an unexported pointer may lead to
	// all of a package's tables. skipped then reports that one was not followed.
	wary, skipped bool
}

// weigh counts what lies behind the value at p.
func (s *scale) weigh(n *node, p unsafe.Pointer) {
	s.value(n, p)
	for in, ok := s.resume(); ok; in, ok = s.resume() {
		s.enter(in)
	}
	s.release()
}

func (s *scale) value(n *node, p unsafe.Pointer) {
	switch n.op {
	case opString:
		s.bytes += allocated(len(*(*string)(p)))
	case opBigInt:
		s.bytes += allocated(cap((*big.Int)(p).Bits()) * bits.UintSize / 8)
	case opOwn:
		s.value(n.elem, p)
	case opStruct:
		for i := range n.fields {
			switch f := &n.fields[i]; {
			case f.isNumber():
			case s.wary && f.owner != "" && f.has(linked|dynamic):
				s.skipped = true
			default:
				s.value(f.node, unsafe.Add(p, f.offset))
			}
		}
	case opArray:
		s.elements(n.elem, p, n.len)
	case opPointer, opSlice, opMap:
		s.reference(n, p)
	case opInterface:
		switch in, value := n.unbox(p); {
		case in == nil || in.isSentinel():
		case in.direct:
			s.value(in.node, value)
		default:
			s.bytes += allocated(int(in.size))
			s.enter(content{n: in.node, src: value, count: 1})
		}
	}
}

func (s *scale) elements(n *node, p unsafe.Pointer, count int) {
	if n.isNumber() {
		return
	}
	for i := range count {
		s.value(n, n.index(p, i))
	}
}

func (s *scale) reference(n *node, p unsafe.Pointer) {
	to := n.target(p)
	if to.ptr == nil {
		return
	}
	if s.delicate && n.tracks(to) {
		if s.find(to) >= 0 {
			return
		}
		s.add(visit{target: to})
	}
	switch {
	case n.resource:
		s.bytes += resourceBytes
		s.skipped = true
	case n.op == opPointer:
		s.bytes += allocated(int(n.elem.size))
		s.enter(content{n: n.elem, src: to.ptr, count: 1})
	case n.op == opSlice:
		s.bytes += allocated((*sliceHeader)(p).cap * int(n.elem.size))
		s.enter(content{n: n.elem, src: to.ptr, count: to.len})
	default:
		s.bytes += mapBytes(n.typ, n.asMap(to.ptr).Len())
		s.enter(content{n: n, src: to.ptr, count: wholeMap})
	}
}

func (s *scale) enter(in content) {
	if s.depth == maxDepth {
		s.later = append(s.later, in)
		return
	}
	s.depth++
	if n := in.n; in.count != wholeMap {
		s.elements(n, in.src, in.count)
	} else if !n.key.isNumber() || !n.elem.isNumber() {
		for key, elem := range n.pairs(in.src) {
			s.value(n.key, key)
			s.value(n.elem, elem)
		}
	}
	s.depth--
}

// allocated rounds n up about as the allocator's size classes do.
func allocated(n int) int64 {
	step := max(16, 1<<bits.Len(uint(n))>>4)
	switch {
	case n <= 24:
		step = 8
	case n > 32<<10:
		step = 8 << 10 // whole pages
	}
	return int64((n + step - 1) / step * step)
}

// mapBytes models the runtime's map: a header, and a power of two of slots,
// at most 7/8 full, each with a control byte.
func mapBytes(t reflect.Type, n int) int64 {
	const header, group, table, maxInline = 48, 8, 48, 128
	total, slot := int64(header), 0
	for _, size := range []int{int(t.Key().Size()), int(t.Elem().Size())} {
		if size > maxInline { // the slot holds a pointer to it
			total += int64(n) * allocated(size)
			size = 8
		}
		slot += max(size, 1) // an empty element is padded
	}
	align := max(t.Key().Align(), t.Elem().Align())
	slot = 1 + (slot+align-1)/align*align
	switch {
	case n == 0:
		return total
	case n <= group:
		return total + allocated(group*slot)
	}
	return total + table + allocated(slot<<bits.Len(uint(n*8/7-1)))
}
