// Package redisstore is the Redis tier of a [layered.Cache]. It holds entries,
// grants the lease that lets one instance in the fleet load a key, and keeps the
// log that carries invalidations to every instance.
//
// Make one [Store] per process, on the go-redis client that you already have,
// and give it to every cache. It works with a single server, Sentinel,
// Cluster and shards behind one address, on Redis 6.2 or later, Valkey and Kvrocks.
package redisstore

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"
	"unicode"

	"github.com/redis/go-redis/v9"

	"example.com/layercache/internal/clock"
	"example.com/layercache/internal/coherence"
	"example.com/layercache/internal/keycodec"
	"example.com/layercache/internal/tier"
	"example.com/layercache/internal/wait"
	"example.com/layercache/layered"
)

// Options configures a [Store]. The zero value is ready to use.
type Options struct {
	// Prefix begins every key that the store uses. It may not
	// contain braces or control characters. The default is "lc".
	Prefix string

	// CallTimeout is the longest that a read waits for Redis before it uses
	// the loader. The default is 250 ms. A write waits 2 s, or this if longer.
	CallTimeout time.Duration

	// LeaseTTL is how long a dead instance can keep others from loading a key.
	// A live one renews its leases, so loaders may take longer. The default is 3 s.
	LeaseTTL time.Duration

	// MaxLag is the longest that an instance serves a value after missing its
	// invalidation. The store checks the log four times as often. The default is 2 s.
	MaxLag time.Duration

	// OutageLag takes the place of MaxLag while Redis is unreachable: L1 and
	// StaleIfError go on for this long. More spares the database, and serves older
	// values. The default, and the least, is MaxLag.
	OutageLag time.Duration

	// Logger gets a line when Redis or the feed goes down or comes back, and
	// for every automatic clear. The default is [slog.Default].
	Logger *slog.Logger
}

const (
	writeTimeout = 2 * time.Second

	// minPeriod keeps renewals and proofs, which divide their period, from spinning.
	minPeriod = 10 * time.Millisecond

	// journalBytes bounds what an instance remembers of the log.
	journalBytes = 16 << 20

	// maxNameBytes bounds a cache's name, which is in each of its records.
	maxNameBytes = 4 << 10
)

func (o Options) withDefaults() (Options, error) {
	o.Prefix = cmp.Or(o.Prefix, "lc")
	o.CallTimeout = cmp.Or(o.CallTimeout, 250*time.Millisecond)
	o.LeaseTTL = cmp.Or(o.LeaseTTL, 3*time.Second)
	o.MaxLag = cmp.Or(o.MaxLag, 2*time.Second)
	o.OutageLag = cmp.Or(o.OutageLag, o.MaxLag)
	o.Logger = cmp.Or(o.Logger, slog.Default()).With("prefix", o.Prefix)
	switch {
	case strings.ContainsAny(o.Prefix, "{}") || strings.ContainsFunc(o.Prefix, unicode.IsControl):
		return o, fmt.Errorf("Options.Prefix %q has a brace or a control character", o.Prefix)
	case o.CallTimeout < 0:
		return o, fmt.Errorf("Options.CallTimeout is negative: %v", o.CallTimeout)
	case o.LeaseTTL < minPeriod:
		return o, fmt.Errorf("Options.LeaseTTL is %v, below the minimum of %v", o.LeaseTTL, minPeriod)
	case o.MaxLag < minPeriod:
		return o, fmt.Errorf("Options.MaxLag is %v, below the minimum of %v", o.MaxLag, minPeriod)
	case o.OutageLag < o.MaxLag:
		return o, fmt.Errorf("Options.OutageLag is %v, below MaxLag of %v", o.OutageLag, o.MaxLag)
	}
	return o, nil
}

var errClosed = errors.New("redisstore: the store is closed")

// A Store is a [layered.Store] in Redis. It is safe for concurrent use.
type Store struct {
	client   redis.UniversalClient
	opts     Options
	timing   tier.Timing
	leaseTTL any    // the last argument of every script
	id       uint32 // random; tells this instance's records from others'
	keys     logKeys
	view     *coherence.View

	log     *lane       // to the server that has the log
	sharded atomic.Bool // a command cannot have keys of several slots
	renamed atomic.Bool // a hook of the client renames keys
	shards  shards
	prover  *prover
	feed    feed
	janitor janitor
	upgrade upgrade

	ctx     context.Context // ends with Close
	stop    context.CancelFunc
	workers sync.WaitGroup
	closed  func() error

	mu     sync.Mutex // orders changes to caches
	caches atomic.Pointer[[]*cache]
}

var _ layered.Store = (*Store)(nil)

