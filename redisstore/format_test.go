package redisstore_test

import (
	"context"
	"encoding/hex"
	"errors"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"example.com/layercache/internal/redistest"
	"example.com/layercache/layered"
)

// Format version 1, in hexadecimal. Every later release must read these bytes, and
// write what a release that knows only them can read. Fields in angle brackets are
// random or come from a clock, so writers may differ there.
const (
	//              epoch              sequence
	goldenHead = "<1122334455667788> <05000000000000>"

	goldenLeaseFields = "<05000000000001> <aaaaaaaaaaaaaaaa> <05000000000000> <1122334455667788> b719b5ac88b59f0c" // stamp, token, sequence, era, fingerprint

	// "LC1V", deadline, size; expiry; flags, TTL, load time, one tag; {"ID": 42, "Name": "Bakery"}; checksum
	goldenValue = "4c4331 56 <1a000000000000> 00000000000063 " + goldenLeaseFields +
		" <1a000000000000> 00 80c8ceb40d <01> 01 " + goldenTag + " bf624944182a644e616d656642616b657279ff <249d48da>"
	goldenAbsence = "4c4331 56 <1a000000000000> 00000000000047 " + goldenLeaseFields + " <1a000000000000> 01 808ece1c <01> 00 <ebeffdf4>"
	goldenLease   = "4c4331 4c <1a000000000000> 00000000000036 " + goldenLeaseFields + " 00"
	// A mark with its stamp and token, and a DoubleDelete window.
	goldenMark = "4c4331 4d <1a000000000000> 0000000000001e <05000000000001> <bbbbbbbbbbbbbbbb> 44 <1a000000000000> 0000000000000f"

	goldenTag    = "0fe9857ec112d41a"                             // "city:Oslo"
	goldenBucket = goldenTag + " <05000000000002> 00000000000000" // stamp, floor

	// "1ilc:shop:%record\n", sender, epoch, previous sequence, sequence
	goldenMessage = "3169 6c633a73686f703a257265636f7264 0a <cccccccccccccccc> " + goldenHead + " <05000000000002> "
	// Then the tags, the marked tags, and each key with its last void stamp.
	goldenDelete     = goldenMessage + "00000000000000 00000000000000 <05000000000001> 0002 3432"
	goldenInvalidate = goldenMessage + "00000000000001 " + goldenTag + " 00000000000000"
	goldenClear      = goldenMessage + "00000000000001 4000000000000000 00000000000000"
	goldenMarkTag    = goldenMessage + "00000000000001 " + goldenTag + " 00000000000001 " + goldenTag
)

const record = "lc:shop:%record"

func unhex(t *testing.T, golden string) string {
	b, err := hex.DecodeString(strings.NewReplacer(" ", "", "<", "", ">", "").Replace(golden))
	must(t, err)
	return string(b)
}

func wantBytes(t *testing.T, what, got, golden string) {
	t.Helper()
	pattern := regexp.MustCompile(`<\w+>`).ReplaceAllStringFunc(golden, func(field string) string {
		if field == "<01>" { // a varint
			return "([89a-f].)*[0-7]."
		}
		return strings.Repeat(".", len(field)-2)
	})
	if !regexp.MustCompile("^" + strings.ReplaceAll(pattern, " ", "") + "$").MatchString(hex.EncodeToString([]byte(got))) {
		t.Errorf("%s:\n got %x\nwant %s", what, got, golden)
	}
}

var errUnexpectedLoad = errors.New("the loader ran")

// released returns Redis as version 1 left it, and a cache of today on it.
func released(t *testing.T, extra map[string]string) (*redis.Client, *layered.Cache[int64, Shop]) {
	ctx, client := t.Context(), redistest.Start(t).Client(t)
	must(t, errors.Join(
		client.HSet(ctx, record, "head", unhex(t, goldenHead)).Err(),
		client.Set(ctx, "lc:shop:42", unhex(t, goldenValue), time.Hour).Err(),
		client.Set(ctx, "lc:shop:404", unhex(t, goldenAbsence), time.Hour).Err(),
	))
	for field, golden := range extra {
		must(t, client.HSet(ctx, record, field, unhex(t, golden)).Err())
	}
	return client, open(t, client, layered.Options[int64, Shop]{
		Load: func(context.Context, int64) (Shop, error) { return Shop{}, errUnexpectedLoad },
	})
}

