package redisstore

import (
	"fmt"
	"slices"

	"example.com/layercache/internal/coherence"
)

// logKeys are the keys of lua/log.lua. They share a hash tag, and so a slot. No
// entry's key has braces.
type logKeys struct{ base, head, log, marks, tags, wake, roster string }

func newLogKeys(prefix string) logKeys {
	base := prefix + ":{" + prefix + "}:"
	return logKeys{base, base + "head", base + "log", base + "marks", base + "tags", base + "wake", base + "roster"}
}

// keyStamps returns the key of a table about one cache's keys. Its tag of any key
// names that of their stamps, and voidedTable that of their void versions.
func (s *Store) keyStamps(table coherence.Tag) string {
	if table.IsVoided() {
		return fmt.Sprintf("%svoided:%05x", s.keys.base, table.Space())
	}
	return fmt.Sprintf("%skeys:%05x", s.keys.base, table.Space())
}

func voidedTable(tag coherence.Tag) coherence.Tag { return tag.AnyKey() + 1 }

// logOp returns a call of a script that begins with lua/log.lua.
func (s *Store) logOp(script *script, nonce uint64, args ...any) *op {
	least := max(s.view.Position()+1, s.view.Least())
	k := s.keys
	return &op{
		script: script, keys: []string{k.head, k.log, k.marks, k.tags, k.wake},
		args: slices.Concat([]any{appendID(appendInt(nil, least), nonce)}, args),
	}
}
