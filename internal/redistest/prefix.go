package redistest

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/redis/go-redis/v9"
)

// A PrefixHook puts a prefix before each key of each command, as programs do to
// keep tenants apart. Like theirs, it edits the arguments in place and leaves
// replies alone. A key that is not a string fails the command.
type PrefixHook struct {
	Prefix string
	Skip   []string // commands whose keys it overlooks, in lower case
}

// DialHook implements [redis.Hook].
func (h PrefixHook) DialHook(next redis.DialHook) redis.DialHook { return next }

// ProcessHook implements [redis.Hook].
func (h PrefixHook) ProcessHook(next redis.ProcessHook) redis.ProcessHook {
	return func(ctx context.Context, cmd redis.Cmder) error {
		if err := h.prefix(cmd); err != nil {
			return err
		}
		return next(ctx, cmd)
	}
}

// ProcessPipelineHook implements [redis.Hook].
func (h PrefixHook) ProcessPipelineHook(next redis.ProcessPipelineHook) redis.ProcessPipelineHook {
	return func(ctx context.Context, cmds []redis.Cmder) error {
		if err := h.prefix(cmds...); err != nil {
			for _, cmd := range cmds {
				cmd.SetErr(err)
			}
			return err
		}
		return next(ctx, cmds)
	}
}

func (h PrefixHook) prefix(cmds ...redis.Cmder) error {
	for _, cmd := range cmds {
		if slices.Contains(h.Skip, cmd.Name()) {
			continue
		}
		keys := keysOf(cmd)
		for i, key := range keys {
			text, ok := key.(string)
			if !ok {
				return fmt.Errorf("redistest: a key of %s is a %T, not a string", cmd.Name(), key)
			}
			keys[i] = h.Prefix + text
		}
	}
	return nil
}

// keysOf returns the part of a command's arguments that are its keys.
func keysOf(cmd redis.Cmder) []any {
	args := cmd.Args()[1:]
	switch cmd.Name() {
	case "hello", "auth", "client", "select", "ping", "time", "info", "script", "command", "cluster", "readonly", "asking", "multi", "exec":
		return nil
	case "mget", "exists", "del", "unlink":
		return args
	case "eval", "evalsha":
		n, _ := strconv.Atoi(fmt.Sprint(args[1])) // Redis refuses what is not a number
		return args[2 : 2+n]
	case "xread":
		streams := slices.IndexFunc(args, func(arg any) bool { return strings.EqualFold(fmt.Sprint(arg), "streams") })
		keysAndIDs := args[streams+1:]
		return keysAndIDs[:len(keysAndIDs)/2]
	default:
		return args[:1]
	}
}
