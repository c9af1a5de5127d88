package httpcache_test

import (
	"io"
	"net/http"
	"net/http/httptest"
	"testing"
	"testing/synctest"
	"time"

	"example.com/layercache/httpcache"
)

// Each stored response has a Date of its own, which is no change to the page. Another body is one.
func TestUnannouncedChangeOfAPage(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c, err := httpcache.New(httpcache.Options{Name: "pages"})
		if err != nil {
			t.Fatal(err)
		}
		defer c.Close()
		for _, step := range []struct {
			body string
			want uint64
		}{{"old", 0}, {"old", 0}, {"new", 1}} {
			c.Handler(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
				w.Header().Set("Cache-Control", "public, max-age=10")
				_, _ = io.WriteString(w, step.body)
			})).ServeHTTP(httptest.NewRecorder(), httptest.NewRequestWithContext(t.Context(), http.MethodGet, "/", nil))
			if time.Sleep(11 * time.Second); c.Stats().UnannouncedChanges != step.want {
				t.Errorf("%d changes after the page was %q, want %d", c.Stats().UnannouncedChanges, step.body, step.want)
			}
		}
	})
}
