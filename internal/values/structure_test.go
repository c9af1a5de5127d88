package values

import (
	"bytes"
	"container/list"
	"database/sql"
	"encoding/json"
	"errors"
	"math"
	"math/big"
	"net"
	"net/netip"
	"net/url"
	"reflect"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"unique"
	"unsafe"
)

type Base struct{ ID int }

type tree struct {
	Name     string
	Parent   *tree
	Children []*tree
}

func chain(depth int) *tree {
	t := &tree{}
	for range depth {
		t = &tree{Children: []*tree{t}}
	}
	return t
}

func TestNumbersAndStrings(t *testing.T) {
	exactInBoth[int64](t, 0, 63, 64, -1, -65, math.MinInt64, math.MaxInt64)
	exactInBoth[int8](t, math.MinInt8, math.MaxInt8)
	exactInBoth[uint64](t, math.MaxUint64)
	exactInBoth[float32](t, 0.1, math.MaxFloat32, math.SmallestNonzeroFloat32)
	exactInBoth(t, new(big.Int).Lsh(big.NewInt(-3), 200), big.NewInt(7), nil)
	exact(t, big.NewInt(0), new(big.Int).Sub(big.NewInt(1), big.NewInt(1)))
	exact(t, complex(1, math.Inf(-1)))
	exact(t, map[string]string{"\xff": "\xfe\x00"})
	exact(t, strings.Fields(strings.Repeat("many short strings ", 10_000)), []string{strings.Repeat("long", 10_000), "short"})
	exact(t, bytes.Repeat([]byte("long"), 10_000))
	for _, f := range []float64{math.NaN(), math.Copysign(0, -1)} {
		for _, got := range tiers(t, stored[float64](), f) {
			if math.Float64bits(got) != math.Float64bits(f) {
				t.Errorf("%v came back as %v", f, got)
			}
		}
	}
}

func TestNilAndEmpty(t *testing.T) {
	exactInBoth(t, nil, []byte{}, []byte{1})
	exactInBoth(t, nil, []int{}, make([]int, 0, 4))
	exactInBoth(t, nil, []string{})
	exactInBoth(t, nil, map[string]string{})
	exactInBoth(t, nil, map[int][]int{}, map[int][]int{1: nil, 2: {}})
	exactInBoth(t, nil, new(0))
	exact(t, nil, new([]int), &[]int{})
	exact(t, nil, new(*int), new(new(1)))
	exact(t, make([]struct{}, 3))
	exact(t, make([][0]int, 3))
}

func TestEveryFieldIsKept(t *testing.T) {
	type inner struct{ Name *string }
	type model struct {
		Base
		*inner
		ID     string // beside Base.ID
		Hash   []byte `json:"-"`
		Tags   []int  `json:"tags,omitempty"`
		secret map[string]*int
		_      int
	}
	exact(t, model{}, model{Base: Base{1}, inner: &inner{new("a")}, ID: "b", Hash: []byte{1}, Tags: []int{}, secret: map[string]*int{"a": new(1)}})
	exact(t, map[Base]map[[2]byte]bool{{1}: {{2, 3}: true}})
}

func TestStandardTypes(t *testing.T) {
	addr := netip.MustParseAddr("fe80::1%eth0")
	exactInBoth(t, addr, netip.Addr{}, netip.MustParseAddr("10.0.0.1"))
	exact(t, map[netip.Prefix]netip.AddrPort{netip.MustParsePrefix("10.0.0.0/8"): netip.AddrPortFrom(addr, 1), {}: {}})
	exact(t, net.IP{10, 0, 0, 1}, net.ParseIP("10.0.0.1"))
	exact(t, big.NewRat(1, 3), new(big.Rat))
	exact(t, new(big.Float).SetPrec(200).Quo(big.NewFloat(1), big.NewFloat(3)), new(big.Float))
	exact(t, &url.URL{Scheme: "HTTPS", User: url.UserPassword("u", ""), Host: "example.com"})
	exact(t, json.RawMessage(`{ "a": "<" }`), nil)
	exact(t, sql.NullString{String: "kept though not valid"})
	exact(t, unique.Make("a"), unique.Make(""), unique.Handle[string]{})
	exact(t, bytes.NewBufferString("abc"))
}

func TestLocksComeBackUnlocked(t *testing.T) {
	type guarded struct {
		sync.Mutex
		rw    *sync.RWMutex
		count atomic.Int64
		last  atomic.Pointer[Base]
	}
	v := &guarded{rw: new(sync.RWMutex)}
	v.Lock()
	v.rw.RLock()
	v.count.Store(3)
	v.last.Store(&Base{4})
	for _, got := range tiers(t, stored[*guarded](), v) {
		if !got.TryLock() || !got.rw.TryLock() || got.count.Load() != 3 || got.last.Load().ID != 4 {
			t.Errorf("got %+v", got)
		}
		got.last.Load().ID++
	}
}

