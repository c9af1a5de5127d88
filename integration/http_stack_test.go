package integration

import (
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"net/http/cookiejar"
	"net/http/httptest"
	"regexp"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/alexedwards/scs/v2"
	"github.com/go-chi/chi/v5/middleware"
	"github.com/gorilla/handlers"
	"github.com/klauspost/compress/gzhttp"

	"example.com/layercache/httpcache"
	"example.com/layercache/internal/adaptertest"
)

type httpLayer = func(http.Handler) http.Handler

// httpPadding makes a page long enough for gzhttp to compress it.
var httpPadding = strings.Repeat(" ", 2<<10)

var httpCompressors = map[string]httpLayer{
	"gzhttp":  func(h http.Handler) http.Handler { return gzhttp.GzipHandler(h) },
	"chi":     middleware.Compress(5),
	"gorilla": handlers.CompressHandler,
}

// httpOrders returns every order of the named layers, the outermost first.
func httpOrders(names ...string) (orders [][]string) {
	if len(names) == 1 {
		return [][]string{names}
	}
	for i, name := range names {
		for _, rest := range httpOrders(slices.Concat(names[:i], names[i+1:])...) {
			orders = append(orders, append([]string{name}, rest...))
		}
	}
	return orders
}

// httpStacks runs test for each compressor, in every order with a cache and one more layer.
func httpStacks(t *testing.T, layer httpLayer, opts httpcache.Options, test func(t *testing.T, serve func(http.HandlerFunc) string)) {
	for name, compress := range httpCompressors {
		for _, order := range httpOrders("layer", name, "cache") {
			t.Run(strings.Join(order, ","), func(t *testing.T) {
				test(t, func(handle http.HandlerFunc) string {
					layers := map[string]httpLayer{"layer": layer, name: compress, "cache": adaptertest.NewCache(t, opts).Handler}
					var h http.Handler = handle
					for _, name := range slices.Backward(order) {
						h = layers[name](h)
					}
					return httpServe(t, h)
				})
			})
		}
	}
}

func httpServe(t *testing.T, h http.Handler) (url string) {
	server := httptest.NewServer(h)
	t.Cleanup(server.Close)
	return server.URL
}

// An httpVisitor is a browser with its own cookies.
type httpVisitor struct {
	t      *testing.T
	client *http.Client
}

func newHTTPVisitor(t *testing.T) httpVisitor {
	jar, _ := cookiejar.New(nil) // it fails for no options
	return httpVisitor{t, &http.Client{Jar: jar}}
}

// send returns the trimmed body and the header of a response, which must be a 200.
func (v httpVisitor) send(method, url string, h http.Header) (string, http.Header) {
	r, _ := http.NewRequestWithContext(v.t.Context(), method, url, nil)
	if h != nil {
		r.Header = h
	}
	res, err := v.client.Do(r)
	if err != nil {
		v.t.Error(err)
		return "", nil
	}
	defer res.Body.Close()
	body, err := io.ReadAll(res.Body)
	if err != nil || res.StatusCode != http.StatusOK {
		v.t.Errorf("%s %s: got %d %.60q, %v", method, url, res.StatusCode, body, err)
	}
	return strings.TrimSpace(string(body)), res.Header
}

func (v httpVisitor) get(url string) string {
	body, _ := v.send(http.MethodGet, url, nil)
	return body
}

func httpPage(w http.ResponseWriter, cacheControl, text string) {
	w.Header().Set("Cache-Control", cacheControl)
	w.Header().Set("Content-Type", "text/html")
	fmt.Fprint(w, text, httpPadding)
}

// httpCrowd has twenty new visitors visit, half of them at once, and checks that each saw something else.
func httpCrowd(t *testing.T, visit func(httpVisitor) string) {
	seen := make([]string, 20)
	var crowd sync.WaitGroup
	for i := range seen {
		if crowd.Go(func() { seen[i] = visit(newHTTPVisitor(t)) }); i >= len(seen)/2 {
			crowd.Wait()
		}
	}
	if slices.Sort(seen); len(slices.Compact(slices.Clone(seen))) != len(seen) {
		t.Errorf("visitors shared a page: %q", seen)
	}
}

