package redisstore

import (
	"encoding/binary"
	"time"

	"example.com/layercache/internal/coherence"
)

// Integers travel as 7 bytes, which Lua's numbers can hold; identifiers as 8.
const (
	intSize = 7
	idSize  = 8
)

func appendInt(b []byte, n int64) []byte {
	var field [8]byte
	binary.BigEndian.PutUint64(field[:], uint64(n))
	return append(b, field[8-intSize:]...)
}

func appendMicros(b []byte, d time.Duration) []byte { return appendInt(b, d.Microseconds()) }

func appendID(b []byte, id uint64) []byte { return binary.BigEndian.AppendUint64(b, id) }

// appendText appends a name or a key, which is shorter than 64 KiB, after its length.
func appendText(b []byte, text string) []byte {
	return append(binary.BigEndian.AppendUint16(b, uint16(len(text))), text...)
}

func appendTags(b []byte, tags ...coherence.Tag) []byte {
	for _, tag := range tags {
		b = appendID(b, uint64(tag))
	}
	return b
}

// A reader takes fields off the front of a string. Once a field is cut short,
// bad is set and all fields are zero.
type reader struct {
	rest string
	bad  bool
}

func (r *reader) take(n int64) string {
	if r.bad = r.bad || n < 0 || n > int64(len(r.rest)); r.bad {
		return ""
	}
	field := r.rest[:n]
	r.rest = r.rest[n:]
	return field
}

func (r *reader) number(size int64) (n uint64) {
	for _, b := range []byte(r.take(size)) {
		n = n<<8 | uint64(b)
	}
	return n
}

func (r *reader) int() int64 { return int64(r.number(intSize)) }

func (r *reader) id() uint64 { return r.number(idSize) }

func (r *reader) text() string { return r.take(int64(r.number(2))) }

func (r *reader) link() coherence.Link { return coherence.Link{Position: r.int(), Nonce: r.id()} }

// micros converts a time or a span of the server's, keeping garbage from overflowing.
func micros(n int64) time.Duration {
	const most = 1 << 53
	return time.Duration(min(max(n, -most), most)) * time.Microsecond
}
