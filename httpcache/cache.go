package httpcache

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"math"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	"example.com/layercache/internal/tally"
	"example.com/layercache/layered"
)

// Options configures a [Cache]. Name is required.
type Options struct {
	// Name identifies the cache, also to clients in Cache-Status. Caches with the
	// same name and store share responses.
	Name string

	// Store is the shared tier. Without one, the cache lives in this process alone.
	Store layered.Store

	// Group, if set, gives the cache its store, its observer, and a share of the group's
	// memory and loader slots. A handler holds a slot while its response may yet be stored.
	// Store must then be unset, and LocalBytes can only turn L1 off.
	Group *layered.Group

	// Scope returns what sets a request apart beyond its URL, such as its tenant
	// or user, or false to skip the cache. Requests in different scopes share
	// nothing.
	//
	// Without a Scope, the cache stores only responses that say they are for
	// everyone, by public, s-maxage or CDN-Cache-Control. With one, it stores any
	// fresh response, so the scope must cover every credential other than
	// Authorization and Cookie. A response to a request with one of those two,
	// unless it is for everyone, is kept for requests with the very same ones, and
	// in the scope "" is not kept at all.
	Scope func(*http.Request) (string, bool)

	// Query reports whether a query parameter belongs in the key. Those that do are
	// sorted by name. The others are removed from each GET and HEAD that is looked
	// up, so that the handler cannot depend on them. By default the whole query is
	// in the key, byte for byte.
	Query func(name string) bool

	// TTL is how long a response that states no freshness is fresh. By default it
	// is not stored. TTL needs a Scope, since such a handler has not said who may
	// see its response.
	TTL time.Duration

	// AllowReload lets a request's no-cache, max-age and min-fresh send it to the
	// handler although a fresh response is stored. Set it only for trusted clients.
	AllowReload bool

	// MaxBodyBytes is the largest body that is stored, or held in memory. The
	// default is 1 MiB and the most is 15 MiB.
	MaxBodyBytes int64

	// MaxWait is how long requests wait for another's handler before they run their
	// own. That handler goes on, but its response is not stored. The default is 30 s.
	MaxWait time.Duration

	// LocalBytes bounds L1. The default is 64 MiB; negative turns L1 off.
	LocalBytes int64

	// Logger gets changes of state, and is told once why a route's responses are not
	// shared. It never gets a line per request. The default is the group's, or
	// else [slog.Default].
	Logger *slog.Logger
}

// Public is the [Options].Scope of routes that are the same for everyone who sends
// neither Authorization nor Cookie. It does not suit routes that use an API key or a
// client certificate.
func Public(*http.Request) (string, bool) { return "", true }

// mostBodyBytes leaves room for headers in the largest value that layered stores.
const mostBodyBytes = 15 << 20

func (o Options) validate() error {
	switch {
	case o.Name == "":
		return errors.New("Options.Name is required")
	case o.TTL < 0:
		return fmt.Errorf("Options.TTL is negative: %v", o.TTL)
	case o.TTL > 0 && o.Scope == nil:
		return errors.New("Options.TTL needs Options.Scope to say who may share a response; httpcache.Public means everyone")
	case o.MaxBodyBytes < 0 || o.MaxBodyBytes > mostBodyBytes:
		return fmt.Errorf("Options.MaxBodyBytes must be between 0 and 15 MiB, not %d", o.MaxBodyBytes)
	case o.MaxWait < 0:
		return fmt.Errorf("Options.MaxWait is negative: %v", o.MaxWait)
	}
	return nil
}

// A Cache stores the responses of the handlers that it wraps. It is safe for
// concurrent use.
type Cache struct {
	opts         Options
	entries      *layered.Cache[key, *response]
	passes       passes
	label        label
	advisor      advisor
	revalidating sync.Map // keys that a request is revalidating after answering stale

	reads    [outcomes]tally.Counter
	failures atomic.Uint64 // of handlers that ran as a load
}

// New returns a cache, or an error that names the option at fault. Call
// [Cache.Close] when done with it.
func New(opts Options) (*Cache, error) {
	c := new(Cache)
	if err := c.init(opts); err != nil {
		return nil, fmt.Errorf("httpcache: cache %q: %w", opts.Name, err)
	}
	return c, nil
}

