// Package pgtest starts PostgreSQL servers on loopback for tests, and breaks them.
//
// LAYERCACHE_POSTGRES_BIN names the directory of the server's programs; the default is where
// Debian puts them, or else that of initdb on the PATH. A server ends with its test. Methods
// that fail end the test, so call them from its goroutine. The package brings no SQL driver.
package pgtest

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"example.com/layercache/internal/redistest"
)

// defaults make a small, quick server that allows logical replication.
const defaults = `
listen_addresses = '127.0.0.1'
unix_socket_directories = ''
dynamic_shared_memory_type = mmap
shared_buffers = 32MB
fsync = off
wal_level = logical
max_slot_wal_keep_size = 1GB
max_replication_slots = 32
max_wal_senders = 32
`

// A Server is one PostgreSQL server. It trusts every connection, and its superuser is postgres.
type Server struct {
	tb   testing.TB
	bin  string
	dir  string
	port int

	process *os.Process // nil while the server is down
}

// Start starts a server with settings, which are lines of postgresql.conf. If none is
// installed it skips the test, or fails it when CI=true.
func Start(tb testing.TB, settings ...string) *Server {
	tb.Helper()
	s := &Server{tb: tb, bin: programs(tb), port: redistest.ReservePort(tb)}
	var err error
	s.dir, err = os.MkdirTemp("", "pgtest") // tb.TempDir is closed to the server's user
	s.must(err)
	tb.Cleanup(func() { _ = os.RemoveAll(s.dir) })
	s.must(handOver(s.dir))
	s.output(s.owned("initdb", "--no-sync", "--auth=trust", "--username=postgres", "--encoding=UTF8", "--locale=C", s.dir))
	config := fmt.Sprintf("%sport = %d\n%s\n", defaults, s.port, strings.Join(settings, "\n"))
	s.must(os.WriteFile(s.file("postgresql.conf"), []byte(config), 0o600))
	s.Restart()
	return s
}

func programs(tb testing.TB) (dir string) {
	tb.Helper()
	if dir := os.Getenv("LAYERCACHE_POSTGRES_BIN"); dir != "" {
		return dir
	}
	if found, _ := filepath.Glob("/usr/lib/postgresql/*/bin/initdb"); len(found) > 0 {
		return filepath.Dir(found[len(found)-1])
	}
	path, err := exec.LookPath("initdb")
	if err != nil {
		const reason = "pgtest: needs PostgreSQL's initdb on the PATH, or LAYERCACHE_POSTGRES_BIN"
		if os.Getenv("CI") == "true" {
			tb.Fatal(reason)
		}
		tb.Skip(reason)
	}
	return filepath.Dir(path)
}

// Addr returns the server's host and port, which a restart does not change.
func (s *Server) Addr() string { return "127.0.0.1:" + strconv.Itoa(s.port) }

// URL returns the superuser's connection string for a database. The database "postgres" exists from the start.
func (s *Server) URL(database string) string {
	return "postgres://postgres@" + s.Addr() + "/" + database + "?sslmode=disable"
}

// SQL runs each statement through psql, and returns the rows that they print.
func (s *Server) SQL(database string, statements ...string) string {
	s.tb.Helper()
	args := []string{"--no-psqlrc", "--quiet", "--tuples-only", "--no-align", "--set=ON_ERROR_STOP=1", "--dbname=" + s.URL(database)}
	for _, statement := range statements {
		args = append(args, "--command="+statement)
	}
	return s.output(s.Command("psql", args...))
}

// Command returns a command that runs one of PostgreSQL's programs, such as pgbench.
func (s *Server) Command(program string, args ...string) *exec.Cmd {
	return exec.Command(filepath.Join(s.bin, program), args...)
}

// Crash ends the server without a checkpoint, if it runs, so that its next start is a recovery.
func (s *Server) Crash() { s.tb.Helper(); s.stop("immediate") }

// Stop shuts the server down in good order, if it runs.
func (s *Server) Stop() { s.tb.Helper(); s.stop("fast") }

func (s *Server) stop(mode string) {
	s.tb.Helper()
	if s.process == nil {
		return
	}
	s.output(s.owned("pg_ctl", "stop", "--no-wait", "--mode="+mode, "--pgdata="+s.dir))
	redistest.Await(s.tb, "PostgreSQL to stop", s.exited)
	s.process = nil
}

// Restart crashes the server if it runs, starts it again, and waits until it takes connections.
func (s *Server) Restart() {
	s.tb.Helper()
	s.Crash()
	log, err := os.Create(s.file("server.log"))
	s.must(err)
	defer log.Close()
	cmd := s.owned("postgres", "-D", s.dir)
	cmd.Stderr = log
	redistest.Spawn(s.tb, cmd)
	s.process = cmd.Process
	s.tb.Cleanup(s.Crash) // before Spawn's SIGKILL, which would leave shared memory behind
	redistest.Await(s.tb, "PostgreSQL to start", func() bool {
		status, _ := os.ReadFile(s.file("postmaster.pid"))
		return strings.Contains(string(status), "\nready") || s.exited()
	})
	if s.exited() {
		s.process = nil
		text, _ := os.ReadFile(log.Name())
		s.tb.Fatalf("pgtest: the server did not start:\n%s", text)
	}
}

// owned is Command for a program that must run as the owner of the server's files.
func (s *Server) owned(program string, args ...string) *exec.Cmd {
	cmd := s.Command(program, args...)
	cmd.Dir, cmd.SysProcAttr = s.dir, asOwner()
	return cmd
}

func (s *Server) output(cmd *exec.Cmd) string {
	s.tb.Helper()
	var complaints strings.Builder
	cmd.Stderr = &complaints
	out, err := cmd.Output()
	if err != nil {
		s.tb.Fatalf("pgtest: %v: %v\n%s", cmd, err, &complaints)
	}
	return strings.TrimSpace(string(out))
}

func (s *Server) file(name string) string { return filepath.Join(s.dir, name) }

func (s *Server) must(err error) {
	s.tb.Helper()
	if err != nil {
		s.tb.Fatalf("pgtest: %v", err)
	}
}