func TestHTTPSessionsShareNoBasket(t *testing.T) {
	for name, scope := range map[string]func(*http.Request) (string, bool){
		"no scope": nil,
		"Public":   httpcache.Public,
		"tenant":   func(*http.Request) (string, bool) { return "acme", true },
	} {
		t.Run(name, func(t *testing.T) { httpBaskets(t, httpcache.Options{Scope: scope}) })
	}
}

func httpBaskets(t *testing.T, opts httpcache.Options) {
	sessions := scs.New()
	httpStacks(t, sessions.LoadAndSave, opts, func(t *testing.T, serve func(http.HandlerFunc) string) {
		var baskets atomic.Int64
		url := serve(func(w http.ResponseWriter, r *http.Request) {
			if !sessions.Exists(r.Context(), "basket") {
				sessions.Put(r.Context(), "basket", fmt.Sprint(baskets.Add(1)))
			}
			// Below its minimum size, gzhttp holds the header back until the handler returns.
			w.Header().Set("Cache-Control", "max-age=60")
			fmt.Fprint(w, sessions.GetString(r.Context(), "basket"))
		})
		httpCrowd(t, func(v httpVisitor) string {
			basket := v.get(url)
			if again := v.get(url); again != basket {
				t.Errorf("basket %s became %s", basket, again)
			}
			return basket
		})
	})
}

func TestHTTPSessionsShareAPublicPage(t *testing.T) {
	httpStacks(t, scs.New().LoadAndSave, httpcache.Options{}, func(t *testing.T, serve func(http.HandlerFunc) string) {
		var runs atomic.Int64
		url := serve(func(w http.ResponseWriter, _ *http.Request) {
			httpPage(w, "public, max-age=60", fmt.Sprint("v", runs.Add(1)))
		})
		for range 3 {
			if got := newHTTPVisitor(t).get(url); got != "v1" {
				t.Errorf("got %q", got)
			}
		}
	})
}

func TestHTTPSessionVaryIsExplained(t *testing.T) {
	var log strings.Builder
	cache, err := httpcache.New(httpcache.Options{Name: "web", Logger: slog.New(slog.NewTextHandler(&log, nil))})
	orFail(t, err)
	defer cache.Close()
	site := scs.New().LoadAndSave(cache.Handler(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		httpPage(w, "public, max-age=60", "page")
	})))
	for i := range 5 {
		r, w := httptest.NewRequest(http.MethodGet, "/", nil), httptest.NewRecorder()
		r.Header.Set("Cookie", fmt.Sprint("_ga=", i))
		if site.ServeHTTP(w, r); !strings.HasSuffix(w.Header().Get("Cache-Status"), "detail=vary-cookie") {
			t.Errorf("the header is %v", w.Header())
		}
	}
	if !regexp.MustCompile(`^.*session middleware.*\n$`).MatchString(log.String()) {
		t.Errorf("the log has:\n%s", &log)
	}
}

func TestHTTPCompressionSpellings(t *testing.T) {
	for name, compress := range httpCompressors {
		var runs atomic.Int64
		url := httpServe(t, adaptertest.NewCache(t, httpcache.Options{}).Handler(compress(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
			runs.Add(1)
			httpPage(w, "public, max-age=60", "page")
		}))))
		for _, spelling := range []string{"gzip", "gzip, deflate", "deflate,gzip;q=1.0", "gzip, deflate, br, zstd"} {
			if _, h := newHTTPVisitor(t).send(http.MethodGet, url, http.Header{"Accept-Encoding": {spelling}}); h.Get("Content-Encoding") != "gzip" {
				t.Errorf("%s: %q got the header %v", name, spelling, h)
			}
		}
		if body, _ := newHTTPVisitor(t).send(http.MethodGet, url, http.Header{"Accept-Encoding": {"identity"}}); body != "page" || runs.Load() != 2 {
			t.Errorf("%s: got %.20q after %d runs", name, body, runs.Load())
		}
	}
}
