package faulttest

import (
	"context"
	"flag"
	"os"
	"testing"

	"github.com/redis/go-redis/v9"
)

type silence struct{}

func (silence) Printf(context.Context, string, ...any) {}

func TestMain(m *testing.M) {
	redis.SetLogger(silence{}) // go-redis reports every failed dial
	if addr := os.Getenv(childEnv); addr != "" {
		runChild(addr)
		return
	}
	// These tests mostly wait, so run more of them at once than there are
	// cores. A -parallel on the command line is parsed later and wins.
	if err := flag.Set("test.parallel", "56"); err != nil {
		panic(err)
	}
	m.Run()
}
