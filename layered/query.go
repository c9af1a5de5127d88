package layered

import (
	"context"
	"log/slog"

	"example.com/layercache/internal/clock"
	"example.com/layercache/internal/tier"
)

// Query is for package httpcache to call. As with [Store], its contract is internal.
func (c *Cache[K, V]) Query(ctx context.Context, key K, q tier.Query[V]) (found tier.Versioned[V], err error) {
	sc := scopeOf(ctx)
	if sc.direct() {
		return found, tier.ErrBypassed
	}
	if q.Reach == tier.Nowhere {
		return found, nil
	}

	var a answer[V]
	at := c.now()
	if q.Reach == tier.Everywhere {
		a = c.fetchVersion(ctx, sc, key, q, at)
		at.now = clock.Now()
	} else if e := c.local.Get(key); c.servable(e, at, false) {
		a = c.found(e, fromL1, at.now)
	} else {
		return found, c.errs.absent
	}
	if c.record(sc, key, a); a.entry == nil && a.err == nil {
		return found, c.errs.absent
	}
	if found.Value, err = c.handOut(a.entry, a.err); err == nil {
		found.Version, found.Age, found.Tags = max(a.entry.version, 1), max(at.now.Sub(a.entry.loaded), 0), a.entry.cells()
	}
	return found, err
}

// Logger returns the cache's logger, which names the cache in each line.
func (c *Cache[K, V]) Logger() *slog.Logger { return c.opts.Logger }

func (c *Cache[K, V]) fetchVersion(ctx context.Context, sc scope, key K, q tier.Query[V], at when) answer[V] {
	p, load := peeking, loader[K, V]{}
	if q.Load != nil {
		p = getting
		load.one = func(ctx context.Context, _ K) (V, error) {
			if own := scopeOf(ctx).call; own != nil && sc.tracks() {
				own.enclosing = sc.call
			}
			value, inherited, err := q.Load(ctx)
			scopeOf(ctx).dependOn(inherited)
			return value, err
		}
	}
	r := c.newRead(ctx, sc, p, load, at)
	return c.fetch(ctx, &r, key, q.NewerThan)
}
