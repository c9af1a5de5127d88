package values

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"math"
	"math/big"
	"sync"
	"time"
	"unique"
	"unsafe"
)

// The default encoding holds no field names and no static types, because the fingerprint
// vouches for both. It is two bytes that total the lengths of the short strings, and then:
//
//	bool, integer      a varint
//	float              its bits, little end first
//	string             its length and bytes
//	time               seconds since 1970, nanoseconds, and a zone
//	zone               its kind and, unless that is UTC or none, its name, abbreviation and offset
//	big.Int            length<<2 | negative<<1 | allocated, and its bytes
//	struct, array      its parts in order; a zero byte if it has none
//	pointer/slice/map  refNil; or refBack and the number of a visit; or refNew plus the length, and the contents
//	interface          the signature of its concrete type, as a string that is empty for nil, and the value
//	a type's own form  its length plus 1 and its bytes; or 0, the stamp and the structure
//
// Every value takes at least one byte, so a decoder can tell when a count is too large.
const (
	refNil = iota
	refBack
	refNew

	prefixLen = 2
	muchText  = math.MaxUint16 // in the prefix: this much or more
)

type encoder struct {
	trail
	buf   []byte
	text  int  // bytes of short strings
	inKey bool // a map's key is being written
}

var encoders = sync.Pool{New: func() any { return new(encoder) }}

// maxPooled keeps one huge value from pinning a huge buffer.
const maxPooled = 1 << 20

// encode returns the value at p as bytes, and the total length of its short strings.
func encode(n *node, p unsafe.Pointer) (data []byte, text int, _ error) {
	e := encoders.Get().(*encoder)
	*e = encoder{buf: append(e.buf[:0], make([]byte, prefixLen)...)}
	l := e.value(n, p)
	e.release()
	if l != nil {
		return nil, 0, l
	}
	data, text = e.buf, e.text
	binary.LittleEndian.PutUint16(data, uint16(min(text, muchText)))
	if cap(data) <= maxPooled {
		data = bytes.Clone(data)
		encoders.Put(e)
	}
	return data, text, nil
}

func (e *encoder) value(n *node, p unsafe.Pointer) *loss {
	switch n.op {
	case opBool, opUint:
		e.uint(bitsAt(p, n.size))
	case opInt:
		e.buf = binary.AppendVarint(e.buf, signed(bitsAt(p, n.size), n.size))
	case opFloat:
		e.buf = binary.LittleEndian.AppendUint64(e.buf, bitsAt(p, n.size))[:len(e.buf)+int(n.size)]
	case opString:
		s := *(*string)(p)
		if e.string(s); len(s) <= shortText {
			e.text += len(s)
		}
	case opTime:
		t := *(*time.Time)(p)
		e.buf = binary.AppendVarint(e.buf, t.Unix())
		e.uint(uint64(t.Nanosecond()))
		return e.zone(t)
	case opLocation:
		if l := (*time.Location)(word(p)); l != nil {
			return e.zone(anyInstant.In(l))
		}
		e.uint(uint64(zoneNone))
	case opBigInt:
		e.bigInt((*big.Int)(p))
	case opHandle:
		if word(p) == nil {
			e.uint(refNil)
		} else {
			e.uint(refNew)
			e.string((*unique.Handle[string])(p).Value())
		}
	case opLock:
		e.uint(0)
	case opStruct:
		if n.tracked && !e.addInline(n, p, nil) {
			return &loss{problem: "would be split in two", remedy: errSplitList.Error()}
		}
		return e.fields(n, p)
	case opArray:
		if n.len == 0 {
			e.uint(0)
		}
		return e.elements(n.elem, p, n.len)
	case opPointer, opSlice, opMap:
		return e.reference(n, n.target(p))
	case opInterface:
		return e.boxed(n.unbox(p))
	case opOwn:
		return e.own(n, p)
	case opOpaque:
		return cannotStore(n)
	}
	return nil
}

func (e *encoder) uint(n uint64) { e.buf = binary.AppendUvarint(e.buf, n) }

func (e *encoder) string(s string) {
	e.buf = append(binary.AppendUvarint(e.buf, uint64(len(s))), s...)
}

