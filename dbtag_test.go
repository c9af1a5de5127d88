package layercache_test

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"errors"
	"fmt"
	"math"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"
	"time"

	"example.com/layercache/dbtag"
	"example.com/layercache/httpcache"
	"example.com/layercache/layered"
)

// reaches reports whether invalidating one tag drops an entry that has another.
// It requires the same answer whether the entry got its tag from AddTags or from Options.Tags.
func reaches(t *testing.T, written, read string) bool {
	t.Helper()
	c, err := layered.New(layered.Options[bool, bool]{
		Name: "tagged", TTL: time.Hour, LocalBytes: 1 << 20,
		Load: func(ctx context.Context, byLoader bool) (bool, error) {
			if byLoader {
				layered.AddTags(ctx, read)
			}
			return true, nil
		},
		Tags: func(byLoader, _ bool) []string { return map[bool][]string{false: {read}}[byLoader] },
	})
	must(t, err)
	defer c.Close()
	cached := func() (n int) {
		for _, key := range []bool{false, true} {
			if _, ok, _ := c.GetIfPresent(t.Context(), key); ok {
				n++
			}
		}
		return n
	}
	must(t, c.Refresh(t.Context(), false, true))
	before := cached()
	must(t, c.InvalidateTags(t.Context(), written))
	after := cached()
	if before != 2 || after == 1 {
		t.Fatalf("%d entries tagged %s were cached, and %d after invalidating %s", before, read, after, written)
	}
	return after == 0
}

func TestDBTagsReachWhatTheirChangeMayAffect(t *testing.T) {
	tags := map[string]string{
		"row1": dbtag.Row("posts", 1), "row2": dbtag.Row("posts", 2),
		"by1": dbtag.Where("posts", "author", 1), "by2": dbtag.Where("posts", "author", 2),
		"draft": dbtag.Where("posts", "published", nil),
		"posts": dbtag.Table("posts"), "user1": dbtag.Row("users", 1), "users": dbtag.Table("users"),
		"unknown": dbtag.Table(""), "plain": "posts", "lookalike": "dbtag:row",
	}
	for written, reached := range map[string]string{
		"row1":      "row1 by1 by2 draft posts unknown",
		"by1":       "by1 posts unknown",
		"draft":     "draft posts unknown",
		"posts":     "row1 row2 by1 by2 draft posts unknown",
		"unknown":   "row1 row2 by1 by2 draft posts user1 users unknown",
		"plain":     "plain",
		"lookalike": "lookalike",
	} {
		for read, tag := range tags {
			if got := reaches(t, tags[written], tag); got != slices.Contains(strings.Fields(reached), read) {
				t.Errorf("invalidating %s reaches %s: %v", written, read, got)
			}
		}
	}
}

type (
	accountID int32
	rawUUID   [16]byte
	sentAs    struct{ value driver.Value }
	unsent    struct{}
	selfSent  struct{}
)

func (s *sentAs) Value() (driver.Value, error)  { return s.value, nil }
func (unsent) Value() (driver.Value, error)     { return nil, errors.New("no value") }
func (s selfSent) Value() (driver.Value, error) { return s, nil }
func (u rawUUID) String() string                { return fmt.Sprintf("%x", u[:]) }

func TestDBTagsOfEqualValuesAreEqual(t *testing.T) {
	id := [16]byte{0xa0, 0xee, 0xbc, 0x99, 0x9c, 0x0b, 0x4e, 0xf8, 0xbb, 0x6d, 0x6b, 0xb9, 0xbd, 0x38, 0x0a, 0x11}
	long := strings.Repeat("long ", 100)
	classes := [][]any{
		{42, uint8(42), accountID(42), new(new(accountID(42))), "42", " +042", "42.00", "4.2e1", []byte("42"),
			sql.NullInt64{Int64: 42, Valid: true}, sql.Null[accountID]{V: 42, Valid: true}, sentAs{"42"}, &sentAs{int64(42)}},
		{-42, "-42.0"},
		{uint64(math.MaxUint64), "18446744073709551615"},
		{true, 1, "t", "TRUE"},
		{false, 0, "f", "-0"},
		{nil, (*int)(nil), (*sentAs)(nil), sql.NullString{}, []byte(nil)},
		{"Ann", "ann  ", []byte("ann"), `\x616e6e`},
		{id, &id, id[:], rawUUID(id), "a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11", "{A0EEBC999C0B4EF8BB6D6BB9BD380A11}"},
		{[16]byte{15: 'A'}, "00000000-0000-0000-0000-000000000041"},
		{long + "a", long + "A"}, {long + "b"}, {"1e999999999"}, {`a:b, "c"`},
	}
	class := map[string]int{}
	for i, equal := range classes {
		for _, value := range equal {
			for _, other := range equal {
				if !reaches(t, dbtag.Row("t", other), dbtag.Row("t", value)) || !reaches(t, dbtag.Where("t", "c", other), dbtag.Where("t", "c", value)) {
					t.Errorf("%#v does not reach %#v", other, value)
				}
			}
			tag := dbtag.Row("t", value)
			if j, seen := class[tag]; seen && j != i || tag == dbtag.Table("t") {
				t.Errorf("%#v has the tag %s, which is not its own", value, tag)
			}
			class[tag] = i
		}
	}
}

