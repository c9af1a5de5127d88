package httpcache

import (
	"hash/maphash"
	"math"
	"strings"
	"sync/atomic"
	"time"

	"example.com/layercache/internal/clock"
	"example.com/layercache/localcache"
)

const (
	// passFor is how long after its last unshareable response a URL is passed on.
	passFor = 10 * time.Second

	// passBytes bounds the memory of such URLs, at some thousands.
	passBytes = 2 << 20

	// routeAfter is how many of a route's URLs are passed on before the whole route is.
	routeAfter = 32

	// spared is the count of a route that has had a shareable response.
	spared = math.MinInt64
)

// passes remembers which requests get responses that cannot be shared, so that they
// go straight to the handler. Each such response renews the memory, and the first
// that could have been stored ends it.
type passes struct {
	seed   maphash.Seed
	until  *localcache.Cache[uint64, clock.Instant] // by URL or route
	counts *localcache.Cache[uint64, *atomic.Int64] // of each route's passed URLs
}

// A passID holds hashes, since a collision costs only a miss. A route is the URLs
// that differ only in scope, query and the path segments that have a digit.
type passID struct{ url, route uint64 }

func newPasses() (p passes, err error) {
	p.seed = maphash.MakeSeed()
	if p.until, err = localcache.New[uint64, clock.Instant](passBytes); err != nil {
		return p, err
	}
	if p.counts, err = localcache.New[uint64, *atomic.Int64](passBytes); err != nil {
		p.until.Close()
	}
	return p, err
}

// id keeps kinds of request apart, so that a signed-in user's private page, or a
// 405 for HEAD, does not turn the cache off for plain requests.
func (p passes) id(x *exchange) passID {
	type kind[T comparable] struct {
		of                  T
		credentialed, peeks bool
	}
	route := maphash.String(p.seed, x.key.host)
	for segment := range strings.SplitSeq(x.key.path, "/") {
		if route *= 31; !isID(segment) {
			route += maphash.String(p.seed, segment)
		}
	}
	return passID{
		url:   maphash.Comparable(p.seed, kind[key]{x.key, x.credentialed, x.peeks}),
		route: maphash.Comparable(p.seed, kind[uint64]{route, x.credentialed, x.peeks}),
	}
}

// isID reports whether a path segment is taken to differ among the URLs of one route.
func isID(segment string) bool {
	return strings.ContainsFunc(segment, func(r rune) bool { return '0' <= r && r <= '9' })
}

func (p passes) has(id passID) bool { return p.holds(id.route) || p.holds(id.url) }

func (p passes) holds(hash uint64) bool {
	until := p.until.Get(hash)
	return until != nil && clock.Now() < *until
}

func (p passes) remember(hash uint64) {
	// Renewing at most once a second keeps busy routes off the lock.
	until := clock.Now().Add(passFor)
	if old := p.until.Peek(hash); old == nil || until.Sub(*old) > time.Second {
		p.until.Set(hash, until, 0)
	}
}

// rememberRoute remembers the URL, or its whole route once enough of its URLs were
// unshareable and none was shareable.
func (p passes) rememberRoute(id passID) {
	count := p.count(id.route)
	if count.Load() >= routeAfter {
		p.remember(id.route)
		return
	}
	if p.until.Peek(id.url) == nil {
		count.Add(1)
	}
	p.remember(id.url)
}

// count may lose an update when two requests meet a new route, which later ones repeat.
func (p passes) count(route uint64) *atomic.Int64 {
	if count := p.counts.Get(route); count != nil {
		return *count
	}
	count := new(atomic.Int64)
	p.counts.Set(route, count, 8)
	return count
}

// spare keeps a route from being passed on as a whole.
func (p passes) spare(route uint64) {
	p.count(route).Store(spared)
	p.drop(route)
}

func (p passes) forget(id passID) {
	p.spare(id.route)
	p.drop(id.url)
}

func (p passes) drop(hash uint64) {
	if p.until.Peek(hash) != nil {
		p.until.Delete(hash)
	}
}

func (p passes) close() {
	p.until.Close()
	p.counts.Close()
}
