package redisstore

import (
	"bytes"
	"slices"
	"testing"
	"time"

	"example.com/layercache/internal/clock"
	"example.com/layercache/internal/tier"
)

func FuzzEntry(f *testing.F) {
	f.Add([]byte("payload"), int64(1_700_000_000_000_000), uint16(0), byte(1))
	f.Fuzz(func(t *testing.T, payload []byte, stamp int64, at uint16, flip byte) {
		decodeValue(string(payload), stamp, clock.Now()) // any bytes at all

		const asked = clock.Instant(time.Hour)
		stamp = stamp&(1<<52-1) + 1
		claim := tier.Claim{
			Ending: tier.Store, Basis: tier.Basis{Seq: stamp - 1}, Lease: tier.Lease{Stamp: stamp, Granted: asked},
			Entry: tier.Entry{Payload: payload, Expires: asked.Add(time.Second), Keep: asked.Add(time.Minute)},
		}
		part := appendEnding(nil, &claim, 7)[len(entryMagic):]
		got := decodeValue(string(part), stamp, asked)
		if !bytes.Equal(got.Payload, payload) || got.Version != stamp || got.Seq != stamp-1 || got.Expires != claim.Entry.Expires || got.Keep != claim.Entry.Keep {
			t.Fatalf("%+v came back as %+v", claim.Entry, got)
		}
		if part[int(at)%len(part)] ^= flip; flip != 0 && decodeValue(string(part), stamp, asked).Payload != nil {
			t.Fatal("a changed byte went unnoticed")
		}
	})
}

func FuzzMessage(f *testing.F) {
	head := []byte(kindInvalidation + "lc:shop:%record\n")
	encode := func(m message) []byte {
		b := appendInt(appendInt(appendID(appendID(slices.Clone(head), m.sender), m.epoch), m.prev), m.seq)
		return appendKeys(appendTags(appendTags(b, m.tags), m.marked), m.keys)
	}
	f.Add(encode(message{1, 2, 3, 4, []tier.Tag{tier.All}, tier.HashTags([]string{"t"}), []voided{{"42", 5}}})[len(head):])
	f.Fuzz(func(t *testing.T, fields []byte) {
		text := string(head) + string(fields)
		view := tier.View{OnFlush: func() {}}
		for _, b := range parseBuckets([]any{"t..", string(fields)}, 0) {
			view.Merge(b)
		}
		m, ok := parseMessage(text)
		if !ok {
			return
		}
		for _, tag := range m.tags {
			view.Merge(tier.Bucket{Tag: tag, Stamp: m.seq})
		}
		if again := string(encode(m)); again != text {
			t.Fatalf("%q came back as %q", text, again)
		}
	})
}
