package layered

import (
	"context"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/cespare/xxhash/v2"
	"golang.org/x/sync/singleflight"

	"example.com/layercache/internal/clock"
	"example.com/layercache/internal/coherence"
	"example.com/layercache/internal/flight"
	"example.com/layercache/internal/keycodec"
	"example.com/layercache/internal/slots"
	"example.com/layercache/internal/tally"
	"example.com/layercache/internal/tier"
	"example.com/layercache/internal/values"
	"example.com/layercache/internal/wait"
	"example.com/layercache/localcache"
)

// maxQueued is how many keys may wait for a loader.
const maxQueued = 10_000

// A Cache maps keys to values that a loader provides. It is safe for concurrent
// use. Keys are strings, integers, bools, or arrays and structs of them.
type Cache[K comparable, V any] struct {
	// What a hit reads comes first.
	local  *localcache.Cache[K, entry[V]]
	view   *coherence.View
	clear  *coherence.Cell // of the tag that all of the cache's entries have
	keeper *values.Keeper[V]
	opts   Options[K, V]

	loader   loader[K, V]
	keys     *keycodec.Codec[K]
	shape    uint64 // of K; part of the stored fingerprint
	tier     tier.Tier
	timing   tier.Timing
	watch    *coherence.Watch
	bloom    *guard[K]
	rejected *entry[V] // the answer for keys that the Bloom filter turns away
	errs     struct{ absent, closed, overloaded error }

	gets, peeks singleflight.Group
	flights     flight.Table[*miss[K, V]]
	slots       *slots.Queue
	window      window[K, V]
	pauses      *localcache.Cache[K, pause]
	background  *allowance
	missing     missRate
	writing     atomic.Int64 // fills and publications that Close waits for

	ctx     context.Context // ends with Close
	stop    context.CancelFunc
	closing atomic.Bool
	flushed wait.Signal
	workers sync.WaitGroup
	closed  func() error

	power    power
	observer Observer
	audience audience[K]
	changes  changes
	hot      tally.Top[K]

	counters                  counters
	warnInexact, warnStrayKey sync.Once
}

// New returns a cache, or an error that names the option or type at fault.
// Call [Cache.Close] when done with it.
func New[K comparable, V any](opts Options[K, V]) (c *Cache[K, V], err error) {
	switch err = opts.validate(); {
	case err != nil:
	case opts.Group == nil:
		c, err = open(opts, nil)
	default:
		err = opts.Group.join(opts.Name, func() (member, error) {
			c, err = open(opts, opts.Group.view)
			return byText[K, V]{c}, err
		})
	}
	if err != nil {
		return nil, wrap(opts.Name, err)
	}
	return c, nil
}

// open makes and starts a cache with valid options. If it has no store, it shares soloView unless that is nil.
func open[K comparable, V any](opts Options[K, V], soloView *coherence.View) (*Cache[K, V], error) {
	c := new(Cache[K, V])
	if err := c.init(opts.withDefaults(), soloView); err != nil {
		return nil, err
	}
	c.workers.Go(c.sweep)
	if c.timing.Lease > 0 {
		c.workers.Go(c.renewLeases)
	}
	if c.bloom != nil {
		c.workers.Go(func() { c.bloom.maintain(c.ctx, c.timing.Renew(), c.opts.DoubleDelete, c.opts.Logger) })
	}
	return c, nil
}

func (c *Cache[K, V]) init(opts Options[K, V], soloView *coherence.View) (err error) {
	if c.keys, err = keycodec.New[K](); err != nil {
		return err
	}
	if c.keeper, err = values.NewKeeper(values.Config[V]{Codec: opts.Codec, Clone: opts.Clone, Stored: opts.Store != nil}); err != nil {
		return err
	}
	c.opts, c.shape = opts, xxhash.Sum64String(c.keys.Shape())
	c.loader = loader[K, V]{opts.Load, opts.LoadMany}
	c.bloom = newGuard(opts.Bloom)
	c.rejected = &entry[V]{absent: true, confirmed: true, refreshAt: clock.Never}
	c.errs.closed, c.errs.overloaded = mention(ErrClosed, opts.Name), mention(ErrOverloaded, opts.Name)
	if c.errs.absent = mention(ErrNotFound, opts.Name); opts.NotFound != nil {
		c.errs.absent = fmt.Errorf("%w: %w", c.errs.absent, opts.NotFound)
	}
	if err := c.takeShare(); err != nil {
		return err
	}
	c.closed = sync.OnceValue(c.close)

	if c.tier, err = c.openTier(soloView); err != nil {
		c.slots.Close()
		c.local.Close()
		return err
	}
	c.timing = c.tier.Timing()
	c.ctx, c.stop = context.WithCancel(context.Background())
	return nil
}

