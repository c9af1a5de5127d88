package values

import (
	"iter"
	"maps"
	"math/big"
	"reflect"
	"unsafe"
)

// detach gives dst, a plain copy of src, its own copy of all that is mutable.
// The two may be one address. They are passed apart because dst must not
// escape, or every Clone would allocate its result.
func (c *copier) detach(dst, src unsafe.Pointer) {
	switch c.op {
	case opStruct:
		for _, p := range c.parts {
			p.detach(unsafe.Add(dst, p.offset), unsafe.Add(src, p.offset))
		}
	case opArray:
		c.detachElements(dst, src, c.len)
	case opBytes:
		*(*[]byte)(dst) = cloneSlice(*(*[]byte)(src))
	case opStrings:
		*(*[]string)(dst) = cloneSlice(*(*[]string)(src))
	case opAny:
		*(*any)(dst) = cloneAny(*(*any)(src))
	case opSlice:
		c.detachSlice(dst, src)
	case opPointer:
		if from := *(*unsafe.Pointer)(src); from != nil {
			to := reflect.New(c.typ)
			to.Elem().Set(reflect.NewAt(c.typ, from).Elem())
			if c.elem != nil {
				c.elem.detach(to.UnsafePointer(), from)
			}
			*(*unsafe.Pointer)(dst) = to.UnsafePointer()
		}
	case opMap:
		switch from := *(*unsafe.Pointer)(src); {
		case from == nil:
		case c.cloneMap != nil:
			*(*unsafe.Pointer)(dst) = c.cloneMap(from)
		default:
			*(*unsafe.Pointer)(dst) = c.cloneByReflection(reflect.NewAt(c.typ, src).Elem())
		}
	}
}

func (c *copier) detachElements(dst, src unsafe.Pointer, n int) {
	for i := range uintptr(n) {
		c.elem.detach(unsafe.Add(dst, i*c.size), unsafe.Add(src, i*c.size))
	}
}

// sliceHeader is the layout of every slice.
type sliceHeader struct {
	data     unsafe.Pointer
	len, cap int
}

func (c *copier) detachSlice(dst, src unsafe.Pointer) {
	to, from := (*sliceHeader)(dst), *(*sliceHeader)(src)
	if from.len == 0 {
		to.cap = 0 // or two appends would share the spare capacity
		return
	}
	// Grow allocates once, where reflect.MakeSlice also allocates a header.
	*to = sliceHeader{}
	v := reflect.NewAt(c.typ, dst).Elem()
	v.Grow(from.len)
	to.len = from.len
	reflect.Copy(v, reflect.NewAt(c.typ, unsafe.Pointer(&from)).Elem())
	if c.elem != nil {
		c.detachElements(to.data, from.data, from.len)
	}
}

func (c *copier) cloneByReflection(from reflect.Value) unsafe.Pointer {
	to := reflect.MakeMapWithSize(c.typ, from.Len())
	for key, elem := range pairsOf(from) {
		if c.elem != nil {
			c.elem.detach(elem.Addr().UnsafePointer(), elem.Addr().UnsafePointer())
		}
		to.SetMapIndex(key, elem)
	}
	return to.UnsafePointer()
}

// pairsOf ranges over a map through one addressable key and element, which it reuses.
func pairsOf(m reflect.Value) iter.Seq2[reflect.Value, reflect.Value] {
	return func(yield func(key, elem reflect.Value) bool) {
		key, elem := reflect.New(m.Type().Key()).Elem(), reflect.New(m.Type().Elem()).Elem()
		for it := m.MapRange(); it.Next(); {
			key.SetIterKey(it)
			elem.SetIterValue(it)
			if !yield(key, elem) {
				return
			}
		}
	}
}

var mapCloners = map[[2]reflect.Type]func(unsafe.Pointer) unsafe.Pointer{}

func init() {
	addMapCloner(maps.Clone[map[string]string])
	addMapCloner(maps.Clone[map[string]int])
	addMapCloner(maps.Clone[map[string]int64])
	addMapCloner(maps.Clone[map[string]float64])
	addMapCloner(maps.Clone[map[string]bool])
	addMapCloner(func(m map[string]any) map[string]any { return cloneMap(m, cloneAny) })
	addMapCloner(func(m map[string][]string) map[string][]string { return cloneMap(m, cloneSlice) })
}

func addMapCloner[K comparable, E any](clone func(map[K]E) map[K]E) {
	mapCloners[[2]reflect.Type{reflect.TypeFor[K](), reflect.TypeFor[E]()}] = func(from unsafe.Pointer) unsafe.Pointer {
		to := clone(*(*map[K]E)(unsafe.Pointer(&from)))
		return *(*unsafe.Pointer)(unsafe.Pointer(&to))
	}
}

func cloneMap[E any](from map[string]E, clone func(E) E) map[string]E {
	to := make(map[string]E, len(from))
	for key, elem := range from {
		to[key] = clone(elem)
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

// cloneAny copies what a built-in codec decodes into an interface.
func cloneAny(v any) any {
	switch v := v.(type) {
	case map[string]any:
		return cloneMap(v, cloneAny)
	case []any:
		to := make([]any, len(v))
		for i, elem := range v {
			to[i] = cloneAny(elem)
		}
		return to
	case []byte:
		return cloneSlice(v)
	case *big.Int:
		return new(big.Int).Set(v)
	}
	return v
}
