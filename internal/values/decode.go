package values

import (
	"encoding/binary"
	"errors"
	"fmt"
	"math/big"
	"reflect"
	"time"
	"unique"
	"unsafe"
)

var (
	errMalformed   = errors.New("malformed value")
	errUnknownType = errors.New("an interface holds a type that is not registered here, or has changed")
	errUnknownZone = errors.New("a time is in a zone that is missing or different here")
	errOtherLayout = errors.New("a value holds the unexported state of another version of its module")
)

// A decoder reads what an encoder wrote, into zeroed memory. On bad input it panics with
// an error, which decode recovers, so that no step has to check the one before.
type decoder struct {
	trail
	arena
	data []byte
	pos  int
	// credit is the bytes that no allocation has been made for yet. Each one is paid for
	// with the fewest bytes that could fill it, which bounds the total by the input.
	credit   int
	delicate bool // see [Held]
}

// decode fills the zero value at p. It takes data over.
func decode(n *node, p unsafe.Pointer, data []byte) (delicate bool, err error) {
	d := decoder{data: data, credit: len(data)}
	defer recoverDecoding(&err)
	if d.expected = int(binary.LittleEndian.Uint16(d.take(prefixLen))); d.expected == muchText || d.expected > len(data) {
		d.expected = len(data)
	}
	d.value(n, p)
	d.require(d.pos == len(data))
	d.release()
	return d.delicate, nil
}

// recoverDecoding, deferred, turns a panic into an error. A type's own methods may panic on bad bytes too.
func recoverDecoding(err *error) {
	switch p := recover().(type) {
	case nil:
	case error:
		*err = p
	default:
		*err = fmt.Errorf("%w: %v", errMalformed, p)
	}
}

func (d *decoder) require(ok bool) {
	if !ok {
		panic(errMalformed)
	}
}

func (d *decoder) value(n *node, p unsafe.Pointer) {
	switch n.op {
	case opBool:
		b := d.uint()
		d.require(b <= 1)
		*(*bool)(p) = b == 1
	case opInt:
		i := d.int()
		d.require(signed(uint64(i), n.size) == i)
		setBits(p, n.size, uint64(i))
	case opUint:
		u := d.uint()
		d.require(u>>(8*n.size) == 0)
		setBits(p, n.size, u)
	case opFloat:
		var bits [8]byte
		copy(bits[:], d.take(uint64(n.size)))
		setBits(p, n.size, binary.LittleEndian.Uint64(bits[:]))
	case opString:
		if s := d.string(); d.dominates(len(s)) {
			*(*string)(p) = s
		} else {
			*(*string)(p) = d.clone(s)
		}
	case opTime:
		seconds, nanoseconds := d.int(), d.uint()
		d.require(nanoseconds < uint64(time.Second))
		*(*time.Time)(p) = d.inZone(time.Unix(seconds, int64(nanoseconds)), d.uint())
	case opLocation:
		if kind := d.uint(); kind != uint64(zoneNone) {
			*(**time.Location)(p) = d.inZone(anyInstant, kind).Location()
		}
	case opBigInt:
		d.bigInt((*big.Int)(p))
	case opHandle:
		if d.uint() != refNil {
			*(*unique.Handle[string])(p) = unique.Make(d.string()) // which copies the string
		}
	case opLock:
		d.take(1)
	case opStruct:
		if n.tracked {
			d.add(visit{target: n.asTarget(p)})
		}
		d.fields(n, p)
	case opArray:
		if n.len == 0 {
			d.take(1)
		}
		d.elements(n.elem, p, n.len)
	case opPointer, opSlice, opMap:
		d.reference(n, p)
	case opInterface:
		d.boxed(n, p)
	case opOwn:
		d.own(n, p)
	case opOpaque:
		panic(errMalformed)
	}
}

func (d *decoder) take(count uint64) []byte {
	d.require(count <= uint64(len(d.data)-d.pos))
	start := d.pos
	d.pos += int(count)
	return d.data[start:d.pos:d.pos]
}

func (d *decoder) uint() uint64 {
	if d.pos < len(d.data) && d.data[d.pos] < 0x80 {
		d.pos++
		return uint64(d.data[d.pos-1])
	}
	n, size := binary.Uvarint(d.data[d.pos:])
	d.require(size > 0)
	d.pos += size
	return n
}

func (d *decoder) int() int64 {
	zigzag := d.uint()
	return int64(zigzag>>1) ^ -int64(zigzag&1)
}

// string returns a string that shares the input's memory.
func (d *decoder) string() string { return asString(d.take(d.uint())) }

// dominates reports whether so many bytes are nearly all of the input, and so are better kept than copied.
func (d *decoder) dominates(count int) bool {
	return count > shortText && count > len(d.data)-len(d.data)/8
}

