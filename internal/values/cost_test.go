package values

import (
	"bytes"
	"fmt"
	"math/big"
	"runtime"
	"slices"
	"strings"
	"testing"
	"time"
	"unsafe"
)

// shop is the struct of the benchmarks in bench/.
type shop struct {
	ID                               int64
	Name, Owner, Street, City, Phone string
	Rating                           float64
	Reviews                          int
	Open                             bool
	Version                          int64
	Updated                          time.Time
	Tags                             []string
}

var aShop = shop{1 << 20, "Harbour Street Coffee Roasters", "Harbour Trading Ltd", "214 Old Harbour Street", "Wellington",
	"+64 4 555 0142", 4.6, 1284, true, 1, time.Date(2024, 5, 17, 9, 30, 0, 0, time.UTC), []string{"coffee", "bakery", "wifi"}}

func allocations[V any](t *testing.T, v V, copying, restoring float64) {
	t.Helper()
	k, held := must(NewKeeper(stored[V]())), new(Held[V])
	data := must(k.Keep(held, v))
	if got := testing.AllocsPerRun(100, func() { _, _ = k.Copy(held) }); got != copying {
		t.Errorf("copying a %T allocates %v times, want %v", v, got, copying)
	}
	if got := testing.AllocsPerRun(100, func() { _ = k.Restore(held, data, k.Fingerprint) }); got != restoring {
		t.Errorf("restoring a %T allocates %v times, want %v", v, got, restoring)
	}
}

func TestAllocations(t *testing.T) {
	allocations(t, shop{}, 0, 0)
	allocations(t, aShop, 1, 2)
	allocations(t, &aShop, 2, 3)
	allocations(t, []Base{{1}, {2}}, 1, 1)
	allocations(t, make([]byte, 1000), 1, 0)
	allocations(t, anyInstant.In(berlin), 0, 0)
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
	k, held := must(NewKeeper(stored[V]())), new(Held[V])
	data := must(k.Keep(held, v))
	size := float64(k.Size(held, len(data)))
	kept := make([]Held[V], 2+int(512<<10/size))
	before := heap()
	for i := range kept {
		if i%2 == 0 {
			must(k.Keep(&kept[i], v))
		} else {
			must(0, k.Restore(&kept[i], bytes.Clone(data), k.Fingerprint))
		}
	}
	if ratio := (heap() - before) / float64(len(kept)) / size; ratio > 1.3 || ratio < 0.6 {
		t.Errorf("%T: the heap is %.2f of the %.0f bytes charged", v, ratio, size)
	}
	runtime.KeepAlive([]any{kept, held, v, data})
}

func TestSizeFollowsTheHeap(t *testing.T) {
	weighs(t, aShop)
	weighs(t, slices.Repeat([]*shop{&aShop}, 20))
	weighs(t, chain(50))
	weighs(t, make([]byte, 33_000))
	weighs(t, strings.Repeat("x", 1025))
	weighs(t, new(big.Int).Lsh(big.NewInt(1), 1000))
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

func benchmarkKeeper[V any](b *testing.B, name string, codec Codec[V], v V) {
	k, held := must(NewKeeper(storedBy(codec))), new(Held[V])
	data := must(k.Keep(held, v))
	run := func(step string, f func()) {
		b.Run(name+"/"+step, func(b *testing.B) {
			b.ReportAllocs()
			for b.Loop() {
				f()
			}
		})
	}
	if codec == nil {
		run("encode", func() { _, _, _ = encode(k.root, unsafe.Pointer(&v)) })
	}
	run("keep", func() { _, _ = k.Keep(held, v) })
	run("restore", func() { _ = k.Restore(held, data, k.Fingerprint) })
	run("copy", func() { _, _ = k.Copy(held) })
	run("size", func() { k.Size(held, len(data)) })
}

func BenchmarkKeeper(b *testing.B) {
	benchmarkKeeper(b, "struct", nil, aShop)
	benchmarkKeeper(b, "pointer", nil, &aShop)
	benchmarkKeeper(b, "json", JSON[shop](), aShop)
	pointers, labels := make([]*shop, 100), map[string]string{}
	for i := range pointers {
		pointers[i], labels[fmt.Sprint("key-", i%10)] = new(aShop), "some text"
	}
	benchmarkKeeper(b, "100-pointers", nil, pointers)
	benchmarkKeeper(b, "labels", nil, labels)
	benchmarkKeeper(b, "document", nil, map[string]any{"id": int64(1000), "name": "a", "tags": []any{"a", "b"}, "at": map[string]any{"x": 1.5}})
}
