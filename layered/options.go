package layered

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"reflect"
	"time"

	"example.com/layercache/internal/tier"
)

// Options configures a [Cache]. Name and TTL are required.
type Options[K comparable, V any] struct {
	// Name identifies the cache. Caches with the same name and store share entries.
	Name string

	// Store is the shared tier. Without one, the cache lives in this process alone.
	Store Store

	// Group, if set, gives the cache its store, and a share of the group's memory and
	// loader slots. Store must then be unset, and LocalBytes can only turn L1 off.
	Group *Group

	// TTL is the longest that an entry is fresh, unless TTLFunc says otherwise.
	TTL time.Duration

	// Load returns a key's value, or [ErrNotFound] or NotFound if there is none.
	// Its context has none of the caller's values and ends at LoadTimeout. If
	// nil, LoadMany is used; with neither, only [Cache.GetOrLoad] can load.
	Load func(context.Context, K) (V, error)

	// LoadMany returns the values of up to 1,000 keys, leaving out those that
	// are absent. An error fails them all. If nil, Load is called for each.
	LoadMany func(context.Context, []K) (map[K]V, error)

	// NotFound is another error that means absent, such as sql.ErrNoRows.
	// Absence then matches both it and [ErrNotFound], from any tier.
	NotFound error

	// LoadContext chooses which of a caller's context values a loader sees; its
	// result's deadline and cancellation are ignored. By default it sees none, so
	// that one caller's transaction or identity cannot fill a shared entry.
	// [Carry] makes one that copies chosen values.
	LoadContext func(context.Context) context.Context

	// TTLFunc replaces TTL for each value. At 0 or less the value is returned
	// but not stored.
	TTLFunc func(K, V) time.Duration

	// Tags returns the tags by which [Cache.InvalidateTags] finds an entry. It also
	// runs for values read from the store, so it must be quick, and read no cache. A
	// loader can add more tags with [AddTags].
	Tags func(K, V) []string

	// Jitter shortens each TTL by a random share of at most this, so that entries
	// loaded together expire apart. The default is 0.1; negative turns it off.
	Jitter float64

	// NotFoundTTL is how long absence is remembered. The default is the smaller
	// of TTL and a minute; negative turns it off.
	NotFoundTTL time.Duration

	// StaleWhileRevalidate is how long after it expires an entry is still
	// returned at once, while one instance rebuilds it in the background.
	StaleWhileRevalidate time.Duration

	// StaleIfError is how long after it expires an entry is returned in place of
	// a load that failed, timed out or was shed. The key then backs off, from 0.1 s
	// to 30 s, and the entry is returned at once meanwhile.
	StaleIfError time.Duration

	// SoftTimeout is how long a read waits for a load while StaleIfError has a value
	// for it. It then takes that value, as it does when its own deadline comes, and
	// the load goes on. By default it waits until the load ends.
	SoftTimeout time.Duration

	// BatchWindow is how long a Get that misses waits for others, to share one call
	// of LoadMany with them. It needs LoadMany, and cannot go with LoadContext. By
	// default each Get loads by itself, at once.
	BatchWindow time.Duration

	// DoubleDelete is for loaders that read a lagging replica: whatever is
	// loaded this soon after an invalidation is gone when that time is up.
	DoubleDelete time.Duration

	// Bloom, if set, turns away keys that do not exist before they cost a call.
	Bloom *Bloom[K]

	// LocalBytes bounds L1, counting each entry's overhead. The default is
	// 64 MiB; negative turns L1 off.
	LocalBytes int64

	// LoadTimeout bounds each loader call and, separately, a load's wait for its
	// turn. The default is 30 s.
	LoadTimeout time.Duration

	// MaxLoads is how many loaders run at once. Up to 10,000 more keys wait, and
	// the rest get [ErrOverloaded]. A loader that reads its own cache, or one that
	// reads its own in turn, lends its slot while it waits. The default is 32. In a
	// Group it is a further limit for this cache, and by default there is none.
	MaxLoads int

	// Codec encodes values. The default keeps their whole structure.
	Codec Codec[V]

	// Clone makes a caller's copy of a cached value. The default is a deep copy.
	// If no caller edits its result, returning the argument is fastest.
	Clone func(V) V

	// Logger gets changes of state, never a line per request. The default is
	// [slog.Default].
	Logger *slog.Logger
}