func (e *encoder) zone(t time.Time) *loss {
	if t.Location() == time.UTC {
		e.uint(uint64(zoneUTC))
		return nil
	}
	if _, ok := restorable(t); !ok {
		return &loss{problem: "has a time zone that time.LoadLocation cannot find again",
			remedy: "import time/tzdata, or use UTC, a fixed zone or one from the zone database"}
	}
	z := zoneOf(t)
	e.uint(uint64(z.kind))
	e.string(z.name)
	e.string(z.abbreviation)
	e.buf = binary.AppendVarint(e.buf, int64(z.offset))
	return nil
}

const (
	bigAllocated = 1 << iota // tells two zeros apart that reflect.DeepEqual does
	bigNegative
	bigFlagBits = iota
)

func (e *encoder) bigInt(x *big.Int) {
	size := (x.BitLen() + 7) / 8
	head := uint64(size) << bigFlagBits
	if x.Bits() != nil {
		head |= bigAllocated
	}
	if x.Sign() < 0 {
		head |= bigNegative
	}
	e.uint(head)
	e.buf = append(e.buf, make([]byte, size)...)
	x.FillBytes(e.buf[len(e.buf)-size:])
}

func (e *encoder) fields(n *node, p unsafe.Pointer) *loss {
	if len(n.fields) == 0 {
		e.uint(0)
	}
	for i := range n.fields {
		f := &n.fields[i]
		if l := e.value(f.node, unsafe.Add(p, f.offset)); l != nil {
			return l.under("." + f.name)
		}
	}
	return nil
}

func (e *encoder) elements(n *node, p unsafe.Pointer, count int) *loss {
	if n.isByte() {
		e.buf = append(e.buf, bytesAt(p, count)...)
		return nil
	}
	for i := range count {
		if l := e.value(n, n.index(p, i)); l != nil {
			return l.under("[]")
		}
	}
	return nil
}

func (e *encoder) reference(n *node, to target) (l *loss) {
	switch {
	case to.ptr == nil:
		e.uint(refNil)
		return nil
	case e.inKey:
		return &loss{problem: "holds a pointer, and a copy of it would be another key", remedy: "use keys without pointers"}
	case n.resource:
		return cannotStore(n)
	case n.tracks(to):
		if i := e.find(to); i >= 0 {
			e.uint(refBack)
			e.uint(uint64(i))
			return nil
		}
		e.add(visit{target: to})
	}
	if e.depth++; e.depth > maxDepth {
		return tooDeep()
	}
	switch {
	case n.op == opSlice:
		e.uint(refNew + uint64(to.len))
		l = e.elements(n.elem, to.ptr, to.len)
	case n.op == opMap:
		e.uint(refNew + uint64(n.asMap(to.ptr).Len()))
		l = e.pairs(n, to.ptr)
	case n.elem.op == opStruct:
		e.uint(refNew)
		l = e.fields(n.elem, to.ptr)
	default:
		e.uint(refNew)
		l = e.value(n.elem, to.ptr)
	}
	e.depth--
	return l
}

func cannotStore(n *node) *loss {
	return &loss{problem: fmt.Sprintf("is a %s, which cannot be stored", n.typ), remedy: leaveOut}
}

func tooDeep() *loss {
	return &loss{problem: fmt.Sprintf("is more than %d references deep", maxDepth), remedy: "hold long chains in a slice"}
}

func (e *encoder) pairs(n *node, m unsafe.Pointer) *loss {
	for key, elem := range n.pairs(m) {
		e.inKey = true
		if l := e.value(n.key, key); l != nil {
			return l.under("[key]")
		}
		e.inKey = false
		if l := e.value(n.elem, elem); l != nil {
			return l.under("[]")
		}
	}
	return nil
}

func (e *encoder) boxed(c *concrete, p unsafe.Pointer) *loss {
	if c == nil {
		e.string("")
		return nil
	}
	signature, l := c.signature()
	if l != nil {
		return l
	}
	if e.depth++; e.depth > maxDepth {
		return tooDeep()
	}
	e.string(signature)
	l = e.value(c.node, p)
	e.depth--
	return l
}

func (e *encoder) own(n *node, p unsafe.Pointer) *loss {
	r, l := n.remake(p)
	switch {
	case l == nil:
		e.uint(uint64(len(r.data)) + 1)
		e.buf = append(e.buf, r.data...)
		return nil
	case n.elem.has(unstorable):
		l.remedy = "make those methods exact, or " + leaveOut
		return l
	}
	e.uint(0)
	e.buf = binary.LittleEndian.AppendUint32(e.buf, n.stamp)
	return e.value(n.elem, p)
}