func TestDBTagsInDoubtReachMore(t *testing.T) {
	now := time.Now()
	for _, pair := range [][2]any{
		{1.5, "1.5"}, {now, "today"}, {time.March, "March"}, {time.March, 3}, {[]int{1, 2}, 2}, {unsent{}, 1}, {selfSent{}, 1},
		{"José", "jose"}, {"straße", "STRASSE"}, {"é", "e\u0301"}, {"a\x01", "a"},
	} {
		for range 2 {
			written, read := pair[0], pair[1]
			for _, tag := range []func(any) string{
				func(v any) string { return dbtag.Row("t", v) },
				func(v any) string { return dbtag.Row("t", 7, v) },
				func(v any) string { return dbtag.Where("t", "c", v) },
			} {
				if !reaches(t, tag(written), tag(read)) {
					t.Errorf("%s (%#v) does not reach %s (%#v)", tag(written), written, tag(read), read)
				}
			}
			pair = [2]any{read, written}
		}
	}
}

func TestDBTagsOfCompositeKeysAndQualifiedNames(t *testing.T) {
	for _, c := range []struct {
		written, read string
		want          bool
	}{
		{dbtag.Row("t", 1, "a"), dbtag.Row("t", "a", 1), true},
		{dbtag.Row("t", 1, "a"), dbtag.Row("t", 1), true},
		{dbtag.Row("t", 1), dbtag.Row("t", 1, "a"), true},
		{dbtag.Row("t", 1, "a"), dbtag.Row("t", 1, "b"), false},
		{dbtag.Row("t", 1, time.Now()), dbtag.Row("t", 2, time.Now()), false},
		{dbtag.Row("t", 1, 2, 3, 4, 5), dbtag.Row("t", 5, 4, 3, 2, 1), true},
		{dbtag.Row("t"), dbtag.Row("t", 1), true},
		{dbtag.Row(`public."Users"`, 1), dbtag.Row("`users`", 1), true},
		{dbtag.Where("users", `users."Name"`, "a"), dbtag.Where("[dbo].[USERS]", "name", "a"), true},
		{dbtag.Table(strings.Repeat("t", 63)), dbtag.Table(strings.Repeat("t", 70)), true},
		{dbtag.Row("t:1", 2), dbtag.Row("t", 1, 2), false},
	} {
		if got := reaches(t, c.written, c.read); got != c.want {
			t.Errorf("invalidating %s reaches %s: %v", c.written, c.read, got)
		}
	}
}

func TestDBTagsFitACacheTagHeader(t *testing.T) {
	pages, err := httpcache.New(httpcache.Options{Name: "pages", Scope: httpcache.Public, TTL: time.Hour})
	must(t, err)
	defer pages.Close()
	tag, runs := dbtag.Where("order lines", "note", "a, \"b\"\r\nc"), 0
	handler := pages.Handler(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		runs++
		w.Header().Set("Cache-Tag", tag+", other")
		fmt.Fprint(w, "page")
	}))
	for want, written := range []string{"", tag, dbtag.Table("order lines")} {
		must(t, pages.InvalidateTags(t.Context(), written))
		for range 2 {
			handler.ServeHTTP(httptest.NewRecorder(), httptest.NewRequest(http.MethodGet, "/", nil))
		}
		if runs != want+1 {
			t.Fatalf("after invalidating %q the handler had run %d times, want %d", written, runs, want+1)
		}
	}
}
