package httpcache

import (
	"hash/maphash"
	"math"
	"net/http"
	"strings"
	"sync/atomic"
	"time"

	"example.com/layercache/internal/clock"
)

const (
	// passFor is how long after its last unshareable response a URL is passed on.
	passFor = 10 * time.Second

	// passLineBytes bounds the Cache-Control line that a pass remembers.
	passLineBytes = 128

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
	held   *table[pass]          // by URL or route
	counts *table[*atomic.Int64] // of each route's passed URLs
}

// A pass sends requests straight to the handler for a while.
type pass struct {
	until clock.Instant

	// If the response's Cache-Control alone kept it out, this is that line and the reason.
	line string
	why  refusal
}

// newPass returns the pass that the response earns.
func (w *writer) newPass(why refusal) pass {
	if w.status != http.StatusOK || why != markedPrivate && why != markedNoStore {
		return pass{}
	}
	h := w.w.Header()
	if w.draft != nil {
		h = w.draft.judged
	}
	return pass{line: soleDirectives(h), why: why}
}

// soleDirectives returns a response's directives, if they are all in one short line of Cache-Control.
func soleDirectives(h http.Header) string {
	if lines := h["Cache-Control"]; len(lines) == 1 && len(lines[0]) <= passLineBytes && h[targetedField] == nil {
		return lines[0]
	}
	return ""
}

// repeats reports whether h has the directives that earned the pass, which need not be parsed again.
func (p *pass) repeats(h http.Header) bool {
	return p != nil && p.line != "" && soleDirectives(h) == p.line
}

// due reports whether a pass is missing or should be renewed. Renewing at most once a
// second keeps busy routes off the lock.
func (p *pass) due() bool { return p == nil || p.until.Sub(clock.Now()) < passFor-time.Second }

// A passID holds hashes, since a collision costs only a miss. A route is the URLs
// that differ only in scope, query and the path segments that have a digit.
type passID struct{ url, route uint64 }

func newPasses() passes {
	return passes{maphash.MakeSeed(), new(table[pass]), new(table[*atomic.Int64])}
}

// id keeps kinds of request apart, so that a signed-in user's private page, or a
// 405 for HEAD, does not turn the cache off for plain requests.
func (p passes) id(x *exchange) passID {
	k, kind := &x.key, uint64(0)
	if x.credentialed {
		kind |= 1
	}
	if x.peeks {
		kind |= 2
	}
	route := p.mix(kind, k.host)
	url := route
	for segment := range strings.SplitSeq(k.path, "/") {
		if isID(segment) {
			route, url = p.mix(route, ""), p.mix(url, segment)
		} else {
			route = p.mix(route, segment)
		}
	}
	if url = p.mix(url, "") + route; k.tls {
		url++
	}
	for _, part := range [...]string{k.scheme, k.query, k.target, k.scope, k.variant} {
		url = p.mix(url, part)
	}
	return passID{url, route}
}

// mix returns the hash of a sequence that goes on with s. Most parts of a key are empty, and cost no hashing.
func (p passes) mix(hash uint64, s string) uint64 {
	const odd = 0x9e3779b97f4a7c15 // spreads each part over the whole word
	if hash = (hash + 1) * odd; s != "" {
		hash ^= maphash.String(p.seed, s)
	}
	return hash
}

// isID reports whether a path segment is taken to differ among the URLs of one route.
func isID(segment string) bool {
	for _, b := range []byte(segment) {
		if '0' <= b && b <= '9' {
			return true
		}
	}
	return false
}

// find returns the pass of the route or else of the URL, or nil.
func (p passes) find(id passID) *pass {
	for _, hash := range [...]uint64{id.route, id.url} {
		if held := p.held.get(hash); held != nil && clock.Now() < held.until {
			return held
		}
	}
	return nil
}

func (p passes) remember(hash uint64, with pass) {
	if p.held.get(hash).due() {
		with.until, with.line = clock.Now().Add(passFor), strings.Clone(with.line)
		p.held.put(hash, with)
	}
}

// rememberRoute remembers the URL, or its whole route once enough of its URLs were
// unshareable and none was shareable.
func (p passes) rememberRoute(id passID, with pass) {
	count := p.count(id.route)
	if count.Load() >= routeAfter {
		p.remember(id.route, with)
		return
	}
	if p.held.get(id.url) == nil {
		count.Add(1)
	}
	p.remember(id.url, with)
}

// count may lose an update when two requests meet a new route, which later ones repeat.
func (p passes) count(route uint64) *atomic.Int64 {
	if count := p.counts.get(route); count != nil {
		return *count
	}
	count := new(atomic.Int64)
	p.counts.put(route, count)
	return count
}

// spare keeps a route from being passed on as a whole.
func (p passes) spare(route uint64) {
	p.count(route).Store(spared)
	p.held.delete(route)
}

func (p passes) forget(id passID) {
	p.spare(id.route)
	p.held.delete(id.url)
}
