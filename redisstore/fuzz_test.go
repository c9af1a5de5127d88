package redisstore

import (
	"bytes"
	"reflect"
	"testing"
	"time"

	"example.com/layercache/internal/clock"
	"example.com/layercache/internal/coherence"
	"example.com/layercache/internal/tier"
)

// Any bytes are safe to read as an entry, a value comes back as it was stored, and no flipped bit passes for it.
func FuzzEntry(f *testing.F) {
	f.Add([]byte("a payload"), uint32(70))
	f.Add([]byte("LC1V\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00\x0f"), uint32(12))
	f.Fuzz(func(t *testing.T, payload []byte, flip uint32) {
		all := func(*value) bool { return true }
		findValue(string(payload), all)

		const stamp, fingerprint = 1 << 50, 7
		now := clock.Now()
		entry := encodeFill(&tier.Fill{
			Token: 1, Ending: tier.Store, Grant: tier.Grant{Stamp: stamp, At: now, Epoch: 2},
			Value: payload, Position: 3, Expires: now.Add(time.Minute), Keep: now.Add(time.Hour),
		}, fingerprint)
		want := value{keep: stamp + 3600e6, expires: stamp + 60e6, stamp: stamp, position: 3, era: 2, fingerprint: fingerprint}
		got, found, seen := findValue(string(entry), all)
		if want.payload = got.payload; !found || seen != stamp || !reflect.DeepEqual(got, want) || !bytes.Equal(got.payload, payload) {
			t.Fatalf("got %+v, %v, %d", got, found, seen)
		}
		entry[int(flip/8)%len(entry)] ^= 1 << (flip % 8)
		if got, found, _ := findValue(string(entry), all); found {
			t.Fatalf("a corrupt entry gave %+v", got)
		}
	})
}

// Any bytes are safe to read as a record, and one that is read is written the same again.
func FuzzRecord(f *testing.F) {
	head := string(appendID(appendInt(appendID(appendInt(nil, 5), 6), 100), 8))
	f.Add(head + string(encodeBody(&coherence.Invalidation{
		Cache: "shop", Keys: []coherence.Key{{ID: "42", Version: 9}}, Tags: coherence.UserTags([]string{"a"}), Action: coherence.Mark, Tx: 3,
	})))
	f.Add(head)
	f.Fuzz(func(t *testing.T, text string) {
		r := decodeRecord(10, text)
		if r.Prev.Position < 0 {
			return
		}
		if again := decodeRecord(10, text[:len(head)]+string(encodeBody(&r.Invalidation))); !reflect.DeepEqual(again.Tags, r.Tags) ||
			again.Cache != r.Cache || len(again.Keys) != len(r.Keys) || again.Link != r.Link || again.Prev != r.Prev {
			t.Fatalf("%+v came back as %+v", r, again)
		}
	})
}
