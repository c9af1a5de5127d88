package httpcache_test

import (
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"example.com/layercache/httpcache"
	"example.com/layercache/internal/redistest"
)

func TestRouteWithManyURLsIsLearned(t *testing.T) {
	a, b := newFleet(t, func(w http.ResponseWriter, r *http.Request, run int64) {
		numbered(map[bool]string{true: minute, false: "Cache-Control: no-store"}[r.URL.RawQuery == "shared"])(w, r, run)
	})
	id := 0
	calls := func(g *rig) uint64 {
		before := g.storeCalls()
		for range 50 {
			id++
			g.do("GET", fmt.Sprintf("/orders/%d/items?at=%d", id, id))
		}
		return g.storeCalls() - before
	}
	if learning, known := calls(a), calls(a); learning == 0 || known != 0 {
		t.Errorf("%d calls to learn the route, and then %d more", learning, known)
	}
	a.do("GET", "/products/1?shared").is(200, "v101", "Cache-Status: web; fwd=uri-miss; stored")

	// One shareable response, from the handler or the store, keeps the route cached.
	a.do("GET", "/orders/1/items?shared").is(200, "v102")
	a.do("GET", "/orders/1/items?shared").is(200, "v103")
	b.do("GET", "/orders/1/items?shared").is(200, "v103")
	for i, g := range []*rig{a, b} {
		calls(g)
		if got := g.do("GET", fmt.Sprintf("/orders/%d/items?shared", i+2)).header.Get("Cache-Status"); got != "web; fwd=uri-miss; stored" {
			t.Errorf("instance %d: Cache-Status is %q", i, got)
		}
	}
}

func TestCacheAroundItself(t *testing.T) {
	for name, between := range map[string]func(http.Handler) http.Handler{
		"same key":    func(h http.Handler) http.Handler { return h },
		"no Unwrap":   func(h http.Handler) http.Handler { return http.TimeoutHandler(h, time.Hour, "") },
		"another key": func(h http.Handler) http.Handler { return http.StripPrefix("/shop", h) },
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				g, began := newRig(t, plain, numbered(minute, "Cache-Tag: t")), time.Now()
				g.Handler = g.Cache.Handler(between(g.Handler))
				g.do("GET", "/shop/").is(200, "v1")
				if waited := time.Since(began); waited > 0 {
					t.Errorf("the request waited %v for itself", waited)
				}
				g.do("GET", "/shop/").is(200, "v1")
				if err := g.InvalidateTags(t.Context(), "t"); err != nil {
					t.Fatal(err)
				}
				g.do("GET", "/shop/").is(200, "v2")
			})
		})
	}
}

func TestCacheAroundAnother(t *testing.T) {
	inner := newRig(t, httpcache.Options{Name: "inner"}, numbered(public, "Cache-Tag: t"))
	outer := newRig(t, strict, func(w http.ResponseWriter, r *http.Request, _ int64) { inner.ServeHTTP(w, r) })
	outer.get().is(200, "v1", "Cache-Status: inner; fwd=uri-miss; stored | web; fwd=uri-miss; detail=nested")
	for version := 1; version <= 3; version++ {
		for range 3 {
			outer.get().is(200, fmt.Sprint("v", version))
		}
		if err := inner.InvalidateTags(t.Context(), "t"); err != nil {
			t.Fatal(err)
		}
	}
}

func TestHandlersOwnRequestsAreCached(t *testing.T) {
	var g *rig
	g = newRig(t, strict, func(w http.ResponseWriter, r *http.Request, run int64) {
		if r.URL.Path == "/part" {
			numbered(public)(w, r, run)
			return
		}
		own, _ := http.NewRequestWithContext(r.Context(), http.MethodGet, "/part", nil)
		part := httptest.NewRecorder()
		g.ServeHTTP(part, own)
		fmt.Fprint(w, "page with ", part.Body)
	})
	g.do("GET", "/a").is(200, "page with v2")
	g.do("GET", "/b").is(200, "page with v2")
}

