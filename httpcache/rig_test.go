package httpcache_test

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"log"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"go.uber.org/goleak"

	"example.com/layercache/httpcache"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// A rig is a cache around a handler whose runs are counted.
type rig struct {
	*httpcache.Cache
	http.Handler
	t    *testing.T
	runs atomic.Int64
}

// An origin is a handler that is told which run this is, from 1.
type origin func(w http.ResponseWriter, r *http.Request, run int64)

func newRig(t *testing.T, opts httpcache.Options, handle origin) *rig {
	t.Helper()
	if opts.Name == "" {
		opts.Name = "web"
	}
	opts.Logger = cmp.Or(opts.Logger, slog.New(slog.DiscardHandler))
	cache, err := httpcache.New(opts)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { cache.Close() })
	g := &rig{Cache: cache, t: t}
	g.Handler = cache.Handler(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { handle(w, r, g.runs.Add(1)) }))
	return g
}

// add adds lines of the form "Name: value", keeping each name's spelling.
func add(h http.Header, lines ...string) {
	for _, line := range lines {
		name, value, _ := strings.Cut(line, ": ")
		h[name] = append(h[name], value)
	}
}

const (
	minute = "Cache-Control: max-age=60"
	public = minute + ", public"
)

// numbered answers "v1", "v2" and so on, with these header lines.
func numbered(lines ...string) origin {
	return func(w http.ResponseWriter, _ *http.Request, run int64) {
		add(w.Header(), lines...)
		fmt.Fprint(w, "v", run)
	}
}

// gated holds the first run until gate is closed.
func gated(gate <-chan struct{}, handle origin) origin {
	return func(w http.ResponseWriter, r *http.Request, run int64) {
		if run == 1 {
			<-gate
		}
		handle(w, r, run)
	}
}

// A reply is what a client got.
type reply struct {
	t               *testing.T
	status          int
	header, trailer http.Header
	body            string
	err             error
}

func read(t *testing.T, res *http.Response) reply {
	defer res.Body.Close()
	body, err := io.ReadAll(res.Body)
	for name := range res.Header {
		if strings.EqualFold(name, "Cache-Tag") {
			t.Errorf("a client saw %s", name)
		}
	}
	return reply{t, res.StatusCode, res.Header, res.Trailer, string(body), err}
}

// is checks the status, the body and some header lines. "Name: " means absent.
func (r reply) is(status int, body string, lines ...string) reply {
	r.t.Helper()
	if r.err != nil || r.status != status || r.body != body {
		r.t.Errorf("got %d %.40q (%v; %s), want %d %.40q", r.status, r.body, r.err, r.header.Get("Cache-Status"), status, body)
	}
	for _, line := range lines {
		name, want, _ := strings.Cut(line, ": ")
		if got := strings.Join(r.header.Values(name), " | "); got != want {
			r.t.Errorf("%s is %q, want %q", name, got, want)
		}
	}
	return r
}

func (g *rig) send(ctx context.Context, method, target string, lines ...string) reply {
	r, w := httptest.NewRequestWithContext(ctx, method, target, nil), httptest.NewRecorder()
	add(r.Header, lines...)
	g.ServeHTTP(w, r)
	return read(g.t, w.Result())
}

func (g *rig) do(method, target string, lines ...string) reply {
	return g.send(g.t.Context(), method, target, lines...)
}

func (g *rig) get(lines ...string) reply { return g.do(http.MethodGet, "/", lines...) }

func (g *rig) ran(want int64) {
	g.t.Helper()
	if got := g.runs.Load(); got != want {
		g.t.Errorf("the handler ran %d times, want %d", got, want)
	}
}

// async starts f, and returns a function that waits for its reply.
func async(f func() reply) func() reply {
	done := make(chan reply, 1)
	go func() { done <- f() }()
	return sync.OnceValue(func() reply { return <-done })
}

func (g *rig) start(lines ...string) func() reply {
	return async(func() reply { return g.get(lines...) })
}

// A site is a real server on loopback.
type site struct {
	*httptest.Server
	t *testing.T
}

func listen(t *testing.T, h http.Handler, http2 bool) site {
	s := httptest.NewUnstartedServer(h)
	s.Config.ErrorLog = log.New(io.Discard, "", 0)
	if s.EnableHTTP2 = http2; http2 {
		s.StartTLS()
	} else {
		s.Start()
	}
	t.Cleanup(s.Close)
	return site{s, t}
}

// overBoth runs test over HTTP/1.1 and HTTP/2.
func overBoth(t *testing.T, test func(t *testing.T, serve func(http.Handler) site)) {
	for name, http2 := range map[string]bool{"http1": false, "http2": true} {
		t.Run(name, func(t *testing.T) { test(t, func(h http.Handler) site { return listen(t, h, http2) }) })
	}
}

func (s site) open(ctx context.Context, method, path string, lines ...string) (*http.Response, error) {
	r, err := http.NewRequestWithContext(ctx, method, s.URL+path, nil)
	if err != nil {
		return nil, err
	}
	add(r.Header, lines...)
	r.Host = "shop.test"
	if host := r.Header.Get("Host"); host != "" {
		r.Host = host
	}
	return s.Client().Do(r)
}

func (s site) do(method, path string, lines ...string) reply {
	res, err := s.open(s.t.Context(), method, path, lines...)
	if err != nil {
		return reply{t: s.t, err: err}
	}
	return read(s.t, res)
}

func (s site) get(lines ...string) reply { return s.do(http.MethodGet, "/", lines...) }
