package httpcache_test

import (
	"bufio"
	"compress/gzip"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"net/http/httptrace"
	"net/http/httputil"
	"net/textproto"
	"net/url"
	"strings"
	"testing"
	"time"

	"example.com/layercache/httpcache"
	"example.com/layercache/internal/redistest"
)

// The tests in this file use real servers and clients.

func TestCookieReachesOneClient(t *testing.T) {
	overBoth(t, func(t *testing.T, serve func(http.Handler) site) {
		gate, arrived := make(chan struct{}), make(chan struct{}, 9)
		g := newRig(t, plain, gated(gate, func(w http.ResponseWriter, r *http.Request, _ int64) {
			add(w.Header(), minute+", public", "Set-Cookie: user="+r.Header.Get("User"))
		}))
		s := serve(announce(arrived, g))
		var replies []func() reply
		for i := range 8 {
			replies = append(replies, async(func() reply { return s.get(fmt.Sprint("User: ", i)) }))
			<-arrived
		}
		close(gate)
		for i, reply := range replies {
			reply().is(200, "", fmt.Sprint("Set-Cookie: user=", i))
		}
		s.get("User: late").is(200, "", "Set-Cookie: user=late")
	})
}

func announce(arrived chan<- struct{}, next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		arrived <- struct{}{}
		next.ServeHTTP(w, r)
	})
}

func TestQueryHostAndVarySelectConcurrently(t *testing.T) {
	g := newRig(t, plain, func(w http.ResponseWriter, r *http.Request, _ int64) {
		add(w.Header(), minute, "Vary: Language")
		fmt.Fprint(w, r.URL.RawQuery+r.Host+r.Header.Get("Language"))
	})
	s := listen(t, g, false)
	var replies []func() reply
	for i := range 64 {
		query, host, language := fmt.Sprint("q", i&1), fmt.Sprint("h", i&2), fmt.Sprint("l", i&4)
		replies = append(replies, async(func() reply {
			return s.do("GET", "/?"+query, "Host: "+host, "Language: "+language).is(200, query+host+language)
		}))
	}
	for _, reply := range replies {
		reply()
	}
	g.ran(8)
}

// zipper is the plainest compression middleware, which never mends Content-Length.
// It also edits header values in place.
type zipper struct {
	http.ResponseWriter
	to *gzip.Writer
}

func (z zipper) Write(p []byte) (int, error) { return z.to.Write(p) }

func (z zipper) WriteHeader(status int) {
	z.Header().Add("X-After", "1")
	z.Header()["X-Own"][0] += "!"
	z.Header().Add("X-Own", "more")
	z.ResponseWriter.WriteHeader(status)
}

func TestOuterMiddleware(t *testing.T) {
	overBoth(t, func(t *testing.T, serve func(http.Handler) site) {
		g := newRig(t, plain, func(w http.ResponseWriter, _ *http.Request, run int64) {
			add(w.Header(), minute, "Content-Type: text/plain", "X-Own: a", "Vary: Language", "X-List: inner")
			w.Header().Set("X-Default", "inner")
			w.Header().Del("X-Unwanted")
			w.WriteHeader(http.StatusOK)
			fmt.Fprint(w, "v", run)
		})
		s := serve(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			origin := r.Header.Get("Origin")
			add(w.Header(), "Vary: Origin", "Vary: Accept-Encoding", "Access-Control-Allow-Origin: "+origin,
				"X-List: "+origin, "X-Default: outer", "X-Unwanted: 1", "Content-Encoding: gzip")
			z := zipper{w, gzip.NewWriter(w)}
			defer z.to.Close()
			g.ServeHTTP(z, r)
		}))
		for _, origin := range []string{"a", "b", "c"} {
			s.get("Origin: "+origin).is(200, "v1", "Access-Control-Allow-Origin: "+origin, "Vary: Origin | Accept-Encoding | Language",
				"X-List: "+origin+" | inner", "X-Default: inner", "X-Unwanted: ", "X-After: 1", "X-Own: a! | more", minute)
		}
	})
}

func (g *rig) behind(outer func(http.Header, *http.Request)) {
	next := g.Handler
	g.Handler = http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		outer(w.Header(), r)
		next.ServeHTTP(w, r)
	})
}

