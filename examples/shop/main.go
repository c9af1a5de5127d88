// Shop is a small monolith on layercache and a real SQL database. It runs a drill
// for each way in which a cache can fail its database, beside plain cache-aside,
// and exits with status 1 if layercache breaks a promise.
//
//	go run ./examples/shop                                # on an embedded Redis
//	go run ./examples/shop -redis redis://localhost:6379  # on yours, under a prefix of its own
//	go run ./examples/shop -serve                         # a live page, the JSON API, /metrics and /admin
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
	"net"
	"os"
	"os/signal"
	"syscall"

	"github.com/redis/go-redis/v9/logging"

	"example.com/layercache/examples/shop/drill"
	"example.com/layercache/examples/shop/live"
)

func main() {
	redisURL := flag.String("redis", "", "use the Redis at this `URL`, such as redis://localhost:6379, not an embedded one")
	serve := flag.Bool("serve", false, "keep the shop running on loopback, with a live page, until Ctrl-C")
	port := flag.Int("port", 8080, "the `port` for -serve; 0 picks a free one")
	flag.Parse()
	if flag.NArg() > 0 {
		fmt.Fprintf(os.Stderr, "shop: unexpected argument %q\n", flag.Arg(0))
		flag.Usage()
		os.Exit(2)
	}
	logging.Disable() // go-redis would report every dial of the outage drill

	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	context.AfterFunc(ctx, stop) // a second Ctrl-C kills
	var err error
	if *serve {
		err = runServer(ctx, os.Stdout, *redisURL, *port)
	} else {
		err = runDrills(ctx, os.Stdout, *redisURL)
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, "shop:", err)
		os.Exit(1)
	}
}

// runDrills prints the drills' table, and returns an error if a promise is broken.
func runDrills(ctx context.Context, out io.Writer, redisURL string) (err error) {
	rig, err := drill.Start(ctx, redisURL, slog.New(slog.DiscardHandler))
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, rig.Close()) }()

	var results []drill.Result
	var broken error
	for _, d := range drill.All {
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

// runServer serves until ctx ends.
func runServer(ctx context.Context, out io.Writer, redisURL string, port int) (err error) {
	listener, err := net.Listen("tcp", fmt.Sprintf("127.0.0.1:%d", port))
	if err != nil {
		return fmt.Errorf("%w (-port picks another)", err)
	}
	defer listener.Close()
	rig, err := drill.Start(ctx, redisURL, slog.Default())
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, rig.Close()) }()

	fmt.Fprintf(out, "The shop is at http://%s until Ctrl-C.\n", listener.Addr())
	return live.Serve(ctx, listener, rig)
}
