package redisstore

import (
	"encoding/binary"
	"hash/crc32"
	"slices"
	"unsafe"

	"example.com/layercache/internal/clock"
	"example.com/layercache/internal/tier"
)

// lua/entry.lua lays out an entry. A value's payload ends with a checksum of its part.
const (
	entryMagic   = "LC1"
	valueHead    = 60 // bytes of a value part before its payload
	checksumSize = 4
)

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

// appendLeaseFields appends what a lease and the value that it becomes have in common.
func appendLeaseFields(b []byte, claim *tier.Claim, fingerprint uint64) []byte {
	b = appendID(b, claim.Token)
	b = appendInt(b, claim.Basis.Seq)
	b = appendID(b, claim.Lease.Era)
	return appendID(b, fingerprint)
}

// appendEnding appends the request that ends claim's lease. For a value, it is
// the entry as it will be stored.
func appendEnding(b []byte, claim *tier.Claim, fingerprint uint64) []byte {
	lease, entry := claim.Lease, claim.Entry
	if claim.Ending != tier.Store {
		entry = tier.Entry{Expires: lease.Granted, Keep: lease.Granted}
	}
	// The server's clock read at least Stamp when the lease was granted, so this errs early.
	serverTime := func(at clock.Instant) int64 { return lease.Stamp + at.Sub(lease.Granted).Microseconds() }
	size := valueHead + len(entry.Header) + len(entry.Payload) + checksumSize

	b = append(slices.Grow(b, len(entryMagic)+size), entryMagic...)
	start := len(b)
	b = append(b, [...]byte{tier.Release: 'R', tier.Store: 'V', tier.Discard: 'U'}[claim.Ending])
	b = appendInt(b, serverTime(entry.Keep))
	b = appendInt(b, int64(size))
	b = appendInt(b, lease.Stamp)
	b = appendLeaseFields(b, claim, fingerprint)
	b = appendInt(b, serverTime(entry.Expires))
	b = append(append(b, entry.Header...), entry.Payload...)
	return binary.BigEndian.AppendUint32(b, crc32.Checksum(b[start:], castagnoli))
}

func partSize(head string) int64 {
	r := reader{rest: head}
	r.take(1 + intSize)
	return r.int()
}

// decodeValue reads a value part, which the server returned at its time now to
// a request made at asked. A corrupt part gives a Version but no Payload.
func decodeValue(part string, now int64, asked clock.Instant) tier.Entry {
	r := reader{rest: part}
	r.take(1)
	keep := r.int()
	r.int()
	entry := tier.Entry{Version: max(r.int(), 1)}
	r.id()
	entry.Seq = r.int()
	r.take(2 * idSize)
	entry.Expires, entry.Keep = asked.Add(micros(r.int()-now)), asked.Add(micros(keep-now))
	if r.bad || len(r.rest) < checksumSize {
		return entry
	}
	b := unsafe.Slice(unsafe.StringData(part), len(part)) // go-redis made it for this reply alone
	if end := len(b) - checksumSize; crc32.Checksum(b[:end], castagnoli) == binary.BigEndian.Uint32(b[end:]) {
		entry.Payload = b[valueHead:end]
	}
	return entry
}
