package redisstore

import (
	"fmt"

	"github.com/redis/go-redis/v9"
)

// checkHooks makes sure that a hook which renames keys, as one that prefixes them with
// a tenant does, renames them alike in every command that the store sends. Otherwise
// the store would write to one key and read another, perhaps another tenant's. It
// reports whether keys are renamed. The commands are about a key that never exists.
func (s *Store) checkHooks() (renamed bool, _ error) {
	key := s.keys.base + "hooks"
	commands := [][]any{
		{"eval", "return 0", 2, key, key}, {"evalsha", renewScript.hash, 2, key, key, "", "", s.leaseTTL},
		{"getex", key}, {"mget", key, key}, {"hget", key, ""}, {"hdel", key, ""}, {"zscan", key, 0},
		{"xadd", key, "nomkstream", "*", "w", ""}, {"xrange", key, "-", "+"}, {"xrevrange", key, "+", "-"},
	}
	var cmds []redis.Cmder
	pipe := s.client.Pipeline()
	for _, args := range commands {
		cmds = append(cmds, redis.NewCmd(s.ctx, append([]any(nil), args...)...))
		_ = pipe.Process(s.ctx, cmds[len(cmds)-1]) // only queues
	}
	if _, err := pipe.Exec(s.ctx); cmds[0].Err() != nil { // the others' errors will show where they matter
		return false, explain(err)
	}
	name := cmds[0].Args()[3]
	renamed = name != key

	// The feed's read is not sent in a pipeline, so another function of the hook sees it.
	commands = append(commands, []any{"xread", "streams", key, key, "0", "0"})
	cmds = append(cmds, s.feed.client(renamed).XRead(s.ctx, &redis.XReadArgs{Streams: []string{key, key, "0", "0"}, Block: -1}))
	for i, args := range commands {
		for j, sent := range cmds[i].Args() {
			if j < len(args) && args[j] == key && sent != name {
				return false, setupError{fmt.Errorf("redisstore: a hook of the client sends the key %q as %q in eval, but as %q in %s; "+
					"have it rename keys in every command, or use Options.Prefix instead", key, name, sent, args[0])}
			}
		}
	}
	return renamed, nil
}
