// Package pgfollow invalidates caches from PostgreSQL's write-ahead log, so that a service needs no
// invalidation code. It sees every writer: the service, psql, migrations, triggers and cascades.
//
// Loaders tag their results with package dbtag, and every replica calls [Start]. One of them holds
// the replication slot, and another takes over if it ends. An entry is stale for as long as the
// follower is behind, and never after. docs/pgfollow.md is the manual.
package pgfollow

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"regexp"
	"slices"
	"sync"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"

	"example.com/layercache/layered"
)

// Options configures a [Follower]. URL, Group and Tables are required.
type Options struct {
	// URL is the connection string of the primary server, not of a pooler in front of it.
	URL string

	// Group is invalidated, and with it every cache of its store. If it has no store,
	// each process follows through a temporary slot of its own.
	Group *layered.Group

	// Tables are the tables to follow, such as "users" or "billing.invoices". For a
	// partitioned table, name its root. Replicas may differ in them, as during a deploy.
	Tables []string

	// Columns declares, for names in Tables, the columns whose dbtag.Where lists are invalidated
	// value by value. The table's replica identity must include them. Lists by any other
	// column are invalidated by every change to the table.
	Columns map[string][]string

	// Name is the publication's name, and begins the slot's. Services on one database may share
	// it, whatever their stores. The default is "layercache".
	Name string

	// Logger gets changes of state, and each new cause of failure. The default is [slog.Default].
	Logger *slog.Logger
}

const (
	// roundEvery is how often each replica looks at the catalog and the slot.
	roundEvery = 500 * time.Millisecond

	// patience bounds a connection attempt, a query, and Start's wait for the slot.
	patience = 10 * time.Second

	// applicationName is what pg_stat_activity and pg_stat_replication show.
	applicationName = "layercache_pgfollow"
)

// nameSyntax leaves room in PostgreSQL's 63 bytes for the rest of the slot's name.
var nameSyntax = regexp.MustCompile(`^[a-z][a-z0-9_]{0,45}$`)

func (o Options) withDefaults() (Options, error) {
	o.Name = cmp.Or(o.Name, "layercache")
	switch {
	case o.URL == "":
		return o, errors.New("Options.URL is required")
	case o.Group == nil:
		return o, errors.New("Options.Group is required")
	case len(o.Tables) == 0:
		return o, errors.New("Options.Tables is required")
	case !nameSyntax.MatchString(o.Name):
		return o, fmt.Errorf("Options.Name %q must be a lower-case letter and up to 45 more, digits or underscores", o.Name)
	}
	o.Tables, o.Columns = slices.Clone(o.Tables), maps.Clone(o.Columns)
	for table, columns := range o.Columns {
		if !slices.Contains(o.Tables, table) {
			return o, fmt.Errorf("Options.Columns has %q, which is not in Options.Tables", table)
		}
		o.Columns[table] = slices.Clone(columns)
	}
	o.Logger = cmp.Or(o.Logger, slog.Default()).With("publication", o.Name)
	return o, nil
}

// A Follower follows one database. It is safe for concurrent use, and is a prometheus.Collector.
type Follower struct {
	meter meter

	opts     Options
	pool     *pgxpool.Pool
	database string
	system   string // the id that the server has from initdb, and shares with its standbys
	store    *store

	stop   context.CancelFunc
	done   chan struct{} // closed when run has returned
	closed func() error

	// Only the goroutine of run uses these.
	slot           string
	stream         *stream                 // nil unless this replica holds the slot
	shapes         shapeWatch              // of the stream
	strangerRounds int                     // in a row in which the slot's holder had left no note in the store
	idleSince      map[slotState]time.Time // of other stores' slots
	alterFailure   error                   // of the last change to the publication
	nextAlter      time.Time               // when that may be tried again
}

// Start checks the database, makes the publication and the slot if they are missing, and follows
// until [Follower.Close]. If the database is unreachable or not fit to be followed, it returns an
// error, with the SQL that mends it. Later failures are logged and retried.
//
// Start returns once a replica is following, so what was cached before a new slot has been
// invalidated. If Redis is down, or a long transaction holds up a new slot for 10 s, it returns
// sooner and the follower is behind until it can begin.
func Start(opts Options) (*Follower, error) {
	f, err := open(opts)
	if err != nil {
		return nil, fmt.Errorf("pgfollow: %w", err)
	}
	ctx, stop := context.WithCancel(context.Background())
	f.stop, f.closed = stop, sync.OnceValue(f.close)
	// It has no buffer, so that run can tell whether Start is still there to return an error.
	started, returned := make(chan error), make(chan struct{})
	defer close(returned)
	go f.run(ctx, started, returned)
	select {
	case err = <-started:
	case <-time.After(patience):
		f.opts.Logger.Warn("pgfollow: the slot is not ready; a new one waits for the transactions that were open")
	}
	if err != nil {
		return nil, errors.Join(fmt.Errorf("pgfollow: %w", err), f.Close())
	}
	return f, nil
}

func open(opts Options) (*Follower, error) {
	opts, err := opts.withDefaults()
	if err != nil {
		return nil, err
	}
	config, err := pgxpool.ParseConfig(opts.URL)
	if err != nil {
		return nil, fmt.Errorf("Options.URL: %w", err)
	}
	config.MaxConns, config.MinConns, config.MinIdleConns = 2, 0, 0 // one for rounds, and one for the stream's snapshots
	maps.Copy(config.ConnConfig.RuntimeParams, map[string]string{
		"application_name": applicationName,
		"client_encoding":  "UTF8",
		"jit":              "off", // it would take far longer than the catalog query itself
	})
	f := &Follower{opts: opts, done: make(chan struct{})}
	if f.pool, err = pgxpool.NewWithConfig(context.Background(), config); err != nil {
		return nil, err
	}
	if err = f.preflight(); err == nil {
		f.store, err = openStore(opts, f.system+"/"+f.database)
	}
	if err != nil {
		f.pool.Close()
		return nil, err
	}
	// This comes before the slot, so that a Start that is refused leaves none behind.
	if _, unfollowed, err := f.keepPublication(context.Background()); err != nil || unfollowed != nil {
		f.pool.Close()
		return nil, errors.Join(err, unfollowed, f.store.close())
	}
	f.meter.start(f.database, opts.Name)
	return f, nil
}

// Close stops following, and lets another replica take the slot. The slot and the publication
// stay in the database, so that the next follower misses nothing. Close the group afterwards.
func (f *Follower) Close() error { return f.closed() }

func (f *Follower) close() error {
	f.stop()
	<-f.done
	f.pool.Close()
	return f.store.close()
}