func TestOuterVaryCounts(t *testing.T) {
	for name, handlerSets := range map[string]bool{"Language": false, "Origin": true} {
		g := newRig(t, plain, func(w http.ResponseWriter, r *http.Request, run int64) {
			if handlerSets {
				w.Header().Set("Vary", name)
			}
			numbered(minute)(w, r, run)
		})
		g.behind(func(h http.Header, _ *http.Request) { h.Set("Vary", name) })
		for range 2 {
			g.get(name+": a").is(200, "v1", "Vary: "+name)
			g.get(name+": b").is(200, "v2", "Vary: "+name)
		}
	}
}

func TestInnerCompressionUnderOuterVary(t *testing.T) {
	g := newRig(t, plain, func(w http.ResponseWriter, r *http.Request, run int64) {
		numbered(minute, "Content-Encoding: "+r.Header.Get("Accept-Encoding"))(w, r, run)
	})
	g.behind(func(h http.Header, _ *http.Request) { h.Set("Vary", "Accept-Encoding") })
	g.get("Accept-Encoding: br").is(200, "v1")
	g.get("Accept-Encoding: gzip").is(200, "v2")
}

func TestOuterCookieIsACredential(t *testing.T) {
	for line, second := range map[string]string{minute: "v2", minute + ", public": "v1"} {
		g := newRig(t, plain, numbered(line))
		g.behind(func(h http.Header, r *http.Request) { h.Set("Set-Cookie", r.Header.Get("User")) })
		g.get("User: ann").is(200, "v1", "Set-Cookie: ann")
		g.get("User: bob").is(200, second, "Set-Cookie: bob")
	}
}

func TestCutOffResponseIsNotStored(t *testing.T) {
	for name, cut := range map[string]func(http.ResponseWriter){
		"short": func(w http.ResponseWriter) {
			add(w.Header(), "Content-Length: 9")
			fmt.Fprint(w, "half")
		},
		"aborted": func(w http.ResponseWriter) {
			fmt.Fprint(w, "half")
			w.(http.Flusher).Flush()
			panic(http.ErrAbortHandler)
		},
		"failed copy": func(w http.ResponseWriter) {
			from, to := io.Pipe()
			to.CloseWithError(io.ErrUnexpectedEOF)
			_, _ = io.Copy(w, from)
		},
	} {
		t.Run(name, func(t *testing.T) {
			s := listen(t, newRig(t, plain, func(w http.ResponseWriter, _ *http.Request, run int64) {
				if add(w.Header(), minute); run == 1 {
					cut(w)
				} else {
					fmt.Fprint(w, "whole")
				}
			}), false)
			s.get()
			s.get().is(200, "whole")
		})
	}
}

func TestPartialRequests(t *testing.T) {
	for name, c := range map[string]struct {
		method, line, body string
		status             int
	}{
		"range":        {"GET", "Range: bytes=2-4", "234", 206},
		"bad range":    {"GET", "Range: bytes=20-", "invalid range: failed to overlap\n", 416},
		"if-range":     {"GET", "Range: bytes=-2\nIf-Range: \"a\"", "89", 206},
		"old if-range": {"GET", "Range: bytes=-2\nIf-Range: \"b\"", "0123456789", 200},
		"head":         {"HEAD", "X: 1", "", 200},
		"conditional":  {"GET", `If-None-Match: "a"`, "", 304},
	} {
		t.Run(name, func(t *testing.T) {
			g := newRig(t, plain, func(w http.ResponseWriter, r *http.Request, _ int64) {
				add(w.Header(), minute, `Etag: "a"`)
				http.ServeContent(w, r, "a.txt", time.Time{}, strings.NewReader("0123456789"))
			})
			s, lines := listen(t, g, false), strings.Split(c.line, "\n")
			cold := s.do(c.method, "/", lines...).is(c.status, c.body)
			s.get().is(200, "0123456789")
			runs := g.runs.Load()
			s.do(c.method, "/", lines...).is(c.status, c.body,
				"Content-Length: "+cold.header.Get("Content-Length"), "Content-Range: "+cold.header.Get("Content-Range"))
			s.get().is(200, "0123456789", "Content-Length: 10")
			g.ran(runs)
		})
	}
}

