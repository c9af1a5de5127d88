package values

import "reflect"

// Generated protobuf messages are known by their shape, so that users who have
// none do not depend on that module.

func isMessage(t reflect.Type) bool {
	if t.Kind() != reflect.Struct || t.NumField() == 0 {
		return false
	}
	return typeName(t.Field(0).Type) == "google.golang.org/protobuf/internal/impl.MessageState"
}

// isMessageState reports whether f is bookkeeping that a message rebuilds when it is needed.
func isMessageState(parent reflect.Type, f reflect.StructField) bool {
	return (f.Name == "state" || f.Name == "sizeCache") && isMessage(parent)
}

// oneofWrappers returns the types that the oneof fields of the messages in a plan can hold.
func oneofWrappers(all []*node) (types []reflect.Type) {
	for _, n := range all {
		if !n.has(polymorphic) || !isMessage(n.typ) {
			continue
		}
		// This is new(M).ProtoReflect().Type().(*impl.MessageInfo).OneofWrappers.
		protoReflect := reflect.New(n.typ).MethodByName("ProtoReflect")
		if !protoReflect.IsValid() {
			continue
		}
		info := protoReflect.Call(nil)[0].MethodByName("Type").Call(nil)[0].Elem().Elem()
		if wrappers := info.FieldByName("OneofWrappers"); wrappers.IsValid() {
			list, _ := reflect.TypeAssert[[]any](wrappers)
			types = append(types, typesOf(list...)...)
		}
	}
	return types
}
