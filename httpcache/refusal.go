package httpcache

import (
	"log/slog"
	"net/http"
	"strings"
	"sync"
)

// A refusal is why a response is not shared.
type refusal uint8

const (
	accepted refusal = iota
	markedPrivate
	markedNoStore
	badStatus
	handlerFailed
	aborted
	noResponse
	streamed
	incomplete
	clientLeft
	switchedOff
	noFreshness
	expired
	notPublic
	hasCredentials
	inSession
	setsCookie
	variesByAll
	tooLarge
	tooSlow
	nestedCache
	variesByCookie
	refusals
)

// explanations has each refusal's detail for Cache-Status, and its remedy for the log.
// There is no remedy if the handler meant it, or if it says nothing of the route.
var explanations = [refusals]struct{ detail, remedy string }{
	markedPrivate: {detail: "private"},
	markedNoStore: {detail: "no-store"},
	badStatus:     {detail: "status"},
	handlerFailed: {detail: "error"},
	aborted:       {detail: "aborted"},
	noResponse:    {detail: "no-response"},
	streamed:      {detail: "stream"},
	incomplete:    {detail: "incomplete"},
	clientLeft:    {detail: "client-left"},
	switchedOff:   {detail: "disabled"},

	noFreshness: {"no-freshness",
		"set Cache-Control: public, max-age=N if it is the same for everyone, and no-store if it should not be cached"},
	expired: {"expired",
		"give it a lifetime longer than its Age and its handler's run, and an Expires, if any, in the form of http.TimeFormat"},
	notPublic: {"not-public",
		"add public to Cache-Control if it is the same for everyone, or set Options.Scope to say who may share it"},
	hasCredentials: {"credentials",
		"add public to Cache-Control if it is the same whatever the Authorization and Cookie, or give each user a scope"},
	inSession: {"session",
		"outer middleware set Vary: Cookie, so a visitor with no cookie may be starting a session; " +
			"add public to Cache-Control if it is the same for every new visitor, or keep the route outside that middleware"},
	setsCookie: {"set-cookie",
		"set the cookie on another route, or set it in middleware outside the cache and mark the response public"},
	variesByAll: {"vary",
		"name in Vary the headers that it depends on, in place of * or a header that Connection names"},
	tooLarge:    {"too-large", "raise Options.MaxBodyBytes, or compress inside the cache"},
	tooSlow:     {"too-slow", "raise Options.MaxWait"},
	nestedCache: {"nested", "another cache inside this one serves the route; leave the route out of one of them"},

	// variesByCookie is stored, but serves only requests with the very same cookies.
	variesByCookie: {"vary-cookie",
		"Vary: Cookie gives each browser its own copy; keep the route outside the session middleware that adds it, " +
			"or remove the cookies that it does not use from the request before the cache"},
}

// advisedRoutes bounds the routes logged for one reason, since clients choose the paths.
const advisedRoutes = 100

// An advisor logs each reason once for each route.
type advisor struct {
	log *slog.Logger

	mu   sync.Mutex
	told [refusals]map[string]bool
}

func (a *advisor) advise(r *http.Request, why refusal) {
	e := explanations[why]
	if e.remedy == "" {
		return
	}
	if route := routeName(r); a.isNews(route, why) {
		a.log.Warn("httpcache: a route's response is not shared", "route", route, "detail", e.detail, "remedy", e.remedy)
	}
}

func (a *advisor) isNews(route string, why refusal) bool {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.told[why][route] || len(a.told[why]) == advisedRoutes {
		return false
	}
	if a.told[why] == nil {
		a.told[why] = map[string]bool{}
	}
	a.told[why][route] = true
	return true
}

// routeName returns the pattern that the router matched. If there is none, or it is
// for a whole subtree, it returns the path with a * for each segment that has a digit.
func routeName(r *http.Request) string {
	if r.Pattern != "" && !strings.HasSuffix(r.Pattern, "/") {
		return r.Pattern
	}
	segments := strings.Split(r.URL.Path, "/")
	for i, segment := range segments {
		if isID(segment) {
			segments[i] = "*"
		}
	}
	return strings.Join(segments, "/")
}
