package values_test

import (
	"database/sql"
	"encoding/json"
	"math/big"
	"net/netip"
	"strings"
	"sync"
	"testing"
	"time"

	"example.com/layercache/internal/values"
)

// custom is a user's codec, of which Inspect may assume nothing.
type custom[V any] struct{ values.Codec[V] }

func refused[V any](t *testing.T, codec values.Codec[V], want ...string) {
	t.Helper()
	_, err := values.Inspect(codec)
	for _, part := range want {
		if err == nil || !strings.Contains(err.Error(), part) {
			t.Errorf("%T: got error %v, want %q", codec, err, part)
		}
	}
	var zero V
	if _, err := codec.Marshal(zero); err == nil {
		t.Errorf("%T marshals a type that it refuses", codec)
	}
	inspect(t, custom[V]{})
}

func refusedByBoth[V any](t *testing.T, want ...string) {
	t.Helper()
	refused(t, values.CBOR[V](), want...)
	refused(t, values.JSON[V](), want...)
}

type Loop struct{ *Loop }

func TestLossyTypesAreRefused(t *testing.T) {
	type item struct{ Price, _, cost int } //nolint:unused // only inspected
	refusedByBoth[struct{ Items map[string][]*item }](t, "V.Items[][].cost is unexported", "export it")
	refusedByBoth[struct {
		Hash string `json:"-"`
	}](t, `V.Hash is tagged json:"-"`)
	refusedByBoth[struct {
		time.Time
		Note string
	}](t, "V.Time is embedded", "give the field a name")
	refusedByBoth[struct{ *big.Int }](t, "V.Int is embedded")
	refusedByBoth[struct{ *tree }](t, "V.tree is unexported")
	refusedByBoth[Loop](t, "V.Loop is embedded")
	refusedByBoth[struct{ Err error }](t, "V.Err is the interface error", "concrete type")
	refusedByBoth[struct{ F func() }](t, "V.F is a func()")
	refusedByBoth[[]complex128](t, "V[] is a complex128")
	refusedByBoth[big.Float](t, "precision")
	refusedByBoth[map[*int]int](t, "keys of type *int")
	refusedByBoth[map[any]int](t, "keys of type interface")
	refusedByBoth[struct {
		Base
		ID string
	}](t, `V.ID and V.Base.ID are both stored as "ID"`)
	refusedByBoth[struct {
		A int `json:"B"`
		B int
	}](t, "V.B and V.A")

	refused(t, values.JSON[redacted](), "only one of MarshalJSON and UnmarshalJSON")
	refused(t, values.JSON[map[string]jsonOnly](), "hold pointers")
	refused(t, values.JSON[map[bool]int](), "keys of type bool")
	refused(t, values.JSON[map[shout]int](), "keys of type")
	refused(t, values.JSON[struct {
		Tags []string `json:",omitempty"`
	}](), "V.Tags is tagged omitempty", "omitzero")
}

func TestRemedies(t *testing.T) {
	exactInCBOR(t, struct {
		Hash string `json:"-" cbor:"Hash"`
	}{"kept"})
	exactInBoth(t, struct {
		Base
		ID string `json:"code"`
	}{Base{1}, "a"})
	exactInBoth(t, map[string]*jsonOnly{"a": {1}})
	exactInBoth(t, struct {
		Tags []string `json:",omitzero"`
	}{[]string{}})

	type dropped struct {
		N    int
		Hook func()      `json:"-" cbor:"-"`
		mu   *sync.Mutex `cbor:"-"`
	}
	for _, codec := range []values.Codec[dropped]{values.CBOR[dropped](), values.JSON[dropped]()} {
		if got := decoded(t, codec, dropped{1, func() {}, new(sync.Mutex)}); got.N != 1 || got.Hook != nil || got.mu != nil {
			t.Errorf("%T: got %+v", codec, got)
		}
		if !inspect(t, codec).Flat {
			t.Errorf("%T: dropped fields cost a deep copy", codec)
		}
	}
}

func fingerprint[V any](t *testing.T) uint64 {
	t.Helper()
	return inspect(t, values.CBOR[V]()).Fingerprint
}

func TestFingerprintFollowsShapeAndCodec(t *testing.T) {
	type v1 struct{ A int }
	type renamed struct{ A int }
	if fingerprint[v1](t) != fingerprint[renamed](t) {
		t.Error("renaming a type changed its fingerprint")
	}
	seen := map[uint64]int{}
	for i, f := range []uint64{
		fingerprint[v1](t),
		fingerprint[*v1](t),
		fingerprint[[]v1](t),
		fingerprint[[1]v1](t),
		fingerprint[[2]v1](t),
		fingerprint[map[int]v1](t),
		fingerprint[map[string]v1](t),
		fingerprint[struct{ B int }](t),
		fingerprint[struct{ A, B int }](t),
		fingerprint[struct{ A int32 }](t),
		fingerprint[struct {
			A int `json:"a"`
		}](t),
		fingerprint[struct{ Base }](t),
		fingerprint[struct{ Base Base }](t),
		fingerprint[time.Time](t),
		fingerprint[netip.Addr](t),
		fingerprint[textOnly](t),
		fingerprint[tree](t),
		fingerprint[sql.Null[v1]](t),
		func() uint64 {
			type v1 struct{ A, B int }
			return fingerprint[sql.Null[v1]](t)
		}(),
		inspect(t, values.JSON[v1]()).Fingerprint,
		inspect(t, custom[v1]{}).Fingerprint,
	} {
		if j, ok := seen[f]; ok {
			t.Errorf("cases %d and %d share a fingerprint", j, i)
		}
		seen[f] = i
	}
}

// A change here empties every user's cache on upgrade.
func TestGoldenFingerprints(t *testing.T) {
	type value struct {
		ID   int64 `json:"id"`
		At   *time.Time
		Addr netip.Addr
		Raw  json.RawMessage
		Meta map[string]any
		Tree tree
	}
	got := [...]uint64{fingerprint[string](t), fingerprint[value](t), inspect(t, values.JSON[value]()).Fingerprint, inspect(t, custom[int]{}).Fingerprint}
	if want := [...]uint64{0xe65426b3853ff36, 0xf9d65e7e41c15d10, 0x4de5281e1c2022f9, 0xdffc4f9cdb091349}; got != want {
		t.Errorf("got %#x, want %#x", got, want)
	}
}
