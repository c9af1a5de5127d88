package redisstore

import (
	"embed"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/redis/go-redis/v9"
)

//go:embed lua
var lua embed.FS

var (
	// These take any number of entries, each with a request.
	leaseScript = newScript("base", "lease_first", "entry", "lease")
	fillScript  = newScript("fill_first", "base", "entry", "fill")
	renewScript = newScript("base", "entry", "renew")
	voidScript  = newScript("base", "entry", "void")

	writeScript  = newScript("base", "entry", "log", "write")
	lookupScript = newScript("base", "log", "lookup")
	proofScript  = newScript("base", "log", "server", "roster", "proof")
	sweepScript  = newScript("base", "log", "sweep")
	beatScript   = newScript("base", "server", "beat")
	jobScript    = newScript("base", "job")
)

// A script's source and hash are held as arguments of a command, so that they are boxed once.
type script struct{ source, hash any }

func newScript(files ...string) *script {
	var source strings.Builder
	for _, name := range append(files, "run") {
		text, err := lua.ReadFile("lua/" + name + ".lua")
		if err != nil {
			panic(err)
		}
		source.Write(text)
	}
	return &script{source.String(), redis.NewScript(source.String()).Hash()}
}

var errReply = errors.New("redisstore: a reply from Redis is not what the script returns")

// field returns element i of an array reply, or the zero T.
func field[T any](reply any, i int) (value T) {
	if array, _ := reply.([]any); i < len(array) {
		value, _ = array[i].(T)
	}
	return value
}

// permissions is the ACL that a store needs, where PREFIX is Options.Prefix.
const permissions = "~PREFIX:* +eval +evalsha +time +exists +del +unlink +pexpire +get +getex +mget +getrange +strlen +set +setrange +append +rename " +
	"+hget +hmget +hgetall +hset +hsetnx +hdel +xadd +xtrim +xread +xrange +xrevrange " +
	"+zadd +zrem +zscore +zcard +zcount +zrange +zrangebyscore +zremrangebyrank +zscan"

func mentions(err error, words ...string) bool {
	return err != nil && slices.ContainsFunc(words, func(word string) bool { return strings.Contains(err.Error(), word) })
}

// A setupError is a failure that an operator has to fix.
type setupError struct{ error }

func (e setupError) Unwrap() error { return e.error }

func isSetup(err error) bool { return errors.As(err, new(setupError)) }

// explain adds the remedy to an error that an operator has to fix.
func explain(err error) error {
	switch {
	case mentions(err, "WRONGPASS", "NOAUTH", "invalid password"):
		return setupError{fmt.Errorf("%w (check the Redis client's username and password)", err)}
	case mentions(err, "NOPERM", "ACL failure", "user executing the script"):
		return setupError{fmt.Errorf("%w (the Redis user needs these keys and commands, with Options.Prefix for PREFIX: %s)", err, permissions)}
	}
	return err
}

// crossesSlots reports whether err refuses a command for having keys on several shards.
func crossesSlots(err error) bool {
	return mentions(err, "CROSSSLOT", "same slot", "same hash slot", "different slot")
}
