package values

import (
	"database/sql"
	"encoding/json"
	"math/big"
	"net/netip"
	"reflect"
	"testing"
	"time"
)

// The fingerprints and bytes in this file were written by commit 25fc448. They must never change.

type formerRow struct {
	Base
	Name   string `json:"name" gorm:"index"`
	Hash   []byte `json:"-" cbor:"Hash"`
	Cached []int  `json:"-" cbor:"-"`
	Key    int    `cbor:"1,keyasint"`
	At     time.Time
	Note   sql.NullString
	Addr   netip.Addr
	Price  rounded
	Big    *big.Int
	Raw    json.RawMessage
	Meta   map[string]any
	Tree   *tree
}

var aFormerRow = formerRow{Base{-2}, "a", []byte{1}, nil, 7, time.Unix(1, 5).UTC(), sql.NullString{String: "n", Valid: true},
	netip.MustParseAddr("10.0.0.1"), rounded{300}, big.NewInt(5), json.RawMessage("[ ]"),
	map[string]any{"a": []any{int64(1), "b"}}, chain(1)}

const formerRowBytes = "\xbfbID!dnameaadHashA\x01\x01\abAt\xc0x\x1e1970-01-01T00:00:01.000000005ZdNote\xbffStringaneValid\xf5\xffdAddrD\n\x00\x00\x01ePricea3cBig\x05cRawC[ ]dMeta\xa1aa\x82\x01abdTree\xbfdName`fParent\xf6hChildren\x81\xbfdName`fParent\xf6hChildren\xf6\xff\xff\xff"

type formerNote struct {
	Text string `json:"text" db:"text"`
	At   time.Time
}

func opens[V any](t *testing.T, codec Codec[V], fingerprint uint64, data string, want V) {
	t.Helper()
	k, held := must(NewKeeper(storedBy(codec))), new(Held[V])
	if fingerprint != k.Former && (fingerprint != k.Fingerprint || k.Former != 0) {
		t.Fatalf("%T: Fingerprint is %#x and Former %#x, want %#x", want, k.Fingerprint, k.Former, fingerprint)
	}
	if err := k.Restore(held, []byte(data), fingerprint); err != nil {
		t.Fatalf("%T: %v", want, err)
	}
	got := must(k.Copy(held))
	if wantApart(t, got, held.Value); !reflect.DeepEqual(got, want) {
		t.Errorf("got %#v, want %#v", got, want)
	}
	if k.Restore(held, []byte(data[:len(data)-1]), fingerprint) == nil {
		t.Errorf("%T: cut bytes were accepted", want)
	}
}

func TestFormat1Opens(t *testing.T) {
	note := formerNote{"a", time.Unix(1, 5).UTC()}
	opens(t, nil, 0xb6ef0285251ad029, formerRowBytes, aFormerRow)
	opens(t, nil, 0xe65426b3853ff36, "dtext", "text")
	opens(t, JSON[formerNote](), 0xba764db15a0f5ed5, `{"text":"a","At":"1970-01-01T00:00:01.000000005Z"}`, note)
	opens[formerNote](t, wrapped[formerNote]{JSON[formerNote]()}, 0xf424e9e8f8a488ff, `{"text":"a","At":"1970-01-01T00:00:01.000000005Z"}`, note)
	opens[[]int](t, wrapped[[]int]{JSON[[]int]()}, 0x8e9a3ae855a2294b, `[1]`, []int{1})
}

// token could be stored only by its JSON methods.
type token struct{ text string }

func (v token) MarshalJSON() ([]byte, error)  { return json.Marshal(v.text) }
func (v *token) UnmarshalJSON(b []byte) error { return json.Unmarshal(b, &v.text) }

func reloads[V any](t *testing.T, codec Codec[V], fingerprint uint64) {
	t.Helper()
	if k := must(NewKeeper(storedBy(codec))); k.Former != 0 || k.Fingerprint == fingerprint {
		t.Errorf("what JSON methods wrote of a %s is still read", reflect.TypeFor[V]())
	}
}

func TestFormat1ValuesFromJSONMethodsAreReloaded(t *testing.T) {
	reloads[[]token](t, nil, 0xc4e27f49bbc8e129)
	reloads(t, JSON[account](), 0x842c75a94caa8f6d)
}

func FuzzRestoreFormat1(f *testing.F) {
	k := must(NewKeeper(stored[formerRow]()))
	f.Add([]byte(formerRowBytes))
	f.Fuzz(func(t *testing.T, data []byte) { _ = survives(t, k, data, k.Former) })
}
