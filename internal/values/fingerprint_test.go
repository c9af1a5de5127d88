package values

import (
	"database/sql"
	"net/netip"
	"reflect"
	"runtime/debug"
	"testing"
	"time"

	"github.com/cespare/xxhash/v2"
	"github.com/fxamacker/cbor/v2"
)

func fingerprintBy[V any](codec Codec[V]) uint64 { return must(NewKeeper(storedBy(codec))).Fingerprint }
func fingerprint[V any]() uint64                 { return fingerprintBy[V](nil) }

func TestFingerprintFollowsShapeAndCodec(t *testing.T) {
	type v1 struct{ A int }
	seen := map[uint64]int{}
	for i, f := range []uint64{
		fingerprint[v1](), fingerprint[*v1](), fingerprint[[]v1](), fingerprint[[1]v1](), fingerprint[[2]v1](),
		fingerprint[map[int]v1](), fingerprint[map[string]v1](), fingerprint[sql.Null[v1]](),
		fingerprint[struct{ B int }](), fingerprint[struct{ a int }](), fingerprint[struct{ A int32 }](),
		fingerprint[struct{ A, B int }](), fingerprint[struct{ B, A int }](),
		fingerprint[time.Time](), fingerprint[netip.Addr](), fingerprint[netip.Prefix](),
		fingerprint[rounded](), fingerprint[struct{ cents int }](), fingerprint[tree](),
		fingerprintBy(Without[struct{ C, D int }]("C")), fingerprintBy(Without[struct{ C, D int }]("D")),
		fingerprintBy(JSON[v1]()), fingerprintBy[v1](wrapped[v1]{}),
		fingerprintBy(JSON[struct {
			A int `json:"a"`
		}]()),
	} {
		if j, ok := seen[f]; ok {
			t.Errorf("cases %d and %d share a fingerprint", j, i)
		}
		seen[f] = i
	}
}

func TestUnusedTagsLeaveTheFingerprintAlone(t *testing.T) {
	type before struct {
		A int `json:"a"`
		B int
	}
	type after struct {
		A int `gorm:"index;default:\"x y\"" json:"a" validate:"min=1"`
		B int `bun:",pk"`
	}
	type renamed struct {
		A int `json:"other"`
		B int
	}
	if fingerprint[before]() != fingerprint[after]() || fingerprint[before]() != fingerprint[renamed]() {
		t.Error("a tag changed the default codec's fingerprint")
	}
	if fingerprintBy(JSON[before]()) != fingerprintBy(JSON[after]()) {
		t.Error("a database tag changed JSON's fingerprint")
	}
	custom := func(v any) uint64 { return customFingerprint("codec", reflect.TypeOf(v)) }
	if custom(before{}) != custom(after{}) || custom(before{}) == custom(renamed{}) {
		t.Error("a user's codec has the wrong tags in its fingerprint")
	}
}

func TestAnotherModulesPrivateStateIsTiedToItsVersion(t *testing.T) {
	defer func(read func() (*debug.BuildInfo, bool)) { readBuildInfo = read }(readBuildInfo)
	with := func(hashVersion, cborVersion string) [3]uint64 {
		readBuildInfo = func() (*debug.BuildInfo, bool) {
			return &debug.BuildInfo{Main: debug.Module{Path: "example.com/layercache", Version: hashVersion}, Deps: []*debug.Module{
				{Path: "github.com/cespare/xxhash/v2", Version: hashVersion}, {Path: "github.com/fxamacker/cbor/v2", Version: cborVersion},
			}}, true
		}
		own := must(NewKeeper(stored[xxhash.Digest]())).root
		return [3]uint64{fingerprint[cbor.InvalidUnmarshalError](), fingerprint[struct {
			xxhash.Digest // has a binary form
			Public        cbor.Tag
			own           account
		}](), uint64(own.stamp)}
	}
	first, newCBOR, newHash := with("v1", "v1"), with("v1", "v2"), with("v2", "v1")
	if first[0] == newCBOR[0] || first[0] != newHash[0] {
		t.Error("unexported fields do not follow the version of their own module alone")
	}
	if first[1] != newCBOR[1] || first[1] != newHash[1] {
		t.Error("a version that does not matter changed the fingerprint")
	}
	if first[2] == newHash[2] {
		t.Error("the stamp of a type with its own form does not follow its module's version")
	}
}

// A change here empties every user's cache on upgrade, or worse, misreads it.
func TestGoldenFormat(t *testing.T) {
	Register(reflect.TypeFor[circle]())
	v := someOfEverything()
	v.Shape = circle{}
	k := must(NewKeeper(stored[assorted]()))
	const want = "\a\x00\x01\x00\x00\xc0?\x01s\x03\x01\x03\xd8\x04\x00\x03\x01\x03\x01a\x02\x00\x00\x00\x00\x00\x00\x00@" + // to Map
		"\x02\x04ring\x00\x03\x01\x00\x03\x00\x01\x00\x00" + // Tree and Inline
		"\x80\xc8\xde\xef\v\x00\x03\rEurope/Berlin\x04CEST\xc0p\x02\x00\x01X\x02\x02\v\x01\x02" + // At, Zone and Big
		"\x11\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00\x01\x00+\f:\u00ec\x02\x02\x01h" + // Addr, Own and Handle
		"\x03\x83\x03\x00\x03\x01a\x02\x81\x00\x03\x03\x82\x02\n\x01\x00\t\x84L\xe6\xca\bF\x1d\xafi\x00" // Any and Shape
	if got := must(k.Keep(new(Held[assorted]), v)); string(got) != want {
		t.Errorf("got %+q", got)
	}
	var held Held[assorted]
	if err := k.Restore(&held, []byte(want), k.Fingerprint); err != nil || !reflect.DeepEqual(held.Value, v) {
		t.Errorf("got %+v, %v", held.Value, err)
	}

	got := [...]uint64{fingerprint[string](), k.Fingerprint, fingerprintBy(JSON[formerNote]()), fingerprintBy[formerNote](wrapped[formerNote]{})}
	if want := [...]uint64{0x2d7b48a3d4ccd974, 0xf728b8d8c6c61673, 0x42a28227ce6abcf9, 0x7f4c527453d27f9d}; got != want {
		t.Errorf("got %#v", got)
	}
}
