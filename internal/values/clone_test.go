package values_test

import (
	"encoding/json"
	"fmt"
	"maps"
	"math/big"
	"math/rand"
	"net/netip"
	"reflect"
	"runtime"
	"slices"
	"strings"
	"testing"
	"testing/quick"
	"time"

	"example.com/layercache/internal/values"
	"github.com/fxamacker/cbor/v2"
)

// addresses collects where the mutable memory behind v lies.
func addresses(v reflect.Value, into map[uintptr]bool) map[uintptr]bool {
	switch v.Kind() {
	case reflect.Pointer, reflect.Map:
		into[v.Pointer()] = !v.IsNil()
	case reflect.Slice:
		into[v.Pointer()] = v.Cap() > 0
	}
	switch v.Kind() {
	case reflect.Pointer, reflect.Interface:
		addresses(v.Elem(), into)
	case reflect.Struct:
		for _, f := range v.Fields() {
			addresses(f, into)
		}
	case reflect.Slice, reflect.Array, reflect.Map:
		for _, elem := range v.Seq2() {
			addresses(elem, into)
		}
	}
	return into
}

func sharesNothing[V any](t *testing.T, codec values.Codec[V], v V) {
	t.Helper()
	clone := inspect(t, codec).Clone(&v)
	if !reflect.DeepEqual(clone, v) {
		t.Errorf("cloned %#v, want %#v", clone, v)
	}
	original := addresses(reflect.ValueOf(v), map[uintptr]bool{})
	for address, mutable := range addresses(reflect.ValueOf(clone), map[uintptr]bool{}) {
		if mutable && original[address] {
			t.Fatalf("the clone of a %T shares memory with it", v)
		}
	}
}

func TestCloneSharesNothing(t *testing.T) {
	random := rand.New(rand.NewSource(1))
	for range 20 {
		v, _ := quick.Value(reflect.TypeFor[assorted](), random)
		sharesNothing(t, values.CBOR[assorted](), v.Interface().(assorted))
	}
	sharesNothing(t, values.CBOR[*tree](), chain(3))
	sharesNothing[any](t, values.CBOR[any](), map[string]any{"a": []any{[]byte{1}, big.NewInt(1), map[string]any{}}})
	sharesNothing(t, values.CBOR[map[int][]Base](), map[int][]Base{1: {{1}}, 2: {{2}, {3}}, 3: make([]Base, 0, 4)})
	sharesNothing(t, values.CBOR[map[string]int](), map[string]int{"a": 1})

	type decimal struct {
		value  *big.Int
		digits []uint16
	}
	sharesNothing(t, custom[decimal]{}, decimal{big.NewInt(5), []uint16{1}})
}

func TestCloneKeepsIdentities(t *testing.T) {
	type value struct {
		At   [1]time.Time
		Zone *time.Location
		Net  netip.Prefix
		Addr netip.Addr
	}
	plan := inspect(t, custom[value]{})
	v := value{[1]time.Time{time.Now()}, time.Local, netip.MustParsePrefix("10.0.0.0/8"), netip.MustParseAddr("fe80::1%eth0")}
	if !plan.Flat || plan.Clone(&v) != v {
		t.Errorf("Flat = %t, clone = %v, want true, %v", plan.Flat, plan.Clone(&v), v)
	}
}

// family decodes itself into a cycle.
type family struct{ parent []family }

func (family) MarshalText() ([]byte, error) { return nil, nil }
func (f *family) UnmarshalText([]byte) error {
	f.parent = make([]family, 1)
	f.parent[0] = *f
	return nil
}

func uncopyable[V any](t *testing.T, codec values.Codec[V], v V) {
	t.Helper()
	plan := inspect(t, codec)
	if plan.Flat || plan.Clone != nil {
		t.Errorf("a %T is taken to be safe to copy", v)
	}
	if size := plan.Size(&v, 10); size <= 0 || size > 1000 {
		t.Errorf("a small %T weighs %d bytes", v, size)
	}
}

func TestOpaqueValuesHaveNoClone(t *testing.T) {
	type sentinel struct{ p *[1 << 20]byte }
	type index struct{ m map[int]int }
	ring := &tree{}
	ring.Children = []*tree{ring}
	uncopyable(t, custom[sentinel]{}, sentinel{new([1 << 20]byte)})
	uncopyable(t, custom[index]{}, index{map[int]int{}})
	uncopyable(t, custom[*tree]{}, ring)
	uncopyable[any](t, custom[any]{}, ring)
	uncopyable(t, custom[map[*int]int]{}, map[*int]int{})
	uncopyable(t, values.CBOR[family](), decoded(t, values.CBOR[family](), family{}))
}

type shop struct {
	ID, Owner           int64
	Name, City, Address string
	Lat, Lon, Rating    float64
	Open                bool
	Created             time.Time
	Tags                []string
	Hours               *[2]int
}

