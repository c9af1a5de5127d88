// Package redistest starts Redis servers on loopback for tests, and breaks them.
//
// LAYERCACHE_REDIS_SERVER names the server binary; the default is redis-server
// on the PATH. Whatever a function starts ends with its test. Methods that fail
// end the test, so call them from its goroutine, except those of [Proxy].
package redistest

import (
	"context"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/alicebob/miniredis/v2"
	"github.com/redis/go-redis/v9"
)

// patience bounds every wait for a server, on however busy a machine.
const patience = 30 * time.Second

// A Server is one Redis server. Only Addr and Client work on a server that may
// be miniredis; for the rest, use [StartReal].
type Server struct {
	*Process

	tb   testing.TB
	port int
	dir  string
	args []string
}

// Start starts a real server with the given command-line arguments. If none is
// installed it starts miniredis, which ignores them.
func Start(tb testing.TB, args ...string) *Server {
	tb.Helper()
	if _, installed := binary(tb); installed {
		return StartReal(tb, args...)
	}
	return startMini(tb)
}

// StartReal starts a real server with the given command-line arguments. If none
// is installed it skips the test, or fails it when CI=true.
func StartReal(tb testing.TB, args ...string) *Server {
	tb.Helper()
	return start(tb, "save \"\"\nrepl-diskless-sync-delay 0\n", args...)
}

func binary(tb testing.TB) (path string, installed bool) {
	tb.Helper()
	if name := os.Getenv("LAYERCACHE_REDIS_SERVER"); name != "" {
		path, err := exec.LookPath(name)
		must(tb, err)
		return path, true
	}
	path, err := exec.LookPath("redis-server")
	return path, err == nil
}

func start(tb testing.TB, config string, args ...string) *Server {
	tb.Helper()
	path, installed := binary(tb)
	if !installed {
		const reason = "redistest: needs redis-server on the PATH, or LAYERCACHE_REDIS_SERVER"
		if os.Getenv("CI") == "true" {
			tb.Fatal(reason)
		}
		tb.Skip(reason)
	}
	s := &Server{tb: tb, port: ReservePort(tb), dir: tb.TempDir()}
	config = fmt.Sprintf("bind 127.0.0.1\nport %d\nlogfile server.log\n%s", s.port, config)
	must(tb, os.WriteFile(s.file("server.conf"), []byte(config), 0o600))
	s.args = append([]string{path, s.file("server.conf")}, args...)
	tb.Cleanup(func() {
		if s.Process != nil {
			s.Kill()
		}
	})
	s.Restart()
	return s
}

func startMini(tb testing.TB) *Server {
	tb.Helper()
	mini := miniredis.RunT(tb)
	done := make(chan struct{})
	go func() {
		defer close(done)
		// Keys expire in miniredis only when it is told that time has passed.
		ticker := time.NewTicker(5 * time.Millisecond)
		defer ticker.Stop()
		for last := time.Now(); tb.Context().Err() == nil; <-ticker.C {
			now := time.Now()
			mini.FastForward(now.Sub(last))
			last = now
		}
	}()
	tb.Cleanup(func() { <-done })
	return &Server{tb: tb, port: mini.Server().Addr().Port}
}

// Addr returns the server's host and port, which a restart does not change.
func (s *Server) Addr() string { return loopback(s.port) }

// Client returns a new default client, closed when tb ends.
func (s *Server) Client(tb testing.TB) *redis.Client {
	return closing(tb, redis.NewClient(&redis.Options{Addr: s.Addr()}))
}

// Restart kills the server if it runs, and starts it again with the data of the
// last [Server.Snapshot], or with none.
func (s *Server) Restart() {
	s.tb.Helper()
	if s.Process != nil {
		s.Kill()
	}
	for range 3 { // see canListen
		_ = os.Remove(s.file("server.log"))
		cmd := exec.Command(s.args[0], s.args[1:]...)
		cmd.Dir = s.dir
		s.Process = spawn(s.tb, cmd)
		Await(s.tb, "the server to start", func() bool { return s.exited() || s.ready() })
		if !s.exited() {
			return
		}
	}
	s.tb.Fatalf("redistest: %q did not start:\n%s", s.args, s.log())
}

func (s *Server) ready() bool {
	log := s.log()
	if !strings.Contains(log, "Ready to accept") && !strings.Contains(log, "+monitor") {
		return false
	}
	conn, err := net.Dial("tcp", s.Addr())
	return err == nil && conn.Close() == nil
}

// Snapshot saves the server's data for later restarts.
func (s *Server) Snapshot() {
	s.tb.Helper()
	s.Do("SAVE")
}

// Do runs one command as the default user and returns its reply.
func (s *Server) Do(args ...any) any {
	s.tb.Helper()
	rdb := redis.NewClient(&redis.Options{Addr: s.Addr(), Protocol: 2, ReadTimeout: patience})
	defer rdb.Close()
	reply, err := rdb.Do(context.Background(), args...).Result()
	if err != nil {
		s.tb.Fatalf("redistest: %v: %v", args, err)
	}
	return reply
}

// Info returns one field of the server's INFO, or "" if it has none.
func (s *Server) Info(field string) string {
	s.tb.Helper()
	return infoField(s.Do("INFO"), field)
}

func infoField(info any, field string) string {
	_, rest, _ := strings.Cut("\n"+fmt.Sprint(info), "\n"+field+":")
	value, _, _ := strings.Cut(rest, "\r")
	return value
}

func (s *Server) file(name string) string { return filepath.Join(s.dir, name) }

func (s *Server) log() string {
	text, _ := os.ReadFile(s.file("server.log")) // absent until the server writes it
	return string(text)
}

// Await polls until done reports true, and fails the test after 30 seconds.
func Await(tb testing.TB, what string, done func() bool) {
	tb.Helper()
	deadline := time.Now().Add(patience)
	for pause := time.Millisecond; !done(); pause = min(2*pause, 25*time.Millisecond) {
		if time.Now().After(deadline) {
			tb.Fatalf("waited %v for %s", patience, what)
		}
		time.Sleep(pause)
	}
}

func closing[C redis.UniversalClient](tb testing.TB, client C) C {
	tb.Cleanup(func() { _ = client.Close() })
	return client
}

func must(tb testing.TB, err error) {
	tb.Helper()
	if err != nil {
		tb.Fatalf("redistest: %v", err)
	}
}
