package values

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"math/big"
	"net/netip"
	"reflect"
	"testing"
	"time"
)

func TestInterfacesKeepTheirTypes(t *testing.T) {
	exact[any](t, nil, map[string]any{
		"int": 1, "huge": uint64(1<<64 - 1), "float": float32(1.5), "list": []string{"a"}, "number": json.Number("1"),
		"uuid": [16]byte{1}, "for": time.Second, "big": big.NewInt(1), "net": netip.MustParsePrefix("10.0.0.0/8"),
		"nil": nil, "nil pointer": (*int)(nil), "nil slice": []int(nil), "set": map[int8]struct{}{1: {}},
		"yaml": map[any]any{1: "a", "b": []any{[1]*int{new(2)}}}, "rows": []map[string][]*time.Time{{"a": {{}}}},
	})
	for _, typ := range append(basicTypes[2:len(basicTypes):len(basicTypes)], standardTypes...) {
		exact(t, reflect.Zero(typ).Interface(), reflect.New(typ).Interface(), reflect.MakeSlice(reflect.SliceOf(typ), 2, 2).Interface())
	}
}

type (
	circle       struct{ radius []int }
	square       struct{ Side *int }
	unregistered struct {
		Names []string
		hook  func()
	}
)

func (circle) String() string  { return "circle" }
func (*square) String() string { return "square" }

func TestRegisteredTypes(t *testing.T) {
	Register(reflect.TypeFor[circle]())
	Register(reflect.TypeFor[[]*square]())
	Register(reflect.TypeFor[circle]())
	exact(t, []fmt.Stringer{circle{[]int{1}}, &circle{}, &square{new(2)}, nil, time.Second})
	exact[any](t, square{new(1)}, map[string][]circle{"a": {{}}})

	// A reader finds a type that does not fit its interface.
	k := must(NewKeeper(stored[fmt.Stringer]()))
	data := must(must(NewKeeper(stored[any]())).Keep(new(Held[any]), square{}))
	if err := k.Restore(new(Held[fmt.Stringer]), data, k.Fingerprint); !errors.Is(err, errUnknownType) {
		t.Errorf("got %v", err)
	}
}

func TestTypesOfOneNameStayApart(t *testing.T) {
	first := func() any { type point struct{ X int }; return point{1} }()
	second := func() any { type point struct{ X int }; return point{1} }()
	Register(reflect.TypeOf(first))
	Register(reflect.TypeOf(second))
	exact(t, first, second)
}

func TestUnregisteredTypesReachTheirCallers(t *testing.T) {
	type document struct{ Fields map[string]any }
	inexactButEqual(t, stored[document](), document{map[string]any{"s3cret": []*unregistered{{Names: []string{"s3cret"}}}}},
		"V.Fields[] holds a []*values.unregistered", "layered.Register[values.unregistered]()")
	inexactButEqual[any](t, stored[any](), [maxArrayBytes + 1]byte{}, "too large a type")

	a, _ := inexact[any](t, stored[any](), &unregistered{hook: func() {}}, "not registered")
	if a.(*unregistered).hook == nil {
		t.Error("the caller's copy lost its func")
	}
	type job struct{ Run func() }
	Register(reflect.TypeFor[job]())
	inexact[any](t, stored[any](), job{}, "V.Run is a func(), which cannot be stored")
	if err, _ := inexact(t, stored[error](), io.EOF, "not registered"); !errors.Is(err, io.EOF) {
		t.Error("a sentinel error lost its identity")
	}
	if got, _ := inexact[any](t, stored[any](), t.Context(), "not registered"); got != t.Context() {
		t.Error("a context was copied")
	}
	key := new(1)
	if got, _ := inexact(t, stored[map[any]int](), map[any]int{key: 2}, "V[key] holds a pointer"); got[key] != 2 {
		t.Error("a key lost its identity")
	}
}
