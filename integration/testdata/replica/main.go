// Replica is one instance of a program that the upgrade tests build twice: with
// the last release of format 1, and with today's code. It may use only the API
// that both have.
//
// Its arguments are the addresses of Redis. It reads commands such as
// "get shops k1 k2" from standard input, and answers each with one line. Its
// database is in Redis too: the key row:K holds the version of the row K.
package main

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"log"
	"os"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"

	"example.com/layercache/layered"
	"example.com/layercache/redisstore"
)

var (
	rdb    redis.UniversalClient
	store  *redisstore.Store
	caches = map[string]cache{}
	input  = bufio.NewScanner(os.Stdin)
)

func main() {
	rdb = redis.NewUniversalClient(&redis.UniversalOptions{Addrs: os.Args[1:]})
	// The long timeout keeps a busy machine from passing for a slow Redis.
	store = must(redisstore.New(rdb, redisstore.Options{CallTimeout: 2 * time.Second}))
	serve(context.Background())
	for _, c := range caches {
		check(c.Close())
	}
	check(store.Close())
}

// serve answers commands until "end", or the end of the input.
func serve(ctx context.Context) {
	for input.Scan() && input.Text() != "end" {
		words := strings.Fields(input.Text())
		if words[0] == "update" { // the commands up to "end" run inside it
			check(layered.Update(ctx, func(ctx context.Context) error {
				fmt.Println("ok")
				serve(ctx)
				return nil
			}))
			fmt.Println("ok")
			continue
		}
		fmt.Println(run(ctx, words[0], open(words[1]), words[2:]))
	}
}

func run(ctx context.Context, command string, c cache, keys []string) string {
	switch command {
	case "get": // the versions, and then the number of loads
		var reply []string
		before := loads.Load()
		for _, key := range keys {
			reply = append(reply, fmt.Sprint(c.read(ctx, key)))
		}
		return fmt.Sprintf("%s, %d loads", strings.Join(reply, " "), loads.Load()-before)
	case "set":
		check(c.set(ctx, keys[0]))
	case "delete":
		check(c.delete(ctx, keys[0]))
	case "tag":
		check(c.InvalidateTags(ctx, keys...))
	case "clear":
		check(c.Clear(ctx))
	default:
		log.Fatalf("unknown command %q", command)
	}
	return "ok"
}

// open returns the cache of this name, once it is in touch with Redis.
func open(name string) cache {
	if caches[name] == nil {
		caches[name] = kinds[name](name)
		for !caches[name].Stats().Store.Up {
			time.Sleep(time.Millisecond)
		}
	}
	return caches[name]
}

func version(ctx context.Context, key string) int {
	n, err := rdb.Get(ctx, "row:"+key).Int()
	if !errors.Is(err, redis.Nil) {
		check(err)
	}
	return n
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

func must[T any](value T, err error) T {
	check(err)
	return value
}