func TestStreamsPassLive(t *testing.T) {
	for name, c := range map[string]struct {
		line, chunk string
		flush       bool
	}{
		"events":   {"Content-Type: text/event-stream", "data: 1\n", true},
		"flushed":  {"X: 1", "line\n", true},
		"too long": {"X: 1", "line\n" + strings.Repeat("x", 64<<10), false},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			g := newRig(t, httpcache.Options{MaxBodyBytes: 1 << 10, Scope: httpcache.Public}, func(w http.ResponseWriter, r *http.Request, _ int64) {
				add(w.Header(), minute, c.line, "Cache-Tag: t")
				if fmt.Fprint(w, c.chunk); c.flush {
					w.(http.Flusher).Flush()
				}
				<-r.Context().Done()
			})
			s := listen(t, g, false)
			for range 2 { // the first stays open
				res, err := s.open(t.Context(), "GET", "/")
				if err != nil {
					t.Fatal(err)
				}
				defer res.Body.Close()
				if line, err := bufio.NewReader(res.Body).ReadString('\n'); err != nil || !strings.HasPrefix(c.chunk, line) || res.Header["Cache-Tag"] != nil {
					t.Errorf("read %q, %v, with header %v", line, err, res.Header)
				}
			}
			g.ran(2)
		})
	}
}

func TestBodyLimit(t *testing.T) {
	for size, runs := range map[int]int64{1 << 20: 1, 1<<20 + 1: 3} {
		body := strings.Repeat("x", size)
		g := newRig(t, plain, func(w http.ResponseWriter, _ *http.Request, _ int64) {
			add(w.Header(), minute)
			fmt.Fprint(w, body[:1000])
			_, _ = io.Copy(w, io.LimitReader(strings.NewReader(body), int64(size-1000)))
		})
		s := listen(t, g, false)
		for range 3 {
			s.get().is(200, body)
		}
		g.ran(runs)
	}
}

func echoAfterUpgrade(w http.ResponseWriter, _ *http.Request, _ int64) {
	conn, rw, err := w.(http.Hijacker).Hijack()
	if err != nil {
		panic(err)
	}
	defer conn.Close()
	fmt.Fprint(conn, "HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: echo\r\n")
	_ = w.Header().Write(conn)
	fmt.Fprint(conn, "\r\n")
	_, _ = io.CopyN(conn, rw, 4)
}

func checkEcho(t *testing.T, s site, lines ...string) {
	t.Helper()
	res, err := s.open(t.Context(), "GET", "/echo", lines...)
	if err != nil {
		t.Fatal(err)
	}
	defer res.Body.Close()
	fmt.Fprint(res.Body.(io.Writer), "ping")
	read(t, res).is(101, "ping")
}

func TestHijack(t *testing.T) {
	s := listen(t, newRig(t, httpcache.Options{TTL: time.Minute, Scope: httpcache.Public}, echoAfterUpgrade), false)
	checkEcho(t, s, "Connection: Upgrade", "Upgrade: echo")
	checkEcho(t, s)
	checkEcho(t, s)
}

func TestTrailers(t *testing.T) {
	overBoth(t, func(t *testing.T, serve func(http.Handler) site) {
		s := serve(newRig(t, plain, func(w http.ResponseWriter, r *http.Request, run int64) {
			prefix := http.TrailerPrefix
			if r.URL.Path == "/declared" {
				prefix = ""
				add(w.Header(), "Trailer: Sum, Cache-Tag")
			}
			numbered(minute)(w, r, run)
			w.(http.Flusher).Flush()
			w.Header().Set(prefix+"Sum", fmt.Sprint("v", run))
			w.Header().Set(prefix+"Cache-Tag", "t")
		}))
		for i, path := range []string{"/declared", "/declared", "/late", "/late"} {
			got := s.do("GET", path).is(200, fmt.Sprint("v", i+1), "Sum: ")
			if got.trailer.Get("Sum") != got.body || got.trailer.Get("Cache-Tag") != "" {
				t.Errorf("%s has trailer %v", path, got.trailer)
			}
		}
	})
}

