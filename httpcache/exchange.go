package httpcache

import (
	"context"
	"errors"
	"net/http"
	"slices"
	"time"

	"example.com/layercache/internal/clock"
	"example.com/layercache/internal/coherence"
)

// maxSteps bounds the entries that one request looks at, should a handler keep
// changing what it varies by.
const maxSteps = 8

// An exchange is one request's way through the cache. It lives on the stack.
type exchange struct {
	visit

	key       key
	wants     directives
	peeks     bool  // it may use an entry, but its response cannot fill one
	newerThan int64 // the version of the entry that it could not use, if any
}

// A visit is the part of an exchange that its handler's run needs. Each run
// allocates a copy, so it is kept small.
type visit struct {
	cache *Cache
	next  func(http.ResponseWriter, *http.Request) (failure int)
	w     http.ResponseWriter
	r     *http.Request

	pass         passID
	passed       *pass      // what sent the request straight to the handler, if anything did
	stale        *staleCopy // nil if there is none
	cookies      []string   // that outer middleware is setting
	credentialed bool       // it has Authorization or Cookie, or may be given a cookie
	newVisitor   bool       // it has no cookie, and has come through session middleware
	scoped       bool       // its scope is not ""
	why          reason
}

// A staleCopy is a stored response that suits a request but for its age.
type staleCopy struct {
	*response
	built     coherence.Cells // what its entry depends on
	born      clock.Instant
	tolerance time.Duration // the request's own stale-if-error
}

func (s *staleCopy) age() time.Duration { return clock.Now().Sub(s.born) }

func (x *exchange) serve() (result outcome) {
	r, h, opts := x.r, x.r.Header, &x.cache.opts
	if !isRead(r.Method) {
		x.why = byMethod
		x.forward()
		return missed
	}
	scope, ok := "", true
	if opts.Scope != nil {
		scope, ok = opts.Scope(r)
	}
	// A body is not in the key, and these conditions are for the origin alone.
	if !ok || r.ContentLength != 0 || h["Upgrade"] != nil || h["If-Match"] != nil || h["If-Unmodified-Since"] != nil ||
		x.bypassed() {
		x.why = bypass
		x.forward()
		return missed
	}

	if opts.Query != nil {
		x.r = withChosenQuery(r, opts.Query)
	}
	if lines := h["Cache-Control"]; lines != nil {
		x.wants = parseDirectives(lines)
	}
	x.key = keyOf(x.r, scope)
	x.cookies = slices.Clone(x.w.Header()["Set-Cookie"])
	// Session middleware sets a new visitor's cookie as the header goes out, which compression
	// may put off until the cache has returned. Its Vary is the only sign that comes in time.
	x.newVisitor = opts.Scope != nil && h["Cookie"] == nil && names(x.w.Header()["Vary"], "Cookie")
	x.credentialed = h["Authorization"] != nil || h["Cookie"] != nil || len(x.cookies) > 0 || x.newVisitor
	x.scoped = scope != ""
	x.peeks = r.Method == http.MethodHead || h["Range"] != nil || x.wants.noStore || x.wants.onlyIfCached
	result = failed // if the handler panics
	defer func() {
		if result == failed && r.Context().Err() != nil {
			result = missed
		}
		x.cache.reads[result].Inc()
		keepPattern(r, x.r)
	}()
	return x.answer()
}

func isRead(method string) bool { return method == http.MethodGet || method == http.MethodHead }

// keepPattern lets outer middleware read the route that a router matched on a copy of its request.
func keepPattern(original, copied *http.Request) {
	if original.Pattern != copied.Pattern {
		original.Pattern = copied.Pattern
	}
}

