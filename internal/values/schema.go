package values

import (
	"cmp"
	"fmt"
	"maps"
	"math/big"
	"reflect"
	"slices"
	"strings"
	"time"
)

var (
	timeType     = reflect.TypeFor[time.Time]()
	bigIntType   = reflect.TypeFor[big.Int]()
	bigFloatType = reflect.TypeFor[big.Float]()
)

// A schema says how a built-in codec stores a type and each of its parts.
type schema struct {
	json  bool // else CBOR
	root  *node
	nodes map[reflect.Type]*node
	used  map[*method]bool // the methods that the decoder calls
	err   error            // why the type is refused

	// trial is set while finding out whether one type's fields can be stored
	// exactly, in which case its marshal methods are not needed.
	trial reflect.Type
}

// A node is one type of a schema.
type node struct {
	typ       reflect.Type
	method    *method // set if the type marshals itself
	key, elem *node
	fields    []field // with those of embedded structs in line
	toArray   bool    // the struct is tagged cbor:",toarray"
}

type field struct {
	*node
	index []int
	path  string
	label string // the name it is stored under, in CBOR
}

func newSchema(t reflect.Type, json bool) *schema {
	s := &schema{json: json, used: map[*method]bool{}}
	// A method that the CBOR decoder calls for one type it calls for others
	// too, so plan again until no more are needed.
	for used := -1; used != len(s.used) && s.err == nil; {
		used, s.nodes = len(s.used), map[reflect.Type]*node{}
		s.root, s.err = s.node(t, "V")
	}
	if s.err != nil {
		s.err = fmt.Errorf("value type %s: %w", t, s.err)
	}
	return s
}

func refuse(path, problem, remedy string) error {
	return fmt.Errorf("%s %s: %s, or set a Codec of your own", path, problem, remedy)
}

func (s *schema) node(t reflect.Type, path string) (*node, error) {
	if n := s.nodes[t]; n != nil {
		return n, nil
	}
	n := &node{typ: t}
	s.nodes[t] = n
	if t == timeType {
		return n, nil
	}
	if t == bigFloatType {
		return nil, refuse(path, "is a big.Float, whose text loses its precision", "use a big.Rat or a decimal type")
	}
	if t.Kind() == reflect.Pointer || t.Kind() == reflect.Interface {
		return n, s.parts(n, path)
	}
	m := s.method(t)
	if m == nil {
		return n, s.parts(n, path)
	}
	if name := m.lender(t); name != "" {
		return nil, refuse(path+"."+name, "is embedded, so its Marshal"+m.name+" would stand for the whole struct", "give the field a name")
	}
	if !m.covers(t) {
		return nil, refuse(path, fmt.Sprintf("is a %s, which has only one of Marshal%s and Unmarshal%[2]s", t, m.name), "add the other")
	}
	n.method, s.used[m] = m, true
	return n, nil
}

// method returns the method by which t is stored, or nil if it is stored by its parts.
func (s *schema) method(t reflect.Type) *method {
	if s.json {
		for _, m := range []*method{byJSON, byText} {
			if m.writes(t) || m.reads(t) {
				return m
			}
		}
		return nil
	}
	switch {
	// The decoder leaves no choice in these cases.
	case byCBOR.reads(t):
		return byCBOR
	case s.used[byJSON] && byJSON.reads(t):
		return byJSON
	case s.used[byText] && byText.reads(t) && t.Kind() == reflect.String:
		return byText
	case s.used[byBinary] && byBinary.reads(t) && isBytes(t):
		return byBinary
	case t == bigIntType, t == s.trial:
		return nil
	}
	// Methods are often written for display, and round or omit. Prefer the parts.
	m := ownMethod(t)
	if m != nil && s.trial == nil {
		trial := &schema{trial: t, nodes: map[reflect.Type]*node{}, used: maps.Clone(s.used)}
		if _, err := trial.node(t, ""); err == nil {
			return nil
		}
	}
	return m
}

func isBytes(t reflect.Type) bool {
	return (t.Kind() == reflect.Slice || t.Kind() == reflect.Array) && t.Elem().Kind() == reflect.Uint8
}

func (s *schema) parts(n *node, path string) (err error) {
	switch t := n.typ; t.Kind() {
	case reflect.Pointer:
		n.elem, err = s.node(t.Elem(), path)
	case reflect.Slice, reflect.Array:
		n.elem, err = s.node(t.Elem(), path+"[]")
	case reflect.Map:
		err = s.mapParts(n, path)
	case reflect.Struct:
		if t == bigIntType {
			return nil
		}
		if f, ok := t.FieldByName("_"); ok && !s.json {
			options := strings.Split(f.Tag.Get("cbor"), ",")[1:]
			n.toArray = slices.Contains(options, "toarray") || slices.Contains(options, "toindefarray")
		}
		err = s.addFields(n, []reflect.Type{t}, nil, path)
	case reflect.Interface:
		if t.NumMethod() > 0 || s.trial != nil {
			err = refuse(path, fmt.Sprintf("is the interface %s, whose concrete type would be lost", t), "use a concrete type")
		}
	case reflect.Chan, reflect.Func, reflect.UnsafePointer, reflect.Uintptr, reflect.Complex64, reflect.Complex128:
		err = refuse(path, fmt.Sprintf("is a %s, which cannot be stored", t), "remove it")
	}
	return err
}

func (s *schema) mapParts(n *node, path string) error {
	var keyErr, elemErr error
	n.key, keyErr = s.node(n.typ.Key(), path+"[key]")
	n.elem, elemErr = s.node(n.typ.Elem(), path+"[]")
	if err := cmp.Or(keyErr, elemErr); err != nil {
		return err
	}
	if c, ok := newCopier(n.key.typ, nil); c != nil || !ok || s.json && !isJSONKey(n.key.typ) {
		return refuse(path, fmt.Sprintf("has keys of type %s, which cannot be stored", n.key.typ), "use strings or integers")
	}
	if s.json && n.elem.needsAddress() {
		return refuse(path, "has values with a marshal method on the pointer, which encoding/json does not call in a map", "hold pointers in the map")
	}
	return nil
}
