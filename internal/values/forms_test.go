package values

import (
	"bytes"
	"encoding/json"
	"errors"
	"math/big"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"testing"
)

// account has methods that were written for an API.
type account struct {
	Name string
	Hash string
	id   int64
}

func (a account) MarshalJSON() ([]byte, error)  { return json.Marshal(a.Name) }
func (a *account) UnmarshalJSON(b []byte) error { return json.Unmarshal(b, &a.Name) }

// rounded has a text form that is exact for only some values.
type rounded struct{ cents int }

func (r rounded) MarshalText() ([]byte, error) {
	if r.cents < 0 {
		panic("negative")
	}
	return []byte(strconv.Itoa(r.cents / 100)), nil
}

func (r *rounded) UnmarshalText(b []byte) error {
	whole, err := strconv.Atoi(string(b))
	r.cents = whole * 100
	return err
}

type enum int

func (e enum) MarshalJSON() ([]byte, error)  { return []byte(`"s3cret"`), nil }
func (e *enum) UnmarshalJSON(b []byte) error { return errors.New("unknown value " + string(b)) }

func TestMethodsAreNotTrusted(t *testing.T) {
	exact(t, account{"a", "hash", 1<<53 + 1})
	exact(t, []rounded{{100}, {150}, {-1}})
	exact(t, struct {
		E enum
		R rounded
		J json.RawMessage
	}{E: 99, R: rounded{100}})
}

// symbols stands for a table that each process fills in its own order.
var symbols []string

type symbol struct{ index int }

func intern(name string) symbol {
	if !slices.Contains(symbols, name) {
		symbols = append(symbols, name)
	}
	return symbol{slices.Index(symbols, name)}
}

func (s symbol) MarshalBinary() ([]byte, error)  { return []byte(symbols[s.index]), nil }
func (s *symbol) UnmarshalBinary(b []byte) error { *s = intern(string(b)); return nil }

func TestIndexesKeepTheirMeaningInAnotherProcess(t *testing.T) {
	k := must(NewKeeper(stored[symbol]()))
	symbols = []string{"a", "b"}
	data := must(k.Keep(new(Held[symbol]), intern("b")))
	symbols = []string{"b", "a"}
	var held Held[symbol]
	if err := k.Restore(&held, data, k.Fingerprint); err != nil || held.Value != intern("b") {
		t.Errorf("got %v, %v, want %v", held.Value, err, intern("b"))
	}
}

// colour and sign are compared by the identity of their pointers.
type (
	colour struct{ entry *tree }
	sign   struct{ marker *big.Int }
)

var red, minus = colour{&tree{Name: "red"}}, sign{new(big.Int)}

func (c colour) MarshalJSON() ([]byte, error) { return json.Marshal(c.entry.Name) }
func (c *colour) UnmarshalJSON([]byte) error  { *c = red; return nil }
func (sign) MarshalText() ([]byte, error)     { return nil, nil }
func (s *sign) UnmarshalText([]byte) error    { *s = minus; return nil }

func TestInternedPointersKeepTheirIdentity(t *testing.T) {
	type value struct {
		Colours map[colour]colour
		Sign    sign
		Boxed   any
	}
	Register(reflect.TypeOf(red))
	for _, got := range tiers(t, stored[value](), value{map[colour]colour{red: red}, minus, red}) {
		if got.Colours[red] != red || got.Sign != minus || got.Boxed != red {
			t.Errorf("got %+v", got)
		}
	}
	for _, codec := range []Codec[[]colour]{JSON[[]colour](), wrapped[[]colour]{JSON[[]colour]()}} {
		for _, got := range tiers(t, storedBy(codec), []colour{red}) {
			if got[0] != red {
				t.Errorf("%T: got another red", codec)
			}
		}
	}
}

// matcher can be stored only by its methods, which forget hits.
type matcher struct {
	prefix []byte
	match  func(string) bool
	hits   int
}

func (m matcher) MarshalBinary() ([]byte, error) { return m.prefix, nil }

//go:noinline
func (m *matcher) UnmarshalBinary(b []byte) error {
	m.prefix, m.match = b, func(s string) bool { return strings.HasPrefix(s, string(b)) }
	return nil
}

func TestTypesThatOnlyTheirMethodsCanStore(t *testing.T) {
	type rule struct{ When matcher }
	var v rule
	must(0, v.When.UnmarshalBinary([]byte("s3cret")))
	for _, got := range tiers(t, stored[rule](), v) {
		if !got.When.match("s3crets") {
			t.Error("the copy does not match")
		}
		clear(got.When.prefix)
	}

	v.When.hits = 1
	a, _ := inexact(t, stored[rule](), v, "V.When.hits is changed by the Binary methods of values.matcher", "layered.Without")
	if a.When.hits != 1 || !a.When.match("s3crets") {
		t.Errorf("a caller got %+v", a)
	}
}

func TestStructureOfAnotherLayoutIsAMiss(t *testing.T) {
	k := must(NewKeeper(stored[rounded]()))
	data := must(k.Keep(new(Held[rounded]), rounded{150}))
	data[prefixLen+1]++ // in the stamp
	if err := k.Restore(new(Held[rounded]), bytes.Clone(data), k.Fingerprint); !errors.Is(err, errOtherLayout) {
		t.Errorf("got %v", err)
	}
}
