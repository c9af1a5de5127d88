package values

import (
	"iter"
	"maps"
	"reflect"
	"unsafe"
)

// asMap returns the map of n's type that the word m stands for.
func (n *node) asMap(m unsafe.Pointer) reflect.Value {
	return reflect.ValueOf(interfaceWords{n.id, m}.value())
}

func (n *node) makeMap(count int) unsafe.Pointer {
	return reflect.MakeMapWithSize(n.typ, count).UnsafePointer()
}

// put adds copies of *key and *elem to the map m.
func (n *node) put(m, key, elem unsafe.Pointer) {
	if n.common != nil {
		n.common.put(m, key, elem)
		return
	}
	n.asMap(m).SetMapIndex(n.key.at(key), n.elem.at(elem))
}

// pairs ranges over the map m through one plain copy of a key and one of an element, which it reuses.
func (n *node) pairs(m unsafe.Pointer) iter.Seq2[unsafe.Pointer, unsafe.Pointer] {
	return func(yield func(key, elem unsafe.Pointer) bool) {
		key, elem := n.key.alloc(), n.elem.alloc()
		keyValue, elemValue := n.key.at(key), n.elem.at(elem)
		for it := n.asMap(m).MapRange(); it.Next(); {
			keyValue.SetIterKey(it)
			elemValue.SetIterValue(it)
			if !yield(key, elem) {
				return
			}
		}
	}
}

// A commonMap spares one of the usual types of map the cost of reflection.
type commonMap struct {
	clone func(m unsafe.Pointer) unsafe.Pointer
	put   func(m, key, elem unsafe.Pointer)
}

// commonMaps is keyed by the types of a map's key and element.
var commonMaps = map[[2]reflect.Type]*commonMap{}

func init() {
	addCommonMap(maps.Clone[map[string]string])
	addCommonMap(maps.Clone[map[string]int])
	addCommonMap(maps.Clone[map[string]int64])
	addCommonMap(maps.Clone[map[string]float64])
	addCommonMap(maps.Clone[map[string]bool])
	addCommonMap(func(m map[string]any) map[string]any { return cloneMap(m, cloneAny) })
	addCommonMap(func(m map[string][]string) map[string][]string { return cloneMap(m, cloneSlice) })
}

func addCommonMap[K comparable, E any](clone func(map[K]E) map[K]E) {
	typed := func(m unsafe.Pointer) map[K]E { return *(*map[K]E)(unsafe.Pointer(&m)) }
	commonMaps[[2]reflect.Type{reflect.TypeFor[K](), reflect.TypeFor[E]()}] = &commonMap{
		clone: func(m unsafe.Pointer) unsafe.Pointer {
			to := clone(typed(m))
			return word(unsafe.Pointer(&to))
		},
		put: func(m, key, elem unsafe.Pointer) { typed(m)[*(*K)(key)] = *(*E)(elem) },
	}
}

func cloneMap[E any](from map[string]E, clone func(E) E) map[string]E {
	if from == nil {
		return nil
	}
	to := make(map[string]E, len(from))
	for key, elem := range from {
		to[key] = clone(elem)
	}
	return to
}

var anyNode = node{op: opInterface}

// cloneAny is detach for an interface, with short cuts for what JSON documents hold.
func cloneAny(v any) any {
	switch from := v.(type) {
	case nil, string, bool, int, int64, float64:
		return v
	case map[string]any:
		return cloneMap(from, cloneAny)
	case []any:
		to := cloneSlice(from)
		for i, elem := range from {
			to[i] = cloneAny(elem)
		}
		return to
	}
	from := v // so that only the rarer types pay if this escapes
	anyNode.detach(unsafe.Pointer(&v), unsafe.Pointer(&from))
	return v
}
