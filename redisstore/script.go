package redisstore

import (
	"context"
	"embed"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"

	"example.com/layercache/internal/tier"
)

//go:embed lua/*.lua
var lua embed.FS

var (
	acquireScript  = newScript("entry", "acquire")
	fillScript     = newScript("entry", "fill")
	renewScript    = newScript("entry", "renew")
	voidScript     = newScript("entry", "void")
	announceScript = newScript("record", "announce")
	probeScript    = newScript("record", "probe")
)

type script struct{ source, hash string }

func newScript(library, body string) *script {
	var source strings.Builder
	for _, name := range []string{"base", library, body} {
		text, err := lua.ReadFile("lua/" + name + ".lua")
		if err != nil {
			panic(err)
		}
		source.Write(text)
	}
	return new(script).with(source.String())
}

// with returns s with more text at its end.
func (s *script) with(text string) *script {
	return &script{s.source + text, redis.NewScript(s.source + text).Hash()}
}

// An op is one script's work on one key, or with no script, a GETRANGE. A call
// of those shares its pipeline with no other.
type op struct {
	script  *script
	key     string
	request []byte      // or the head that a GETRANGE should find
	known   bool        // the op fails with errUnknownScript rather than load its script
	span    [2]int64    // of a GETRANGE
	claim   *tier.Claim // that an acquire is for; only the caller touches it

	reply any   // a string, an int64 or a slice of replies, as go-redis gives them
	now   int64 // the server's time
	err   error
}

// maxKeysPerScript keeps one script from holding Redis for more than about a millisecond.
const maxKeysPerScript = 256

// A runner sends ops to Redis.
type runner struct {
	client    redis.UniversalClient
	perScript int
	constants []any // what lua/base.lua expects after the requests
}

// newRunner returns a runner that, on a single server, lets ops share a script
// call. That costs Redis a fraction of a call each.
func newRunner(client redis.UniversalClient, single bool, leaseTTL time.Duration, channel string) runner {
	r := runner{client, 1, []any{strconv.FormatInt(leaseTTL.Microseconds(), 10), channel}}
	if single {
		r.perScript = maxKeysPerScript
	}
	return r
}

// run answers ops in one round trip, or two if Redis lacks a script. It blocks
// for as long as the client lets it, whatever ctx says.
func (r runner) run(ctx context.Context, ops []*op) {
	if len(ops) > 0 && ops[0].script == nil {
		r.readRanges(ctx, ops)
		return
	}
	unknown := r.pipeline(ctx, r.group(ops), false)
	if len(unknown) > 0 {
		r.pipeline(ctx, unknown, true)
	}
}

func (r runner) readRanges(ctx context.Context, ops []*op) {
	pipe, cmds := r.client.Pipeline(), make([]*redis.StringCmd, len(ops))
	for i, o := range ops {
		cmds[i] = pipe.GetRange(ctx, o.key, o.span[0], o.span[1])
	}
	_, err := pipe.Exec(ctx)
	for i, o := range ops {
		o.reply, o.err = cmds[i].Val(), explain(err)
	}
}

// group splits ops into script calls. Their order is free: no caller has two
// dependent ops under way.
func (r runner) group(ops []*op) (groups [][]*op) {
	slices.SortStableFunc(ops, func(a, b *op) int { return strings.Compare(a.script.hash, b.script.hash) })
	for len(ops) > 0 {
		n := 1
		for n < min(len(ops), r.perScript) && ops[n].script == ops[0].script && ops[n].known == ops[0].known {
			n++
		}
		groups, ops = append(groups, ops[:n]), ops[n:]
	}
	return groups
}

// pipeline returns the groups whose script Redis did not know.
func (r runner) pipeline(ctx context.Context, groups [][]*op, withSource bool) (unknown [][]*op) {
	pipe := r.client.Pipeline()
	cmds := make([]*redis.Cmd, len(groups))
	for i, group := range groups {
		cmds[i] = r.command(ctx, group, withSource)
		_ = pipe.Process(ctx, cmds[i]) // only queues
	}
	_, failure := pipe.Exec(ctx)
	for i, group := range groups {
		replies, err := cmds[i].Slice()
		if err != nil && cmds[i].Err() == nil && failure != nil {
			err = failure // a failed handshake leaves the commands untouched
		}
		if err != nil && !withSource && redis.HasErrorPrefix(err, "NOSCRIPT") {
			if !group[0].known {
				unknown = append(unknown, group)
				continue
			}
			err = errUnknownScript
		}
		answer(group, replies, err)
	}
	return unknown
}

func (r runner) command(ctx context.Context, group []*op, withSource bool) *redis.Cmd {
	args := make([]any, 3, 3+2*len(group)+len(r.constants))
	args[0], args[1], args[2] = "evalsha", &group[0].script.hash, len(group)
	if withSource {
		args[0], args[1] = "eval", &group[0].script.source
	}
	for _, o := range group {
		args = append(args, &o.key) // a pointer is not boxed
	}
	for _, o := range group {
		args = append(args, o.request)
	}
	cmd := redis.NewCmd(ctx, append(args, r.constants...)...)
	cmd.SetFirstKeyPos(3)
	return cmd
}

var (
	errReply         = errors.New("redisstore: a reply from Redis is not what the script returns")
	errUnknownScript = errors.New("redisstore: the server does not know the script")
)

func answer(group []*op, replies []any, err error) {
	if err == nil && len(replies) != len(group)+1 {
		err = errReply
	}
	err = explain(err)
	for i, o := range group {
		if o.err = err; err == nil {
			o.reply = replies[i]
			o.now, _ = replies[len(group)].(int64)
		}
	}
}

// permissions is the ACL that a store needs, where PREFIX is Options.Prefix.
const permissions = "~PREFIX:* &PREFIX:* +eval +evalsha +info +subscribe +publish +time +getrange +set +del +pexpire +hget +hgetall +hset +hdel"

// explain adds the remedy to an error that an operator has to fix.
func explain(err error) error {
	if err == nil {
		return nil
	}
	mentions := func(words ...string) bool {
		return slices.ContainsFunc(words, func(word string) bool { return strings.Contains(err.Error(), word) })
	}
	switch {
	case mentions("WRONGPASS", "NOAUTH", "invalid password"):
		return fmt.Errorf("%w (check the Redis client's username and password)", err)
	case mentions("NOPERM", "ACL failure", "user executing the script"):
		return fmt.Errorf("%w (the Redis user needs these keys, channels and commands, with Options.Prefix for PREFIX: %s)", err, permissions)
	}
	return err
}