func (c *Cache) init(opts Options) (err error) {
	if err := opts.validate(); err != nil {
		return err
	}
	opts.MaxBodyBytes = cmp.Or(opts.MaxBodyBytes, 1<<20)
	opts.MaxWait = cmp.Or(opts.MaxWait, 30*time.Second)
	c.opts, c.label = opts, newLabel(opts.Name)
	c.passes = newPasses()
	c.entries, err = layered.New(layered.Options[key, *response]{
		Name: opts.Name, Store: opts.Store, Group: opts.Group, LocalBytes: opts.LocalBytes, Logger: opts.Logger,

		TTL:         time.Minute, // only paces the sweep of L1
		TTLFunc:     func(_ key, res *response) time.Duration { return res.keep() },
		Tags:        func(k key, res *response) []string { return res.allTags(k) },
		Jitter:      -1,
		LoadTimeout: opts.MaxWait,
		MaxLoads:    math.MaxInt32, // the server has already admitted each load; only a group limits them
		Codec:       codec{},
		Clone:       func(res *response) *response { return res },
	})
	if err == nil {
		c.advisor.log = c.entries.Logger()
	}
	return err
}

// Handler returns next behind the cache. One cache may wrap many handlers.
// Middleware that authenticates, or that sets headers for each request, goes outside.
func (c *Cache) Handler(next http.Handler) http.Handler {
	run := func(w http.ResponseWriter, r *http.Request) int {
		next.ServeHTTP(w, r)
		return 0
	}
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { c.Serve(w, r, run) })
}

// Serve is [Cache.Handler] for adapters to frameworks whose handlers can fail
// without writing their failure, as by returning an error.
//
// next must run the handler with the very writer and request that it is given. It
// returns 0, or the status that stands for the handler's failure. A response that
// failed is not stored, and the framework still has to answer if nothing was written.
// next is called on the caller's goroutine, before Serve returns: not at all for a
// hit, and twice if the handler answers 304 for a response that the cache does not have.
//
// Serve reports whether the client was sent a stale response. The framework must
// then write nothing more, even if the handler failed.
func (c *Cache) Serve(w http.ResponseWriter, r *http.Request, next func(http.ResponseWriter, *http.Request) (failure int)) (stale bool) {
	if outer := enclosingLoad(r); outer != nil {
		if outer.cache == c {
			outer.pass(w, r, next)
			return false
		}
		outer.nested.Store(true)
	}
	x := exchange{visit: visit{cache: c, next: next, w: w, r: r}}
	return x.serve() == servedStale
}

// InvalidateTags drops, on every instance, the responses whose Cache-Tag header
// had one of tags. It is [layered.Cache.InvalidateTags], and joins a [layered.Update].
func (c *Cache) InvalidateTags(ctx context.Context, tags ...string) error {
	return c.entries.InvalidateTags(ctx, tags...)
}

// Clear drops every response, on every instance.
func (c *Cache) Clear(ctx context.Context) error { return c.entries.Clear(ctx) }

// SetEnabled switches the cache off or on, on this instance alone, as
// [layered.Cache.SetEnabled] does. While it is off, no stored response is served, not even
// stale, and none is stored. Requests that miss together still share a response that could
// have been stored, and writes still invalidate. Once on again, it serves nothing from before.
func (c *Cache) SetEnabled(enabled bool) { c.entries.SetEnabled(enabled) }

// An outcome is a field of [layered.ReadStats].
type outcome uint8

const (
	fromL1 outcome = iota
	fromL2
	loaded
	coalesced
	servedStale
	missed
	failed
	outcomes
)

// Stats returns the cache's statistics. A read is a GET or HEAD that was looked
// up; Missed counts those that went to the handler with nothing to be stored. A
// load fails only if its handler panics or fails with 500, 502, 503 or 504.
func (c *Cache) Stats() layered.Stats {
	// The inner cache would count a request once per key that it visits, and a
	// departed client as a failure.
	s, reads := c.entries.Stats(), func(o outcome) uint64 { return c.reads[o].Load() }
	s.Reads = layered.ReadStats{
		L1: reads(fromL1), L2: reads(fromL2), Loaded: reads(loaded), Coalesced: reads(coalesced),
		Stale: reads(servedStale), Missed: reads(missed), Failed: reads(failed),
	}
	s.Loads.Failed = c.failures.Load()
	return s
}

// Close stops the cache; its handlers then pass every request on. It reports
// invalidations that it could not deliver. A cache in a group is also closed by the group.
func (c *Cache) Close() error { return c.entries.Close() }
