package layered

import (
	"context"

	"example.com/layercache/internal/bridge"
	"example.com/layercache/internal/clock"
)

// bridged implements bridge.Reader, for package httpcache.
type bridged[K comparable, V any] struct{ cache *Cache[K, V] }

func (b bridged[K, V]) Local(ctx context.Context, key K) (bridge.Result[V], bool) {
	c := b.cache
	e, now := c.local.Get(key), clock.Now()
	if e == nil || e.absent || !c.servable(e, now, loader[K, V]{}) || bypassed(ctx) {
		return bridge.Result[V]{}, false
	}
	c.count(fromL1, e, now)
	result, err := b.result(e, nil, now)
	return result, err == nil
}

func (bridged[K, V]) Bypassed(ctx context.Context) bool { return bypassed(ctx) }

func (b bridged[K, V]) Read(ctx context.Context, key K, newerThan int64, load func(context.Context, K) (V, error)) (bridge.Result[V], error) {
	c, kind := b.cache, getting
	if load == nil {
		kind = peeking
	}
	r := c.newRead(ctx, kind, loader[K, V]{one: load})
	r.newerThan = newerThan
	e, err := c.fetchOne(ctx, r, key)
	if e == nil && err == nil {
		err = c.errs.absent
	}
	return b.result(e, err, clock.Now())
}

func (b bridged[K, V]) result(e *entry[V], err error, now clock.Instant) (result bridge.Result[V], _ error) {
	if result.Value, err = b.cache.handOut(e, err); err != nil {
		return result, err
	}
	if result.Version = max(e.version, 1); e.loaded != 0 {
		result.Age = max(now.Sub(e.loaded), 0)
	}
	return result, nil
}
