package httpcache_test

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"testing"
	"testing/synctest"
	"time"

	"example.com/layercache/httpcache"
)

func TestSilentHandlerHasGivenNoResponse(t *testing.T) {
	for _, line := range []string{public, "X: 1"} {
		bubble(t, line, func(t *testing.T) {
			g := newRig(t, httpcache.Options{TTL: time.Minute, Scope: httpcache.Public}, slowly(func(w http.ResponseWriter, r *http.Request, run int64) {
				if add(w.Header(), line); run > 1 {
					numbered()(w, r, run)
				}
			}))
			replies := g.crowd(2)
			replies[0]().is(200, "", "Cache-Status: web; fwd=uri-miss; detail=no-response")
			replies[1]().is(200, "v2")
		})
	}
}

func TestFailureAfterPartOfAPage(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g := newRig(t, strict, func(w http.ResponseWriter, r *http.Request, run int64) {
			if numbered(public+", stale-if-error=60")(w, r, run); run != 2 && run != 3 {
				http.Error(w, " and no more", http.StatusInternalServerError)
			}
		})
		g.get().is(200, "v1 and no more\n", "Cache-Status: web; fwd=uri-miss; detail=error")
		g.get().is(200, "v2")
		g.get().is(200, "v3")
		time.Sleep(time.Minute)
		g.get().is(200, "v3", "Cache-Status: web; fwd=stale; fwd-status=500; ttl=0", "X-Content-Type-Options: ")
	})
}

// echo.WrapMiddleware keeps the cache's writer, and its recovery answers through it.
func TestWriterOutlivesTheHandler(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var kept http.ResponseWriter
		g := newRig(t, strict, func(w http.ResponseWriter, r *http.Request, run int64) {
			if kept = w; run > 1 {
				panic("boom")
			}
			numbered(public+", stale-if-error=60")(w, r, run)
		})
		g.get()
		time.Sleep(time.Minute)
		w := httptest.NewRecorder()
		defer func() {
			http.Error(kept, fmt.Sprint(recover()), http.StatusInternalServerError)
			read(t, w.Result()).is(500, "boom\n")
		}()
		g.ServeHTTP(w, httptest.NewRequest(http.MethodGet, "/", nil))
	})
}

func TestCloseNotify(t *testing.T) {
	overBoth(t, func(t *testing.T, serve func(http.Handler) site) {
		left := make(chan bool)
		s := serve(newRig(t, strict, func(w http.ResponseWriter, _ *http.Request, _ int64) {
			gone := w.(interface{ CloseNotify() <-chan bool }).CloseNotify()
			if len(gone) > 0 {
				t.Error("notified while the client waits")
			}
			w.(http.Flusher).Flush()
			left <- <-gone
		}))
		res, err := s.open(t.Context(), "GET", "/")
		if err != nil {
			t.Fatal(err)
		}
		res.Body.Close()
		<-left
	})
}

// A deafWriter drops a second WriteHeader, as the writers of logging middleware do.
type deafWriter struct{ http.ResponseWriter }

func (deafWriter) WriteHeader(int) {}

func TestRecoveryInsideTheCache(t *testing.T) {
	type loggerKey struct{}
	for name, recovery := range map[string]func(http.ResponseWriter, *http.Request){
		"status":      func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusInternalServerError) },
		"same status": func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusOK) },
		"apology":     func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, " sorry") },
		"deaf writer": func(w http.ResponseWriter, _ *http.Request) { http.Error(deafWriter{w}, "", http.StatusBadGateway) },
		"header":      func(w http.ResponseWriter, _ *http.Request) { w.Header().Set("Connection", "close") },
		"flush":       func(w http.ResponseWriter, _ *http.Request) { w.(http.Flusher).Flush() },
		"context":     func(_ http.ResponseWriter, r *http.Request) { r.Context().Value(loggerKey{}) },
	} {
		bubble(t, name, func(t *testing.T) {
			g := newRig(t, strict, slowly(func(w http.ResponseWriter, r *http.Request, run int64) {
				defer func() {
					if recover() != nil {
						recovery(w, r)
					}
				}()
				if numbered(public)(w, r, run); run == 1 {
					panic("boom")
				}
			}))
			replies := g.crowd(2)
			replies[0]()
			replies[1]().is(200, "v2")
			if failed := g.Stats().Loads.Failed; failed != 1 {
				t.Errorf("%d loads failed", failed)
			}
		})
	}
}

func TestDeferredWriteIsNoPanic(t *testing.T) {
	g := newRig(t, strict, func(w http.ResponseWriter, r *http.Request, run int64) {
		defer fmt.Fprint(w, " end")
		func() {
			defer func() { _ = recover() }() // as parsers and templates do
			panic("handled")
		}()
		numbered(public)(w, r, run)
	})
	g.get().is(200, "v1 end")
	g.get().is(200, "v1 end")
}

func TestRedirectAfterPartOfAPage(t *testing.T) {
	g := newRig(t, strict, func(w http.ResponseWriter, r *http.Request, run int64) {
		if numbered(public)(w, r, run); run == 1 {
			w.WriteHeader(http.StatusFound)
		}
	})
	g.get().is(200, "v1", "Cache-Status: web; fwd=uri-miss; detail=aborted")
	g.get().is(200, "v2")
}
