package adaptertest

import (
	"bytes"
	"net/http"
	"net/http/httptest"
	"testing"

	"example.com/layercache/httpcache"
)

// A Sink is a client that costs nothing but its header map.
type Sink http.Header

// Header implements [http.ResponseWriter].
func (s Sink) Header() http.Header { return http.Header(s) }

// WriteHeader implements [http.ResponseWriter].
func (Sink) WriteHeader(int) {}

func (Sink) Write(p []byte) (int, error) { return len(p), nil }

// Benchmark measures a route that writes a fixed 1 KiB, alone and behind the adapter.
// build returns a router with that route at /p/:id, and with no cache if it is given nil.
func Benchmark(b *testing.B, build func(cache *httpcache.Cache, cacheControl string, body []byte) http.Handler) {
	body := bytes.Repeat([]byte("x"), 1<<10)
	run := func(b *testing.B, h http.Handler) {
		r, w := httptest.NewRequest(http.MethodGet, "/p/42?page=2", nil), Sink{}
		h.ServeHTTP(w, r)
		b.ReportAllocs()
		for b.Loop() {
			clear(w)
			h.ServeHTTP(w, r)
		}
	}
	cached := func(cacheControl string, hits bool) func(*testing.B) {
		return func(b *testing.B) {
			cache := NewCache(b, httpcache.Options{})
			run(b, build(cache, cacheControl, body))
			if s := cache.Stats().Reads; hits && s.L1 != uint64(b.N) || !hits && s.Missed != uint64(b.N) {
				b.Fatalf("measured the wrong path: %+v", s)
			}
		}
	}
	b.Run("fixed", func(b *testing.B) { run(b, build(nil, "public, max-age=3600", body)) })
	b.Run("hit", cached("public, max-age=3600", true))
	b.Run("uncacheable", cached("private, no-store", false))
}