// answer looks for a response that suits the request, and otherwise has the handler make one.
func (x *exchange) answer() outcome {
	c, ctx := x.cache, x.r.Context()
	for step := 0; step < maxSteps; step++ {
		found, ok := x.local()
		source := fromL1
		if !ok || found.Version <= x.newerThan {
			// While a stale response can stand in, a failing handler is spared the crowd.
			x.pass = c.passes.id(x)
			if held := c.passes.find(x.pass); held != nil && !x.rescuable() && !x.wants.onlyIfCached {
				x.passed = held
				break
			}
			got := x.read()
			switch found, source = got.Versioned, got.outcome; {
			case got.answered:
				return source
			case ctx.Err() != nil:
				return x.giveUp()
			case errors.Is(got.err, errLeft):
				step--
				continue
			case (errors.Is(got.err, errFailed) || errors.Is(got.err, context.DeadlineExceeded)) && x.rescuable():
				return x.giveUp()
			case got.err != nil:
				return x.miss()
			case found.Value != nil:
				c.passes.spare(x.pass.route)
			}
		}

		res := found.Value
		x.stale, x.newerThan = nil, 0
		if res == nil {
			continue // not shareable; if that holds for this request too, it now has a pass
		}
		if !c.admits(res) {
			if source == coalesced { // from an instance with other rules, whose next would be no better
				break
			}
			x.newerThan = found.Version
			continue
		}
		if !res.matches(x.r.Header) || x.credentialed && !res.credentialed {
			d := digestOf(res.vary, x.r.Header, normalCodings(x.r.Header[acceptEncoding]))
			x.key.variant, x.why = d.variant(x.credentialed), varyMiss
			continue
		}

		age, how := res.initialAge+found.Age, c.label.hit
		if source == coalesced {
			how = c.label.forward[x.why] + "; collapsed"
		}
		fresh, refused := x.fresh(&res.terms, age), source != coalesced && x.reloads(&res.terms, age)
		if fresh && !refused {
			x.reply(res, age, how)
			if age >= res.lifetime {
				return servedStale
			}
			return source
		}
		x.stale = &staleCopy{res, found.Tags, clock.Now().Add(-age), x.wants.ifError.Duration}
		x.newerThan, x.why = found.Version, wasStale
		switch {
		case fresh:
			x.why = byRequest
		case !refused && age < res.lifetime+res.whileRevalidate:
			x.replyAndRevalidate(how)
			return servedStale
		case source == coalesced: // it was stale at birth, so the next would be too
			return x.miss()
		}
	}
	return x.miss()
}

// miss answers without waiting for anyone, and stores nothing.
func (x *exchange) miss() outcome {
	if x.wants.onlyIfCached {
		x.gatewayTimeout()
	} else if x.forward() {
		return servedStale
	}
	return missed
}

// giveUp answers a request whose wait came to nothing.
func (x *exchange) giveUp() outcome {
	if x.rescuable() {
		x.replyStale(x.cache.label.forward[x.why] + "; collapsed")
		return servedStale
	}
	x.gatewayTimeout() // its context may have ended with the client still there
	return missed
}

func (x *exchange) gatewayTimeout() {
	hideTags(x.w.Header())
	http.Error(x.w, http.StatusText(http.StatusGatewayTimeout), http.StatusGatewayTimeout)
}

// forward runs the handler for this request alone. It reports whether the stale
// response stood in for an error.
func (v *visit) forward() (rescued bool) {
	w := &writer{visit: *v}
	w.run(v.r)
	return w.rescued
}

func (v *visit) replyStale(how string) { v.reply(v.stale.response, v.stale.age(), how) }

// replyAndRevalidate sends the stale response. One request at a time then stays to
// revalidate it, since the handler may run only within ServeHTTP.
func (x *exchange) replyAndRevalidate(how string) {
	c, busy := x.cache, x.peeks
	if !busy {
		_, busy = c.revalidating.LoadOrStore(x.key, nil)
	}
	if busy {
		x.replyStale(how)
		return
	}
	defer c.revalidating.Delete(x.key)

	behind := *x
	behind.w, behind.pass = discard(x.w.Header().Clone()), c.passes.id(x)
	if x.r.ProtoMajor == 1 {
		x.w.Header().Set("Connection", "close") // or its next request would wait behind this one
	}
	x.replyStale(how)
	_ = http.NewResponseController(x.w).Flush() // without it the client waits, but is still answered

	// The client may hang up now that it has its response, which must not end the handler.
	ctx, cancel := context.WithTimeout(context.WithoutCancel(x.r.Context()), c.opts.MaxWait)
	defer cancel()
	behind.r = x.r.WithContext(ctx)
	behind.read()
}