// A lateSession sets its cookie as the header goes out, as session libraries do.
type lateSession struct {
	http.ResponseWriter
	sent bool
}

func (s *lateSession) WriteHeader(status int) {
	s.sent = true
	s.Header().Add("Set-Cookie", "session=new")
	s.ResponseWriter.WriteHeader(status)
}

func (s *lateSession) Write(p []byte) (int, error) {
	if !s.sent {
		s.WriteHeader(http.StatusOK)
	}
	return s.ResponseWriter.Write(p)
}

func (s *lateSession) Unwrap() http.ResponseWriter { return s.ResponseWriter }

func TestLateOuterCookieIsACredential(t *testing.T) {
	for line, second := range map[string]string{minute: "v2", "Cache-Control: public, max-age=60": "v1"} {
		for _, flush := range []bool{false, true} {
			overBoth(t, func(t *testing.T, serve func(http.Handler) site) {
				g := newRig(t, plain, func(w http.ResponseWriter, r *http.Request, run int64) {
					if numbered(line)(w, r, run); flush {
						_ = http.NewResponseController(w).Flush()
					}
				})
				s := serve(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { g.ServeHTTP(&lateSession{ResponseWriter: w}, r) }))
				s.get().is(200, "v1", "Set-Cookie: session=new", "Content-Type: text/plain; charset=utf-8")
				s.get().is(200, second, "Set-Cookie: session=new")
			})
		}
	}
}

func TestTypeIsSniffedUnderOuterEncoding(t *testing.T) {
	g := newRig(t, plain, numbered(minute))
	g.behind(func(h http.Header, _ *http.Request) { h.Set("Content-Encoding", "gzip") })
	for range 2 {
		g.get().is(200, "v1", "Content-Type: text/plain; charset=utf-8")
	}
}

func TestLateCommitAfterAFailedInvalidation(t *testing.T) {
	for _, fault := range []string{"client left", "outage"} {
		t.Run(fault, func(t *testing.T) {
			proxy := redistest.StartProxy(t, redistest.Start(t).Addr())
			var g *rig
			var row atomic.Int64
			g = newInstance(t, proxy.Client(t), func(w http.ResponseWriter, r *http.Request, _ int64) {
				if r.Method == http.MethodGet {
					numbered(minute)(w, r, row.Load())
					return
				}
				w.WriteHeader(http.StatusNoContent)
				g.get().is(200, "v0")
				row.Store(1)
			})
			ctx, cancel := context.WithCancel(t.Context())
			defer cancel()
			if fault == "outage" {
				proxy.Refuse()
				defer proxy.Heal()
				redistest.Await(t, "the outage", func() bool { return !g.Stats().Store.Up })
			} else {
				cancel()
			}
			g.ServeHTTP(httptest.NewRecorder(), httptest.NewRequestWithContext(ctx, http.MethodPut, "/", nil))
			g.get().is(200, "v1")
		})
	}
}

// The validator need not cover all that the tags do, as with a Last-Modified in whole seconds.
func TestWaiterDoesNotRenewAnInvalidatedResponse(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g := newRig(t, plain, func(w http.ResponseWriter, r *http.Request, run int64) {
			switch {
			case run == 2:
				<-r.Context().Done()
			case r.Header.Get("If-None-Match") != "":
				w.WriteHeader(http.StatusNotModified)
			default:
				numbered(minute, `Etag: "a"`, "Cache-Tag: t")(w, r, run)
			}
		})
		g.get().is(200, "v1")
		time.Sleep(61 * time.Second)
		ctx, leave := context.WithCancel(t.Context())
		leader := async(func() reply { return g.send(ctx, "GET", "/") })
		synctest.Wait()
		waiter := g.start()
		synctest.Wait()
		if err := g.InvalidateTags(t.Context(), "t"); err != nil {
			t.Fatal(err)
		}
		leave()
		leader()
		waiter()
		g.get().is(200, "v3")
	})
}
