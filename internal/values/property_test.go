package values

import (
	"fmt"
	"math/big"
	"math/rand/v2"
	"net/netip"
	"reflect"
	"testing"
	"time"
	"unsafe"
)

// A generator makes random types and random values of them.
type generator struct {
	*rand.Rand
	pointers map[reflect.Type][]reflect.Value // made so far, to be used again
}

var (
	keyTypes  = typesOf(false, "", 0, int8(0), uint16(0), uint64(0), [2]byte{}, Base{}, netip.Addr{})
	leafTypes = append(typesOf(int16(0), int32(0), uint8(0), uint32(0), float32(0), 0.0, 0i, struct{}{}, []byte{}, []any{},
		time.Time{}, big.Int{}, rounded{}, account{}, enum(0), tree{}, map[string]any{}, map[string]string{}), keyTypes...)
)

func pick[T any](g generator, from ...T) T { return from[g.IntN(len(from))] }

func (g generator) typ(depth int) reflect.Type {
	if depth == 0 {
		return pick(g, leafTypes...)
	}
	switch elem := g.typ(g.IntN(depth)); g.IntN(7) {
	case 0:
		return reflect.PointerTo(elem)
	case 1:
		return reflect.SliceOf(elem)
	case 2:
		return reflect.ArrayOf(g.IntN(3), elem)
	case 3:
		return reflect.MapOf(pick(g, keyTypes...), elem)
	}
	fields := make([]reflect.StructField, 1+g.IntN(5))
	for i := range fields {
		fields[i] = pick(g, reflect.StructField{Name: fmt.Sprint("F", i)}, reflect.StructField{Name: fmt.Sprint("f", i), PkgPath: "generated"})
		fields[i].Type, fields[i].Tag = g.typ(depth-1), pick[reflect.StructTag](g, "", `json:"-"`, `json:"same,omitempty"`)
	}
	return reflect.StructOf(fields)
}

func (g generator) value(t reflect.Type, depth int) reflect.Value {
	v := reflect.New(t).Elem()
	g.fill(v, depth)
	return v
}

func (g generator) fill(v reflect.Value, depth int) {
	bits := g.Uint64() >> g.IntN(64)
	if g.IntN(8) == 0 {
		return
	}
	switch p := v.Addr().Interface().(type) {
	case *time.Time:
		*p = time.Unix(g.Int64N(1<<40)-1<<39, g.Int64N(1e9)).In(pick(g, time.UTC, time.Local, berlin, time.FixedZone("X", g.IntN(99))))
	case *big.Int:
		p.Lsh(big.NewInt(int64(bits)|1), g.UintN(100))
	case *netip.Addr:
		*p = pick(g, netip.AddrFrom4([4]byte{byte(bits)}), netip.IPv6Loopback().WithZone("eth0"))
	default:
		g.fillByKind(v, bits, depth)
	}
}

func (g generator) fillByKind(v reflect.Value, bits uint64, depth int) {
	switch t := v.Type(); {
	case v.CanInt():
		v.SetInt(int64(bits) * pick[int64](g, 1, -1))
	case v.CanUint():
		v.SetUint(bits)
	case v.CanFloat():
		v.SetFloat(g.NormFloat64())
	case v.CanComplex():
		v.SetComplex(complex(g.NormFloat64(), 1))
	case t.Kind() == reflect.Bool:
		v.SetBool(true)
	case t.Kind() == reflect.String:
		v.SetString(fmt.Sprintf("%*x\xff", pick(g, 0, 0, 0, 300), bits))
	case t.Kind() == reflect.Struct:
		for _, f := range v.Fields() {
			g.fill(reflect.NewAt(f.Type(), unsafe.Pointer(f.UnsafeAddr())).Elem(), depth)
		}
	case depth == 0:
	case t.Kind() == reflect.Pointer && len(g.pointers[t]) > 0 && g.IntN(4) == 0:
		v.Set(pick(g, g.pointers[t]...))
	case t.Kind() == reflect.Pointer:
		to := reflect.New(t.Elem())
		v.Set(to)
		g.pointers[t] = append(g.pointers[t], to)
		g.fill(to.Elem(), depth-1)
	case t.Kind() == reflect.Interface:
		v.Set(g.value(pick(g, leafTypes...), depth-1))
	case t.Kind() == reflect.Map:
		v.Set(reflect.MakeMap(t))
		for range g.IntN(4) {
			v.SetMapIndex(g.value(t.Key(), 1), g.value(t.Elem(), depth-1))
		}
	default:
		if t.Kind() == reflect.Slice {
			v.Set(reflect.MakeSlice(t, g.IntN(4), 4))
		}
		for _, elem := range v.Seq2() {
			g.fill(elem, depth-1)
		}
	}
}

// randomValue returns a value of a new type, which a Keeper can only take inside an interface.
func randomValue(seed uint64) any {
	g := generator{rand.New(rand.NewPCG(seed, 0)), map[reflect.Type][]reflect.Value{}}
	for _, t := range leafTypes {
		Register(t)
	}
	t := g.typ(4)
	Register(t)
	return g.value(t, 5).Interface()
}

func TestGeneratedTypesComeBackExactly(t *testing.T) {
	for seed := range uint64(2000) {
		if exact(t, randomValue(seed)); t.Failed() {
			t.Fatalf("seed %d", seed)
		}
	}
}

// reflect.DeepEqual is the judge of the comparer, on equal values and on ones with a changed byte.
func TestComparerAgreesWithDeepEqual(t *testing.T) {
	k, differed := must(NewKeeper(stored[any]())), 0
	for seed := range uint64(1000) {
		v := randomValue(seed)
		data := must(k.Keep(new(Held[any]), v))
		data[len(data)-1-int(seed)%(len(data)-prefixLen)] ^= byte(seed % 3)
		var held Held[any]
		if k.Restore(&held, data, k.Fingerprint) != nil {
			continue
		}
		same := new(comparer).compare(k.root, unsafe.Pointer(&v), held.address()) == nil
		if want := reflect.DeepEqual(v, held.Value); same != want {
			t.Errorf("seed %d: same = %t, want %t", seed, same, want)
		}
		if !same {
			differed++
		}
	}
	if differed < 100 {
		t.Errorf("only %d pairs differed", differed)
	}
}
