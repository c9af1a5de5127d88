// Package redisstore is the Redis tier of a [layered.Cache]. It holds entries,
// grants the lease that lets one instance in the fleet load a key, and carries
// invalidations to every instance.
//
// Make one [Store] per process, on the go-redis client that you already have,
// and give it to every cache. It works with a single server, Sentinel and
// Cluster, on Redis 6.2 or later and on Valkey.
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

	"example.com/layercache/internal/tier"
	"example.com/layercache/internal/wait"
	"example.com/layercache/layered"
)

// Options configures a [Store]. The zero value is ready to use.
type Options struct {
	// Prefix begins every key and channel that the store uses. It may not
	// contain braces or control characters. The default is "lc".
	Prefix string

	// CallTimeout is the longest that a read waits for Redis before it uses
	// the loader. The default is 250 ms. A write waits 2 s, or this if longer.
	CallTimeout time.Duration

	// LeaseTTL is how long a dead instance can keep others from loading a key.
	// A live one renews its leases, so loaders may take longer. The default is 3 s.
	LeaseTTL time.Duration

	// MaxLag is the longest that an instance serves a value after missing its
	// invalidation. The store probes Redis four times as often. The default is 2 s.
	MaxLag time.Duration

	// Logger gets a line when Redis or the feed goes down or comes back. The
	// default is [slog.Default].
	Logger *slog.Logger
}

const (
	writeTimeout = 2 * time.Second

	// minPeriod keeps renewals and probes, which divide their period, from spinning.
	minPeriod = 10 * time.Millisecond
)

func (o Options) withDefaults() (Options, error) {
	o.Prefix = cmp.Or(o.Prefix, "lc")
	o.CallTimeout = cmp.Or(o.CallTimeout, 250*time.Millisecond)
	o.LeaseTTL = cmp.Or(o.LeaseTTL, 3*time.Second)
	o.MaxLag = cmp.Or(o.MaxLag, 2*time.Second)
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
	}
	return o, nil
}

var errClosed = errors.New("redisstore: the store is closed")

// A Store is a [layered.Store] in Redis. It is safe for concurrent use.
type Store struct {
	client  redis.UniversalClient
	opts    Options
	timing  tier.Timing
	runner  runner
	batcher *batcher
	feed    *feed
	prober  *prober

	ctx     context.Context // ends with Close
	stop    context.CancelFunc
	workers sync.WaitGroup
	closed  func() error

	// acquire is lua/acquire.lua, with the run ids of the masters at the last probe
	// in a comment. A server that has restarted or been promoted since does not
	// know it, so no entry is read from one that may have lost invalidations.
	acquire atomic.Pointer[script]

	down   atomic.Pointer[error] // the circuit breaker: why the last probe failed
	mu     sync.Mutex            // orders changes to caches
	caches atomic.Pointer[[]*cache]
}

var _ layered.Store = (*Store)(nil)

// New returns a store on client, which needs no special settings. It succeeds
// while Redis is down, and connects when it can.
func New(client redis.UniversalClient, opts Options) (*Store, error) {
	if v := reflect.ValueOf(client); !v.IsValid() || v.Kind() == reflect.Pointer && v.IsNil() {
		return nil, errors.New("redisstore: the client is nil")
	}
	if _, ok := client.(interface{ Options() *redis.RingOptions }); ok {
		return nil, errors.New("redisstore: the client is a Ring, which loses keys and messages when a shard fails; use a Client or a ClusterClient")
	}
	opts, err := opts.withDefaults()
	if err != nil {
		return nil, fmt.Errorf("redisstore: %w", err)
	}

	// Channels ignore the database number, so it goes in the name.
	db := 0
	single, isSingle := client.(interface{ Options() *redis.Options })
	if isSingle {
		db = single.Options().DB
	}
	channel := opts.Prefix + ":feed:" + strconv.Itoa(db)

	s := &Store{
		client: client,
		opts:   opts,
		timing: tier.Timing{
			Call:   opts.CallTimeout,
			Write:  max(writeTimeout, opts.CallTimeout),
			Renew:  opts.LeaseTTL / 3,
			MaxLag: opts.MaxLag,
		},
		runner: newRunner(client, isSingle, opts.LeaseTTL, channel),
	}
	s.ctx, s.stop = context.WithCancel(context.Background())
	s.closed = sync.OnceValue(s.close)
	s.acquire.Store(acquireScript)
	s.caches.Store(new([]*cache))
	s.batcher = newBatcher(s.ctx, s.runner)
	s.feed = newFeed(s, channel, fmt.Sprintf("%s:probe:%016x", opts.Prefix, rand.Uint64()))
	s.prober = newProber(s)
	for range senders {
		s.workers.Go(s.batcher.send)
	}
	s.workers.Go(s.feed.run)
	s.workers.Go(s.prober.run)
	return s, nil
}

// Open implements [layered.Store]. It is for [layered.New] to call.
func (s *Store) Open(cfg tier.Config) (tier.Tier, error) {
	if s.ctx.Err() != nil {
		return nil, errClosed
	}
	c := newCache(s, cfg)
	s.changeCaches(func(caches []*cache) []*cache { return append(caches, c) })
	// This spares the first read a probe and the script's loading. Redis may well be down.
	_ = c.Acquire([]*tier.Claim{{Key: "%ready", Peek: true}}, s.timing.Call, nil)
	return c, nil
}

func (s *Store) changeCaches(change func([]*cache) []*cache) {
	s.mu.Lock()
	defer s.mu.Unlock()
	caches := change(slices.Clone(s.openCaches()))
	s.caches.Store(&caches)
}

func (s *Store) openCaches() []*cache { return *s.caches.Load() }

// Close stops the store and leaves the client open. Close its caches first; any
// still open go on as if Redis were down. It reports invalidations that it could
// not deliver, and returns within a few seconds even if Redis hangs.
func (s *Store) Close() error { return s.closed() }

func (s *Store) close() error {
	caches := s.openCaches()
	errs := make([]error, len(caches))
	var flushing sync.WaitGroup
	for i, c := range caches {
		flushing.Go(func() { errs[i] = c.Close() })
	}
	flushing.Wait()
	s.batcher.drain(s.timing.Call)
	s.stop()
	wait.AtMost(s.timing.Call, &s.workers) // one inside go-redis ends at the client's own timeout
	return errors.Join(errs...)
}

// unavailable returns why Redis should not be asked now, or nil.
func (s *Store) unavailable() error {
	if s.ctx.Err() != nil {
		return errClosed
	}
	if err := s.down.Load(); err != nil {
		return *err
	}
	return nil
}
