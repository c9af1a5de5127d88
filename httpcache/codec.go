package httpcache

import (
	"encoding/binary"
	"errors"
	"time"
)

// codec lays a response out as varints and counted strings, in the order of
// Marshal, with the body last so that decoding need not copy it.
type codec struct{}

var errMalformed = errors.New("malformed response")

func (codec) Marshal(res *response) ([]byte, error) {
	if res == nil {
		return nil, nil
	}
	b := make([]byte, 0, 512+len(res.body))
	for _, d := range res.durations() {
		b = binary.AppendUvarint(b, uint64(*d))
	}
	b = appendBool(appendBool(b, res.neverStale), res.credentialed)
	b = appendStrings(appendStrings(b, res.vary), res.tags)
	b = appendString(b, string(res.variant[:]))
	b = binary.AppendUvarint(binary.AppendUvarint(b, uint64(res.status)), uint64(len(res.fields)))
	for _, f := range res.fields {
		b = appendBool(appendStrings(appendString(b, f.name), f.values), f.adds)
	}
	return append(b, res.body...), nil
}

func (codec) Unmarshal(data []byte) (*response, error) {
	if len(data) == 0 {
		return nil, nil
	}
	in, res := &decoder{rest: data}, new(response)
	for _, d := range res.durations() {
		*d = time.Duration(in.number())
	}
	res.neverStale, res.credentialed = in.number() != 0, in.number() != 0
	res.vary, res.tags = in.strings(), in.strings()
	copy(res.variant[:], in.string())
	res.status, res.fields = int(in.number()), make([]field, in.count())
	for i := range res.fields {
		res.fields[i] = field{in.string(), in.strings(), in.number() != 0}
	}
	if res.body = in.rest; in.failed || !isFinal(res.status) {
		return nil, errMalformed
	}
	return res, nil
}

func (t *terms) durations() [4]*time.Duration {
	return [...]*time.Duration{&t.lifetime, &t.initialAge, &t.whileRevalidate, &t.ifError}
}

func appendBool(b []byte, v bool) []byte {
	if v {
		return append(b, 1)
	}
	return append(b, 0)
}

func appendString(b []byte, s string) []byte {
	return append(binary.AppendUvarint(b, uint64(len(s))), s...)
}

func appendStrings(b []byte, list []string) []byte {
	b = binary.AppendUvarint(b, uint64(len(list)))
	for _, s := range list {
		b = appendString(b, s)
	}
	return b
}

// A decoder gives zero values once it has failed.
type decoder struct {
	rest   []byte
	failed bool
}

func (d *decoder) number() uint64 {
	n, size := binary.Uvarint(d.rest)
	if size <= 0 {
		*d = decoder{failed: true}
		return 0
	}
	d.rest = d.rest[size:]
	return n
}

// count reads the number of some things that each take a byte or more.
func (d *decoder) count() int {
	n := d.number()
	if n > uint64(len(d.rest)) {
		*d = decoder{failed: true}
		return 0
	}
	return int(n)
}

func (d *decoder) string() string {
	n := d.count()
	s := string(d.rest[:n])
	d.rest = d.rest[n:]
	return s
}

func (d *decoder) strings() (list []string) {
	for range d.count() {
		list = append(list, d.string())
	}
	return list
}
