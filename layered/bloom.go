package layered

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"hash/maphash"
	"iter"
	"log/slog"
	"math/rand/v2"
	"sync/atomic"
	"time"

	"example.com/layercache/internal/bloom"
	"example.com/layercache/internal/wait"
)

// Bloom configures a filter of the keys that exist. Each instance builds its own in
// the background; after that, most keys that do not exist get [ErrNotFound] without
// a call to the store or the loader.
//
// Tell the cache of every new row, with Delete or Set: a key named in a write is
// added on every instance, while any other stays hidden until the next rebuild.
// Whenever the filter might be missing such a key, it lets everything through.
type Bloom[K comparable] struct {
	// Keys yields every key that exists. It is required.
	Keys func(context.Context) iter.Seq2[K, error]

	// Expected is about how many keys there are. The default is 100,000. If Keys
	// yields more, the filter is built again with room for them.
	Expected int

	// FalsePositive is the most that a full filter lets through of keys that do
	// not exist. The default is 0.01.
	FalsePositive float64

	// Rebuild is the longest time between builds, which forget deleted keys and
	// find unannounced ones. The default is 10 minutes.
	Rebuild time.Duration
}

// maxExpected keeps a mistyped Expected from exhausting memory.
const maxExpected = 1 << 30

func (b *Bloom[K]) validate() error {
	switch {
	case b == nil:
		return nil
	case b.Keys == nil:
		return errors.New("Options.Bloom.Keys is required")
	case b.Expected > maxExpected:
		return fmt.Errorf("Options.Bloom.Expected is %d, over the limit of %d", b.Expected, maxExpected)
	case !(b.FalsePositive >= 0 && b.FalsePositive < 1):
		return fmt.Errorf("Options.Bloom.FalsePositive must be between 0 and 1, not %v", b.FalsePositive)
	}
	return cmp.Or(notNegative("Options.Bloom.Expected", b.Expected), notNegative("Options.Bloom.Rebuild", b.Rebuild))
}

// A guard keeps a cache's Bloom filter. A nil guard rejects nothing.
type guard[K comparable] struct {
	opts    Bloom[K]
	seed    maphash.Seed
	flushed wait.Signal
	flushes atomic.Uint32
	active  atomic.Pointer[filter]
	next    atomic.Pointer[filter] // being built
}

// A filter holds only until the next flush, which may hide missed writes.
type filter struct {
	*bloom.Filter
	flushes uint32
}

func newGuard[K comparable](opts *Bloom[K]) *guard[K] {
	if opts == nil {
		return nil
	}
	g := &guard[K]{opts: *opts, seed: maphash.MakeSeed()}
	g.opts.Expected = cmp.Or(opts.Expected, 100_000)
	g.opts.FalsePositive = cmp.Or(opts.FalsePositive, 0.01)
	g.opts.Rebuild = cmp.Or(opts.Rebuild, 10*time.Minute)
	return g
}

// usable returns the filter, if it has every key that was written more than MaxLag ago.
func (g *guard[K]) usable(at when) *filter {
	if g == nil || !at.trusted {
		return nil
	}
	if f := g.active.Load(); f != nil && f.flushes == g.flushes.Load() {
		return f
	}
	return nil
}

func (g *guard[K]) rejects(key K, at when) bool {
	f := g.usable(at)
	return f != nil && !f.Has(maphash.Comparable(g.seed, key))
}

func (g *guard[K]) add(key K) {
	if g == nil {
		return
	}
	// In this order, a key cannot miss a filter that is just becoming active.
	for _, f := range [...]*filter{g.next.Load(), g.active.Load()} {
		if f != nil {
			f.Add(maphash.Comparable(g.seed, key))
		}
	}
}

func (g *guard[K]) rebuild() {
	if g != nil {
		g.flushes.Add(1)
		g.flushed.Notify()
	}
}

func (g *guard[K]) disable() {
	if g != nil {
		g.active.Store(nil)
	}
}

// maintain builds filters until ctx ends.
func (g *guard[K]) maintain(ctx context.Context, renew, lag time.Duration, log *slog.Logger) {
	defer g.disable()
	backoff := time.Duration(0)
	for ctx.Err() == nil {
		// A key written just before the scan may not be visible to it, so the new filter
		// first listens: until an open transaction has renewed its marks, and a lagging
		// replica has caught up. The random part keeps instances from scanning together.
		listen := lag + renew*5/4 + rand.N(renew/2+1)
		count, err := g.build(ctx, listen)
		switch {
		case ctx.Err() != nil:
		case err != nil:
			if g.disable(); backoff == 0 {
				log.Error("layered: building the Bloom filter failed; it lets every key through", "error", err)
			}
			backoff = min(max(2*backoff, time.Second), g.opts.Rebuild)
			wait.Sleep(ctx, backoff-rand.N(backoff/2+1), nil)
		default:
			if backoff != 0 {
				log.Info("layered: the Bloom filter is built")
			}
			if backoff = 0; count > g.opts.Expected {
				g.opts.Expected = count + count/4
				continue
			}
			pause := g.opts.Rebuild - rand.N(g.opts.Rebuild/5+1)
			wait.Sleep(ctx, max(pause-listen, pause/2), g.flushed.C())
		}
	}
}

// build makes a new filter the active one, and returns how many keys it scanned.
func (g *guard[K]) build(ctx context.Context, listen time.Duration) (count int, err error) {
	defer catch(&err)
	defer g.next.Store(nil)
	// A quarter more room keeps the rate below FalsePositive while keys are added.
	f := &filter{Filter: bloom.New(g.opts.Expected+g.opts.Expected/4, g.opts.FalsePositive)}
	g.next.Store(f)
	for settled := false; !settled; settled = f.flushes == g.flushes.Load() {
		select {
		case <-g.flushed.C():
		default:
		}
		if f.flushes = g.flushes.Load(); !wait.Sleep(ctx, listen, nil) {
			return 0, ctx.Err()
		}
	}

	for key, err := range g.opts.Keys(ctx) {
		if err = cmp.Or(err, ctx.Err()); err != nil {
			return 0, err
		}
		f.Add(maphash.Comparable(g.seed, key))
		count++
	}
	g.active.Store(f)
	return count, nil
}
