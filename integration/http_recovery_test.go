package integration

import (
	"fmt"
	"io"
	"log"
	"net/http"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/go-chi/chi/v5/middleware"
	"github.com/gorilla/handlers"

	"example.com/layercache/httpcache"
	"example.com/layercache/internal/adaptertest"
)

func TestHTTPRecoveryStoresNoHalfPage(t *testing.T) {
	quiet := log.New(io.Discard, "", 0)
	for _, stack := range []string{
		"cache gorilla", "cache gorilla gzhttp", "cache log gorilla cache", "cache gzhttp gorilla cache",
		"cache chi", "cache chi log", "cache gzhttp chi", "log chi cache", "cache log chi cache",
		"cache log own",
	} {
		t.Run(stack, func(t *testing.T) {
			layers := map[string]httpLayer{
				"cache":   adaptertest.NewCache(t, httpcache.Options{}).Handler,
				"gzhttp":  httpCompressors["gzhttp"],
				"log":     middleware.RequestLogger(&middleware.DefaultLogFormatter{Logger: quiet}),
				"chi":     middleware.Recoverer,
				"gorilla": handlers.RecoveryHandler(handlers.RecoveryLogger(quiet)),
				"own":     httpRecover,
			}
			var runs atomic.Int64
			var h http.Handler = http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
				run := runs.Add(1)
				if httpPage(w, "public, max-age=60", fmt.Sprint("v", run)); run == 1 {
					panic("boom")
				}
			})
			for _, name := range slices.Backward(strings.Fields(stack)) {
				h = layers[name](h)
			}
			url, visitor := httpServe(t, h), newHTTPVisitor(t)
			if res, err := visitor.client.Get(url); err == nil {
				_, _ = io.Copy(io.Discard, res.Body) // it may be cut short
				res.Body.Close()
			}
			if got := visitor.get(url); got != "v2" {
				t.Errorf("got %.20q", got)
			}
		})
	}
}

// httpRecover is the recovery that applications write for themselves.
func httpRecover(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		defer func() {
			if recover() != nil {
				http.Error(w, "sorry", http.StatusInternalServerError)
			}
		}()
		next.ServeHTTP(w, r)
	})
}
