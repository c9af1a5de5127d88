package redisstore_test

import (
	"context"
	"encoding/hex"
	"errors"
	"regexp"
	"strings"
	"testing"

	"github.com/redis/go-redis/v9"

	"example.com/layercache/layered"
)

// A golden text gives stored bytes in hexadecimal. Every later release must read
// them. Fields in angle brackets are random or come from a clock, so writers may
// differ there; one in square brackets is a varint that does.

// goldenTag is the tag "city:Oslo", in every format.
const goldenTag = "0fe9857ec112d41a"

func unhex(t *testing.T, golden string) string {
	t.Helper()
	b, err := hex.DecodeString(regexp.MustCompile(`[ <>[\]]`).ReplaceAllString(golden, ""))
	must(t, err)
	return string(b)
}

func wantBytes(t *testing.T, what, got, golden string) {
	t.Helper()
	pattern := regexp.MustCompile(`<\w+>|\[\w+]| `).ReplaceAllStringFunc(golden, func(field string) string {
		if field[0] == '[' {
			return "([89a-f].)*[0-7]."
		}
		return strings.Repeat(".", max(len(field)-2, 0))
	})
	if !regexp.MustCompile("^" + pattern + "$").MatchString(hex.EncodeToString([]byte(got))) {
		t.Errorf("%s:\n got %x\nwant %s", what, got, golden)
	}
}

var (
	bakery            = Shop{42, "Bakery"}
	errUnexpectedLoad = errors.New("the loader ran")
)

// openWithoutDatabase returns a cache that can answer only from what Redis has.
func openWithoutDatabase(t *testing.T, client *redis.Client) *layered.Cache[int64, Shop] {
	return open(t, client, layered.Options[int64, Shop]{
		Load: func(context.Context, int64) (Shop, error) { return Shop{}, errUnexpectedLoad },
	})
}

// wantShop wants the bakery under id, or else the error want.
func wantShop(t *testing.T, c *layered.Cache[int64, Shop], id int64, want error) {
	t.Helper()
	if shop, err := c.Get(t.Context(), id); !errors.Is(err, want) || err == nil && shop != bakery {
		t.Errorf("Get(%d) = %v, %v; want the error %v", id, shop, err, want)
	}
}
