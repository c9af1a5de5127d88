package values

import (
	"math/bits"
	"reflect"
	"time"
)

// opaqueFactor guesses the heap per encoded byte of a value that cannot be followed to its end.
const opaqueFactor = 3

// A scale adds up the heap behind a value.
type scale struct {
	bytes   int64
	seen    map[reference]bool // set if the value may have cycles
	partial bool               // a reference was not followed
}

// add counts what lies behind v.
func (s *scale) add(v reflect.Value) {
	switch v.Kind() {
	case reflect.String:
		s.bytes += allocated(v.Len())
	case reflect.Struct:
		if v.Type() == timeType {
			s.addZone(v)
			return
		}
		for i := range v.NumField() {
			if f := v.Field(i); !isNumeric(f.Kind()) {
				s.add(f)
			}
		}
	case reflect.Array:
		s.addElements(v)
	case reflect.Slice:
		if s.follows(v) {
			s.bytes += allocated(v.Cap() * int(v.Type().Elem().Size()))
			s.addElements(v)
		}
	case reflect.Interface:
		if elem := v.Elem(); elem.IsValid() {
			if k := elem.Kind(); k != reflect.Pointer && k != reflect.Map {
				s.bytes += allocated(int(elem.Type().Size()))
			}
			s.add(elem)
		}
	case reflect.Pointer:
		switch {
		case v.IsNil() || isShared(v.Type()):
		case !v.CanInterface() && v.Type() != bigIntPointerType:
			s.partial = true // an unexported pointer may lead to all of a package's tables
		case s.follows(v):
			s.bytes += allocated(int(v.Type().Elem().Size()))
			s.add(v.Elem())
		}
	case reflect.Map:
		if s.follows(v) {
			s.addMap(v)
		}
	}
}

func (s *scale) addElements(v reflect.Value) {
	if isNumeric(v.Type().Elem().Kind()) {
		return
	}
	for i := range v.Len() {
		s.add(v.Index(i))
	}
}

func (s *scale) addMap(v reflect.Value) {
	s.bytes += mapBytes(v.Type(), v.Len())
	if !v.CanInterface() {
		s.partial = true
		return
	}
	for key, elem := range pairsOf(v) {
		s.add(key)
		s.add(elem)
	}
}

// addZone counts the Location that parsing allocates for a time, unless its
// zone is local or a whole number of hours from UTC.
func (s *scale) addZone(v reflect.Value) {
	const location = 160
	if v.CanInterface() {
		t, _ := reflect.TypeAssert[time.Time](v)
		if _, offset := t.Zone(); offset%3600 != 0 && t.Location() != time.Local {
			s.bytes += location
		}
	}
}

// isNumeric reports whether k is a bool or a number.
func isNumeric(k reflect.Kind) bool { return k <= reflect.Complex128 }

// follows reports whether v refers to something not counted yet.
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
