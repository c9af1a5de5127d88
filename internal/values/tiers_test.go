package values

import (
	"bytes"
	"errors"
	"reflect"
	"strings"
	"testing"
)

// stored is the configuration of a cache with a store and default options.
func stored[V any]() Config[V] { return Config[V]{Stored: true} }

func storedBy[V any](codec Codec[V]) Config[V] { return Config[V]{Codec: codec, Stored: true} }

// wrapped is a user's codec, of which a Keeper may assume nothing.
type wrapped[V any] struct{ Codec[V] }

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

// tiers returns two callers' copies of v from the instance that loaded it, and two from
// one that read its bytes.
func tiers[V any](t testing.TB, cfg Config[V], v V) []V {
	t.Helper()
	writer, reader := must(NewKeeper(cfg)), must(NewKeeper(cfg))
	var loaded, restored Held[V]
	data, err := writer.Keep(&loaded, v)
	if err != nil {
		t.Fatalf("Keep(%T): %v", v, err)
	}
	if err := reader.Restore(&restored, bytes.Clone(data), writer.Fingerprint); err != nil {
		t.Fatalf("Restore(%T): %v", v, err)
	}
	clear(data)
	if writer.Size(&loaded, len(data)) < 0 || reader.Size(&restored, len(data)) < 0 {
		t.Errorf("a %T has a negative size", v)
	}
	return []V{must(writer.Copy(&loaded)), must(writer.Copy(&loaded)), must(reader.Copy(&restored)), must(reader.Copy(&restored))}
}

func exactWith[V any](t *testing.T, cfg Config[V], vs ...V) {
	t.Helper()
	for _, v := range vs {
		copies := tiers(t, cfg, v)
		for i, got := range copies {
			if !reflect.DeepEqual(got, v) {
				t.Errorf("copy %d is %#v, want %#v", i, got, v)
			}
		}
		wantApart(t, append(copies, v)...)
	}
}

func exact[V any](t *testing.T, vs ...V) {
	t.Helper()
	exactWith(t, stored[V](), vs...)
}

func exactInBoth[V any](t *testing.T, vs ...V) {
	t.Helper()
	exact(t, vs...)
	exactWith(t, storedBy(JSON[V]()), vs...)
}

// inexact wants v to be refused with an error that has all of want in it, and returns two callers' copies.
func inexact[V any](t *testing.T, cfg Config[V], v V, want ...string) (V, V) {
	t.Helper()
	k := must(NewKeeper(cfg))
	var held Held[V]
	data, err := k.Keep(&held, v)
	if !errors.Is(err, ErrInexact) || data != nil {
		t.Fatalf("Keep(%T) = %d bytes, %v, want ErrInexact", v, len(data), err)
	}
	wantText(t, err, want...)
	if strings.Contains(err.Error(), "s3cret") {
		t.Errorf("the error quotes the value: %v", err)
	}
	k.Size(&held, 0)
	return must(k.Copy(&held)), must(k.Copy(&held))
}

// inexactButEqual also wants the callers' copies to be equal to v and independent.
func inexactButEqual[V any](t *testing.T, cfg Config[V], v V, want ...string) {
	t.Helper()
	a, b := inexact(t, cfg, v, want...)
	if !reflect.DeepEqual(a, v) || !reflect.DeepEqual(b, v) {
		t.Errorf("callers got %#v and %#v, want %#v", a, b, v)
	}
	wantApart(t, a, b, v)
}

func wantText(t *testing.T, err error, want ...string) {
	t.Helper()
	for _, part := range want {
		if err == nil || !strings.Contains(err.Error(), part) {
			t.Errorf("got error %v, want %q", err, part)
		}
	}
}

// wantApart wants no two of vs to share mutable memory.
func wantApart[V any](t *testing.T, vs ...V) {
	t.Helper()
	owners := map[uintptr]int{}
	for i := range vs {
		for place := range places(reflect.ValueOf(&vs[i]).Elem(), map[uintptr]bool{}) {
			if j, ok := owners[place]; ok {
				t.Fatalf("copies %d and %d of a %T share memory", j, i, vs[i])
			}
			owners[place] = i
		}
	}
}

// places collects where the mutable memory behind v lies.
func places(v reflect.Value, found map[uintptr]bool) map[uintptr]bool {
	if !v.IsValid() || strings.HasPrefix(typeName(v.Type()), "time.") || v.Type().PkgPath() == "unique" {
		return found
	}
	switch kind := v.Kind(); kind {
	case reflect.Pointer, reflect.Map, reflect.Slice:
		if v.IsNil() || found[v.Pointer()] || kind != reflect.Map && v.Type().Elem().Size() == 0 || kind == reflect.Slice && v.Cap() == 0 {
			return found
		}
		found[v.Pointer()] = true
	}
	switch v.Kind() {
	case reflect.Pointer, reflect.Interface:
		places(v.Elem(), found)
	case reflect.Struct:
		for _, f := range v.Fields() {
			places(f, found)
		}
	case reflect.Slice, reflect.Array, reflect.Map:
		for _, elem := range v.Seq2() {
			places(elem, found)
		}
	}
	return found
}
