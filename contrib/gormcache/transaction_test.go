package gormcache_test

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"go.uber.org/goleak"
	"gorm.io/gorm"
	"gorm.io/gorm/logger"

	"example.com/layercache/contrib/gormcache"
	"example.com/layercache/internal/redistest"
	"example.com/layercache/layered"
	"example.com/layercache/redisstore"
)

func TestMain(m *testing.M) {
	redis.SetLogger(silent{})
	goleak.VerifyTestMain(m,
		goleak.IgnoreAnyFunction("gorm.io/gorm/internal/lru.NewLRU[...].func1"), // PrepareStmt's, which cannot be stopped
		goleak.IgnoreAnyFunction("github.com/redis/go-redis/v9/internal/pool.(*ConnPool).tryDial"))
}

type silent struct{}

func (silent) Printf(context.Context, string, ...any) {}

func newStore(tb testing.TB, client *redis.Client, lease time.Duration) *redisstore.Store {
	// A long lease also keeps the store's own checks of the log out of a test's round trips.
	store, err := redisstore.New(client, redisstore.Options{LeaseTTL: lease, MaxLag: lease, CallTimeout: 10 * time.Second, Logger: quiet})
	must(tb, err)
	tb.Cleanup(func() { _ = store.Close() })
	return store
}

// behindProxy returns an app on SQLite, and the network between it and Redis.
func behindProxy(tb testing.TB, lease time.Duration, options ...gormcache.Option) (*app, *redistest.Proxy) {
	proxy := redistest.StartProxy(tb, redistest.Start(tb).Addr())
	return newApp(tb, sqliteServer, setup{store: newStore(tb, proxy.Client(tb), lease), options: options}), proxy
}

func awaitKept(a *app, name string) {
	a.tb.Helper()
	redistest.Await(a.tb, name+" to be cached again", func() bool { return a.isKept(name) })
}

// A hookedPost runs a function in its AfterSave hook, which GORM calls before it commits.
type hookedPost struct {
	ID, AuthorID int64
	Title        string
	afterSave    func() error
}

func (hookedPost) TableName() string { return "posts" }

func (p hookedPost) AfterSave(*gorm.DB) error { return p.afterSave() }

// A reader comes between the AfterSave hook and the commit. With only a Delete in the hook, it puts the old row back.
func TestReaderBeforeCommit(t *testing.T) {
	a, _ := behindProxy(t, time.Minute)
	stale := func(db *gorm.DB) (n int) {
		for i := range 100 {
			must(t, db.Save(&hookedPost{ID: 1, AuthorID: 1, Title: fmt.Sprint(i), afterSave: func() error {
				defer a.cached("post1")
				return a.cache.Delete(t.Context(), "post1")
			}}).Error)
			if got, _ := a.cached("post1"); got != a.actual("post1") {
				n++
			}
		}
		return n
	}
	equal(t, "stale commits with the hook alone", stale(a.plain), 100)
	equal(t, "stale commits with the plugin", stale(a.db), 0)
}

// A dyingPool's transactions end the process as soon as they have committed.
type dyingPool struct{ *sql.DB }

type dyingTx struct{ *sql.Tx }

func (p dyingPool) BeginTx(ctx context.Context, opts *sql.TxOptions) (gorm.ConnPool, error) {
	tx, err := p.DB.BeginTx(ctx, opts)
	return &dyingTx{tx}, err
}

func (tx dyingTx) Commit() error {
	if err := tx.Tx.Commit(); err != nil {
		return err
	}
	os.Exit(3)
	return nil
}