func TestEarlyHintsAndDeadlines(t *testing.T) {
	overBoth(t, func(t *testing.T, serve func(http.Handler) site) {
		g := newRig(t, plain, func(w http.ResponseWriter, r *http.Request, run int64) {
			if err := http.NewResponseController(w).SetWriteDeadline(time.Now().Add(time.Minute)); err != nil {
				t.Error(err)
			}
			add(w.Header(), "Link: </a.css>", "Cache-Tag: t")
			w.WriteHeader(http.StatusEarlyHints)
			numbered(minute)(w, r, run)
			w.Header().Set("X-Too-Late", "1")
		})
		s, hints := serve(g), make(chan textproto.MIMEHeader, 1)
		res, err := s.open(httptrace.WithClientTrace(t.Context(), &httptrace.ClientTrace{
			Got1xxResponse: func(_ int, h textproto.MIMEHeader) error {
				hints <- h
				return nil
			},
		}), "GET", "/")
		if err != nil {
			t.Fatal(err)
		}
		if h := <-hints; h.Get("Link") == "" || h.Get("Cache-Tag") != "" {
			t.Errorf("the hint has header %v", h)
		}
		read(t, res).is(200, "v1", "X-Too-Late: ")
		s.get().is(200, "v1", "X-Too-Late: ", "Link: </a.css>", "Content-Type: text/plain; charset=utf-8")
		if err := g.InvalidateTags(t.Context(), "t"); err != nil {
			t.Fatal(err)
		}
		s.get().is(200, "v2")
	})
}

func TestStaleClientNeedNotWaitForRevalidation(t *testing.T) {
	gate := make(chan struct{})
	g := newRig(t, plain, func(w http.ResponseWriter, r *http.Request, run int64) {
		if run == 1 {
			numbered("Cache-Control: max-age=0, stale-while-revalidate=60")(w, r, run)
			return
		}
		<-gate
		if r.Context().Err() != nil || r.Context().Value(http.ServerContextKey) == nil {
			t.Errorf("revalidating with context %v", r.Context())
		}
		numbered(minute)(w, r, run)
	})
	s := listen(t, g, false)
	for range 4 {
		s.get().is(200, "v1")
	}
	close(gate)
	redistest.Await(t, "the new response", func() bool { return s.get().body == "v2" })
	g.ran(2)
}

func TestOuterMiddlewareSeesTheRequestAsWithoutTheCache(t *testing.T) {
	mux := http.NewServeMux()
	mux.HandleFunc("GET /{id}", func(http.ResponseWriter, *http.Request) {})
	g := newRig(t, plain, func(w http.ResponseWriter, r *http.Request, _ int64) { mux.ServeHTTP(w, r) })
	r, w := httptest.NewRequestWithContext(t.Context(), http.MethodGet, "/1", nil), httptest.NewRecorder()
	add(r.Header, `If-None-Match: "a"`)
	g.ServeHTTP(w, r)
	w.WriteHeader(http.StatusTeapot) // the handler wrote nothing
	if r.Pattern != "GET /{id}" || r.Header.Get("If-None-Match") == "" || w.Code != http.StatusTeapot {
		t.Errorf("pattern %q, header %v, status %d", r.Pattern, r.Header, w.Code)
	}
}

func TestAroundReverseProxy(t *testing.T) {
	upstream := listen(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		add(w.Header(), "Cache-Tag: t")
		switch r.URL.Path {
		case "/echo":
			echoAfterUpgrade(w, r, 0)
		case "/stale":
			add(w.Header(), "Cache-Control: max-age=0, stale-if-error=60", `Etag: "a"`)
			http.ServeContent(w, r, "", time.Time{}, strings.NewReader("kept"))
		default: // chunked, which ReverseProxy flushes
			add(w.Header(), minute)
			fmt.Fprint(w, "one,")
			if w.(http.Flusher).Flush(); r.URL.Path == "/cut" {
				panic(http.ErrAbortHandler)
			}
			fmt.Fprint(w, "two")
		}
	}), false)
	target, _ := url.Parse(upstream.URL)
	proxy := httputil.NewSingleHostReverseProxy(target)
	proxy.Transport, proxy.ErrorLog = upstream.Client().Transport, log.New(io.Discard, "", 0)
	g := newRig(t, plain, func(w http.ResponseWriter, r *http.Request, _ int64) { proxy.ServeHTTP(w, r) })
	s := listen(t, g, false)

	s.get().is(200, "one,two")
	s.get().is(200, "one,two", "Content-Length: 7")
	g.ran(1)
	for range 2 {
		if got := s.do("GET", "/cut"); got.err == nil {
			t.Errorf("a cut-off response arrived as whole: %q", got.body)
		}
	}
	checkEcho(t, s, "Connection: Upgrade", "Upgrade: echo")
	s.do("GET", "/stale").is(200, "kept")
	s.do("GET", "/stale").is(200, "kept", "Cache-Status: web; fwd=stale; fwd-status=304; stored")
	upstream.Close()
	s.do("GET", "/stale").is(200, "kept")
}
