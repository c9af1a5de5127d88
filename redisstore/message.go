package redisstore

import (
	"encoding/binary"
	"strings"

	"example.com/layercache/internal/clock"
	"example.com/layercache/internal/tier"
)

// A message begins with the format's version and its kind, and then a Redis key.
const (
	kindInvalidation = "1i" // the cache's record, a newline, and the fields of a message
	kindWake         = "1w" // an entry whose lease ended
	kindUnstorable   = "1u" // the same, and the result could not be stored
)

// A message is one numbered invalidation. A probe's reply has the same form,
// with prev equal to seq if the probe changed nothing.
type message struct {
	sender    uint64
	epoch     uint64
	prev, seq int64 // the record's sequence before and after
	tags      []tier.Tag
	marked    []tier.Tag // every tag that is marked after it
	keys      []voided
}

// A voided key's entries, up to and including a version, are invalid.
type voided struct {
	key     string
	version int64
}

func appendKeys(b []byte, keys []voided) []byte {
	for _, k := range keys {
		b = appendInt(b, k.version)
		b = binary.BigEndian.AppendUint16(b, uint16(len(k.key))) // an escaped key is far shorter than 64 KiB
		b = append(b, k.key...)
	}
	return b
}

// parseMessage reads an invalidation, as lua/record.lua writes it.
func parseMessage(text string) (m message, ok bool) {
	head, fields, _ := strings.Cut(text, "\n")
	r := reader{rest: fields, bad: !strings.HasPrefix(head, kindInvalidation)}
	m = message{sender: r.id(), epoch: r.id(), prev: r.int(), seq: r.int(), tags: r.tags(), marked: r.tags()}
	for r.rest != "" && !r.bad {
		version := r.int()
		m.keys = append(m.keys, voided{strings.Clone(r.take(int64(r.number(2)))), version})
	}
	return m, !r.bad
}

// parseBuckets reads the tag stamps among a record's fields and values, which
// the server returned at its time now.
func parseBuckets(fields []any, now int64) (buckets []tier.Bucket) {
	received := clock.Now()
	for i := 0; i+1 < len(fields); i += 2 {
		name, _ := fields[i].(string)
		value, _ := fields[i+1].(string)
		r := reader{rest: value, bad: !strings.HasPrefix(name, "t")}
		b := tier.Bucket{Tag: r.tag(), Stamp: r.int(), Floor: r.int()}
		if b.At = received.Add(micros(min(b.Stamp-now, 0))); !r.bad {
			buckets = append(buckets, b)
		}
	}
	return buckets
}