func TestWriterDiesAfterCommit(t *testing.T) {
	t.Parallel()
	const lease = time.Second
	if args := strings.Split(os.Getenv("GORMCACHE_WRITER"), "\n"); len(args) == 2 {
		group, err := layered.NewGroup(layered.GroupOptions{Store: newStore(t, redis.NewClient(&redis.Options{Addr: args[0]}), lease)})
		must(t, err)
		db := open(t, dialector("sqlite", args[1]), gorm.Config{SkipDefaultTransaction: true})
		db.ConnPool = dyingPool{db.ConnPool.(*sql.DB)}
		db.Statement.ConnPool = db.ConnPool
		must(t, db.Use(gormcache.New(group)))
		t.Fatal(db.Create(&Post{AuthorID: 1}).Error)
	}

	a, proxy := behindProxy(t, lease)
	a.check("post4", "list")
	writer := exec.Command(os.Args[0], "-test.run=^TestWriterDiesAfterCommit$")
	writer.Env = append(os.Environ(), "GORMCACHE_WRITER="+proxy.Addr()+"\n"+a.dsn)
	if out, _ := writer.CombinedOutput(); writer.ProcessState.ExitCode() != 3 {
		t.Fatalf("the writer did not die in its commit:\n%s", out)
	}
	redistest.Await(t, "the new row to show", func() bool {
		got, _ := a.cached("post4")
		return got != "absent"
	})
	awaitKept(a, "list")
	a.check("post4", "list")
}

func TestRoundTrips(t *testing.T) {
	a, proxy := behindProxy(t, time.Hour)
	must(t, retitle(a.db)) // loads the scripts
	trips := func(what string, want int, do func() error) {
		t.Helper()
		before := proxy.RoundTrips()
		must(t, do())
		equal(t, what, proxy.RoundTrips()-before, want)
	}
	var tx *gorm.DB
	trips("begin", 0, func() error { tx = a.db.Begin(); return tx.Error })
	trips("query", 0, func() error { return tx.First(&Post{}).Error })
	trips("update", 1, func() error { return retitle(tx) })
	trips("the same again", 0, func() error { return retitle(tx) })
	trips("create", 1, func() error { return tx.Create(&Post{AuthorID: 1}).Error })
	trips("create 300", 1, func() error { return tx.Create(manyComments(300)).Error })
	trips("delete that cascades", 1, func() error { return tx.Unscoped().Delete(&Post{ID: 3}).Error })
	trips("commit", 1, func() error { return tx.Commit().Error })
	trips("update and its commit", 2, func() error { return retitle(a.db) })
	trips("exec and its commit", 2, func() error { return a.db.Exec("DELETE FROM comments").Error })
	trips("transaction that only reads", 0, func() error {
		return a.db.Transaction(func(tx *gorm.DB) error { return tx.First(&Post{}).Error })
	})
	must(t, layered.Update(t.Context(), func(ctx context.Context) error {
		tx = a.db.WithContext(ctx).Begin()
		trips("update within Update", 2, func() error { return retitle(tx) })
		trips("commit within Update", 1, func() error { return tx.Commit().Error })
		return nil
	}))
}

func manyComments(n int) []Comment {
	comments := make([]Comment, n)
	for i := range comments {
		comments[i].PostID = 1
	}
	return comments
}

func TestManyRowsStandForTheirTable(t *testing.T) {
	a := newApp(t, sqliteServer, setup{})
	create := func(n, batch int) func(*gorm.DB) error {
		return func(db *gorm.DB) error { return db.CreateInBatches(manyComments(n), batch).Error }
	}
	equal(t, "1,000 in a statement", a.drops(create(1000, 1000), "comment1", "comment4"), "comment4")
	equal(t, "1,001 in a statement", a.drops(create(1001, 1001), "comment1", "post1"), "comment1")
	equal(t, "10,100 in a transaction", a.drops(create(10_100, 100), "comment1", "post1"), "comment1")
}

// eachWay has the ways in which a write's marks are placed.
var eachWay = map[string]func(*gorm.DB) error{
	"update": retitle,
	"create": func(db *gorm.DB) error { return db.Create(&Post{AuthorID: 1}).Error },
	"create without a transaction": func(db *gorm.DB) error {
		return db.Session(&gorm.Session{SkipDefaultTransaction: true}).Create(&Post{AuthorID: 1}).Error
	},
	"exec": execs("UPDATE posts SET title = title || '!'"),
	"row": func(db *gorm.DB) error {
		return db.Raw("UPDATE posts SET title = title || '!' RETURNING id").Row().Scan(new(int))
	},
	"exec on a connection": func(db *gorm.DB) error { return db.Connection(execs("UPDATE posts SET title = title || '!'")) },
	"transaction on a connection": func(db *gorm.DB) error {
		return db.Connection(func(conn *gorm.DB) error { return conn.Transaction(execs("UPDATE posts SET title = title || '!'")) })
	},
	"transaction that ignores the error": func(db *gorm.DB) error {
		return db.Transaction(func(tx *gorm.DB) error {
			tx.Create(&Post{AuthorID: 1})
			return nil
		})
	},
}

