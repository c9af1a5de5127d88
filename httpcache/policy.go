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

// judge returns the terms of a response, and whether it may be stored. Waiters get
// only what may be stored, so this is the one gate between two clients.
func (x *exchange) judge(status int, h http.Header) (t terms, ok bool) {
	cc := parseDirectives(h)
	if cc.mustUnderstand {
		cc.noStore = http.StatusText(status) == ""
	}
	if cc.noStore || cc.noCache || cc.private || !reusable(status) || !slices.Equal(h["Set-Cookie"], x.cookies) {
		return t, false
	}

	switch {
	case cc.sMaxAge.set:
		t.lifetime = cc.sMaxAge.Duration
	case cc.maxAge.set:
		t.lifetime = cc.maxAge.Duration
	case len(h["Expires"]) > 0:
		expires, _ := date(h, "Expires")
		now, ok := date(h, "Date")
		if !ok {
			now = time.Now()
		}
		t.lifetime = min(max(expires.Sub(now), 0), maxDelta)
	case x.cache.opts.TTL > 0 && reusableByDefault(status) && !pragmaNoCache(h):
		t.lifetime = min(x.cache.opts.TTL, maxDelta)
	default:
		return t, false
	}
	if t.neverStale = cc.mustRevalidate || cc.sMaxAge.set; !t.neverStale {
		t.whileRevalidate, t.ifError = cc.whileRevalidate.Duration, cc.ifError.Duration
	}
	if age, _ := cutMember(first(h, "Age")); age != "" {
		t.initialAge = seconds(age)
	}
	if t.remaining() <= 0 || hasTrailers(h) || isStream(first(h, "Content-Type")) {
		return t, false
	}

	for name := range members(h["Vary"]) {
		// A proxy drops the headers that Connection names, so its upstream never saw them.
		if name == "*" || names(x.r.Header["Connection"], name) {
			return t, false
		}
		t.vary = append(t.vary, http.CanonicalHeaderKey(name))
	}
	t.credentialed = cc.public || cc.sMaxAge.set
	if x.credentialed && !t.credentialed {
		if x.key.scope == "" || len(x.cookies) > 0 {
			return t, false
		}
		// The scope may be a whole tenant, so it alone does not make this safe.
		t.credentialed, t.vary = true, append(t.vary, credentialFields...)
	}
	return t, true
}

var credentialFields = []string{"Authorization", "Cookie"}

// remaining is how long after it is stored a response can be served without validation.
func (t *terms) remaining() time.Duration {
	return t.lifetime - t.initialAge + max(t.whileRevalidate, t.ifError)
}

// reusable reports whether a status can answer another request. Those left out
// are incomplete, or speak of one request's headers or its sender.
func reusable(status int) bool {
	switch status {
	case http.StatusPartialContent, http.StatusNotModified,
		http.StatusBadRequest, http.StatusUnauthorized, http.StatusProxyAuthRequired, http.StatusRequestTimeout,
		http.StatusPreconditionFailed, http.StatusRequestedRangeNotSatisfiable, http.StatusExpectationFailed,
		http.StatusMisdirectedRequest, http.StatusTooEarly, http.StatusPreconditionRequired, http.StatusTooManyRequests,
		http.StatusRequestHeaderFieldsTooLarge, http.StatusNetworkAuthenticationRequired:
		return false
	}
	return status >= 200 && status <= 599
}

// reusableByDefault reports whether Options.TTL applies to a status (RFC 9110, 15.1).
func reusableByDefault(status int) bool {
	switch status {
	case http.StatusOK, http.StatusNonAuthoritativeInfo, http.StatusNoContent,
		http.StatusMultipleChoices, http.StatusMovedPermanently, http.StatusPermanentRedirect,
		http.StatusNotFound, http.StatusMethodNotAllowed, http.StatusGone, http.StatusRequestURITooLong,
		http.StatusNotImplemented:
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
func (x *exchange) rescuable() bool {
	res := x.stale
	return res != nil && !res.neverStale && x.staleAge() < res.lifetime+max(res.ifError, x.wants.ifError.Duration)
}
