package httpcache

import (
	"net/http"
	"net/url"
	"regexp"
	"slices"
)

// A reason is why a request went forward, in the words of Cache-Status (RFC 9211).
type reason uint8

const (
	uriMiss reason = iota
	varyMiss
	wasStale
	byRequest
	byMethod
	bypass
	reasons
)

// A label holds the beginnings of a cache's member of Cache-Status.
type label struct {
	hit     string
	forward [reasons]string
	refused [reasons][refusals]string // forward, with the detail if there is one
}

var plainToken = regexp.MustCompile(`^[A-Za-z][\w.:/-]*$`)

func newLabel(name string) label {
	if !plainToken.MatchString(name) {
		name = `"` + url.PathEscape(name) + `"`
	}
	l := label{hit: name + "; hit"}
	for why, word := range [reasons]string{"uri-miss", "vary-miss", "stale", "request", "method", "bypass"} {
		l.forward[why] = name + "; fwd=" + word
		for refusal, e := range explanations {
			l.refused[why][refusal] = l.forward[why]
			if e.detail != "" {
				l.refused[why][refusal] += "; detail=" + e.detail
			}
		}
	}
	return l
}

// member returns the member for a request that went to the handler. It allocates only for a note.
func (l *label) member(why reason, note string, refusal refusal) string {
	whole := l.refused[why][refusal]
	if note == "" {
		return whole
	}
	return l.forward[why] + note + whole[len(l.forward[why]):]
}

// addStatus puts a member after those of caches nearer the origin.
func addStatus(h http.Header, member []string) {
	if earlier := h["Cache-Status"]; len(earlier) > 0 {
		member = slices.Concat(earlier, member)
	}
	h["Cache-Status"] = member
}
