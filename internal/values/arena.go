package values

import (
	"strings"
	"unsafe"
)

const (
	// shortText is the length up to which a value's strings share allocations.
	shortText = 256
	// arenaBlock is the most that a caller pins by keeping one short string.
	arenaBlock = 2048
)

// An arena copies the short strings of one value into a few blocks, where a
// copy of each would cost an allocation.
type arena struct {
	expected int // bytes of short strings still to come, or 0 if that is unknown
	free     []byte
}

func (a *arena) clone(s string) string {
	if len(s) == 0 || len(s) > shortText || len(s) > a.expected {
		return strings.Clone(s)
	}
	if len(s) > len(a.free) {
		a.free = make([]byte, min(a.expected, arenaBlock))
	}
	copy(a.free, s)
	s = asString(a.free[:len(s)])
	a.free, a.expected = a.free[len(s):], a.expected-len(s)
	return s
}

// asString returns b without copying it, so b must not change while the result is in use.
func asString(b []byte) string { return unsafe.String(unsafe.SliceData(b), len(b)) }
