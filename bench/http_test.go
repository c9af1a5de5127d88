package bench

import (
	"bytes"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strconv"
	"testing"

	"example.com/layercache/httpcache"
	"example.com/layercache/internal/adaptertest"
)

// httpFixed is a handler that does no work: it writes the same bytes every time.
func httpFixed(size int, cacheControl string) http.Handler {
	body, length := bytes.Repeat([]byte("x"), size), strconv.Itoa(size)
	return http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		h := w.Header()
		h.Set("Cache-Control", cacheControl)
		h.Set("Content-Type", "text/plain")
		h.Set("Content-Length", length)
		_, _ = w.Write(body)
	})
}

// httpCompare runs a benchmark on next alone, and behind a cache.
// Compare them with benchstat -col /handler.
func httpCompare(b *testing.B, next http.Handler, cached bool, run func(*testing.B, http.Handler)) {
	b.Run("handler=fixed", func(b *testing.B) { run(b, next) })
	b.Run("handler=httpcache", func(b *testing.B) {
		cache, err := httpcache.New(httpcache.Options{Name: "web"})
		if err != nil {
			b.Fatal(err)
		}
		defer cache.Close()
		run(b, cache.Handler(next))
		if s := cache.Stats().Reads; cached && s.Loaded+s.Missed != 1 || !cached && s.L1 != 0 {
			b.Fatalf("measured the wrong path: %+v", s)
		}
	})
}

func httpHits(b *testing.B, run func(*testing.B, http.Handler)) {
	for _, kib := range []int{1, 100} {
		b.Run(fmt.Sprintf("size=%dKiB", kib), func(b *testing.B) { httpCompare(b, httpFixed(kib<<10, "public, max-age=3600"), true, run) })
	}
}

func httpInProcess(b *testing.B, h http.Handler) {
	r, w := httptest.NewRequest(http.MethodGet, "/products/42?page=2", nil), adaptertest.Sink{}
	h.ServeHTTP(w, r)
	b.ReportAllocs()
	for b.Loop() {
		clear(w)
		h.ServeHTTP(w, r)
	}
}

// httpLoopback has one net/http client per core, in the server's own process.
func httpLoopback(b *testing.B, h http.Handler) {
	server := httptest.NewServer(h)
	defer server.Close()
	client := server.Client()
	client.Transport.(*http.Transport).MaxIdleConnsPerHost = 1024
	get := func() {
		res, err := client.Get(server.URL + "/products/42?page=2")
		if err != nil {
			b.Error(err)
			return
		}
		defer res.Body.Close()
		if _, err := io.Copy(io.Discard, res.Body); err != nil || res.StatusCode != http.StatusOK {
			b.Error(res.Status, err)
		}
	}
	get()
	b.ResetTimer()
	b.RunParallel(func(pb *testing.PB) {
		for pb.Next() {
			get()
		}
	})
	b.ReportMetric(float64(b.N)/b.Elapsed().Seconds(), "req/s")
}

func BenchmarkHTTPHit(b *testing.B) { httpHits(b, httpInProcess) }

func BenchmarkHTTPHitLoopback(b *testing.B) { httpHits(b, httpLoopback) }

func BenchmarkHTTPUncacheable(b *testing.B) {
	httpCompare(b, httpFixed(1<<10, "private, no-store"), false, httpInProcess)
}