func TestWriteRollsBackWithoutRedis(t *testing.T) {
	t.Parallel()
	a, proxy := behindProxy(t, 0)
	before := a.actual("list")
	proxy.Refuse()
	defer proxy.Heal()
	for name, write := range eachWay {
		if err := write(a.db); !errors.Is(err, layered.ErrUnavailable) {
			t.Errorf("%s: got %v, want ErrUnavailable", name, err)
		}
		equal(t, name, a.actual("list"), before)
	}
}

func TestCommitWithoutStore(t *testing.T) {
	t.Parallel()
	a, proxy := behindProxy(t, 0, gormcache.CommitWithoutStore())
	proxy.Refuse()
	defer proxy.Heal()
	for name, write := range eachWay {
		before, _ := a.cached("list")
		must(t, write(a.db))
		equal(t, name+" changed nothing", a.actual("list") == before, false)
		a.check("list")
	}
}

func TestCommitFailsOnceMarksLapse(t *testing.T) {
	t.Parallel()
	a, proxy := behindProxy(t, time.Second)
	before := a.actual("post1")
	tx := a.db.Begin()
	must(t, retitle(tx))
	proxy.Refuse()
	defer proxy.Heal()
	redistest.Await(t, "the rollback", func() bool { return tx.First(&Post{}).Error != nil })
	if err := tx.Commit().Error; !errors.Is(err, layered.ErrUnavailable) {
		t.Errorf("got %v, want ErrUnavailable", err)
	}
	equal(t, "the row", a.actual("post1"), before)
}

func TestMarksEndWithTheirTransaction(t *testing.T) {
	for name, end := range map[string]func(tx *gorm.DB, cancel func()) error{
		"commit":   func(tx *gorm.DB, _ func()) error { return tx.Commit().Error },
		"rollback": func(tx *gorm.DB, _ func()) error { return tx.Rollback().Error },
		"cancel":   func(tx *gorm.DB, cancel func()) error { cancel(); return tx.Error },
		"commit after cancel": func(tx *gorm.DB, cancel func()) error {
			cancel()
			return expect(errors.Is(tx.Commit().Error, context.Canceled))
		},
		"abandon": func(*gorm.DB, func()) error { return nil },
	} {
		t.Run(name, func(t *testing.T) {
			a, _ := behindProxy(t, time.Hour)
			ctx, cancel := context.WithCancel(t.Context())
			defer cancel()
			tx := a.db.WithContext(ctx).Begin()
			must(t, retitle(tx))
			equal(t, "the written row is kept", a.isKept("post1"), false)
			equal(t, "another row is kept", a.isKept("post2"), true)
			if name != "abandon" {
				defer runtime.KeepAlive(tx)
			}
			must(t, end(tx, cancel))
			redistest.Await(t, "the marks to be lifted", func() bool { runtime.GC(); return a.isKept("post1") })
			a.check("post1")
			must(t, retitle(a.db)) // SQLite's lock is free
		})
	}
}

func TestCancelAfterCommit(t *testing.T) { testCancelAfterCommit(t, sqliteServer) }

// testCancelAfterCommit ends a request while the marks of its committed write are being lifted.
func testCancelAfterCommit(t *testing.T, s server) {
	proxy := redistest.StartProxy(t, redistest.Start(t).Addr())
	a := newApp(t, s, setup{store: newStore(t, proxy.Client(t), time.Hour)})
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	tx := a.db.WithContext(ctx).Begin()
	must(t, retitle(tx))
	lift, outcome := proxy.Hold("evalsha"), make(chan error)
	go func() { outcome <- tx.Commit().Error }()
	<-lift.Caught()
	cancel()
	lift.Release()
	must(t, <-outcome)
	equal(t, "committed", strings.Contains(a.actual("post1"), "new"), true)
}