func TestFieldsThatAreLeftOut(t *testing.T) {
	type inner struct{ Keep, Cache []int }
	type model struct {
		N     int
		Hook  func() `cbor:"-" json:"-"`
		token string `cbor:"-"`
		Inner inner
		Cache []int
	}
	v := model{1, func() {}, "s3cret", inner{[]int{1}, []int{2}}, []int{3}}
	for _, c := range []struct {
		codec Codec[model]
		want  model
	}{
		{nil, model{N: 1, Inner: v.Inner, Cache: v.Cache}},
		{JSON[model](), model{N: 1, Inner: v.Inner, Cache: v.Cache}},
		{Without[model]("Cache"), model{N: 1, Inner: inner{Keep: []int{1}}}},
		{Without[model]("inner.Cache", "N"), model{Inner: inner{Keep: []int{1}}, Cache: v.Cache}},
		{wrapped[model]{Without[model]("Inner")}, model{N: 1, Cache: v.Cache}},
	} {
		for _, got := range tiers(t, storedBy(c.codec), v) {
			if !reflect.DeepEqual(got, c.want) {
				t.Errorf("got %+v, want %+v", got, c.want)
			}
		}
		if data := must(must(NewKeeper(storedBy(c.codec))).Keep(new(Held[model]), v)); bytes.Contains(data, []byte(v.token)) {
			t.Error("a field that is left out was stored")
		}
	}
	_, err := NewKeeper(storedBy(Without[model]("Cache", "Absent")))
	wantText(t, err, `no field ["Absent"]`)

	if got, err := Without[inner]("Keep").Unmarshal(must(Without[inner]("Cache").Marshal(v.Inner))); err == nil {
		t.Errorf("one field was read as another: %+v", got)
	}
}

func TestSharingAndCyclesSurvive(t *testing.T) {
	root, shared := &tree{Name: "root"}, &tree{Name: "shared"}
	shared.Parent, root.Children = root, []*tree{shared, shared}
	exact(t, root)
	for _, got := range tiers(t, stored[*tree](), root) {
		if got.Children[0] != got.Children[1] || got.Children[0].Parent != got {
			t.Error("pointers to one struct came back as pointers to two")
		}
	}

	m, s := map[string]any{}, []any{nil}
	m["m"], s[0] = m, s
	exact[any](t, m, s)

	doubling := &tree{}
	for range 100 { // 2^100 paths
		doubling = &tree{Children: []*tree{doubling, doubling}}
	}
	exact(t, doubling)
}

func TestPointersIntoAValueSurvive(t *testing.T) {
	l := list.New()
	for i := range 40 {
		l.PushBack(i)
	}
	type indexed struct {
		first map[string]*list.Element
		list  *list.List
	}
	for _, got := range tiers(t, stored[indexed](), indexed{map[string]*list.Element{"a": l.Front()}, l}) {
		got.list.Remove(got.first["a"])
		count := 0
		for e := got.list.Front(); e != nil; e = e.Next() {
			count++
		}
		if count != 39 {
			t.Errorf("walked over %d elements, want 39", count)
		}
	}

	type link struct{ next *link }
	type ring struct {
		cursors []*link
		end     link
	}
	r := new(ring)
	r.end.next, r.cursors = &r.end, []*link{&r.end}
	for _, cfg := range []Config[*ring]{{}, {Stored: true}} {
		if _, err := must(NewKeeper(cfg)).Keep(new(Held[*ring]), r); !errors.Is(err, errSplitList) {
			t.Errorf("got %v for a list that cannot be copied", err)
		}
	}
}

func TestDeepValues(t *testing.T) {
	exactInBoth(t, chain(2000))
	type link struct{ Next *link }
	var long *link
	for range 5 * maxDepth {
		long = &link{long}
	}
	inexactButEqual(t, stored[*link](), long, "V.Next.Next", "…", "references deep")

	k, held := must(NewKeeper(Config[*link]{})), new(Held[*link])
	must(k.Keep(held, long))
	if got, want := k.Size(held, 0), int64(5*maxDepth*8); got != want {
		t.Errorf("the chain weighs %d, want %d", got, want)
	}
}

func TestStringsDoNotShareTheLoadersBuffer(t *testing.T) {
	for _, cfg := range []Config[map[string][]any]{{}, {Stored: true}} {
		buffer := []byte("before")
		view := unsafe.String(&buffer[0], len(buffer))
		k, held := must(NewKeeper(cfg)), new(Held[map[string][]any])
		must(k.Keep(held, map[string][]any{view: {view}}))
		copy(buffer, "after!")
		if got := must(k.Copy(held)); !reflect.DeepEqual(got, map[string][]any{"before": {"before"}}) {
			t.Errorf("got %v", got)
		}
	}
}