// takeShare gives the cache its memory and its loader slots: its own, or a share of its group's.
func (c *Cache[K, V]) takeShare() (err error) {
	var pool *slots.Pool
	g, forPauses := c.opts.Group, int64(pauseBytes)
	c.background = newAllowance(c.opts.MaxLoads/backgroundShare, nil)
	if g != nil {
		pool, c.observer = g.slots, g.opts.Observer
		forPauses = min(max(g.opts.LocalBytes/256, pauseBytes/64), pauseBytes)
		c.background = newAllowance(min(c.opts.MaxLoads, g.opts.MaxLoads/2)/backgroundShare, g.background)
	}
	if c.pauses, err = localcache.New[K, pause](forPauses); err != nil {
		return err
	}
	if g != nil && c.opts.LocalBytes > noL1 {
		c.local = localcache.NewIn[K, entry[V]](g.memory)
	} else if c.local, err = localcache.New[K, entry[V]](c.opts.LocalBytes); err != nil {
		return err
	}
	c.slots = slots.New(pool, c.opts.MaxLoads, maxQueued, c.opts.LoadTimeout)
	return nil
}

func (c *Cache[K, V]) openTier(soloView *coherence.View) (tier.Tier, error) {
	cfg := tier.Config{
		Name:         c.opts.Name,
		Fingerprint:  c.keeper.Fingerprint ^ c.shape,
		Former:       c.keeper.Former ^ c.shape,
		DoubleDelete: c.opts.DoubleDelete,
		Wake:         c.leaseEnded,
		Attach: func(view *coherence.View) *coherence.Watch {
			c.view, c.watch = view, view.Watch(c.opts.Name, watcher[K, V]{c})
			c.clear = c.watch.Clear
			return c.watch
		},
	}
	if c.keeper.Former == 0 {
		cfg.Former = cfg.Fingerprint
	}
	if c.opts.Store == nil {
		return tier.NewSolo(cfg, soloView), nil
	}
	return c.opts.Store.Open(cfg)
}

// sweep frees entries that can no longer be served: now and then, and after a flush. An
// expired one stays for one more round, so that a reload has something to compare with.
func (c *Cache[K, V]) sweep() {
	const shortest, longest = time.Second, time.Minute
	for round := min(max(c.opts.TTL, shortest), longest); wait.Sleep(c.ctx, round, c.flushed.C()); {
		// The view signals a flush before it voids the entries, with its lock held. This call waits for that lock.
		c.view.Applied()
		now := clock.Now()
		c.local.DeleteFunc(func(_ K, e *entry[V]) bool { return now.Sub(e.keep) >= round || !c.current(e) })
		c.pauses.DeleteFunc(func(_ K, p *pause) bool { return p.forgotten(now) })
		wait.Sleep(c.ctx, shortest, nil)
	}
}

// Close stops the cache and frees L1; later calls get [ErrClosed]. It cancels
// running loaders without waiting for them, lets the store take the values that
// are on their way, and reports invalidations that it could not deliver. It
// returns within a few seconds even if the store hangs.
func (c *Cache[K, V]) Close() error { return c.closed() }

func (c *Cache[K, V]) close() error {
	c.closing.Store(true)
	c.stop()
	c.slots.Close()
	c.flights.Each(func(lock *flight.Key[*miss[K, V]]) {
		for m := range lock.Flights {
			m.answer(nil, c.errs.closed)
			m.wake()
		}
	})
	c.local.Close()
	c.pauses.Close()
	c.bloom.disable()
	wait.Until(c.timing.Write, func() bool { return c.writing.Load() == 0 })
	wait.AtMost(time.Second, &c.workers) // Bloom.Keys may ignore its context
	c.view.Unwatch(c.watch)
	if g := c.opts.Group; g != nil {
		defer g.leave(c.opts.Name)
	}
	return c.unavailable(c.tier.Close())
}

// maxLag returns the store's MaxLag, or its default for a cache without a store.
func (c *Cache[K, V]) maxLag() time.Duration {
	if c.opts.Store == nil {
		return 2 * time.Second
	}
	return c.timing.Lag
}

// unavailable turns the tier's failure to write into ErrUnavailable.
func (c *Cache[K, V]) unavailable(err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("%w: %w", mention(ErrUnavailable, c.opts.Name), err)
}
