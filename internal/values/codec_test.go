package values_test

import (
	"bytes"
	"database/sql"
	"encoding/json"
	"fmt"
	"math"
	"math/big"
	"math/rand"
	"net"
	"net/netip"
	"net/url"
	"reflect"
	"strconv"
	"strings"
	"testing"
	"testing/quick"
	"time"

	"example.com/layercache/internal/values"
	"github.com/fxamacker/cbor/v2"
)

type textOnly struct{ n int }

func (v textOnly) MarshalText() ([]byte, error) { return []byte(strconv.Itoa(v.n)), nil }
func (v *textOnly) UnmarshalText(b []byte) (err error) {
	v.n, err = strconv.Atoi(string(b))
	return err
}

type jsonOnly struct{ n uint64 }

func (v *jsonOnly) MarshalJSON() ([]byte, error) { return json.Marshal(v.n) }
func (v *jsonOnly) UnmarshalJSON(b []byte) error { return json.Unmarshal(b, &v.n) }

type cborOnly struct{ s string }

func (v cborOnly) MarshalCBOR() ([]byte, error)  { return cbor.Marshal(v.s) }
func (v *cborOnly) UnmarshalCBOR(b []byte) error { return cbor.Unmarshal(b, &v.s) }

// keeper breaks the contract of UnmarshalBinary by keeping its argument.
type keeper struct{ b []byte }

func (v keeper) MarshalBinary() ([]byte, error)  { return v.b, nil }
func (v *keeper) UnmarshalBinary(b []byte) error { v.b = b; return nil }

// redacted has the usual one-way method for display.
type redacted struct{ Secret string }

func (redacted) MarshalJSON() ([]byte, error) { return []byte(`"***"`), nil }

// shout is a string whose text differs from it.
type shout string

func (s shout) MarshalText() ([]byte, error)  { return []byte(s + "!"), nil }
func (s *shout) UnmarshalText(b []byte) error { *s = shout(b[:len(b)-1]); return nil }

type Base struct{ ID int }

type tree struct {
	Name     string
	Children []*tree
}

func chain(depth int) *tree {
	t := &tree{}
	for range depth {
		t = &tree{Children: []*tree{t}}
	}
	return t
}

// decoded returns v as a cache would. It then spoils the bytes, which nothing may have kept.
func decoded[V any](t testing.TB, codec values.Codec[V], v V) V {
	t.Helper()
	data, err := codec.Marshal(v)
	if err != nil {
		t.Fatalf("Marshal(%T): %v", v, err)
	}
	got, err := codec.Unmarshal(data)
	if err != nil {
		t.Fatalf("Unmarshal(%T): %v", v, err)
	}
	clear(data)
	return got
}

func inspect[V any](t testing.TB, codec values.Codec[V]) *values.Plan[V] {
	t.Helper()
	plan, err := values.Inspect(codec)
	if err != nil {
		t.Fatal(err)
	}
	return plan
}

func exact[V any](t *testing.T, codec values.Codec[V], vs ...V) {
	t.Helper()
	plan := inspect(t, codec)
	for _, v := range vs {
		got := decoded(t, codec, v)
		if !reflect.DeepEqual(got, v) {
			t.Errorf("%T: decoded %#v, want %#v", codec, got, v)
		}
		if plan.Clone != nil && !reflect.DeepEqual(plan.Clone(&got), v) {
			t.Errorf("%T: cloned %#v, want %#v", codec, plan.Clone(&got), v)
		}
	}
}

func exactInCBOR[V any](t *testing.T, vs ...V) {
	t.Helper()
	exact(t, values.CBOR[V](), vs...)
}

func exactInBoth[V any](t *testing.T, vs ...V) {
	t.Helper()
	exact(t, values.CBOR[V](), vs...)
	exact(t, values.JSON[V](), vs...)
}

func marshalFails[V any](t *testing.T, codec values.Codec[V], v V, want string) {
	t.Helper()
	inspect(t, codec)
	if _, err := codec.Marshal(v); err == nil || !strings.Contains(err.Error(), want) {
		t.Errorf("%T: got error %v, want %q", codec, err, want)
	}
}

func TestNumbersAndStrings(t *testing.T) {
	exactInBoth[int64](t, 0, 23, 24, 255, 256, 65535, 65536, 1<<32-1, 1<<32, -1, -25, math.MinInt64, math.MaxInt64)
	exactInBoth[uint64](t, math.MaxUint64)
	exactInBoth[float32](t, 0.1, math.MaxFloat32, math.SmallestNonzeroFloat32)
	exactInBoth(t, new(big.Int).Lsh(big.NewInt(-3), 200), big.NewInt(7), nil)
	exactInCBOR(t, float32(math.Inf(1)))
	exactInCBOR(t, "\xff\x00")
	exactInCBOR(t, map[string]string{"\xff": "\xfe"})
	for _, f := range []float64{math.NaN(), math.Inf(-1), math.Copysign(0, -1)} {
		if got := decoded(t, values.CBOR[float64](), f); math.Float64bits(got) != math.Float64bits(f) {
			t.Errorf("%v came back as %v", f, got)
		}
	}
	marshalFails(t, values.JSON[float64](), math.NaN(), "NaN")
	marshalFails(t, values.JSON[[]string](), []string{"\xff"}, "UTF-8")
	marshalFails(t, values.JSON[map[string]int](), map[string]int{"\xff": 1}, "UTF-8")
}

