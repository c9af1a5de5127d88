package values

import (
	"database/sql"
	"errors"
	"html/template"
	"net/netip"
	"reflect"
	"strings"
	"sync"
	"testing"
	"time"
	"unsafe"
)

func TestRefusalNamesEveryFieldAndARemedyThatWorks(t *testing.T) {
	type config struct {
		log   func(...any)
		hooks *[]func()
	}
	type item struct {
		config
		Done chan int
	}
	type label struct{ Done bool }
	type order struct {
		config
		Items map[string][]*item
		Label label
		DB    *sql.DB
		Seen  sync.Map
		Index map[*int]int
		next  *order
	}
	_, err := NewKeeper(stored[*order]())
	wantText(t, err, "V.config (func(...interface {}))", "V.Items[][].config (", "V.Items[][].Done (chan int)",
		"V.DB (", "V.Seen (", "V.Index (a map keyed by pointers)",
		`layered.Without[*values.order]("config", "item.Done", "DB", "Seen", "Index")`)
	exactWith(t, storedBy(Without[*order]("config", "item.Done", "DB", "Seen", "Index")),
		&order{config: config{log: nil, hooks: nil}, Items: map[string][]*item{"a": {{config: config{}}}}, Label: label{true}, next: &order{}})

	_, err = NewKeeper(storedBy(JSON[[]func()]()))
	wantText(t, err, "V (func())", "set a Codec of your own")
	_, err = NewKeeper(Config[*template.Template]{})
	wantText(t, err, "set Clone")
}

// unusable is a codec and a type whose methods must not be called.
type unusable struct{ n []int }

func (unusable) Marshal([]unusable) ([]byte, error)   { panic("encoded") }
func (unusable) Unmarshal([]byte) ([]unusable, error) { panic("decoded") }
func (u unusable) MarshalBinary() ([]byte, error)     { u.n[0]++; return nil, nil }
func (*unusable) UnmarshalBinary([]byte) error        { return nil }

func TestNothingIsEncodedWithoutAStore(t *testing.T) {
	same := func(v []unusable) []unusable { return v }
	for _, cfg := range []Config[[]unusable]{{}, {Clone: same}, {Codec: unusable{}}, {Codec: JSON[[]unusable]()}} {
		k, held, v := must(NewKeeper(cfg)), new(Held[[]unusable]), []unusable{{[]int{1}}}
		if data := must(k.Keep(held, v)); data != nil {
			t.Errorf("got %d bytes", len(data))
		}
		got := must(k.Copy(held))
		if wantApart(t, v, got); !reflect.DeepEqual(got, []unusable{{[]int{1}}}) {
			t.Errorf("got %v", got)
		}
	}

	k, held := must(NewKeeper(Config[any]{})), new(Held[any])
	must(k.Keep(held, unregistered{Names: []string{"a"}}))
	wantApart(t, must(k.Copy(held)), must(k.Copy(held)))
}

func TestTemplateWithCloneAndNoStore(t *testing.T) {
	k := must(NewKeeper(Config[*template.Template]{Clone: func(t *template.Template) *template.Template { return must(t.Clone()) }}))
	var held Held[*template.Template]
	must(k.Keep(&held, must(template.New("").Parse("<b>{{.}}</b>"))))
	var page strings.Builder
	if err := must(k.Copy(&held)).Execute(&page, "<"); err != nil || page.String() != "<b>&lt;</b>" || k.Size(&held, 0) == 0 {
		t.Errorf("got %q, %v, size %d", &page, err, k.Size(&held, 0))
	}
}

// ringCodec decodes a cycle from bytes that it then spoils.
type ringCodec struct{}

func (ringCodec) Marshal(v *tree) ([]byte, error) {
	if v == nil {
		return nil, errors.New("no tree")
	}
	return []byte(v.Name), nil
}

func (ringCodec) Unmarshal(data []byte) (*tree, error) {
	ring := &tree{Name: strings.ToUpper(string(data))}
	ring.Parent = ring
	clear(data)
	return ring, nil
}

func TestEveryTierGivesWhatAUsersCodecDecodes(t *testing.T) {
	for _, clone := range []func(*tree) *tree{nil, func(v *tree) *tree { return v }} {
		for _, got := range tiers(t, Config[*tree]{ringCodec{}, clone, true}, &tree{Name: "a"}) {
			if got.Name != "A" || got.Parent != got {
				t.Errorf("got %+v", got)
			}
		}
	}
	if _, err := must(NewKeeper(storedBy[*tree](ringCodec{}))).Keep(new(Held[*tree]), nil); err == nil || errors.Is(err, ErrInexact) {
		t.Errorf("got %v, want the codec's error", err)
	}
}

func TestFlat(t *testing.T) {
	type value struct {
		At   [1]time.Time
		Zone *time.Location
		Net  netip.Prefix
		Hook func() `cbor:"-"`
	}
	if !must(NewKeeper(stored[value]())).Flat || must(NewKeeper(stored[[]int]())).Flat {
		t.Error("Flat does not follow the type")
	}
	if must(NewKeeper(Config[int]{Clone: func(n int) int { return n }})).Flat {
		t.Error("Flat would bypass Clone")
	}
	if size := unsafe.Sizeof(Held[int]{}); size > 2*unsafe.Sizeof(0) {
		t.Errorf("a Held int takes %d bytes", size)
	}
}
