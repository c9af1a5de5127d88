package gormcache_test

import (
	"database/sql"
	"fmt"
	"net"
	"os"
	"os/exec"
	"os/user"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/glebarez/sqlite"
	"gorm.io/driver/mysql"
	"gorm.io/driver/postgres"
	"gorm.io/gorm"

	"example.com/layercache/internal/pgtest"
	"example.com/layercache/internal/redistest"
)

// A server makes empty databases, and returns their connection strings.
type server struct {
	dialect string
	create  func(testing.TB) string
}

func dialector(dialect, dsn string) gorm.Dialector {
	switch dialect {
	case "postgres":
		return postgres.Open(dsn)
	case "mysql":
		return mysql.Open(dsn)
	}
	return sqlite.Open(dsn)
}

var databases atomic.Int64

func newDatabaseName() string { return fmt.Sprint("test", databases.Add(1)) }

var sqliteServer = server{"sqlite", func(tb testing.TB) string {
	return filepath.Join(tb.TempDir(), "test.db") +
		"?_pragma=busy_timeout(30000)&_pragma=journal_mode(WAL)&_pragma=synchronous(OFF)&_pragma=foreign_keys(1)"
}}

func startPostgres(tb testing.TB) server {
	pg := pgtest.Start(tb)
	return server{"postgres", func(tb testing.TB) string {
		name := newDatabaseName()
		run(tb, "pgx", pg.URL("postgres"), "CREATE DATABASE "+name)
		return pg.URL(name)
	}}
}

// startMariaDB starts a server on loopback. If none is installed it skips the test, or fails it when CI=true.
func startMariaDB(tb testing.TB) server {
	daemon, err := exec.LookPath("mariadbd")
	if err != nil {
		daemon, err = exec.LookPath("/usr/sbin/mariadbd")
	}
	if err != nil && os.Getenv("CI") == "true" {
		tb.Fatal(err)
	} else if err != nil {
		tb.Skip(err)
	}
	me, err := user.Current()
	must(tb, err)
	dir, err := os.MkdirTemp("", "mariadb") // the path of a socket must be short
	must(tb, err)
	tb.Cleanup(func() { _ = os.RemoveAll(dir) })
	settings := []string{
		"--no-defaults", "--user=" + me.Username, "--datadir=" + dir, "--innodb-log-file-size=8M", "--innodb-buffer-pool-size=32M",
		"--innodb-flush-method=nosync", "--innodb-flush-log-at-trx-commit=0", "--innodb-file-per-table=0", "--debug-no-sync",
	}
	if out, err := exec.Command("mariadb-install-db", append(settings, "--skip-test-db")...).CombinedOutput(); err != nil {
		tb.Fatalf("%v\n%s", err, out)
	}

	var log []byte
	for attempt := range 3 { // another process may take the port first
		probe, err := net.Listen("tcp", "127.0.0.1:0")
		must(tb, err)
		must(tb, probe.Close())
		addr, logFile := probe.Addr().(*net.TCPAddr), filepath.Join(dir, fmt.Sprint(attempt, ".log"))
		redistest.Spawn(tb, exec.Command(daemon, append(settings, "--bind-address=127.0.0.1", fmt.Sprint("--port=", addr.Port),
			"--socket="+filepath.Join(dir, "socket"), "--log-error="+logFile, "--skip-grant-tables", "--character-set-server=utf8mb4")...))
		says := func(text string) bool { return strings.Contains(string(log), text) }
		redistest.Await(tb, "MariaDB to start", func() bool {
			log, _ = os.ReadFile(logFile)
			return says("ready for connections") || says("Aborting")
		})
		if root := fmt.Sprintf("root@tcp(%s)/", addr); !says("Aborting") {
			return server{"mysql", func(tb testing.TB) string {
				name := newDatabaseName()
				run(tb, "mysql", root, "CREATE DATABASE "+name)
				return root + name + "?parseTime=true"
			}}
		}
	}
	tb.Fatalf("MariaDB did not start:\n%s", log)
	return server{}
}

func run(tb testing.TB, driver, dsn, statement string) {
	tb.Helper()
	db, err := sql.Open(driver, dsn)
	must(tb, err)
	defer db.Close()
	_, err = db.Exec(statement)
	must(tb, err)
}

func must(tb testing.TB, err error) {
	tb.Helper()
	if err != nil {
		tb.Fatal(err)
	}
}
