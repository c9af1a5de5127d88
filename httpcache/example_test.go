package httpcache_test

import (
	"context"
	"fmt"
	"log"
	"net/http"
	"net/http/httptest"
	"strings"
	"time"

	"example.com/layercache/httpcache"
	"example.com/layercache/layered"
)

var store layered.Store // from redisstore.New; without one the cache is local

func Example() {
	pages, err := httpcache.New(httpcache.Options{Name: "pages", Store: store})
	if err != nil {
		log.Fatal(err)
	}
	defer pages.Close()

	mux := http.NewServeMux()
	mux.HandleFunc("GET /products/{id}", func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Cache-Control", "public, max-age=60, stale-if-error=600")
		w.Header().Set("Cache-Tag", "catalog, product:"+r.PathValue("id"))
		fmt.Fprintln(w, "a teapot")
	})
	site := pages.Handler(mux)

	get := func() {
		w := httptest.NewRecorder()
		site.ServeHTTP(w, httptest.NewRequest(http.MethodGet, "/products/42", nil))
		status, _, _ := strings.Cut(w.Header().Get("Cache-Status"), "; ttl")
		fmt.Println(status)
	}
	get()
	get()
	ctx := context.Background()
	if err := pages.InvalidateTags(ctx, "product:42"); err != nil {
		log.Print(err)
	}
	get()
	// Output:
	// pages; fwd=uri-miss; stored
	// pages; hit
	// pages; fwd=uri-miss; stored
}

func ExampleOptions_query() {
	pages, err := httpcache.New(httpcache.Options{
		Name: "pages", Store: store,
		Query: func(name string) bool { return !strings.HasPrefix(name, "utm_") },
	})
	if err != nil {
		log.Fatal(err)
	}
	defer pages.Close()

	site := pages.Handler(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		fmt.Println("the handler sees", r.URL)
		w.Header().Set("Cache-Control", "public, max-age=60")
		fmt.Fprintln(w, "teapots")
	}))
	for _, target := range []string{"/?q=tea&page=2&utm_source=mail", "/?page=2&q=tea"} {
		site.ServeHTTP(httptest.NewRecorder(), httptest.NewRequest(http.MethodGet, target, nil))
	}
	// Output: the handler sees /?page=2&q=tea
}

type tenantKey struct{}

func ExampleOptions_scope() {
	reports, err := httpcache.New(httpcache.Options{
		Name: "reports", Store: store, TTL: time.Minute,
		Scope: func(r *http.Request) (string, bool) {
			tenant, ok := r.Context().Value(tenantKey{}).(string) // set by outer middleware
			return tenant, ok
		},
	})
	if err != nil {
		log.Fatal(err)
	}
	defer reports.Close()
}

func ExampleOptions_group() {
	group, err := layered.NewGroup(layered.GroupOptions{Store: store})
	if err != nil {
		log.Fatal(err)
	}
	pages, err := httpcache.New(httpcache.Options{Name: "pages", Group: group})
	if err != nil {
		log.Fatal(err)
	}
	defer group.Close()

	pages.SetEnabled(false)
	fmt.Println(group.Caches()[0].Stats().Disabled)
	// Output: true
}
