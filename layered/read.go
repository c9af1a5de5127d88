package layered

import (
	"context"

	"example.com/layercache/internal/clock"
)

// A purpose is why a read goes past L1.
type purpose uint8

const (
	getting    purpose = iota // an entry, or else a load
	peeking                   // an entry or nothing
	refreshing                // a load that begins after the call
	ahead                     // a newer entry, with no caller waiting
	confirming                // as peeking, with no caller waiting
	setting                   // not a read: the fill of a Set
)

// A read is one call's claim on the load path. It holds all that the path needs
// of the caller's context, which may be reused once the call returns.
type read[K comparable, V any] struct {
	kind      purpose
	load      loader[K, V]
	newerThan int64 // entries up to this version are a miss

	values context.Context // what the loader sees
	parent *loaderCall     // the loader that is reading, if one is
	lender *loaderCall     // the loader of this cache whose slot its loads use, if any

	// What the instance knew when the read began.
	began      clock.Instant
	trusted    bool
	tick       uint64
	tagSeq     int64
	generation uint32
}

func (c *Cache[K, V]) newRead(ctx context.Context, kind purpose, load loader[K, V]) *read[K, V] {
	r := &read[K, V]{kind: kind, load: load, values: context.Background(), began: clock.Now()}
	// Trust is read first: it vouches only for what was applied before it.
	r.trusted = r.began < c.view.Trusted()
	r.tick, r.tagSeq, r.generation = c.ticks.Load(), c.view.TagSeq(), c.view.Generation()

	if c.opts.LoadContext != nil && load.exists() {
		r.values = context.WithoutCancel(c.opts.LoadContext(ctx))
	}
	if !r.background() {
		r.parent, _ = ctx.Value(loaderCallKey{}).(*loaderCall)
		r.lender = r.parent.lender(c.slots)
	}
	return r
}

func (r *read[K, V]) background() bool { return r.kind == ahead || r.kind == confirming }

// loads reports whether the read may run a loader.
func (r *read[K, V]) loads() bool {
	return r.kind == getting || r.kind == refreshing || r.kind == ahead
}

// admit returns key's encoding, or why the read cannot go on.
func (c *Cache[K, V]) admit(ctx context.Context, r *read[K, V], key K) (string, error) {
	switch {
	case c.ctx.Err() != nil:
		return "", c.errs.closed
	case ctx.Err() != nil:
		return "", ctx.Err()
	case r.loads() && !r.load.exists():
		return "", wrap(c.opts.Name, errNoLoader)
	}
	id, err := c.keys.Encode(key)
	if err != nil {
		return "", wrap(c.opts.Name, err)
	}
	return id, nil
}
