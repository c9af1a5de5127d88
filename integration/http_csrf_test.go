package integration

import (
	"net/http"
	"strings"
	"testing"

	"github.com/gorilla/csrf"

	"example.com/layercache/httpcache"
)

// Each visitor's form must carry a token that fits that visitor's own cookie.
func TestHTTPFormsShareNoCSRFToken(t *testing.T) {
	protect := csrf.Protect([]byte(strings.Repeat("k", 32)), csrf.Secure(false))
	overHTTP := func(next http.Handler) http.Handler {
		next = protect(next)
		return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { next.ServeHTTP(w, csrf.PlaintextHTTPRequest(r)) })
	}
	httpStacks(t, overHTTP, httpcache.Options{Scope: httpcache.Public}, func(t *testing.T, serve func(http.HandlerFunc) string) {
		url := serve(func(w http.ResponseWriter, r *http.Request) { httpPage(w, "max-age=60", csrf.Token(r)) })
		httpCrowd(t, func(v httpVisitor) string {
			token := v.get(url)
			v.send(http.MethodPost, url, http.Header{"X-Csrf-Token": {token}})
			return token
		})
	})
}
