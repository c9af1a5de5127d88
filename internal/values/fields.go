package values

import (
	"cmp"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strconv"
	"strings"
)

// addFields adds to n the fields of the last of structs, each of which is embedded in the one before.
func (s *schema) addFields(n *node, structs []reflect.Type, index []int, path string) error {
	for sf := range structs[len(structs)-1].Fields() {
		f := field{index: slices.Concat(index, sf.Index), path: path + "." + sf.Name}
		name, rest, _ := strings.Cut(s.tag(sf), ",")
		options := strings.Split(rest, ",")
		inner, indirect := sf.Type, sf.Type.Kind() == reflect.Pointer
		if indirect {
			inner = inner.Elem()
		}
		inline := sf.Anonymous && inner.Kind() == reflect.Struct && name == ""

		var err error
		switch {
		case s.drops(sf):
		case s.skips(sf):
			err = s.refuseSkipped(sf, f.path)
		case inline && (indirect && n.toArray || slices.Contains(structs, inner)), !inline && !sf.IsExported():
			err = refuse(f.path, "is embedded in a way that cannot be decoded", "give the field an exported name")
		case inline:
			err = s.addFields(n, append(slices.Clip(structs), inner), f.index, f.path)
			if err != nil && ownMethod(inner) != nil {
				err = refuse(f.path, "is embedded, so its marshal methods cannot be used", "give the field a name")
			}
		case s.json && slices.Contains(options, "omitempty") && (sf.Type.Kind() == reflect.Slice || sf.Type.Kind() == reflect.Map):
			err = refuse(f.path, "is tagged omitempty, so JSON would turn empty into nil", "write omitzero instead, use the default codec")
		default:
			if f.node, err = s.node(sf.Type, f.path); err == nil {
				err = n.addField(f, cmp.Or(name, sf.Name), !s.json && slices.Contains(options, "keyasint"))
			}
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (s *schema) tag(sf reflect.StructField) string {
	if s.json {
		return sf.Tag.Get("json")
	}
	return cmp.Or(sf.Tag.Get("cbor"), sf.Tag.Get("json"))
}

// skips reports whether the decoder cannot fill sf.
func (s *schema) skips(sf reflect.StructField) bool { return s.tag(sf) == "-" || isHidden(sf) }

// drops reports whether sf is skipped harmlessly: it holds nothing, or its tag asks for that.
func (s *schema) drops(sf reflect.StructField) bool {
	return s.skips(sf) && (sf.Name == "_" || sf.Type.Size() == 0 || sf.Tag.Get("cbor") == "-")
}

// isHidden reports whether sf is unexported, and not an embedded struct whose own fields may be exported.
func isHidden(sf reflect.StructField) bool {
	return !sf.IsExported() && (!sf.Anonymous || sf.Type.Kind() != reflect.Struct)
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

func (n *node) addField(f field, name string, asInt bool) error {
	var label encoder
	if !asInt {
		appendString(&label, majorText, name)
	} else if i, err := strconv.ParseInt(name, 10, 64); err == nil {
		label.int(i)
	} else {
		return refuse(f.path, "is tagged keyasint", "give it a number")
	}
	f.label = string(label.buf)
	for _, other := range n.fields {
		if other.label == f.label {
			return refuse(f.path, fmt.Sprintf("and %s are both stored as %q, so one would be lost", other.path, name), "give one another name in its tag")
		}
	}
	n.fields = append(n.fields, f)
	return nil
}

// in returns f's value in the struct v, or false if it lies behind a nil embedded pointer.
func (f *field) in(v reflect.Value) (reflect.Value, bool) {
	if len(f.index) == 1 {
		return v.Field(f.index[0]), true
	}
	v, err := v.FieldByIndexErr(f.index)
	return v, err == nil
}
