package values

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"math/big"
	"net/netip"
	"reflect"
	"runtime"
	"slices"
	"testing"
	"time"
	"unique"
)

type assorted struct {
	I8     int8
	F      float32
	S      string
	Bytes  []byte
	Array  [2][]int16
	Map    map[uint8]map[string]*float64
	Tree   *tree
	Inline []tree
	At     time.Time
	Zone   *time.Location
	Big    *big.Int
	Addr   netip.Addr
	Own    rounded
	Handle unique.Handle[string]
	Any    any
	Shape  fmt.Stringer
}

func someOfEverything() assorted {
	ring := &tree{Name: "ring"}
	ring.Children = []*tree{ring}
	return assorted{-1, 1.5, "s", []byte{1}, [2][]int16{{300}}, map[uint8]map[string]*float64{1: {"a": new(2.0)}},
		ring, []tree{{Parent: ring}}, anyInstant.In(berlin), time.FixedZone("X", 1), big.NewInt(-258),
		netip.IPv6Loopback(), rounded{150}, unique.Make("h"), map[string]any{"a": []any{[2]uint8{1}}}, time.Second}
}

// allocatedBy returns the bytes that f allocates.
func allocatedBy(f func()) uint64 {
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	f()
	runtime.ReadMemStats(&after)
	return after.TotalAlloc - before.TotalAlloc
}

// survives restores any bytes, and uses the value if there is one.
func survives[V any](t *testing.T, k *Keeper[V], data []byte, fingerprint uint64) (err error) {
	t.Helper()
	var held Held[V]
	if spent := allocatedBy(func() { err = k.Restore(&held, bytes.Clone(data), fingerprint) }); spent > 2<<20+500*uint64(len(data)) {
		t.Errorf("%d bytes of input allocated %d", len(data), spent)
	}
	if err == nil {
		k.Size(&held, len(data))
		wantApart(t, held.Value, must(k.Copy(&held)))
	}
	return err
}

func TestCutOrPaddedBytesAreAMiss(t *testing.T) {
	k := must(NewKeeper(stored[assorted]()))
	data := must(k.Keep(new(Held[assorted]), someOfEverything()))
	for n := range data {
		if survives(t, k, data[:n], k.Fingerprint) == nil {
			t.Errorf("%d of %d bytes were accepted", n, len(data))
		}
	}
	if survives(t, k, append(data, 0), k.Fingerprint) == nil {
		t.Error("a byte too many was accepted")
	}
}

func refusesBytes[V any](t *testing.T, parts ...[]byte) {
	t.Helper()
	k := must(NewKeeper(stored[V]()))
	if survives(t, k, slices.Concat(make([]byte, prefixLen), slices.Concat(parts...)), k.Fingerprint) == nil {
		t.Errorf("bad bytes were taken for a %s", reflect.TypeFor[V]())
	}
}

func TestBadBytesAreAMiss(t *testing.T) {
	number := func(n uint64) []byte { return binary.AppendUvarint(nil, n) }
	refusesBytes[bool](t, number(2))
	refusesBytes[int8](t, number(256))
	refusesBytes[uint16](t, number(1<<16))
	refusesBytes[string](t, number(1<<62))
	refusesBytes[[]int64](t, number(1<<26))
	refusesBytes[[]struct{}](t, number(1<<62))
	refusesBytes[map[int]int](t, number(1<<24))
	refusesBytes[*[1 << 26]byte](t, number(refNew))
	refusesBytes[any](t, []byte{6, sigArray}, number(1<<26), []byte{10})
	refusesBytes[any](t, []byte{1, 0})
	refusesBytes[map[any]bool](t, []byte{refNew + 1, 2, sigSlice, 2, refNil, 0}) // a key that cannot be hashed
	refusesBytes[*tree](t, []byte{refNew, 0, refNil, refBack, 0})                // a slice that is an earlier pointer
	refusesBytes[*tree](t, bytes.Repeat([]byte{refNew, 0}, maxDepth+1), make([]byte, maxDepth+2))

	// Each level claims a count that the input could hold if it were the only claim.
	type nest []nest
	refusesBytes[nest](t, bytes.Repeat(number(10_000), 5_000), make([]byte, 10_000))
}

func FuzzRestore(f *testing.F) {
	k := must(NewKeeper(stored[assorted]()))
	f.Add(must(k.Keep(new(Held[assorted]), someOfEverything())))
	for seed := range uint64(50) {
		f.Add(must(k.Keep(new(Held[assorted]), assorted{Any: randomValue(seed)})))
	}
	f.Fuzz(func(t *testing.T, data []byte) { _ = survives(t, k, data, k.Fingerprint) })
}