func TestTimes(t *testing.T) {
	utc := time.Date(2024, 2, 29, 1, 2, 3, 123456789, time.UTC)
	exactInBoth(t, utc, time.Time{}, utc.In(time.FixedZone("", 5*3600+17*60)))
	exactInBoth(t, &time.Time{}, nil)
	exactInBoth(t, sql.NullTime{Valid: true}, sql.NullTime{Time: utc, Valid: true})
	exactInBoth(t, struct{ time.Duration }{time.Second})
	exactInCBOR[any](t, utc, time.Time{})

	odd := utc.In(time.FixedZone("LMT", 1172))
	if got := decoded(t, values.CBOR[time.Time](), odd); !got.Equal(odd) {
		t.Errorf("%v came back as %v", odd, got)
	}
	marshalFails(t, values.JSON[time.Time](), odd, "offset")
	marshalFails(t, values.CBOR[time.Time](), utc.AddDate(10000, 0, 0), "year")
}

func TestNilAndEmpty(t *testing.T) {
	exactInBoth(t, nil, []byte{}, []byte{1})
	exactInBoth(t, nil, []int{})
	exactInBoth(t, nil, []string{})
	exactInBoth(t, nil, map[string]string{})
	exactInBoth(t, nil, map[int][]int{}, map[int][]int{1: nil, 2: {}})
	exactInBoth(t, nil, new(0))

	type omitted struct {
		List []int          `json:"list,omitempty"`
		Map  map[string]int `json:",omitempty"`
		Ptr  *int           `cbor:"p,omitempty"`
	}
	exactInCBOR(t, omitted{}, omitted{[]int{}, map[string]int{}, new(0)})

	exactInCBOR(t, nil, new([]int), &[]int{})
	marshalFails(t, values.JSON[*[]int](), new([]int), "points to nil")
	marshalFails(t, values.CBOR[**int](), new(*int), "points to nil")
}

func TestStructs(t *testing.T) {
	type inner struct{ Name *string }
	type embedding struct {
		*Base
		inner
		_ int
	}
	exactInBoth(t, embedding{}, embedding{Base: &Base{}, inner: inner{new("a")}})
	exactInBoth(t, struct{ Id, ID int }{1, 2}) //nolint:revive // names that differ only in case
	exactInBoth(t, struct{}{})
	exactInCBOR(t, map[[2]byte]Base{{1, 2}: {3}})
	exactInCBOR(t, map[Base]bool{{1}: true})
	exactInCBOR(t, struct {
		A int `cbor:"1,keyasint"`
		B int `cbor:"-02,keyasint"`
		C int `cbor:"1"`
	}{1, 2, 3})
	exactInCBOR(t, struct {
		_ struct{} `cbor:",toarray"`
		Base
		B string
	}{Base: Base{1}, B: "b"})
}

func TestTypesThatMarshalThemselves(t *testing.T) {
	addr := netip.MustParseAddr("fe80::1%eth0")
	exactInBoth(t, textOnly{7})
	exactInBoth(t, map[textOnly]textOnly{{1}: {2}})
	exactInBoth(t, []jsonOnly{{math.MaxUint64}})
	exactInBoth(t, addr, netip.Addr{})
	exactInBoth(t, big.NewRat(1, 3))
	exactInBoth(t, struct{ netip.Addr }{addr})
	exactInCBOR(t, map[string]jsonOnly{"a": {1}})
	exactInCBOR(t, cborOnly{"a"})
	exactInCBOR(t, keeper{[]byte("abc")})
	exactInCBOR(t, &url.URL{Scheme: "https", User: url.User("u"), Host: "example.com"})
	exactInCBOR(t, json.RawMessage(`{ "a": "<" }`), nil)
	exactInCBOR(t, redacted{"kept"})

	// Once one type needs a method, the decoder calls it for every type that has it.
	type mixed struct {
		S shout
		B *big.Int
		A netip.Addr
		I net.IP
		R redacted
		D time.Time
		T textOnly
		J *jsonOnly
		K keeper
	}
	exactInCBOR(t, mixed{"s", big.NewInt(5), addr, net.ParseIP("::1"), redacted{"r"}, time.Time{}, textOnly{1}, &jsonOnly{2}, keeper{[]byte{3}}})
	exactInCBOR(t, struct {
		S shout
		T textOnly
	}{"s", textOnly{1}})
}

