package httpcache

import (
	"net/http"
	"net/url"
	"slices"
	"strings"
)

// withChosenQuery returns r with only the parameters that keep chooses, in order.
// It returns a copy if that changes anything.
func withChosenQuery(r *http.Request, keep func(name string) bool) *http.Request {
	// The two differ if outer middleware rewrote the URL, and a handler can read either.
	query, target := chooseQuery(r.URL.RawQuery, keep), r.RequestURI
	if path, sent, asks := strings.Cut(target, "?"); asks {
		chosen := query
		if sent != r.URL.RawQuery {
			chosen = chooseQuery(sent, keep)
		}
		if chosen == "" {
			target = path
		} else if chosen != sent {
			target = path + "?" + chosen
		}
	}
	if query == r.URL.RawQuery && target == r.RequestURI {
		return r
	}
	u := *r.URL
	u.RawQuery, u.ForceQuery = query, false
	r = r.WithContext(r.Context())
	r.URL, r.RequestURI, r.Form = &u, target, nil // Form may hold the whole query, parsed
	return r
}

// chooseQuery keeps each parameter's spelling, and the order of those with one name.
func chooseQuery(query string, keep func(name string) bool) string {
	type parameter struct{ name, text string }
	byName := func(a, b parameter) int { return strings.Compare(a.name, b.name) }
	kept, whole := make([]parameter, 0, 16), true
	for text := range strings.SplitSeq(query, "&") {
		name, _, _ := strings.Cut(text, "=")
		if decoded, err := url.QueryUnescape(name); err == nil {
			name = decoded
		}
		if text != "" && keep(name) {
			kept = append(kept, parameter{name, text})
		} else {
			whole = false
		}
	}
	if whole && slices.IsSortedFunc(kept, byName) {
		return query
	}
	slices.SortStableFunc(kept, byName)
	texts := make([]string, 0, 16)
	for _, p := range kept {
		texts = append(texts, p.text)
	}
	return strings.Join(texts, "&")
}
