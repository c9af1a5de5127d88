package redisstore

import (
	"encoding/binary"
	"math/rand/v2"
	"strconv"
	"strings"

	"example.com/layercache/internal/clock"
	"example.com/layercache/internal/coherence"
)

// A record of the log is
//
//	the previous record's position and nonce; the server's time; its own nonce
//
// which lua/log.lua puts before the body:
//
//	action (1 byte); transaction; DoubleDelete; the cache's name; a count of keys
//	(2 bytes); for each key a version and its text; and then tags to the end.
//
// A version of 0 is the last before the server's time.

// pageRecords is how many records one read of the log asks for.
const pageRecords = 256

func encodeBody(inv *coherence.Invalidation) []byte {
	b := appendText(appendAction(make([]byte, 0, 128), inv), inv.Cache)
	b = binary.BigEndian.AppendUint16(b, uint16(len(inv.Keys)))
	for _, key := range inv.Keys {
		b = appendText(appendInt(b, key.Version), key.ID)
	}
	return appendTags(b, inv.Tags...)
}

// appendAction appends how a record's body, and a request to lua/void.lua, begin.
func appendAction(b []byte, inv *coherence.Invalidation) []byte {
	return appendMicros(appendID(append(b, byte(inv.Action)), inv.Tx), inv.Window)
}

// decodeRecord reads the record at position. One that is malformed links to nothing.
func decodeRecord(position int64, text string) coherence.Record {
	r := reader{rest: text}
	var record coherence.Record
	record.Prev = r.link()
	now := r.int()
	record.Link = coherence.Link{Position: position, Nonce: r.id()}
	record.Action, record.Tx, record.Window, record.Cache = coherence.Action(r.number(1)), r.id(), micros(r.int()), r.text()
	for n := r.number(2); n > 0 && !r.bad; n-- {
		key := coherence.Key{Version: r.int(), ID: r.text()}
		if key.Version == 0 {
			key.Version = now - 1
		}
		record.Keys = append(record.Keys, key)
	}
	for r.rest != "" && !r.bad {
		record.Tags = append(record.Tags, coherence.Tag(r.id()))
	}
	if r.bad {
		return coherence.Record{Link: coherence.Link{Position: position}, Prev: coherence.Link{Position: -1}}
	}
	return record
}

// record reads one entry of the log's stream.
func (s *Store) record(id, text string) coherence.Record {
	digits, _, _ := strings.Cut(id, "-")
	position, _ := strconv.ParseInt(digits, 10, 64)
	r := decodeRecord(position, text)
	r.Foreign = uint32(r.Nonce>>32) != s.id
	r.At = min(s.log.clock.get().instant(position), clock.Now())
	if proven := clock.Instant(s.prover.proven.Load()); position > s.prover.provenHead.Load() && s.view.Epoch() != 0 {
		r.At = max(r.At, proven) // whatever a new master's clock says, it came after the last proof
	}
	return r
}

// records reads the reply of an XRANGE or an XREVRANGE of the log.
func (s *Store) records(reply any) []coherence.Record {
	entries, _ := reply.([]any)
	records := make([]coherence.Record, len(entries))
	for i, entry := range entries {
		records[i] = s.record(field[string](entry, 0), field[string](field[[]any](entry, 1), 1))
	}
	return records
}

// recordsAfter returns the command that reads up to count records after position, as far as the id end.
func (s *Store) recordsAfter(position int64, end string, count int) []any {
	return []any{"xrange", s.keys.log, streamID(position + 1), end, "count", count}
}

func streamID(position int64) string { return strconv.FormatInt(position, 10) + "-0" }

// nonce returns a new one, which also tells that this store drew it.
func (s *Store) nonce() uint64 { return uint64(s.id)<<32 | uint64(rand.Uint32()) }
