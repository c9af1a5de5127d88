package httpcache_test

import (
	"net/http"
	"strings"
	"testing"

	"example.com/layercache/httpcache"
	"example.com/layercache/internal/redistest"
)

func TestResponsesStoredByVersion1(t *testing.T) {
	const accept = "Accept-Encoding: deflate,gzip"
	for name, c := range map[string]struct {
		opts        httpcache.Options
		status      int
		lines, body string
		served      bool
	}{
		"public":           {strict, 200, public, "old", true},
		"encoded":          {strict, 200, public + "\nVary: Accept-Encoding\nContent-Encoding: gzip", "old", true},
		"empty 404":        {strict, 404, public, "", true},
		"unmarked, Public": {plain, 200, minute, "old", true},
		"unmarked":         {strict, 200, minute, "old", false},
		"403":              {plain, 403, public, "old", false},
		"503":              {plain, 503, public, "old", false},
		"silence":          {plain, 200, public, "", false},
		"not for CDNs":     {strict, 200, public + "\nCdn-Cache-Control: no-store", "old", false},
	} {
		t.Run(name, func(t *testing.T) {
			server, opts := redistest.Start(t), c.opts
			opts.Name, opts.Store = "web", newStore(t, server.Client(t))
			request, h := http.Header{}, http.Header{}
			add(request, accept)
			add(h, strings.Split(c.lines, "\n")...)
			if err := httpcache.StoreAsVersion1(t.Context(), opts, "/p?q", request, c.status, h, c.body); err != nil {
				t.Fatal(err)
			}

			opts.Store = newStore(t, server.Client(t))
			g := newRig(t, opts, func(w http.ResponseWriter, r *http.Request, _ int64) { numbered(public)(w, r, 2) })
			if c.served {
				g.do("GET", "/p?q", accept).is(c.status, c.body)
				g.do("PUT", "/p?q")
			} else {
				g.do("GET", "/p?q", "Cache-Control: only-if-cached, max-stale").is(504, "Gateway Timeout\n")
			}
			g.do("GET", "/p?q", accept).is(200, "v2", "Cache-Status: web; fwd=uri-miss; stored")
			g.do("GET", "/p?q", accept).is(200, "v2")
			g.ran(map[bool]int64{true: 2, false: 1}[c.served])
		})
	}
}
