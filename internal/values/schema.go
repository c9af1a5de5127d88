package values

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"math/big"
	"reflect"
	"slices"
	"strconv"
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
	index   []int
	path    string
	name    string
	intName bool // tagged cbor:",keyasint"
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

// addFields adds to n the fields of the last of structs, each of which is embedded in the one before.
func (s *schema) addFields(n *node, structs []reflect.Type, index []int, path string) error {
	for sf := range structs[len(structs)-1].Fields() {
		f := field{index: slices.Concat(index, sf.Index), path: path + "." + sf.Name}
		tag := sf.Tag.Get("json")
		if !s.json {
			tag = cmp.Or(sf.Tag.Get("cbor"), tag)
		}
		name, rest, _ := strings.Cut(tag, ",")
		options := strings.Split(rest, ",")
		inner, indirect := sf.Type, sf.Type.Kind() == reflect.Pointer
		if indirect {
			inner = inner.Elem()
		}
		embedded := sf.Anonymous && inner.Kind() == reflect.Struct
		inline := embedded && name == ""

		var err error
		switch skipped := tag == "-" || !sf.IsExported() && !embedded; {
		case skipped && (sf.Name == "_" || sf.Type.Size() == 0 || sf.Tag.Get("cbor") == "-"):
			// Nothing is lost, or the loss is asked for.
		case skipped:
			err = s.refuseSkipped(sf, f.path)
		case inline && (indirect && n.toArray || slices.Contains(structs, inner)),
			!sf.IsExported() && (indirect || !inline):
			err = refuse(f.path, "is embedded in a way that cannot be decoded", "give the field an exported name")
		case inline:
			err = s.addFields(n, append(slices.Clip(structs), inner), f.index, f.path)
			if err != nil && ownMethod(inner) != nil {
				err = refuse(f.path, "is embedded, so its marshal methods cannot be used", "give the field a name")
			}
		case s.json && slices.Contains(options, "omitempty") && (sf.Type.Kind() == reflect.Slice || sf.Type.Kind() == reflect.Map):
			err = refuse(f.path, "is tagged omitempty, so JSON would turn empty into nil", "write omitzero instead, use the default codec")
		default:
			f.name, f.intName = cmp.Or(name, sf.Name), !s.json && slices.Contains(options, "keyasint")
			if f.node, err = s.node(sf.Type, f.path); err == nil {
				err = n.addField(f)
			}
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (s *schema) refuseSkipped(sf reflect.StructField, path string) error {
	const drop = `tag it cbor:"-" to drop it`
	switch {
	case strings.HasPrefix(sf.Type.PkgPath(), "google.golang.org/protobuf/"):
		return errors.New(path + " belongs to a protobuf message: set a Codec that calls proto.Marshal and proto.Unmarshal")
	case !sf.IsExported():
		return refuse(path, "is unexported and would be lost", "export it, "+drop+", give its struct MarshalBinary and UnmarshalBinary")
	case s.json:
		return refuse(path, `is tagged json:"-" and would be lost`, "remove the tag, also "+drop)
	default:
		return refuse(path, `is tagged json:"-" and would be lost`, fmt.Sprintf("also tag it cbor:%q to keep it, %s", sf.Name, drop))
	}
}

func (n *node) addField(f field) error {
	if f.intName {
		i, err := strconv.Atoi(f.name)
		if err != nil {
			return refuse(f.path, "is tagged keyasint", "give it a number")
		}
		f.name = strconv.Itoa(i)
	}
	for _, other := range n.fields {
		if other.name == f.name && other.intName == f.intName {
			return refuse(f.path, fmt.Sprintf("and %s are both stored as %q, so one would be lost", other.path, f.name), "give one another name in its tag")
		}
	}
	n.fields = append(n.fields, f)
	return nil
}
