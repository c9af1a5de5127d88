// Package adaptertest holds the tests and benchmarks that every framework adapter
// shares. It imports no framework: each adapter's module builds an [App] with its own.
package adaptertest

import (
	"io"
	"log"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"

	"example.com/layercache/httpcache"
)

// Key is the API key that an app accepts, in the header X-Api-Key or the parameter key.
const Key = "sesame"

// An App describes an application with one route, /p/:id, for every method. The
// framework's own CORS and key authentication come before the cache. An error is
// answered by the framework's usual means, with the status of a [StatusError] or a 500.
type App struct {
	Cache  *httpcache.Cache
	Layout Layout
	Handle func(Call) error
}

// A Layout says where the cache goes.
type Layout string

// The layouts.
const (
	OnRoute Layout = "route" // inside the framework's recovery and gzip
	OnGroup Layout = "group" // outside them
	Twice   Layout = "twice" // on the whole router, for unknown routes too, and on the route
)

// A Call is what a handler reads from the framework's context.
type Call struct {
	Writer  http.ResponseWriter
	Request *http.Request
	ID      string
	Query   func(name string) string
	Run     int64 // counts the handler's runs from 1; the suite sets it
}

// A StatusError is an error that the framework answers with this status.
type StatusError int

func (e StatusError) Error() string { return http.StatusText(int(e)) }

// A Builder returns the app. It fails t if the adapter does not put the request back.
type Builder func(t *testing.T, app App) http.Handler

// NewCache returns a cache that logs nothing, and is closed with tb.
func NewCache(tb testing.TB, opts httpcache.Options) *httpcache.Cache {
	opts.Name, opts.Logger = "web", slog.New(slog.DiscardHandler)
	cache, err := httpcache.New(opts)
	if err != nil {
		tb.Fatal(err)
	}
	tb.Cleanup(func() { cache.Close() })
	return cache
}

// A site is an app on a real server.
type site struct {
	*httptest.Server
	t     *testing.T
	cache *httpcache.Cache
	runs  atomic.Int64
}

func (s suite) serve(opts httpcache.Options, handle func(Call) error) *site {
	at := &site{t: s.T, cache: NewCache(s, opts)}
	at.Server = httptest.NewUnstartedServer(s.build(s.T, App{at.cache, s.layout, func(c Call) error {
		c.Run = at.runs.Add(1)
		return handle(c)
	}}))
	at.Config.ErrorLog = log.New(io.Discard, "", 0)
	at.Start()
	s.Cleanup(at.Close)
	return at
}

// open sends a request with the key, and with header lines of the form "Name: value".
func (s *site) open(method, target string, lines ...string) (*http.Response, error) {
	r, err := http.NewRequestWithContext(s.t.Context(), method, s.URL+target, nil)
	if err != nil {
		return nil, err
	}
	r.Header.Set("X-Api-Key", Key)
	for _, line := range lines {
		name, value, _ := strings.Cut(line, ": ")
		r.Header.Set(name, value)
	}
	return s.Client().Do(r)
}

// A reply is what a client got.
type reply struct {
	t       *testing.T
	status  int
	header  http.Header
	body    string
	gzipped bool
	err     error
}

func (s *site) do(method, target string, lines ...string) reply {
	res, err := s.open(method, target, lines...)
	if err != nil {
		return reply{t: s.t, err: err}
	}
	defer res.Body.Close()
	body, err := io.ReadAll(res.Body)
	return reply{s.t, res.StatusCode, res.Header, string(body), res.Uncompressed, err}
}

func (s *site) get(lines ...string) reply { return s.do(http.MethodGet, "/p/4", lines...) }

func (s *site) ran(want int64) {
	s.t.Helper()
	if got := s.runs.Load(); got != want {
		s.t.Errorf("the handler ran %d times, want %d", got, want)
	}
}

func (r reply) hasStatus(status int) {
	r.t.Helper()
	if r.status != status {
		r.t.Errorf("got %d %q (%v; %s), want status %d", r.status, r.body, r.err, r.header.Get("Cache-Status"), status)
	}
}

// is checks that the reply is a whole 200 with this body.
func (r reply) is(body string) reply {
	r.t.Helper()
	if r.status != http.StatusOK || r.err != nil || r.body != body || r.header["Cache-Tag"] != nil {
		r.t.Errorf("got %d %q (%v) with header %v, want %q", r.status, r.body, r.err, r.header, body)
	}
	return r
}