func TestInterfaces(t *testing.T) {
	exactInBoth[any](t, nil, map[string]any{"a": []any{1.5, "s", true, nil, map[string]any{}, []any{}}})
	exactInCBOR[any](t, int64(math.MinInt64), []byte{1}, new(big.Int).Lsh(big.NewInt(1), 70))

	in := map[string]any{"int": 1, "huge": uint64(math.MaxUint64), "list": []string{"a"}, "map": map[string]int8{"a": -1}}
	want := map[string]any{"int": int64(1), "huge": new(big.Int).SetUint64(math.MaxUint64), "list": []any{"a"}, "map": map[string]any{"a": int64(-1)}}
	if got := decoded(t, values.CBOR[map[string]any](), in); !reflect.DeepEqual(got, want) {
		t.Errorf("got %#v, want %#v", got, want)
	}

	for _, v := range []any{Base{}, &Base{}, time.Second, json.Number("1"), json.RawMessage("1"), map[int]int{}, []any{[]Base{{}}}, func() {}} {
		marshalFails(t, values.CBOR[any](), v, "would lose its type")
		marshalFails(t, values.JSON[any](), v, "would lose its type")
	}
	marshalFails[any](t, values.JSON[any](), []byte{1}, "would lose its type")
	marshalFails[any](t, values.JSON[any](), time.Time{}, "would lose its type")
	marshalFails[any](t, values.JSON[any](), []int64{1<<53 + 1}, "large integer")
}

func TestLargeAndDeepValues(t *testing.T) {
	exactInBoth(t, make([]bool, 140_000))
	exactInBoth(t, chain(2000))
	wide := map[int32]bool{}
	for i := range int32(140_000) {
		wide[i] = true
	}
	if got := decoded(t, values.CBOR[map[int32]bool](), wide); len(got) != len(wide) {
		t.Errorf("got %d pairs, want %d", len(got), len(wide))
	}
	marshalFails(t, values.CBOR[*tree](), chain(6000), "nested")
}

func TestCycles(t *testing.T) {
	ring := chain(100)
	last := ring
	for last.Children != nil {
		last = last.Children[0]
	}
	last.Children = []*tree{ring}
	marshalFails(t, values.CBOR[*tree](), ring, "refers to itself")
	marshalFails(t, values.JSON[*tree](), ring, "refers to itself")

	m, list := map[string]any{}, []any{nil}
	m["m"], list[0] = m, list
	for _, v := range []any{m, list} {
		marshalFails(t, values.CBOR[any](), v, "refers to itself")
		marshalFails(t, values.JSON[any](), v, "refers to itself")
	}

	shared := chain(40)
	exactInBoth(t, &tree{Children: []*tree{shared, shared}})
}

type assorted struct {
	I8    int8
	U16   uint16
	I     int
	F     float32
	S     string
	Bytes []byte
	Array [2][]int16
	Ptr   *Base
	Rows  []struct{ Tags []string }
	Map   map[uint8]map[string]*float64
	Multi map[string][]string
}

// The library's own encoder and decoder stand in for another reader and writer of CBOR.
func TestRandomValuesAreStandardCBOR(t *testing.T) {
	codec := values.CBOR[assorted]()
	config := &quick.Config{MaxCount: 50, Rand: rand.New(rand.NewSource(1))}
	if err := quick.Check(func(v assorted) bool {
		exactInBoth(t, v)
		ours, _ := codec.Marshal(v)
		theirs, _ := cbor.Marshal(v)
		var a, b any
		return cbor.Unmarshal(ours, &a) == nil && cbor.Unmarshal(theirs, &b) == nil && reflect.DeepEqual(a, b)
	}, config); err != nil {
		t.Error(err)
	}
}

func TestGoldenCBOR(t *testing.T) {
	type value struct {
		Base
		At   time.Time `json:"at"`
		Tags []string
	}
	data, err := values.CBOR[value]().Marshal(value{Base{-2}, time.Unix(1, 5).UTC(), []string{"a"}})
	const want = "\xbf\x62ID\x21\x62at\xc0\x78\x1e1970-01-01T00:00:01.000000005Z\x64Tags\x81\x61a\xff"
	if err != nil || string(data) != want {
		t.Errorf("got %q, %v, want %q", data, err, want)
	}
}

func FuzzUnmarshal(f *testing.F) {
	type value struct {
		assorted
		Any  any
		Tree *tree
		At   time.Time
		Addr netip.Addr
	}
	codec := values.CBOR[value]()
	plan := inspect(f, codec)
	seed, _ := codec.Marshal(value{Any: map[string]any{"a": []any{1, []byte{1}}}, Tree: chain(2)})
	f.Add(seed)
	f.Fuzz(func(t *testing.T, data []byte) {
		before := bytes.Clone(data)
		v, err := codec.Unmarshal(data)
		if !bytes.Equal(data, before) {
			t.Fatal("Unmarshal changed its input")
		}
		if err != nil {
			return
		}
		if got, want := plan.Clone(&v), v; fmt.Sprint(got.Any) != fmt.Sprint(want.Any) || !reflect.DeepEqual(got.Tree, want.Tree) {
			t.Errorf("cloned %v, want %v", got, want)
		}
		if plan.Size(&v, len(data)) < 0 {
			t.Error("negative size")
		}
	})
}
