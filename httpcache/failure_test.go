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
