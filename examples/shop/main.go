// Shop is a small monolith on layercache and a real SQL database. It runs a drill
// for each way in which a cache can fail its database, beside plain cache-aside,
// and exits with status 1 if layercache breaks a promise.
//
//	go run ./examples/shop                                # on an embedded Redis
//	go run ./examples/shop -redis redis://localhost:6379  # on yours, under a prefix of its own
//	go run ./examples/shop -serve                         # a live page, the JSON API and /metrics
//
// To learn the library, read app/app.go.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"log/slog"
	"os"
	"os/signal"
	"syscall"

	"github.com/redis/go-redis/v9/logging"

	"example.com/layercache/examples/shop/drill"
)

func main() {
	redisURL := flag.String("redis", "", "use the Redis at this `URL`, such as redis://localhost:6379, not an embedded one")
	flag.Parse()
	if flag.NArg() > 0 {
		fmt.Fprintf(os.Stderr, "shop: unexpected argument %q\n", flag.Arg(0))
		flag.Usage()
		os.Exit(2)
	}
	logging.Disable() // go-redis would report every dial of the outage drill

	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	context.AfterFunc(ctx, stop) // a second Ctrl-C kills
	err := runDrills(ctx, os.Stdout, *redisURL, drill.All)
	if err != nil {
		fmt.Fprintln(os.Stderr, "shop:", err)
		os.Exit(1)
	}
}

// runDrills prints the drills' table, and returns an error if a promise is broken.
func runDrills(ctx context.Context, out io.Writer, redisURL string, drills []drill.Drill) (err error) {
	rig, err := drill.Start(ctx, redisURL, slog.New(slog.DiscardHandler))
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, rig.Close()) }()

	var results []drill.Result
	var broken error
	for _, d := range drills {
		fmt.Fprintf(out, "%-12s %s\n", d.ID, d.Setup)
		result, err := rig.Run(ctx, d)
		if err != nil {
			return errors.Join(broken, err)
		}
		results, broken = append(results, result), errors.Join(broken, result.Err())
	}
	fmt.Fprintln(out)
	return errors.Join(drill.Print(out, results), broken)
}
