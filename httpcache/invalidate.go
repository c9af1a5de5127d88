package httpcache

import "net/http"

// safe reports whether a method is known to change nothing.
func safe(method string) bool {
	switch method {
	case http.MethodGet, http.MethodHead, http.MethodOptions, http.MethodTrace, "QUERY":
		return true
	}
	return false
}

// invalidate drops the responses for the path of an unsafe request, and for those
// that its response names on the same site (RFC 9111, 4.4). A handler that
// panicked before it answered may have changed things too.
//
// It runs before the header is sent, as the client may then read at once, and again
// when the handler has returned, as that may commit after it has written.
func (w *writer) invalidate() {
	if w.target == nil || w.status >= http.StatusBadRequest {
		return
	}
	tags := writtenTags(w.target)
	for _, name := range [...]string{"Location", "Content-Location"} {
		if ref := first(w.Header(), name); ref != "" {
			if u, err := w.target.Parse(ref); err == nil && siteOf(u) == siteOf(w.target) {
				tags = append(tags, writtenTags(u)...)
			}
		}
	}
	// The write has happened, so its client must hear of it. The store keeps retrying.
	_ = w.cache.entries.InvalidateTags(w.r.Context(), tags...)
}
