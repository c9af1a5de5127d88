package faulttest

import (
	"context"
	"flag"
	"os"
	"runtime/debug"
	"slices"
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
	parallel := "56"
	if info, ok := debug.ReadBuildInfo(); ok && slices.Contains(info.Settings, debug.BuildSetting{Key: "-race", Value: "true"}) {
		parallel = "16" // or the process stalls for long enough to take Redis for down
	}
	if err := flag.Set("test.parallel", parallel); err != nil {
		panic(err)
	}
	m.Run()
}
