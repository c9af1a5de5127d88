package faulttest

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"log"
	"os"
	"os/exec"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"example.com/layercache/internal/redistest"
	"example.com/layercache/layered"
	"example.com/layercache/redisstore"
)

// childEnv holds a server's address when this binary runs as a child.
const childEnv = "LAYERCACHE_FAULTTEST_CHILD"

// runChild is an instance that the parent steers line by line. It reads or
// updates the key "k"; its loader and its transaction ask the parent.
func runChild(addr string) {
	input := bufio.NewScanner(os.Stdin)
	ask := func(question string) string {
		fmt.Println(question)
		if !input.Scan() {
			os.Exit(0)
		}
		return input.Text()
	}
	store, err := redisstore.New(redis.NewClient(&redis.Options{Addr: addr}), redisstore.Options{CallTimeout: callTimeout})
	if err != nil {
		log.Fatal(err)
	}
	var cache *layered.Cache[string, string]
	awaitProof := func() {
		for s := cache.Stats().Store; !s.Up || !s.FeedUp || s.Behind > maxLag/2; s = cache.Stats().Store {
			time.Sleep(time.Millisecond)
		}
	}
	cache, err = layered.New(layered.Options[string, string]{
		Name: cacheName, Store: store, TTL: time.Hour,
		Load: func(context.Context, string) (string, error) {
			// A pause can fail the proof that was under way, and the fill would then not reach the fence.
			defer awaitProof()
			return ask("loading"), nil
		},
	})
	if err != nil {
		log.Fatal(err)
	}
	awaitProof()
	for answer := "ready"; err == nil; {
		switch ask(answer) {
		case "get":
			answer, err = cache.Get(context.Background(), "k")
			for cache.Stats().Local.KeyLocks > 0 { // until the fill is answered
				time.Sleep(time.Millisecond)
			}
		case "update":
			err = layered.Update(context.Background(), func(ctx context.Context) error {
				err := cache.Delete(ctx, "k")
				if err == nil {
					ask("marked")
				}
				return err
			})
		}
	}
	log.Fatal(err)
}

type child struct {
	*redistest.Process
	t      *testing.T
	input  io.Writer
	output chan string
}

func startChild(t *testing.T, server *redistest.Server) *child {
	t.Helper()
	self, err := os.Executable()
	must(t, err)
	cmd := exec.Command(self)
	cmd.Env = append(os.Environ(), childEnv+"="+server.Addr())
	cmd.Stderr = t.Output()
	input, err := cmd.StdinPipe()
	must(t, err)
	output, err := cmd.StdoutPipe()
	must(t, err)
	c := &child{Process: redistest.Spawn(t, cmd), t: t, input: input, output: make(chan string, 8)}
	go func() {
		defer close(c.output)
		for lines := bufio.NewScanner(output); lines.Scan(); {
			c.output <- lines.Text()
		}
	}()
	c.expect("ready")
	return c
}

func (c *child) say(line string) *child {
	c.t.Helper()
	_, err := fmt.Fprintln(c.input, line)
	must(c.t, err)
	return c
}

func (c *child) expect(line string) {
	c.t.Helper()
	wantEqual(c.t, "the child's line", receive(c.t, "the child", c.output), line)
}

// expectOrLoading is for a child that has been paused, and may think Redis down.
func (c *child) expectOrLoading(value string) {
	c.t.Helper()
	if line := receive(c.t, "the child", c.output); line != "loading" {
		wantEqual(c.t, "the child's value", line, value)
	}
}

func TestLeaseHolderKilled(t *testing.T) {
	t.Parallel()
	p := startPair(t)
	holder := startChild(t, p.server)
	holder.say("get").expect("loading")
	loads := p.db.loadCount()
	near, far := p.near.getLater("k"), p.far.getLater("k")

	holder.Kill()
	within(t, leaseTTL+callTimeout, "taking over the lease", func() {
		wantEqual(t, "one waiter's value", near(), "k=v0")
		wantEqual(t, "the other's", far(), "k=v0")
	})
	wantEqual(t, "loads", p.db.loadCount()-loads, 1)
}

func TestLeaseHolderStoppedPastItsLease(t *testing.T) {
	t.Parallel()
	p := startPair(t)
	holder := startChild(t, p.server)
	holder.say("get").expect("loading")

	holder.Pause()
	within(t, leaseTTL+callTimeout, "taking over the lease", func() { p.near.wantCurrent("k") })
	holder.Resume()
	holder.say("late").expect("late") // its own caller gets its value

	p.newcomer().wantCached("k")
	holder.say("get").expectOrLoading("k=v0")
}

func TestStoppedProcessWakesWithoutStaleValues(t *testing.T) {
	t.Parallel()
	p := startPair(t)
	p.near.warm("k")
	reader := startChild(t, p.server)
	reader.say("get").expect("k=v0")

	reader.Pause()
	p.server.Do("CLIENT", "KILL", "TYPE", "normal") // or the invalidation would wait in its socket
	p.near.rewrite("k")
	p.near.wantCurrentAfterLag("k")
	reader.say("get") // the first thing it does on waking
	reader.Resume()
	reader.expectOrLoading("k=v1")
}

func TestWriterKilledAfterItsCommit(t *testing.T) {
	t.Parallel()
	p := startPair(t)
	p.near.warm("k")
	writer := startChild(t, p.server)
	writer.say("update").expect("marked")
	p.newcomer().wantCurrent("k") // reads the old row, and must not keep it

	p.db.change("k")
	writer.Kill()
	p.newcomer().wantCurrent("k")
	p.near.wantCurrentAfterLag("k")
	observer := p.newcomer()
	redistest.Await(t, "the mark to lapse", func() bool {
		p.far.wantCurrent("k")
		_, stored, _ := observer.GetIfPresent(t.Context(), "k")
		return stored
	})
}
