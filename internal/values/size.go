package values

import (
	"math/bits"
	"reflect"
)

// opaqueFactor guesses the heap per encoded byte of a value that cannot be followed to its end.
const opaqueFactor = 3

// A scale adds up the heap behind a value.
type scale struct {
	bytes   int64
	seen    map[reference]bool // set if the value may have cycles
	partial bool               // a reference was not followed
}

// add counts what lies behind v. hidden is set below an unexported field.
func (s *scale) add(v reflect.Value, hidden bool) {
	switch v.Kind() {
	case reflect.String:
		s.bytes += allocated(v.Len())
	case reflect.Struct:
		if v.Type() == timeType {
			return
		}
		for i := range v.NumField() {
			f := v.Field(i)
			s.add(f, hidden || !f.CanInterface())
		}
	case reflect.Array:
		s.addElements(v, hidden)
	case reflect.Slice:
		if s.follows(v) {
			s.bytes += allocated(v.Cap() * int(v.Type().Elem().Size()))
			s.addElements(v, hidden)
		}
	case reflect.Interface:
		if elem := v.Elem(); elem.IsValid() {
			if k := elem.Kind(); k != reflect.Pointer && k != reflect.Map {
				s.bytes += allocated(int(elem.Type().Size()))
			}
			s.add(elem, hidden)
		}
	case reflect.Pointer:
		switch {
		case v.IsNil() || isShared(v.Type()):
		case hidden && v.Type() != bigIntPointerType:
			s.partial = true // it may lead to all of a package's tables
		case s.follows(v):
			s.bytes += allocated(int(v.Type().Elem().Size()))
			s.add(v.Elem(), hidden)
		}
	case reflect.Map:
		if s.follows(v) {
			s.bytes += mapBytes(v.Type(), v.Len())
			for it := v.MapRange(); it.Next(); {
				s.add(it.Key(), hidden)
				s.add(it.Value(), hidden)
			}
		}
	}
}

func (s *scale) addElements(v reflect.Value, hidden bool) {
	if k := v.Type().Elem().Kind(); k <= reflect.Complex128 { // bools and numbers
		return
	}
	for i := range v.Len() {
		s.add(v.Index(i), hidden)
	}
}

func (s *scale) follows(v reflect.Value) bool {
	if v.IsNil() || s.seen == nil {
		return !v.IsNil()
	}
	r := referenceOf(v)
	seen := s.seen[r]
	s.seen[r] = true
	return !seen
}

// allocated rounds n up about as the allocator's size classes do.
func allocated(n int) int64 {
	step := max(8, 1<<bits.Len(uint(n))>>4)
	if n > 24 {
		step = min(max(step, 16), 8<<10)
	}
	return int64((n + step - 1) / step * step)
}

// mapBytes models the runtime's map: a header, and a power of two of slots,
// at most 7/8 full, each with a control byte.
func mapBytes(t reflect.Type, n int) int64 {
	const header, group, table = 48, 8, 48
	slot := 1 + int(t.Key().Size()+t.Elem().Size()+7)&^7
	switch {
	case n == 0:
		return header
	case n <= group:
		return header + allocated(group*slot)
	}
	return header + table + allocated(slot<<bits.Len(uint(n*8/7-1)))
}
