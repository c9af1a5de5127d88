package redisstore

import (
	"encoding/binary"
	"hash/crc32"
	"strings"
	"unsafe"

	"example.com/layercache/internal/clock"
	"example.com/layercache/internal/tier"
)

// lua/entry.lua lays out an entry. A value's payload ends with a checksum of its part.
const (
	entryMagic   = "LC1"
	partHead     = 1 + 2*intSize // kind, deadline and size
	valueHead    = 60            // bytes of a value part before its payload
	checksumSize = 4
)

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

// appendLeaseFields appends what a lease and the value that it becomes have in common.
func appendLeaseFields(b []byte, token uint64, position, epoch int64, fingerprint uint64) []byte {
	return appendID(appendID(appendInt(appendID(b, token), position), uint64(epoch)), fingerprint)
}

// encodeFill returns the request that ends a lease. For a value, it is the entry as it will be stored.
func encodeFill(f *tier.Fill, fingerprint uint64) []byte {
	// The server's clock read at least Stamp when the lease was granted, so this errs early.
	serverTime := func(at clock.Instant) int64 { return f.Grant.Stamp + max(at.Sub(f.Grant.At), 0).Microseconds() }
	size := valueHead + len(f.Header) + len(f.Value) + checksumSize

	b := append(append(make([]byte, 0, len(entryMagic)+size), entryMagic...), byte(f.Ending))
	b = appendInt(b, serverTime(f.Keep))
	b = appendInt(b, int64(size))
	b = appendInt(b, f.Grant.Stamp)
	b = appendLeaseFields(b, f.Token, f.Position, f.Grant.Epoch, fingerprint)
	b = appendInt(b, serverTime(f.Expires))
	b = append(append(b, f.Header...), f.Value...)
	return binary.BigEndian.AppendUint32(b, crc32.Checksum(b[len(entryMagic):], castagnoli))
}

// A value is a value part whose checksum holds. Its times are the server's.
type value struct {
	keep, expires    int64
	stamp, position  int64
	era, fingerprint uint64 // the era is the epoch, but for format 1
	payload          []byte
}

// findValue returns the first value in entry that wanted takes, if any, and what
// the lease script must be told has been seen.
func findValue(entry string, wanted func(*value) bool) (v value, found bool, seen int64) {
	rest, ok := strings.CutPrefix(entry, entryMagic)
	for first := true; ok && rest != ""; first = false {
		r := reader{rest: rest}
		kind, deadline, size := r.take(1), r.int(), r.int()
		if r.take(size - partHead); r.bad {
			return v, false, tier.Unreadable
		}
		part := rest[:size]
		if rest = r.rest; kind != "V" || found {
			continue
		}
		if v, ok = decodeValue(part); !ok {
			return v, false, tier.Unreadable
		}
		if v.keep, found = deadline, wanted(&v); first {
			seen = v.stamp
		}
	}
	return v, found, seen
}

func decodeValue(part string) (v value, ok bool) {
	b := unsafe.Slice(unsafe.StringData(part), len(part)) // go-redis made it for this reply alone
	end := len(b) - checksumSize
	if end < valueHead || crc32.Checksum(b[:end], castagnoli) != binary.BigEndian.Uint32(b[end:]) {
		return v, false
	}
	r := reader{rest: part[partHead:]}
	v.stamp = r.int()
	r.take(idSize)
	v.position, v.era, v.fingerprint, v.expires = r.int(), r.id(), r.id(), r.int()
	v.payload = b[valueHead:end:end]
	return v, true
}