func TestWritesWithinUpdate(t *testing.T) {
	a, _ := behindProxy(t, 0)
	a.check("post1")
	tx := a.db.Begin()
	must(t, layered.Update(t.Context(), func(ctx context.Context) error {
		must(t, retitle(tx.WithContext(ctx)))
		got, err := a.cache.GetOrLoad(ctx, "post1", func(ctx context.Context, _ string) (string, error) {
			return render(queries["post1"](tx.WithContext(ctx)))
		})
		equal(t, "the transaction reads its own write", strings.Contains(got, "new"), true)
		return err
	}))
	equal(t, "kept once Update has ended, before the commit", a.isKept("post1"), false)
	must(t, tx.Commit().Error)
	a.check("post1")
}

func TestTransactionBegunInSQL(t *testing.T) {
	a := newApp(t, sqliteServer, setup{})
	must(t, a.db.Connection(func(conn *gorm.DB) error {
		must(t, conn.Exec("BEGIN").Error)
		must(t, conn.Exec("UPDATE posts SET title = 'new' WHERE id = 1").Error)
		a.check("post1")
		return conn.Exec("COMMIT").Error
	}))
	a.check("post1")
}

// An unreadableNote is inserted, but GORM then fails to read back its text.
type unreadableNote struct {
	ID    int64
	Text  int `gorm:"default:(-)"`
	Stars int
}

func TestCommitOfAnInsertThatSeemedToFail(t *testing.T) {
	a := newApp(t, sqliteServer, setup{})
	must(t, a.db.Exec("CREATE TABLE notes (id integer PRIMARY KEY, text text DEFAULT 'words', stars integer)").Error)
	a.once("note", first[Note](1))
	must(t, a.db.Transaction(func(tx *gorm.DB) error { return expect(tx.Table("notes").Create(&unreadableNote{}).Error != nil) }))
	got, _ := a.once("note", first[Note](1))
	equal(t, "the note", got, `{"ID":1,"Text":"words"}`)
}

func TestLoaderMayWriteElsewhere(t *testing.T) {
	a := newApp(t, sqliteServer, setup{})
	logged := func(db *gorm.DB) (any, error) {
		must(t, db.Create(&Comment{PostID: 1}).Error)
		return queries["author1"](db)
	}
	a.once("logged", logged)
	_, loaded := a.once("logged", logged)
	equal(t, "loaded again", loaded, false)
}

func TestRefusals(t *testing.T) {
	db := open(t, dialector("sqlite", sqliteServer.create(t)), gorm.Config{Logger: logger.Discard})
	if err := db.Use(gormcache.New(nil)); err == nil || !strings.Contains(err.Error(), "needs a group") {
		t.Errorf("without a group: %v", err)
	}

	a := newApp(t, sqliteServer, setup{})
	inner, err := a.plain.ConnPool.(*sql.DB).Begin()
	must(t, err)
	defer func() { must(t, inner.Rollback()) }()
	hidden := a.db.WithContext(t.Context())
	hidden.Statement.ConnPool = &dyingTx{inner}
	if err := retitle(hidden); err == nil || !strings.Contains(err.Error(), "cannot see when") {
		t.Errorf("in a transaction of another type: %v", err)
	}
}

func TestOneConnectionIsEnough(t *testing.T) {
	a := newApp(t, sqliteServer, setup{})
	pool, err := a.db.DB()
	must(t, err)
	pool.SetMaxOpenConns(1)
	for _, write := range eachWay {
		must(t, a.db.Exec("CREATE INDEX IF NOT EXISTS by_title ON posts (title)").Error) // has the catalog read again
		a.drops(write, "list")
		must(t, a.db.Exec("DROP INDEX by_title").Error)
		must(t, write(a.db))
	}
}