func TestReadsEntriesOfVersion1(t *testing.T) {
	_, c := released(t, nil)
	if shop, err := c.Get(t.Context(), 42); shop != (Shop{42, "Bakery"}) {
		t.Errorf("Get = %v, %v", shop, err)
	}
	if _, err := c.Get(t.Context(), 404); !errors.Is(err, layered.ErrNotFound) {
		t.Errorf("Get of an absence: %v", err)
	}
	_, c = released(t, map[string]string{"t" + unhex(t, goldenTag)[:2]: goldenBucket})
	if _, err := c.Get(t.Context(), 42); !errors.Is(err, errUnexpectedLoad) {
		t.Errorf("Get after its tag's invalidation: %v", err)
	}
}

func TestObeysMessagesOfVersion1(t *testing.T) {
	for _, golden := range []string{goldenDelete, goldenInvalidate, goldenClear, goldenMarkTag} {
		client, c := released(t, nil)
		_, err := c.Get(t.Context(), 42)
		must(t, errors.Join(err, client.Publish(t.Context(), "lc:feed:0", unhex(t, golden)).Err()))
		redistest.Await(t, "the entry to go", func() bool {
			_, ok, _ := c.GetIfPresent(t.Context(), 42)
			return !ok
		})
		if s := c.Stats(); s.Invalidations.Received != 1 || s.Store.Gaps != 0 {
			t.Errorf("%s: %+v, %+v", golden, s.Invalidations, s.Store)
		}
	}
}

func TestWritesVersion1(t *testing.T) {
	ctx, client := t.Context(), redistest.Start(t).Client(t)
	feed := client.Subscribe(ctx, "lc:feed:0")
	defer feed.Close()
	_, err := feed.Receive(ctx)
	must(t, err)
	wantMessage := func(what, golden string) {
		t.Helper()
		m, err := feed.ReceiveMessage(ctx)
		must(t, err)
		wantBytes(t, what, m.Payload, golden)
	}
	c := open(t, client, layered.Options[int64, Shop]{
		Jitter: -1, DoubleDelete: time.Minute,
		Tags: func(int64, Shop) []string { return []string{"city:Oslo"} },
		Load: func(ctx context.Context, id int64) (Shop, error) {
			if id == 404 {
				return Shop{}, layered.ErrNotFound
			}
			wantBytes(t, "a lease", client.Get(ctx, "lc:shop:42").Val(), goldenLease)
			return Shop{id, "Bakery"}, client.SetRange(ctx, "lc:shop:42", 56, "\x01").Err() // someone waits
		},
	})

	_, err = c.GetMany(ctx, []int64{42, 404})
	must(t, err)
	wantMessage("a wake-up", hex.EncodeToString([]byte("1wlc:shop:42")))
	// The size follows the length of the load's duration.
	anySize := strings.NewReplacer(" 00000000000063 ", " <00000000000063> ", " 00000000000047 ", " <00000000000047> ")
	wantBytes(t, "a value", client.Get(ctx, "lc:shop:42").Val(), anySize.Replace(goldenValue))
	wantBytes(t, "an absence", client.Get(ctx, "lc:shop:404").Val(), anySize.Replace(goldenAbsence))
	wantBytes(t, "the head", client.HGet(ctx, record, "head").Val(), goldenHead)

	must(t, errors.Join(c.InvalidateTags(ctx, "city:Oslo"), c.Clear(ctx)))
	wantMessage("InvalidateTags", goldenInvalidate)
	wantMessage("Clear", goldenClear)
	wantBytes(t, "a bucket", client.HGet(ctx, record, "t"+unhex(t, goldenTag)[:2]).Val(), goldenBucket)

	must(t, layered.Update(ctx, func(ctx context.Context) error {
		must(t, errors.Join(c.Delete(ctx, 42), c.InvalidateTags(ctx, "city:Oslo")))
		wantMessage("Delete", goldenDelete)
		wantMessage("a tag's mark", goldenMarkTag)
		wantBytes(t, "a mark", client.Get(ctx, "lc:shop:42").Val(), goldenMark)
		wantBytes(t, "the head with a mark", client.HGet(ctx, record, "head").Val(), goldenHead+" <bbbbbbbbbbbbbbbb> "+goldenTag+" <1a000000000000>")
		return nil
	}))
}
