package httpcache

import (
	"crypto/sha256"
	"encoding/hex"
	"net/http"
	"net/url"
	"slices"
	"strings"
)

// A key names an entry. A URL's first response is stored with no variant. A request
// that this response does not suit learns from it which headers matter, and moves
// on to the key of its own variant.
type key struct {
	tls               bool
	scheme            string // set by some proxy middleware
	host, path, query string
	target            string // as the client sent it, if outer middleware rewrote the URL
	scope, variant    string
}

func keyOf(r *http.Request, scope string) key {
	k := key{tls: r.TLS != nil, scheme: r.URL.Scheme, host: r.Host, path: r.URL.EscapedPath(), query: r.URL.RawQuery, scope: scope}
	if path, query, asks := strings.Cut(r.RequestURI, "?"); path != k.path || query != k.query || asks && query == "" {
		k.target = r.RequestURI
	}
	return k
}

// url returns the URL that the client asked for.
func (k key) url() *url.URL {
	u, err := url.ParseRequestURI(k.target)
	if err != nil {
		path, _ := url.PathUnescape(k.path) // it came from EscapedPath
		u = &url.URL{Path: path, RawQuery: k.query}
	}
	u.Host = k.host
	return u
}

// pathTag is the tag of every response for u's path, whatever its scheme, query,
// scope or variant. No header can spell it.
func pathTag(u *url.URL) string { return "\n" + siteOf(u) + u.Path + "?" }

// writtenTags returns the tags that a write to u invalidates. A response that version 1
// stored has the query in its tag.
func writtenTags(u *url.URL) []string {
	tag := pathTag(u)
	return slices.Compact([]string{tag, tag + u.RawQuery})
}

func siteOf(u *url.URL) string {
	return strings.TrimSuffix(strings.TrimSuffix(strings.ToLower(u.Host), ":80"), ":443")
}

// A digest stands for a request's values of some headers, which may be long or secret.
type digest [sha256.Size]byte

// digestOf returns the digest of h, with codings in place of its Accept-Encoding.
func digestOf(names []string, h http.Header, codings []string) (d digest) {
	if len(names) == 0 {
		return d
	}
	b := make([]byte, 0, 512)
	for _, name := range names {
		values := h[name]
		if name == acceptEncoding {
			values = codings
		}
		b = appendStrings(appendString(b, name), values)
	}
	return sha256.Sum256(b)
}

// variant returns the key's variant for a request with this digest. An entry is
// checked against the whole digest, so half of it is enough here.
func (d digest) variant(credentialed bool) string {
	b := hex.AppendEncode(make([]byte, 0, len(d)+1), d[:len(d)/2])
	if credentialed {
		b = append(b, 'c')
	}
	return string(b)
}