// testLoaderInTransaction has loaders read through transactions, whose snapshots may be old.
func testLoaderInTransaction(t *testing.T, a *app) {
	a.reset()
	repeatable := &sql.TxOptions{Isolation: sql.LevelRepeatableRead}
	if a.dialect == "sqlite" {
		repeatable = nil
	}
	tx := a.db.Begin(repeatable)
	defer tx.Rollback()
	must(t, tx.First(&Post{}).Error)
	must(t, retitle(a.db))
	through := func(name string) query {
		return func(db *gorm.DB) (any, error) { return queries[name](tx.WithContext(db.Statement.Context)) }
	}
	old, _ := a.once("post1", through("post1"))
	equal(t, "the snapshot is old", strings.Contains(old, "p1"), true)
	a.check("post1")
	must(t, tx.Rollback().Error)

	tx = a.db.Begin()
	must(t, tx.Delete(&Post{ID: 2}).Error)
	uncommitted, _ := a.once("post2", through("post2"))
	equal(t, "the transaction's own write", uncommitted, "absent")
	must(t, tx.Rollback().Error)
	a.check("post2")

	own := func(db *gorm.DB) (value any, err error) {
		err = db.Transaction(func(tx *gorm.DB) error { value, err = queries["list"](tx); return err }, repeatable)
		return value, err
	}
	a.once("own", own)
	_, loaded := a.once("own", own)
	equal(t, "a loader that begins its own transaction runs again", loaded, false)
}

// testSlowCommit holds up PostgreSQL's commit with a deferred trigger that waits for a lock.
func testSlowCommit(t *testing.T, s server) {
	seeded := newApp(t, s, setup{})
	seeded.behind("CREATE FUNCTION hold() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN PERFORM pg_advisory_xact_lock(1); RETURN NULL; END'",
		"CREATE CONSTRAINT TRIGGER hold AFTER UPDATE ON posts INITIALLY DEFERRED FOR EACH ROW EXECUTE FUNCTION hold()")
	a := joinApp(t, s.dialect, seeded.dsn, setup{options: []gormcache.Option{gormcache.Affects("posts")}})
	for _, callerLeaves := range []bool{true, false} {
		a.reset()
		lock := a.plain.Begin()
		must(t, lock.Exec("SELECT pg_advisory_xact_lock(1)").Error)
		ctx, cancel := context.WithCancel(t.Context())
		outcome := make(chan error)
		go func() {
			if callerLeaves {
				outcome <- retitle(a.db.WithContext(ctx))
			} else {
				outcome <- a.db.Connection(func(conn *gorm.DB) error { return conn.Transaction(retitle) })
			}
		}()
		awaitCount(a, "SELECT count(*) FROM pg_locks WHERE NOT granted")
		if cancel(); callerLeaves {
			equal(t, "the caller is let go", errors.Is(<-outcome, context.Canceled), true)
		}
		time.Sleep(100 * time.Millisecond) // for marks that were wrongly being lifted to go
		equal(t, "kept while the commit is under way", a.isKept("post1"), false)
		must(t, lock.Commit().Error)
		if !callerLeaves {
			must(t, <-outcome)
		}
		awaitKept(a, "post1")
		a.check("post1")
		equal(t, "committed", strings.Contains(a.actual("post1"), "new"), true)
	}
}

func awaitCount(a *app, query string) {
	a.tb.Helper()
	redistest.Await(a.tb, query, func() bool {
		var n int
		must(a.tb, a.plain.Raw(query).Scan(&n).Error)
		return n > 0
	})
}

// testCancelledWrite gives up on a statement that waits for a lock. MariaDB runs it all the same.
func testCancelledWrite(t *testing.T, s server) {
	a := newApp(t, s, setup{})
	write := execs("UPDATE posts SET title = 'new' WHERE id = 1")
	const running = "SELECT count(*) FROM information_schema.processlist WHERE info LIKE 'UPDATE posts%'"
	for _, onConnection := range []bool{false, true} {
		lock := a.plain.Begin()
		must(t, lock.Exec("SELECT * FROM posts FOR UPDATE").Error)
		ctx, cancel := context.WithCancel(t.Context())
		outcome := make(chan error)
		go func() {
			if onConnection {
				outcome <- a.db.WithContext(ctx).Connection(write)
			} else {
				outcome <- write(a.db.WithContext(ctx))
			}
		}()
		awaitCount(a, running)
		cancel()
		equal(t, "the caller is let go", errors.Is(<-outcome, context.Canceled), true)
		awaitKept(a, "post1")
		must(t, lock.Commit().Error)
		awaitCount(a, "SELECT ("+running+") = 0")
		a.behind("SELECT * FROM posts FOR UPDATE")
		equal(t, "committed", strings.Contains(a.actual("post1"), "new"), onConnection)
		redistest.Await(t, "the cache to follow", func() bool {
			got, _ := a.cached("post1")
			return got == a.actual("post1")
		})
	}
}
