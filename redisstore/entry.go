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
	leaseSize    = 54
	checksumSize = 4
)

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

// appendLeaseFields appends what a lease and the value that it becomes have in common.
func appendLeaseFields(b []byte, token uint64, position, epoch int64, fingerprint uint64) []byte {
	return appendID(appendID(appendInt(appendID(b, token), position), uint64(epoch)), fingerprint)
}

// appendLoneLease appends the entry that f's lease made, having found none.
func (c *cache) appendLoneLease(b []byte, f *tier.Fill) []byte {
	g := &f.Grant
	b = appendInt(append(append(b, entryMagic...), 'L'), g.Stamp+c.store.timing.Lease.Microseconds())
	b = appendInt(appendInt(b, leaseSize), g.Stamp)
	return append(appendLeaseFields(b, f.Token, g.Position, g.Epoch, c.cfg.Fingerprint), 0)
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

// A part is one part of an entry.
type part struct {
	kind, text string
	deadline   int64
}

// partsOf returns the text of entry's parts, and false for bytes that are no entry.
func partsOf(entry string) (string, bool) { return strings.CutPrefix(entry, entryMagic) }

// cutPart takes the first part off parts.
func cutPart(parts string) (p part, rest string, ok bool) {
	r := reader{rest: parts}
	kind, deadline, size := r.take(1), r.int(), r.int()
	if r.take(size - partHead); r.bad {
		return p, "", false
	}
	return part{kind, parts[:size], deadline}, r.rest, true
}

// ownValue returns the value that entry has for this cache in epoch, if any, and what the
// lease script must be told has been seen. The entry's server has the offset o.
func (c *cache) ownValue(entry string, epoch int64, o offset) (_ tier.Entry, found bool, seen int64) {
	former := c.former.Load()
	v, found, seen := findValue(entry, func(v *value) bool {
		if v.era == uint64(epoch) {
			return v.fingerprint == c.cfg.Fingerprint
		}
		return (v.fingerprint == c.cfg.Former || v.fingerprint == c.cfg.Fingerprint) && former.admits(v, epoch)
	})
	return tier.Entry{
		Payload: v.payload, Fingerprint: v.fingerprint, Version: v.stamp, Epoch: epoch, Position: v.position,
		Expires: o.instant(v.expires), Keep: o.instant(v.keep),
	}, found, seen
}

// findValue returns the first value in entry that wanted takes, if any, and what
// the lease script must be told has been seen.
func findValue(entry string, wanted func(*value) bool) (v value, found bool, seen int64) {
	rest, ok := partsOf(entry)
	for first := true; ok && rest != ""; first = false {
		var p part
		if p, rest, ok = cutPart(rest); !ok {
			return v, false, tier.Unreadable
		}
		if p.kind != "V" || found {
			continue
		}
		if v, ok = decodeValue(p.text); !ok {
			return v, false, tier.Unreadable
		}
		if v.keep, found = p.deadline, wanted(&v); first {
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
