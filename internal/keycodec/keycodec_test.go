package keycodec_test

import (
	"math"
	"net/netip"
	"strings"
	"testing"
	"time"
	"unicode/utf8"

	"example.com/layercache/internal/keycodec"
)

func codec[K comparable](t testing.TB) *keycodec.Codec[K] {
	t.Helper()
	c, err := keycodec.New[K]()
	if err != nil {
		t.Fatal(err)
	}
	return c
}

func golden[K comparable](t *testing.T, key K, want, shape string) {
	t.Helper()
	c := codec[K](t)
	if got, err := c.Encode(key); got != want || err != nil {
		t.Errorf("Encode(%#v) = %q, %v, want %q", key, got, err, want)
	}
	if got, ok := c.Decode(want); got != key || !ok {
		t.Errorf("Decode(%q) = %#v, %t, want %#v", want, got, ok, key)
	}
	if c.Shape() != shape {
		t.Errorf("shape of %T is %q, want %q", key, c.Shape(), shape)
	}
}

type composite struct {
	tenant, name string
	_            float64
	N            int16
	U            uint8
	ok           bool
	id           [2]byte
}

// Instances of different versions share Redis, so these never change.
func TestGolden(t *testing.T) {
	type code string
	golden(t, "", "", "string")
	golden(t, code("user:42/a+b"), "user:42/a+b", "string")
	golden(t, "%r{a} \x00\n\x7f", "%25r%7Ba%7D%20%00%0A%7F", "string")
	golden(t, "é店\ufffd\xff\xe5\xba", "é店\ufffd%FF%E5%BA", "string")
	golden(t, int64(math.MinInt64), "-9223372036854775808", "int")
	golden(t, int8(-1), "-1", "int")
	golden(t, uint32(math.MaxUint32), "4294967295", "uint")
	golden(t, uint64(math.MaxUint64), "18446744073709551615", "uint")
	golden(t, true, "true", "bool")
	golden(t, struct{}{}, "", "{}")
	golden(t, [4]byte{0, 1, 0xab, 0xff}, "0001abff", "[4]byte")
	golden(t, [2]string{"a:", ""}, "a%3A:", "[2]string")
	golden(t, [2]struct{ A, B int32 }{{1, 2}, {3, 4}}, "1:2:3:4", "[2]{A int;B int}")
	golden(t, struct{ S string }{"a:b"}, "a:b", "{S string}")
	golden(t, composite{tenant: "a:b", name: "c", N: -3, U: 200, id: [2]byte{1, 2}},
		"a%3Ab:c:-3:200:false:0102", "{tenant string;name string;N int;U uint;ok bool;id [2]byte}")
	if got := keycodec.Escape("a:{b}"); got != "a%3A%7Bb%7D" {
		t.Errorf("Escape = %q", got)
	}
}

func rejects[K comparable](t *testing.T, texts ...string) {
	t.Helper()
	for _, text := range texts {
		if key, ok := codec[K](t).Decode(text); ok {
			t.Errorf("Decode(%q) = %#v", text, key)
		}
	}
}

func TestDecodeTakesOnlyCanonicalText(t *testing.T) {
	rejects[string](t, "%", "%7b", "%41", "%3A", "{", "%r", "\xff", strings.Repeat("a", 4097))
	rejects[int8](t, "", "+1", "01", "-0", "128", "1:2")
	rejects[uint8](t, "-1", "256")
	rejects[bool](t, "", "1", "True")
	rejects[[1]byte](t, "", "AB", "abcd")
	rejects[[2]string](t, "", "a", "a:b:c")
	rejects[struct{}](t, "a")
}

func refuses[K comparable](t *testing.T, want string) {
	t.Helper()
	if _, err := keycodec.New[K](); err == nil || !strings.Contains(err.Error(), want) {
		t.Errorf("got error %v, want %q", err, want)
	}
}

func TestUnusableTypes(t *testing.T) {
	refuses[float64](t, "K has type float64")
	refuses[any](t, "K has type interface {}")
	refuses[struct{ A [2]struct{ P *int } }](t, "K.A[].P has type *int")
	refuses[struct{ Day time.Time }](t, "K.Day is a time.Time")
	refuses[netip.Addr](t, "use its String")
	refuses[[513]int64](t, "over the limit")
}

func TestLimitCountsBytesBeforeEscaping(t *testing.T) {
	type key struct {
		N int64
		S string
	}
	c, fits := codec[key](t), key{S: strings.Repeat("%", 4096-8)}
	if _, err := c.Encode(fits); err != nil || c.Size(fits) != 4096-8 {
		t.Errorf("error %v, size %d", err, c.Size(fits))
	}
	if _, err := c.Encode(key{S: fits.S + "%"}); err == nil || strings.Contains(err.Error(), "%") {
		t.Errorf("got error %v, want one without the key", err)
	}
}

func allocates[K comparable](t *testing.T, key K, want float64) {
	t.Helper()
	c := codec[K](t)
	if got := testing.AllocsPerRun(100, func() { _, _ = c.Encode(key) }); got != want {
		t.Errorf("encoding %#v allocates %v times, want %v", key, got, want)
	}
}

func TestAllocations(t *testing.T) {
	allocates(t, "shop:店", 0)
	allocates(t, 123456, 1)
	allocates(t, composite{tenant: "a"}, 1)
}

// A key that decodes back to itself shares its text with no other.
func roundTrip[K comparable](t *testing.T, c *keycodec.Codec[K], key K, heard string) {
	t.Helper()
	if other, ok := c.Decode(heard); ok {
		if text, _ := c.Encode(other); text != heard {
			t.Errorf("%q decodes to %#v, whose text is %q", heard, other, text)
		}
	}
	text, err := c.Encode(key)
	if err != nil {
		if c.Size(key) < 4000 {
			t.Fatal(err)
		}
		return
	}
	if got, ok := c.Decode(text); !ok || got != key {
		t.Errorf("%#v came back from %q as %#v, %t", key, text, got, ok)
	}
	if !utf8.ValidString(text) || strings.ContainsAny(text, "{} \x00\r\n") || strings.Contains(text, "%r") {
		t.Errorf("%q is not fully escaped", text)
	}
}

func FuzzKeys(f *testing.F) {
	lone, many := codec[string](f), codec[composite](f)
	f.Add("a:b:1:2:true:0102", "%r\xff{", int16(-1), uint8(255), true)
	f.Fuzz(func(t *testing.T, a, b string, n int16, u uint8, ok bool) {
		roundTrip(t, lone, b, a)
		roundTrip(t, many, composite{tenant: a, name: b, N: n, U: u, ok: ok, id: [2]byte{u}}, a)
	})
}
