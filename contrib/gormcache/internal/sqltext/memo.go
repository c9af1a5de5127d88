package sqltext

import (
	"sync"
	"sync/atomic"
)

const (
	// memoBytes bounds the text that a Memo holds. When it is full, it starts afresh.
	memoBytes = 1 << 20

	// maxRemembered is the longest text that is likely to come again.
	maxRemembered = 16 << 10
)

// A Memo parses each text once. It is safe for concurrent use.
type Memo struct {
	Dialect Dialect

	parsed sync.Map // from the text to its *Statement
	bytes  atomic.Int64
}

// Parse is [Parse]. The caller must not change the result.
func (m *Memo) Parse(sql string) *Statement {
	if s, ok := m.parsed.Load(sql); ok {
		return s.(*Statement)
	}
	s := Parse(m.Dialect, sql)
	if len(sql) <= maxRemembered {
		if m.bytes.Add(int64(len(sql))) > memoBytes {
			m.bytes.Store(int64(len(sql)))
			m.parsed.Clear()
		}
		m.parsed.Store(sql, s)
	}
	return s
}
