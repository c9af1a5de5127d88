package pgfollow_test

import (
	"context"
	"flag"
	"log"
	"log/slog"
	"os"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/redis/go-redis/v9"
	"go.uber.org/goleak"

	"example.com/layercache/contrib/pgfollow"
	"example.com/layercache/internal/pgtest"
	"example.com/layercache/internal/redistest"
	"example.com/layercache/layered"
	"example.com/layercache/redisstore"
)

// childEnv makes the test binary a follower; its value is a URL and the address of Redis.
const childEnv = "PGFOLLOW_TEST_CHILD"

var storeOptions = redisstore.Options{CallTimeout: 5 * time.Second, MaxLag: time.Second}

func TestMain(m *testing.M) {
	if url, redisAddr, ok := strings.Cut(os.Getenv(childEnv), " "); ok {
		log.Fatal(followInChild(url, redisAddr))
	}
	// The tests mostly wait for the follower's rounds, so more of them can run at once than there are cores.
	_ = flag.Set("test.parallel", "4")
	goleak.VerifyTestMain(m, goleak.IgnoreAnyFunction("github.com/redis/go-redis/v9/internal/pool.(*ConnPool).tryDial"))
}

func must(tb testing.TB, err error) {
	tb.Helper()
	if err != nil {
		tb.Fatal(err)
	}
}

// A rig is a PostgreSQL and a Redis server.
type rig struct {
	tb    testing.TB
	pg    *pgtest.Server
	redis *redistest.Server
	db    *pgxpool.Pool

	doubleDelete time.Duration // of the replicas' caches
}

const usersSchema = `CREATE TABLE users (id bigint PRIMARY KEY, name text); INSERT INTO users VALUES (1, 'ann'), (2, 'bob');`

func newRig(tb testing.TB, schema string, settings ...string) *rig {
	if t, ok := tb.(*testing.T); ok {
		t.Parallel()
	}
	r := &rig{tb: tb, pg: pgtest.Start(tb, settings...), redis: redistest.StartReal(tb)}
	var err error
	r.db, err = pgxpool.New(tb.Context(), r.url()+"&default_query_exec_mode=exec&pool_max_conns=8")
	must(tb, err)
	tb.Cleanup(r.db.Close)
	r.exec(schema)
	return r
}

func (r *rig) url() string { return r.pg.URL("postgres") }

func (r *rig) exec(statements ...string) {
	r.tb.Helper()
	for _, sql := range statements {
		_, err := r.db.Exec(r.tb.Context(), sql)
		must(r.tb, err)
	}
}

// ask returns the one value that sql selects, as text.
func (r *rig) ask(sql string) string {
	r.tb.Helper()
	var answer string
	must(r.tb, r.db.QueryRow(r.tb.Context(), "SELECT coalesce(("+sql+")::text, '')").Scan(&answer))
	return answer
}

func (r *rig) await(condition string) {
	r.tb.Helper()
	redistest.Await(r.tb, condition, func() bool { return r.ask(condition) == "true" })
}

// begin returns an open transaction that has run sql.
func (r *rig) begin(sql string) pgx.Tx {
	r.tb.Helper()
	tx, err := r.db.Begin(r.tb.Context())
	must(r.tb, err)
	r.tb.Cleanup(func() { _ = tx.Rollback(context.Background()) })
	_, err = tx.Exec(r.tb.Context(), sql)
	must(r.tb, err)
	return tx
}

// A replica is one instance of a service. Its cache holds, for each tag, how often that was loaded.
type replica struct {
	*rig
	*pgfollow.Follower
	group *layered.Group
	store layered.Store
	log   *slog.Logger
	cache *layered.Cache[string, int]

	mu    sync.Mutex
	loads int
	seen  map[string]int
}

func (r *rig) replica() *replica { return r.replicaOn(r.redis.Client(r.tb), "") }

// replicaOn returns a replica with a store on client, or with none if that is nil.
func (r *rig) replicaOn(client *redis.Client, prefix string) *replica {
	rep := &replica{rig: r, seen: map[string]int{}, log: slog.New(slog.NewTextHandler(r.tb.Output(), nil))}
	if _, timed := r.tb.(*testing.B); timed {
		rep.log = slog.New(slog.DiscardHandler)
	}
	if client != nil {
		opts := storeOptions
		opts.Prefix, opts.Logger = prefix, rep.log
		store, err := redisstore.New(client, opts)
		must(r.tb, err)
		r.tb.Cleanup(func() { _ = store.Close() })
		rep.store = store
	}
	var err error
	rep.group, err = layered.NewGroup(layered.GroupOptions{Store: rep.store, LocalBytes: 16 << 20, Logger: rep.log})
	must(r.tb, err)
	r.tb.Cleanup(func() { _ = rep.group.Close() })
	rep.cache, err = layered.New(layered.Options[string, int]{
		Name: "tags", Group: rep.group, TTL: time.Hour, DoubleDelete: r.doubleDelete,
		Load: func(ctx context.Context, tag string) (int, error) {
			layered.AddTags(ctx, tag)
			rep.mu.Lock()
			defer rep.mu.Unlock()
			rep.loads++
			return rep.loads, nil
		},
	})
	must(r.tb, err)
	return rep
}

func (r *replica) tryStart(opts pgfollow.Options) (err error) {
	if opts.URL == "" {
		opts.URL = r.url()
	}
	opts.Group, opts.Logger = r.group, r.log
	f, err := pgfollow.Start(opts)
	if err == nil {
		r.Follower = f
		r.tb.Cleanup(func() { _ = f.Close() })
	}
	return err
}

func (r *replica) follow(tables ...string) *replica {
	r.tb.Helper()
	must(r.tb, r.tryStart(pgfollow.Options{Tables: tables}))
	return r
}

// catchUp waits until the follower says that all earlier commits are invalidated, and this replica has heard.
func (r *replica) catchUp() {
	r.tb.Helper()
	now := time.Now()
	redistest.Await(r.tb, "the follower to catch up", func() bool { return time.Since(now) > r.Stats().Lag })
	r.hear()
}

// hear applies the store's log, as a write does before it returns.
func (r *replica) hear() {
	r.tb.Helper()
	redistest.Await(r.tb, "Redis", func() bool { return r.group.InvalidateTags(r.tb.Context(), "unused") == nil })
}

// reloaded reads the entry with this tag, and reports whether it differs from when it was last read.
func (r *replica) reloaded(tag string) bool {
	r.tb.Helper()
	load, err := r.cache.Get(r.tb.Context(), tag)
	must(r.tb, err)
	last := r.seen[tag]
	r.seen[tag] = load
	return load != last
}

func (r *replica) warm(tags ...string) {
	r.tb.Helper()
	for _, tag := range tags {
		redistest.Await(r.tb, tag+" to be cached", func() bool { return !r.reloaded(tag) })
	}
}

func (r *replica) awaitGone(tags ...string) {
	r.tb.Helper()
	for _, tag := range tags {
		redistest.Await(r.tb, tag+" to be invalidated", func() bool { return r.reloaded(tag) })
	}
}

func (r *replica) wantGone(tags ...string) {
	r.tb.Helper()
	for _, tag := range tags {
		if !r.reloaded(tag) {
			r.tb.Errorf("%s is still cached", tag)
		}
	}
}

func (r *replica) wantKept(tags ...string) {
	r.tb.Helper()
	for _, tag := range tags {
		if r.reloaded(tag) {
			r.tb.Errorf("%s was invalidated", tag)
		}
	}
}
