package redisstore

import (
	"encoding/binary"
	"time"

	"example.com/layercache/internal/tier"
)

// Integers travel as 7 bytes, which Lua's numbers can hold; identifiers as 8.
const (
	intSize = 7
	idSize  = 8
)

func appendInt(b []byte, n int64) []byte {
	return binary.BigEndian.AppendUint64(b, uint64(n)<<8)[:len(b)+intSize]
}

func appendMicros(b []byte, d time.Duration) []byte { return appendInt(b, d.Microseconds()) }

func appendID(b []byte, id uint64) []byte { return binary.BigEndian.AppendUint64(b, id) }

func appendTags(b []byte, tags []tier.Tag) []byte {
	b = appendInt(b, int64(len(tags)))
	for _, tag := range tags {
		b = appendID(b, uint64(tag))
	}
	return b
}

// A reader takes fields off the front of a string. Once a field is cut short
// or out of range, bad is set and all fields are zero.
type reader struct {
	rest string
	bad  bool
}

func (r *reader) take(n int64) string {
	if r.bad = r.bad || n > int64(len(r.rest)); r.bad {
		return ""
	}
	field := r.rest[:n]
	r.rest = r.rest[n:]
	return field
}

func (r *reader) number(size int64) uint64 {
	var b [8]byte
	copy(b[8-size:], r.take(size))
	return binary.BigEndian.Uint64(b[:])
}

func (r *reader) int() int64 { return int64(r.number(intSize)) }

func (r *reader) id() uint64 { return r.number(idSize) }

func (r *reader) tag() tier.Tag {
	tag := tier.Tag(r.id())
	if r.bad = r.bad || tag > tier.All; r.bad {
		return 0
	}
	return tag
}

func (r *reader) tags() (tags []tier.Tag) {
	for n := r.int(); n > 0 && !r.bad; n-- {
		tags = append(tags, r.tag())
	}
	return tags
}

// micros converts a span of the server's time, keeping garbage from overflowing.
func micros(n int64) time.Duration {
	const most = 1 << 53
	return time.Duration(min(max(n, -most), most)) * time.Microsecond
}
