package httpcache

import (
	"context"
	"net/http"
	"net/http/httptest"
	"strconv"
	"time"

	"example.com/layercache/layered"
)

// StoreAsVersion1 stores a response to a GET of target for a minute, as version 1
// did: with no more checks, bound to the request's own spelling of the headers in
// Vary, and tagged with its whole URL.
func StoreAsVersion1(ctx context.Context, opts Options, target string, request http.Header, status int, h http.Header, body string) error {
	entries, err := layered.New(layered.Options[key, *response]{
		Name: opts.Name, Store: opts.Store, TTL: time.Minute,
		Tags:  func(k key, _ *response) []string { return []string{"\n" + k.host + k.path + "?" + k.query} },
		Codec: codec{},
		Clone: func(res *response) *response { return res },
	})
	if err != nil {
		return err
	}
	defer entries.Close()
	h.Set("Content-Length", strconv.Itoa(len(body)))
	res := &response{
		terms:   terms{lifetime: time.Minute, credentialed: parseDirectives(h["Cache-Control"]).public, vary: h["Vary"]},
		variant: digestOf(h["Vary"], request, request[acceptEncoding]),
		status:  status, fields: changes(nil, h), body: []byte(body),
	}
	return entries.Set(ctx, keyOf(httptest.NewRequest(http.MethodGet, target, nil), ""), res)
}
