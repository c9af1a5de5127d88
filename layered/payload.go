package layered

import (
	"encoding/binary"
	"errors"
	"time"

	"example.com/layercache/internal/coherence"
)

// A payload is what the store keeps of an entry: a byte of flags; the TTL and the
// load's duration in microseconds and the number of tags, as unsigned varints; the
// tags, 8 bytes each; and the encoded value.
const (
	flagAbsent = 1 << iota
	flagWindowed
	knownFlags = 1<<iota - 1
)

var errPayload = errors.New("malformed entry")

// A header is a payload without its value.
type header struct {
	absent   bool
	windowed bool
	ttl      time.Duration
	took     time.Duration
	tags     []coherence.Tag
}

func (h header) encode() []byte {
	b := make([]byte, 1, 16+8*len(h.tags))
	if h.absent {
		b[0] |= flagAbsent
	}
	if h.windowed {
		b[0] |= flagWindowed
	}
	for _, n := range [...]int64{h.ttl.Microseconds(), h.took.Microseconds(), int64(len(h.tags))} {
		b = binary.AppendUvarint(b, uint64(n))
	}
	for _, tag := range h.tags {
		b = binary.BigEndian.AppendUint64(b, uint64(tag))
	}
	return b
}

func decodePayload(b []byte) (h header, data []byte, err error) {
	if len(b) == 0 || b[0]&^knownFlags != 0 {
		return h, nil, errPayload
	}
	flags := b[0]
	b = b[1:]
	var numbers [3]uint64
	for i := range numbers {
		n, size := binary.Uvarint(b)
		if size <= 0 || n > uint64(forever.Microseconds()) {
			return h, nil, errPayload
		}
		numbers[i], b = n, b[size:]
	}
	if numbers[2] > uint64(len(b)/8) {
		return h, nil, errPayload
	}
	h = header{
		absent:   flags&flagAbsent != 0,
		windowed: flags&flagWindowed != 0,
		ttl:      time.Duration(numbers[0]) * time.Microsecond,
		took:     time.Duration(numbers[1]) * time.Microsecond,
		tags:     make([]coherence.Tag, numbers[2]),
	}
	for i := range h.tags {
		h.tags[i], b = coherence.Tag(binary.BigEndian.Uint64(b)), b[8:]
	}
	return h, b, nil
}