type shopWithMap struct {
	shop
	Attributes map[string]string
}

var aShop = shop{42, 7, "Corner Books", "Lisbon", "12 Rua Augusta", 38.71, -9.13, 4.5, true,
	time.Unix(1700000000, 5).UTC(), []string{"books", "coffee", "maps"}, &[2]int{9, 18}}

func allocations[V any](t *testing.T, v V, want float64) {
	t.Helper()
	plan := inspect(t, values.CBOR[V]())
	if got := testing.AllocsPerRun(100, func() { plan.Clone(&v) }); got != want {
		t.Errorf("cloning a %T allocates %v times, want %v", v, got, want)
	}
}

func TestCloneAllocatesOnlyWhatItCopies(t *testing.T) {
	allocations(t, Base{}, 0)
	allocations(t, shop{}, 0)
	allocations(t, aShop, 2)
	allocations(t, []Base{{1}, {2}}, 1)
	allocations(t, []byte("abc"), 1)
	allocations(t, map[string]any{"a": "b", "c": int64(1000)}, 2)
}

func weighs[V any](t *testing.T, v V) {
	t.Helper()
	heap := func() float64 {
		var stats runtime.MemStats
		runtime.GC()
		runtime.GC() // the second empties pools
		runtime.ReadMemStats(&stats)
		return float64(stats.HeapAlloc)
	}
	codec := values.CBOR[V]()
	data, _ := codec.Marshal(v)
	v = decoded(t, codec, v)
	size := float64(inspect(t, codec).Size(&v, len(data)))
	kept := make([]V, 1+int(512<<10/size))
	before := heap()
	for i := range kept {
		kept[i], _ = codec.Unmarshal(data)
	}
	ratio := (heap() - before) / float64(len(kept)) / size
	t.Logf("%T: heap is %.2f of %.0f bytes charged", v, ratio, size)
	if ratio > 1.3 || ratio < 0.6 {
		t.Fail()
	}
	runtime.KeepAlive([]any{kept, v, data})
}

func TestSizeFollowsTheHeap(t *testing.T) {
	weighs(t, aShop)
	weighs(t, slices.Repeat([]*shop{&aShop}, 20))
	weighs(t, chain(50))
	weighs(t, make([]byte, 33_000))
	weighs(t, strings.Repeat("x", 1025))
	weighs(t, time.Now().In(time.FixedZone("", 5*3600+17*60)))
	weighs(t, new(big.Int).Lsh(big.NewInt(1), 100))
	for _, n := range []int{1, 8, 9, 15, 100, 896, 897, 1700, 5000} {
		numbers, documents, rows := map[int32]int32{}, map[string]any{}, map[int]shop{}
		set := map[int64]struct{}{}
		for i := range n {
			numbers[int32(i)] = 1
			documents[fmt.Sprint("key-", i)] = []any{1000 + i, "some text", map[string]any{"x": 1.5}}
			rows[i], set[int64(i)] = shop{}, struct{}{}
		}
		weighs(t, numbers)
		weighs(t, documents)
		weighs(t, rows)
		weighs(t, set)
	}
}

var sink shopWithMap

func BenchmarkClone(b *testing.B) {
	plan := inspect(b, values.CBOR[shopWithMap]())
	withMap := shopWithMap{aShop, map[string]string{"wifi": "yes", "pets": "no"}}
	withMap.Hours = nil
	for name, v := range map[string]*shopWithMap{"pointer": {shop: aShop}, "map": &withMap} {
		b.Run(name+"/plan", func(b *testing.B) {
			for b.Loop() {
				sink = plan.Clone(v)
			}
		})
		b.Run(name+"/hand", func(b *testing.B) {
			for b.Loop() {
				sink = *v
				sink.Tags, sink.Attributes = slices.Clone(v.Tags), maps.Clone(v.Attributes)
				if v.Hours != nil {
					sink.Hours = new(*v.Hours)
				}
			}
		})
	}
}

func BenchmarkCodec(b *testing.B) {
	run := func(name string, f func()) {
		b.Run(name, func(b *testing.B) {
			for b.Loop() {
				f()
			}
		})
	}
	for name, codec := range map[string]values.Codec[shop]{"cbor": values.CBOR[shop](), "json": values.JSON[shop]()} {
		data, _ := codec.Marshal(aShop)
		run(name+"/marshal", func() { _, _ = codec.Marshal(aShop) })
		run(name+"/unmarshal", func() { _, _ = codec.Unmarshal(data) })
	}
	run("cbor/library-marshal", func() { _, _ = cbor.Marshal(&aShop) })
	run("json/library-marshal", func() { _, _ = json.Marshal(&aShop) })
	plan := inspect(b, values.CBOR[shop]())
	run("size", func() { plan.Size(&aShop, 0) })
}
