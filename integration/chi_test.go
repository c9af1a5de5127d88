package integration

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/go-chi/chi/v5"
	"github.com/go-chi/chi/v5/middleware"

	"example.com/layercache/httpcache"
)

// chi puts a request's route context back in a pool when ServeHTTP returns, so a
// handler that ran any later would read another request's parameters. Responses
// that are stale at once keep revalidations going all through the test.
func TestChi(t *testing.T) {
	const items, clients, rounds = 8, 16, 40
	for name, mount := range map[string]func(chi.Router, *httpcache.Cache) chi.Router{
		"Use":  func(r chi.Router, c *httpcache.Cache) chi.Router { r.Use(c.Handler); return r },
		"With": func(r chi.Router, c *httpcache.Cache) chi.Router { return r.With(c.Handler) },
	} {
		for policy, once := range map[string]bool{"max-age=600": true, "max-age=0, stale-while-revalidate=600": false} {
			t.Run(name+"/"+policy, func(t *testing.T) {
				cache, err := httpcache.New(httpcache.Options{Name: "chi"})
				if err != nil {
					t.Fatal(err)
				}
				defer cache.Close()

				var runs atomic.Int64
				router := chi.NewRouter()
				router.Use(middleware.Recoverer, middleware.Compress(5))
				mount(router, cache).Route("/shops/{shop}", func(r chi.Router) {
					r.Get("/items/{item}", func(w http.ResponseWriter, r *http.Request) {
						runs.Add(1)
						w.Header().Set("Cache-Control", "public, "+policy)
						w.Header().Set("Content-Type", "text/plain")
						fmt.Fprintf(w, "/shops/%s/items/%s", chi.URLParam(r, "shop"), chi.URLParam(r, "item"))
					})
				})
				server := httptest.NewServer(router)
				defer server.Close()

				var all sync.WaitGroup
				for client := range clients {
					all.Go(func() {
						for round := range rounds {
							item := (client + round) % items
							chiGet(t, server, fmt.Sprintf("/shops/s%d/items/%d", item%2, item), client%2 == 0)
						}
					})
				}
				all.Wait()
				if got := runs.Load(); once && got != items || !once && got <= items {
					t.Errorf("the handler ran %d times for %d items", got, items)
				}
			})
		}
	}
}

// chiGet checks that path answers with itself, compressed only if that was asked for.
func chiGet(t *testing.T, server *httptest.Server, path string, compressed bool) {
	r, _ := http.NewRequestWithContext(t.Context(), http.MethodGet, server.URL+path, nil)
	if !compressed {
		r.Header.Set("Accept-Encoding", "identity")
	}
	res, err := server.Client().Do(r)
	if err != nil {
		t.Error(err)
		return
	}
	defer res.Body.Close()
	body, err := io.ReadAll(res.Body)
	if err != nil || string(body) != path || res.Uncompressed != compressed || !strings.HasPrefix(res.Header.Get("Cache-Status"), "chi;") {
		t.Errorf("%s: got %q, %v, with header %v", path, body, err, res.Header)
	}
}
