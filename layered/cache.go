package layered

import (
	"context"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/cespare/xxhash/v2"
	"golang.org/x/sync/singleflight"

	"example.com/layercache/internal/bridge"
	"example.com/layercache/internal/clock"
	"example.com/layercache/internal/keycodec"
	"example.com/layercache/internal/keylock"
	"example.com/layercache/internal/tier"
	"example.com/layercache/internal/values"
	"example.com/layercache/internal/wait"
	"example.com/layercache/localcache"
)

// A Cache maps keys to values that a loader provides. It is safe for concurrent
// use. Keys are strings, integers, bools, or arrays and structs of them.
type Cache[K comparable, V any] struct {
	local  *localcache.Cache[K, entry[V]]
	keeper *values.Keeper[V]
	flat   bool // a plain copy of a value will do for a caller
	loader loader[K, V]
	bloom  *guard[K]
	view   tier.View

	opts     Options[K, V]
	keys     *keycodec.Codec[K]
	tier     tier.Tier
	timing   tier.Timing
	rejected *entry[V] // the answer for keys that the Bloom filter turns away
	errs     struct{ absent, closed, overloaded error }

	group singleflight.Group
	locks keylock.Map[keyState[K, V]]
	ticks atomic.Uint64 // orders reads and the voiding of flights

	slots     chan struct{} // one token per running loader
	refreshes chan struct{} // one token per background refresh

	ctx     context.Context // ends with Close
	stop    context.CancelFunc
	gate    sync.RWMutex // read-locked by work in progress; Close locks it for good
	flushed wait.Signal
	workers sync.WaitGroup
	closed  func() error

	counters    counters
	warnInexact sync.Once
}

// New returns a cache, or an error that names the option or type at fault.
// Call [Cache.Close] when done with it.
func New[K comparable, V any](opts Options[K, V]) (*Cache[K, V], error) {
	c := new(Cache[K, V])
	if err := c.init(opts); err != nil {
		return nil, wrap(opts.Name, err)
	}
	if binder, ok := opts.Codec.(bridge.Binder[K, V]); ok {
		binder.Bind(bridged[K, V]{c})
	}
	c.workers.Go(c.sweep)
	if c.bloom != nil {
		c.workers.Go(func() { c.bloom.maintain(c.ctx, c.timing, c.opts.DoubleDelete, c.opts.Logger) })
	}
	return c, nil
}

func (c *Cache[K, V]) init(opts Options[K, V]) (err error) {
	if err := opts.validate(); err != nil {
		return err
	}
	opts = opts.withDefaults()
	if c.keys, err = keycodec.New[K](); err != nil {
		return err
	}
	if c.keeper, err = values.NewKeeper(values.Config[V]{Codec: opts.Codec, Clone: opts.Clone, Stored: opts.Store != nil}); err != nil {
		return err
	}
	if c.local, err = localcache.New[K, entry[V]](opts.LocalBytes); err != nil {
		return err
	}
	c.opts, c.flat = opts, c.keeper.Flat
	c.loader = loader[K, V]{opts.Load, opts.LoadMany}
	c.bloom = newGuard(opts.Bloom, &c.view)
	c.rejected = &entry[V]{absent: true, refreshAt: clock.Never}
	c.errs.closed, c.errs.overloaded = mention(ErrClosed, opts.Name), mention(ErrOverloaded, opts.Name)
	if c.errs.absent = mention(ErrNotFound, opts.Name); opts.NotFound != nil {
		c.errs.absent = fmt.Errorf("%w: %w", c.errs.absent, opts.NotFound)
	}
	c.slots = make(chan struct{}, opts.MaxLoads)
	c.refreshes = make(chan struct{}, max(1, opts.MaxLoads/refreshShare))
	c.view.OnFlush = c.flush
	c.closed = sync.OnceValue(c.close)

	if c.tier, err = c.openTier(); err != nil {
		c.local.Close()
		return err
	}
	c.timing = c.tier.Timing()
	c.ctx, c.stop = context.WithCancel(context.Background())
	return nil
}

func (c *Cache[K, V]) openTier() (tier.Tier, error) {
	cfg := tier.Config{
		Name:         c.opts.Name,
		Fingerprint:  c.keeper.Fingerprint ^ xxhash.Sum64String(c.keys.Shape()),
		DoubleDelete: c.opts.DoubleDelete,
		View:         &c.view,
		Drop:         c.drop,
		Wake:         c.wake,
	}
	if c.opts.Store == nil {
		return tier.NewSolo(cfg), nil
	}
	return c.opts.Store.Open(cfg)
}

// enter reports whether work may start. If so, Close waits for its leave.
func (c *Cache[K, V]) enter() bool { return c.gate.TryRLock() }

func (c *Cache[K, V]) leave() { c.gate.RUnlock() }

// sweep frees entries that can no longer be served: now and then, and after a flush.
func (c *Cache[K, V]) sweep() {
	const shortest, longest = time.Second, time.Minute
	for wait.Sleep(c.ctx, min(max(c.opts.TTL, shortest), longest), c.flushed.C()) {
		now := clock.Now()
		c.local.DeleteFunc(func(_ K, e *entry[V]) bool { return now >= e.keep || !c.current(e) })
		wait.Sleep(c.ctx, shortest, nil)
	}
}

// Close stops the cache and frees L1; later calls get [ErrClosed]. It cancels
// running loaders without waiting for them, and reports invalidations that it
// could not deliver. It returns within a few seconds even if the store hangs.
func (c *Cache[K, V]) Close() error { return c.closed() }

func (c *Cache[K, V]) close() error {
	c.stop()
	c.gate.Lock()
	c.local.Close()
	c.bloom.disable()
	wait.AtMost(time.Second, &c.workers) // Bloom.Keys may ignore its context
	return c.unavailable(c.tier.Close())
}

// unavailable turns the tier's failure to write into ErrUnavailable.
func (c *Cache[K, V]) unavailable(err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("%w: %w", mention(ErrUnavailable, c.opts.Name), err)
}