// New returns a store on client, which needs no special settings. It succeeds
// while Redis is down, and connects when it can.
func New(client redis.UniversalClient, opts Options) (*Store, error) {
	if v := reflect.ValueOf(client); !v.IsValid() || v.Kind() == reflect.Pointer && v.IsNil() {
		return nil, errors.New("redisstore: the client is nil")
	}
	if isRing(client) {
		return nil, errors.New("redisstore: the client is a Ring, which moves keys and the log when a shard fails; use a Client or a ClusterClient")
	}
	opts, err := opts.withDefaults()
	if err != nil {
		return nil, fmt.Errorf("redisstore: %w", err)
	}

	s := &Store{
		client: client, opts: opts, id: rand.Uint32(), keys: newLogKeys(opts.Prefix), view: coherence.NewView(journalBytes),
		leaseTTL: strconv.FormatInt(opts.LeaseTTL.Microseconds(), 10),
		timing:   tier.Timing{Call: opts.CallTimeout, Write: max(writeTimeout, opts.CallTimeout), Lease: opts.LeaseTTL, Lag: opts.MaxLag},
	}
	s.ctx, s.stop = context.WithCancel(context.Background())
	s.closed = sync.OnceValue(s.close)
	s.caches.Store(new([]*cache))
	s.log, s.prover = newLane(s), newProver(s)
	s.shards.store, s.feed.store, s.janitor.store, s.upgrade.store = s, s, s, s
	s.upgrade.marked = map[*cache]clock.Instant{}
	if router, ok := client.(router); ok {
		s.shards.router = router
		s.learnSharded()
	}
	s.workers.Go(s.prover.run)
	s.workers.Go(s.feed.run)
	s.workers.Go(s.janitor.run)
	return s, nil
}

// Open implements [layered.Store]. It is for [layered.New] to call.
func (s *Store) Open(cfg tier.Config) (tier.Tier, error) {
	if s.ctx.Err() != nil {
		return nil, errClosed
	}
	if len(cfg.Name) > maxNameBytes {
		return nil, fmt.Errorf("redisstore: a name of %d bytes is over the limit of %d", len(cfg.Name), maxNameBytes)
	}
	c := &cache{store: s, cfg: cfg, watch: cfg.Attach(s.view), prefix: s.entryPrefix(cfg.Name)}
	s.changeCaches(func(caches []*cache) []*cache { return append(caches, c) })

	// This spares the first read a proof and a lookup. Redis may well be down.
	deadline := clock.Now().Add(s.timing.Call)
	if s.prover.await(deadline, func() bool { return c.ready() || s.unreadable() != nil }) == nil {
		done := make(chan struct{})
		s.lookup(coherence.Cells{c.watch.Clear}, []coherence.Tag{c.watch.AnyKey}, deadline, func(error) { close(done) })
		<-done
	}
	return c, nil
}

func (s *Store) entryPrefix(cache string) string {
	return s.opts.Prefix + ":" + keycodec.Escape(cache) + ":"
}

func (s *Store) changeCaches(change func([]*cache) []*cache) {
	s.mu.Lock()
	defer s.mu.Unlock()
	caches := change(slices.Clone(s.openCaches()))
	s.caches.Store(&caches)
}

func (s *Store) removeCache(c *cache) {
	s.changeCaches(func(caches []*cache) []*cache {
		return slices.DeleteFunc(caches, func(other *cache) bool { return other == c })
	})
}

func (s *Store) openCaches() []*cache { return *s.caches.Load() }

// Close stops the store and leaves the client open. Close its caches first; any
// still open go on as if Redis were down. It reports the invalidations of those that
// it could not deliver, and returns within a few seconds even if Redis hangs.
func (s *Store) Close() error { return s.closed() }

func (s *Store) close() (failure error) {
	for _, c := range s.openCaches() {
		failure = errors.Join(failure, c.Close())
	}
	repairs := s.prover.leave()
	if err := s.janitor.lastAttempt(s.janitor.owed); err != nil { // this may be the only instance that knows what Redis has lost
		failure = errors.Join(failure, fmt.Errorf("redisstore: repairing the log: %w", err))
	} else if repairs {
		s.prover.leave()
	}
	wait.Until(s.timing.Call, func() bool { // for ops that nobody waits for, such as releases
		idle := true
		s.shards.each(func(l *lane) { idle = idle && !l.busy() })
		return idle
	})
	s.stop()
	s.shards.each(func(l *lane) { l.end(errClosed) })
	if s.feed.up() {
		s.workers.Go(s.feed.interrupt)
	}
	wait.AtMost(s.timing.Call, &s.workers) // one inside go-redis ends at the client's own timeout
	return failure
}

// unreadable returns why no entry should be read from Redis now, or nil.
func (s *Store) unreadable() error {
	if err := s.log.failure(); err != nil {
		return err
	}
	if s.prover.unvouched.Load() {
		return errUnvouched
	}
	return nil
}
