package layered_test

import (
	"context"
	"slices"
	"testing"
	"time"

	"example.com/layercache/layered"
)

// A struct that embeds a UUID has the UUID's text methods, which know nothing of its other fields.
func TestKeyThatEmbedsATypeWithATextIsDeletedByItsOwnText(t *testing.T) {
	type page struct {
		ticket
		Number int
	}
	g := newGroup(t, layered.GroupOptions{})
	c := join(t, g, "c", layered.Options[page, int]{Load: func(context.Context, page) (int, error) { return 1, nil }})
	key, m := page{ticket{1, 2}, 3}, g.Caches()[0]
	_, _ = c.Get(t.Context(), key)
	text := m.HotKeys(1)[0]
	must(t, m.Delete(t.Context(), text))
	if _, ok, _ := c.GetIfPresent(t.Context(), key); ok {
		t.Errorf("Delete(%q) returned nil, and left the entry of %#v", text, key)
	}
}

// A size has a text only for the values that have a name.
type size int

var sizeNames = []string{"small", "large"}

func (s size) MarshalText() ([]byte, error) { return []byte(sizeNames[s]), nil }

func (s *size) UnmarshalText(text []byte) error {
	*s = size(slices.Index(sizeNames, string(text)))
	return nil
}

func TestKeyWhoseTextPanicsCanBeReadByALoader(t *testing.T) {
	sizes := open(t, layered.Options[size, int]{Load: func(_ context.Context, s size) (int, error) { return int(s), nil }})
	pages, err := layered.New(options{Name: "pages", TTL: time.Hour, Load: func(ctx context.Context, key int) (int, error) {
		return sizes.Get(ctx, size(key))
	}})
	must(t, err)
	ctx, cancel := context.WithTimeout(t.Context(), 5*time.Second)
	defer cancel()
	if got, err := pages.Get(ctx, 2); got != 2 {
		t.Fatalf("Get = %d, %v", got, err) // without Close, which would wait for the stuck load
	}
	must(t, pages.Close())
}