// A Store is the tier that instances share. Package redisstore provides it; the
// contract behind Open is internal, so there are no other implementations.
type Store interface {
	Open(tier.Config) (tier.Tier, error)
}

func (o Options[K, V]) validate() error {
	switch {
	case o.Name == "":
		return errors.New("Options.Name is required")
	case o.TTL <= 0:
		return fmt.Errorf("Options.TTL is required and must be positive, not %v", o.TTL)
	case isNilPointer(reflect.ValueOf(o.Store)):
		return fmt.Errorf("Options.Store is a nil %T; leave it unset for a cache without a store", o.Store)
	case o.Group != nil && o.Store != nil:
		return errors.New("Options.Store cannot go with Options.Group, which has the store")
	case o.Group != nil && o.LocalBytes > 0:
		return errors.New("Options.LocalBytes cannot go with Options.Group, whose caches share GroupOptions.LocalBytes; only a negative value can, to turn L1 off")
	case isNilPointer(reflect.ValueOf(o.Codec)):
		return fmt.Errorf("Options.Codec is a nil %T", o.Codec)
	case !(o.Jitter < 1): // NaN too
		return fmt.Errorf("Options.Jitter is a share of the TTL and must be below 1, not %v", o.Jitter)
	case o.SoftTimeout > 0 && o.StaleIfError == 0:
		return errors.New("Options.SoftTimeout needs Options.StaleIfError, which keeps the value that a read takes instead")
	case o.BatchWindow > 0 && o.LoadContext != nil:
		return errors.New("Options.BatchWindow cannot go with Options.LoadContext, since one call would load for callers with different values")
	case o.BatchWindow > 0 && o.LoadMany == nil:
		return errors.New("Options.BatchWindow needs Options.LoadMany")
	}
	return cmp.Or(
		notNegative("Options.SoftTimeout", o.SoftTimeout),
		notNegative("Options.BatchWindow", o.BatchWindow),
		notNegative("Options.StaleWhileRevalidate", o.StaleWhileRevalidate),
		notNegative("Options.StaleIfError", o.StaleIfError),
		notNegative("Options.DoubleDelete", o.DoubleDelete),
		notNegative("Options.LoadTimeout", o.LoadTimeout),
		notNegative("Options.MaxLoads", o.MaxLoads),
		o.Bloom.validate(),
	)
}

func isNilPointer(v reflect.Value) bool { return v.Kind() == reflect.Pointer && v.IsNil() }

func notNegative[N int | time.Duration](option string, n N) error {
	if n < 0 {
		return fmt.Errorf("%s is negative: %v", option, n)
	}
	return nil
}

func (o Options[K, V]) withDefaults() Options[K, V] {
	if g := o.Group; g != nil {
		o.Store, o.Logger = g.opts.Store, cmp.Or(o.Logger, g.opts.Logger)
		o.LocalBytes, o.MaxLoads = cmp.Or(o.LocalBytes, g.opts.LocalBytes), min(cmp.Or(o.MaxLoads, g.opts.MaxLoads), g.opts.MaxLoads)
	}
	o.Jitter = max(cmp.Or(o.Jitter, 0.1), 0)
	o.NotFoundTTL = cmp.Or(o.NotFoundTTL, min(o.TTL, time.Minute))
	o.StaleWhileRevalidate = min(o.StaleWhileRevalidate, forever)
	o.StaleIfError = min(o.StaleIfError, forever)
	o.DoubleDelete = min(o.DoubleDelete, forever)
	o.LocalBytes = max(cmp.Or(o.LocalBytes, 64<<20), noL1)
	o.LoadTimeout = cmp.Or(o.LoadTimeout, 30*time.Second)
	o.MaxLoads = cmp.Or(o.MaxLoads, 32)
	o.Logger = cmp.Or(o.Logger, slog.Default()).With("cache", o.Name)
	return o
}

// grace is how long an entry is kept after it expires.
func (o *Options[K, V]) grace() time.Duration { return max(o.StaleWhileRevalidate, o.StaleIfError) }

// noL1 is the size of an L1 that is turned off. One byte holds nothing.
const noL1 = 1

// forever caps durations, so that sums of them stay exact in Redis.
const forever = 50 * 365 * 24 * time.Hour
