package httpcache

import (
	"net/http"
	"slices"
	"strings"
	"time"
)

// terms say for how long, and for whom, a response may be reused.
type terms struct {
	lifetime        time.Duration // it is fresh while younger than this
	initialAge      time.Duration // its age when it was stored
	whileRevalidate time.Duration
	ifError         time.Duration
	neverStale      bool
	credentialed    bool // requests with credentials may have it, if they match vary
	vary            []string
}

// judge returns the terms of a response, or why it may not be stored. Waiters get
// only what may be stored, so this is the one gate between two clients.
func (v *visit) judge(status int, h http.Header, cc *directives) (t terms, why refusal) {
	if cc.mustUnderstand {
		cc.noStore = http.StatusText(status) == ""
	}
	switch {
	case isError(status):
		return t, handlerFailed
	case !reusable(status):
		return t, badStatus
	case cc.private:
		return t, markedPrivate
	case cc.forbids():
		return t, markedNoStore
	case hasTrailers(h) || isStream(first(h, "Content-Type")):
		return t, streamed
	}

	var stated bool
	if t.lifetime, stated = v.lifetime(status, h, cc); !stated {
		return t, noFreshness
	}
	if t.neverStale = cc.mustRevalidate || cc.sMaxAge.set; !t.neverStale {
		t.whileRevalidate, t.ifError = cc.whileRevalidate.Duration, cc.ifError.Duration
	}
	for age := range members(h["Age"]) {
		t.initialAge = seconds(age)
		break
	}
	if t.remaining() <= 0 {
		return t, expired
	}

	for name := range members(h["Vary"]) {
		// A proxy drops the headers that Connection names, so its upstream never saw them.
		if name == "*" || names(v.r.Header["Connection"], name) {
			return t, variesByAll
		}
		t.vary = append(t.vary, http.CanonicalHeaderKey(name))
	}
	switch {
	case !slices.Equal(h["Set-Cookie"], v.cookies):
		return t, setsCookie
	case cc.forEveryone():
		t.credentialed = true
	case v.cache.opts.Scope == nil:
		// Any header, a certificate or the context may have told the handler who asks.
		return t, notPublic
	case !v.credentialed:
	case v.newVisitor:
		return t, inSession
	case !v.scoped || len(v.cookies) > 0:
		return t, hasCredentials
	default:
		// The scope may be a whole tenant, so it alone does not make this safe.
		t.credentialed, t.vary = true, append(t.vary, credentialFields...)
	}
	return t, accepted
}

// lifetime returns how long a response is fresh, if it or Options.TTL says so.
func (v *visit) lifetime(status int, h http.Header, cc *directives) (_ time.Duration, stated bool) {
	switch {
	case cc.sMaxAge.set:
		return cc.sMaxAge.Duration, true
	case cc.maxAge.set:
		return cc.maxAge.Duration, true
	case len(h["Expires"]) > 0 && !cc.targeted:
		expires, _ := date(h, "Expires")
		now, ok := date(h, "Date")
		if !ok {
			now = time.Now()
		}
		return min(max(expires.Sub(now), 0), maxDelta), true
	}
	ttl := v.cache.opts.TTL
	return min(ttl, maxDelta), ttl > 0 && reusableByDefault(status) && !pragmaNoCache(h)
}

// admits reports whether this cache may use a stored response. The store also holds
// those of instances that have a Scope where this has none, and those of version 1,
// which kept what judge refuses.
func (c *Cache) admits(res *response) bool {
	// In the scope "", requests with credentials get only what is for everyone.
	if c.opts.Scope == nil && !res.credentialed || !reusable(res.status) {
		return false
	}
	// Version 1 stored a handler's silence as a 200 with a length of 0.
	if res.status == http.StatusOK && len(res.body) == 0 && res.values("Content-Length") != nil {
		return false
	}
	targeted := parseDirectives(res.values(targetedField))
	return !targeted.forbids() || targeted.mustUnderstand
}

var credentialFields = []string{"Authorization", "Cookie"}

// remaining is how long after it is stored a response can be served without validation.
func (t *terms) remaining() time.Duration {
	return t.lifetime - t.initialAge + max(t.whileRevalidate, t.ifError)
}

// reusable reports whether a status can answer another request. Those left out
// are incomplete, are failures, or speak of one request's headers or its sender.
func reusable(status int) bool {
	switch status {
	case http.StatusPartialContent, http.StatusNotModified,
		http.StatusBadRequest, http.StatusUnauthorized, http.StatusForbidden, http.StatusProxyAuthRequired,
		http.StatusRequestTimeout, http.StatusPreconditionFailed, http.StatusRequestedRangeNotSatisfiable,
		http.StatusExpectationFailed, http.StatusMisdirectedRequest, http.StatusTooEarly,
		http.StatusPreconditionRequired, http.StatusTooManyRequests, http.StatusRequestHeaderFieldsTooLarge:
		return false
	}
	return isFinal(status) && status < http.StatusInternalServerError
}

func isFinal(status int) bool { return status >= 200 && status <= 599 }

// reusableByDefault reports whether Options.TTL applies to a status (RFC 9110, 15.1).
func reusableByDefault(status int) bool {
	switch status {
	case http.StatusOK, http.StatusNonAuthoritativeInfo, http.StatusNoContent,
		http.StatusMultipleChoices, http.StatusMovedPermanently, http.StatusPermanentRedirect,
		http.StatusNotFound, http.StatusMethodNotAllowed, http.StatusGone, http.StatusRequestURITooLong:
		return true
	}
	return false
}

// isError reports whether stale-if-error applies to a status.
func isError(status int) bool {
	return status == http.StatusInternalServerError || status >= http.StatusBadGateway && status <= http.StatusGatewayTimeout
}

func isStream(contentType string) bool {
	contentType = strings.ToLower(contentType)
	return strings.HasPrefix(contentType, "text/event-stream") || strings.HasPrefix(contentType, "multipart/x-mixed-replace")
}

func pragmaNoCache(h http.Header) bool { return strings.EqualFold(first(h, "Pragma"), "no-cache") }

// fresh reports whether a response of this age can answer the request as it is.
func (x *exchange) fresh(t *terms, age time.Duration) bool {
	if t.neverStale {
		return age < t.lifetime
	}
	return age < t.lifetime+x.wants.maxStale.Duration
}

// reloads reports whether the request refuses a response of this age, and is allowed to.
func (x *exchange) reloads(t *terms, age time.Duration) bool {
	cc := &x.wants
	return x.cache.opts.AllowReload && (cc.noCache ||
		cc.maxAge.set && (age >= cc.maxAge.Duration || !x.fresh(t, age)) ||
		cc.minFresh.set && age+cc.minFresh.Duration > t.lifetime ||
		x.r.Header["Cache-Control"] == nil && pragmaNoCache(x.r.Header))
}

// rescuable reports whether the stale response may stand in for an error now.
func (v *visit) rescuable() bool {
	s := v.stale
	return s != nil && !s.neverStale && s.age() < s.lifetime+max(s.ifError, s.tolerance)
}
