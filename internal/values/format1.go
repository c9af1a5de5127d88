package values

import (
	"cmp"
	"maps"
	"math"
	"math/big"
	"reflect"
	"slices"
	"strconv"
	"strings"

	"github.com/fxamacker/cbor/v2"
)

// This file reads what format 1 stored. Its default codec was CBOR, and its fingerprint covered
// whole tags and the methods by which each type was stored. Those choices are repeated here exactly.
// What a type's JSON methods wrote may differ from the loader's value, so it is never read.

func wholeTag(tag reflect.StructTag) string { return string(tag) }

func formerCustom(codec string, t reflect.Type) uint64 {
	return shape{tag: wholeTag}.fingerprint(codec, t)
}

func formerJSON(t reflect.Type) uint64 {
	s := newFormat1(t, true)
	if s == nil {
		return 0
	}
	return shape{wholeTag, s.forms}.fingerprint("json 1", t)
}

// formerCBOR returns the fingerprint that the default codec gave t, and a decoder, or 0 and nil.
func formerCBOR(t reflect.Type) (uint64, func([]byte, any) error) {
	s := newFormat1(t, false)
	if s == nil {
		return 0, nil
	}
	options := cbor.DecOptions{
		MaxNestedLevels:      math.MaxUint16,
		MaxArrayElements:     math.MaxInt32,
		MaxMapPairs:          math.MaxInt32,
		UTF8:                 cbor.UTF8DecodeInvalid,
		DefaultMapType:       reflect.TypeFor[map[string]any](),
		IntDec:               cbor.IntDecConvertSignedOrBigInt,
		BigIntDec:            cbor.BigIntDecodePointer,
		UnrecognizedTagToAny: cbor.UnrecognizedTagContentToAny,
		FieldNameMatching:    cbor.FieldNameMatchingCaseSensitive,
		ExtraReturnErrors:    cbor.ExtraDecErrorUnknownField,
	}
	if !s.used[byBinary] {
		options.BinaryUnmarshaler = cbor.BinaryUnmarshalerNone
	}
	if s.used[byText] {
		options.TextUnmarshaler = cbor.TextUnmarshalerTextString
	}
	decoder, err := options.DecMode()
	if err != nil {
		panic(err) // the options are constants
	}
	return shape{wholeTag, s.forms}.fingerprint("cbor 1", t), func(data []byte, v any) (err error) {
		defer recoverDecoding(&err)
		return decoder.Unmarshal(data, v)
	}
}

// A format1 says how one of that format's codecs stored a type and each of its parts.
type format1 struct {
	json  bool                   // else CBOR
	forms map[reflect.Type]*form // nil for a type that was stored by its parts
	used  map[*form]bool
	// trial is set while finding out whether one type could be stored by its parts.
	trial reflect.Type
}

// newFormat1 returns nil if t was refused, or stored with the help of JSON methods.
func newFormat1(t reflect.Type, json bool) *format1 {
	s := &format1{json: json, used: map[*form]bool{}}
	// A method that the CBOR decoder calls for one type it calls for others too.
	for used := -1; used != len(s.used); {
		used, s.forms = len(s.used), map[reflect.Type]*form{}
		if !s.accepts(t) || s.used[byJSON] {
			return nil
		}
	}
	return s
}

func (s *format1) accepts(t reflect.Type) bool {
	if _, seen := s.forms[t]; seen || t == timeType {
		return true
	}
	if s.forms[t] = nil; t == reflect.TypeFor[big.Float]() {
		return false
	}
	if f := s.form(t); f != nil {
		s.forms[t], s.used[f] = f, true
		return f.covers(t)
	}
	switch t.Kind() {
	case reflect.Pointer, reflect.Slice, reflect.Array:
		return s.accepts(t.Elem())
	case reflect.Map:
		key, _ := newPlan(t.Key(), structureOnly)
		return s.accepts(t.Key()) && s.accepts(t.Elem()) && !key.has(mutable)
	case reflect.Struct:
		blank, _ := t.FieldByName("_")
		options := strings.Split(blank.Tag.Get("cbor"), ",")[1:]
		toArray := !s.json && (slices.Contains(options, "toarray") || slices.Contains(options, "toindefarray"))
		return t == bigIntType || s.acceptsFields([]reflect.Type{t}, toArray, map[string]bool{})
	case reflect.Interface:
		return t.NumMethod() == 0 && s.trial == nil
	case reflect.Chan, reflect.Func, reflect.UnsafePointer, reflect.Uintptr, reflect.Complex64, reflect.Complex128:
		return false
	}
	return true
}

// form returns the methods by which t was stored, or nil if it was stored by its parts.
func (s *format1) form(t reflect.Type) *form {
	isBytes := (t.Kind() == reflect.Slice || t.Kind() == reflect.Array) && t.Elem().Kind() == reflect.Uint8
	switch {
	case s.json && (byJSON.writes(t) || byJSON.reads(t)):
		return byJSON
	case s.json && (byText.writes(t) || byText.reads(t)):
		return byText
	case s.json:
		return nil
	case byCBOR.reads(t):
		return byCBOR
	case s.used[byJSON] && byJSON.reads(t):
		return byJSON
	case s.used[byText] && byText.reads(t) && t.Kind() == reflect.String:
		return byText
	case s.used[byBinary] && byBinary.reads(t) && isBytes:
		return byBinary
	case t == bigIntType, t == s.trial:
		return nil
	}
	f := firstForm(t, byCBOR, byBinary, byText, byJSON)
	if f != nil && s.trial == nil {
		trial := &format1{trial: t, forms: map[reflect.Type]*form{}, used: maps.Clone(s.used)}
		if trial.accepts(t) {
			return nil
		}
	}
	return f
}

// acceptsFields judges the last of structs, each of which is embedded in the one before.
func (s *format1) acceptsFields(structs []reflect.Type, toArray bool, labels map[string]bool) bool {
	for sf := range structs[len(structs)-1].Fields() {
		tag := sf.Tag.Get("json")
		if !s.json {
			tag = cmp.Or(sf.Tag.Get("cbor"), tag)
		}
		name, options, _ := strings.Cut(tag, ",")
		inner, indirect := sf.Type, sf.Type.Kind() == reflect.Pointer
		if indirect {
			inner = inner.Elem()
		}

		var ok bool
		switch {
		case tag == "-" || !sf.IsExported() && (!sf.Anonymous || sf.Type.Kind() != reflect.Struct):
			ok = sf.Name == "_" || sf.Type.Size() == 0 || sf.Tag.Get("cbor") == "-"
		case sf.Anonymous && inner.Kind() == reflect.Struct && name == "":
			ok = (!indirect || !toArray) && !slices.Contains(structs, inner) &&
				s.acceptsFields(append(slices.Clip(structs), inner), toArray, labels)
		default:
			label, valid := "text "+cmp.Or(name, sf.Name), true
			if !s.json && slices.Contains(strings.Split(options, ","), "keyasint") {
				number, err := strconv.ParseInt(name, 10, 64)
				label, valid = strconv.FormatInt(number, 10), err == nil
			}
			ok = sf.IsExported() && s.accepts(sf.Type) && valid && !labels[label]
			labels[label] = true
		}
		if !ok {
			return false
		}
	}
	return true
}