// afford pays for count values of at least size bytes each.
func (d *decoder) afford(count uint64, size int) int {
	d.require(count <= uint64(d.credit/size))
	d.credit -= int(count) * size
	return int(count)
}

func (d *decoder) inZone(t time.Time, kind uint64) time.Time {
	if kind == uint64(zoneUTC) {
		return t.UTC()
	}
	z := zone{zoneKind(kind), d.string(), d.string(), int(d.int())}
	d.require(kind <= uint64(zoneNamed) && z.plausible())
	t, ok := z.apply(t, nil)
	if !ok {
		panic(errUnknownZone)
	}
	return t
}

func (d *decoder) bigInt(x *big.Int) {
	head := d.uint()
	if head&bigAllocated != 0 {
		x.SetBits([]big.Word{})
	}
	if x.SetBytes(d.take(head >> bigFlagBits)); head&bigNegative != 0 {
		x.Neg(x)
	}
}

func (d *decoder) fields(n *node, p unsafe.Pointer) {
	if len(n.fields) == 0 {
		d.take(1)
	}
	for i := range n.fields {
		f := &n.fields[i]
		d.value(f.node, unsafe.Add(p, f.offset))
	}
}

func (d *decoder) elements(n *node, p unsafe.Pointer, count int) {
	if n.isByte() {
		copy(bytesAt(p, count), d.take(uint64(count)))
		return
	}
	for i := range count {
		d.value(n, n.index(p, i))
	}
}

func (d *decoder) reference(n *node, p unsafe.Pointer) {
	head := d.uint()
	if head == refNil {
		return
	}
	to := n.target(p)
	if head == refBack {
		i := d.uint()
		d.require(i < uint64(len(d.visits())))
		earlier := d.visits()[i].target
		d.require(earlier.typ == to.typ && min(earlier.len, 0) == to.len) // the same type and kind of reference
		n.refer(p, earlier)
		d.delicate = true
		return
	}

	var count int
	switch n.op {
	case opPointer:
		d.afford(1, n.elem.least)
		to.ptr = n.elem.alloc()
	case opMap:
		count = d.afford(head-refNew, n.key.least+n.elem.least)
		to.ptr = n.makeMap(count)
	default:
		if to.len = d.afford(head-refNew, n.elem.least); n.elem.isByte() && d.dominates(to.len) {
			*(*[]byte)(p) = d.take(uint64(to.len))
			return
		}
		to.ptr = n.makeSlice(to.len).data
	}
	if n.refer(p, to); n.tracks(to) {
		d.add(visit{target: to})
	}

	d.depth++
	d.require(d.depth <= maxDepth)
	switch {
	case n.op == opSlice:
		d.elements(n.elem, to.ptr, to.len)
	case n.op == opMap:
		d.pairs(n, to.ptr, count)
	case n.elem.op == opStruct:
		d.fields(n.elem, to.ptr)
	default:
		d.value(n.elem, to.ptr)
	}
	d.depth--
}

func (d *decoder) pairs(n *node, m unsafe.Pointer, count int) {
	if count == 0 {
		return
	}
	key, elem := n.key.alloc(), n.elem.alloc()
	for range count {
		d.value(n.key, key)
		d.value(n.elem, elem)
		n.put(m, key, elem)
		n.key.at(key).SetZero()
		n.elem.at(elem).SetZero()
	}
}

func (d *decoder) boxed(n *node, p unsafe.Pointer) {
	signature := d.string()
	if signature == "" {
		return
	}
	c := concreteBySignature(signature)
	if c == nil || n.has(polymorphic) && !c.typ.Implements(n.typ) {
		panic(errUnknownType)
	}
	d.afford(1, c.least)
	words := interfaceWords{c.id, c.alloc()}
	d.depth++
	d.require(d.depth <= maxDepth)
	d.value(c.node, words.data)
	d.depth--
	if c.direct {
		words.data = word(words.data)
	}
	if n.has(polymorphic) {
		n.at(p).Set(reflect.ValueOf(words.value()))
	} else {
		*(*any)(p) = words.value()
	}
}

func (d *decoder) own(n *node, p unsafe.Pointer) {
	head := d.uint()
	if head == 0 {
		if binary.LittleEndian.Uint32(d.take(4)) != n.stamp {
			panic(errOtherLayout)
		}
		d.value(n.elem, p)
		return
	}
	if err := n.unmarshal(p, d.take(head-1)); err != nil {
		panic(fmt.Errorf("%w: %w", errMalformed, err))
	}
	if d.delicate = d.delicate || n.has(open); !d.delicate && n.mayBeIrreplaceable(p) {
		r, _ := n.remake(p)
		d.delicate = r.irreplaceable
	}
}
