package layered

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"time"

	"example.com/layercache/internal/tier"
	"example.com/layercache/internal/values"
)

// maxValueBytes is the largest encoded value that is stored.
const maxValueBytes = 16 << 20

// A product is what a load gave for one key, ready to store.
type product[V any] struct {
	entry *entry[V]
	data  []byte
	ttl   time.Duration // 0 or less if it must not be stored
	err   error
	leave residue

	refused error // why the value cannot be stored, for Set to return
}

func failures[V any](n int, err error) []product[V] {
	return slices.Repeat([]product[V]{{err: err}}, n)
}

// produce calls the loader for the flights' keys.
func (c *Cache[K, V]) produce(ctx context.Context, load loader[K, V], flights []*flight[K, V]) (products []product[V], err error) {
	defer catch(&err)
	if len(flights) == 1 && load.one != nil {
		value, err := load.one(ctx, flights[0].key)
		absent := errors.Is(err, ErrNotFound) || c.opts.NotFound != nil && errors.Is(err, c.opts.NotFound)
		if err != nil && !absent {
			return nil, err
		}
		return []product[V]{c.prepare(flights[0].key, value, !absent)}, nil
	}

	keys := make([]K, len(flights))
	for i, f := range flights {
		keys[i] = f.key
	}
	found, err := load.many(ctx, keys)
	if err != nil {
		return nil, err
	}
	products = make([]product[V], len(flights))
	for i, f := range flights {
		value, ok := found[f.key]
		products[i] = c.prepare(f.key, value, ok)
	}
	return products, nil
}

// prepare encodes a value and decodes it again, so that every reader gets the
// same value from any tier and none shares memory with the loader's.
func (c *Cache[K, V]) prepare(key K, value V, present bool) (p product[V]) {
	var tags []tier.Tag
	if p.ttl = c.opts.NotFoundTTL; present {
		if p.ttl = c.opts.TTL; c.opts.TTLFunc != nil {
			p.ttl = c.opts.TTLFunc(key, value)
		}
		if c.opts.Tags != nil {
			tags = tier.HashTags(c.opts.Tags(key, value))
		}
	}
	p.entry, p.err = c.newEntry(key, !present, tags, func(held *values.Held[V]) (_ int, err error) {
		p.data, err = c.keeper.Keep(held, value)
		return len(p.data), err
	})
	if p.err != nil {
		c.counters.codecErrors.Add(1)
		p.refused = wrap(c.opts.Name, fmt.Errorf("encoding a value: %w", p.err))
		if !errors.Is(p.err, values.ErrInexact) {
			return product[V]{err: p.refused, refused: p.refused}
		}
		c.warnInexact.Do(func() { c.opts.Logger.Warn("layered: a value is returned but not stored", "error", p.err) })
		p.err, p.ttl = nil, 0
	}
	if len(p.data) > maxValueBytes {
		c.counters.oversized.Add(1)
		p.ttl = 0
	}
	if p.ttl = min(p.ttl, forever); p.ttl > 0 {
		p.ttl -= time.Duration(float64(p.ttl) * c.opts.Jitter * rand.Float64())
	}
	return p
}
