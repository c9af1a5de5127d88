package httpcache

import (
	"iter"
	"maps"
	"net/http"
	"net/textproto"
	"strings"
	"time"
)

// members yields the members of a comma-separated field. A comma in a quoted
// string separates nothing, unless the quote is never closed.
func members(lines []string) iter.Seq[string] {
	return func(yield func(string) bool) {
		for _, line := range lines {
			// Searching once for a missing quote, not for each member, keeps this linear.
			for unclosed := false; line != ""; {
				end := 0
				if !unclosed {
					end, unclosed = memberEnd(line)
				}
				tail, rest, _ := strings.Cut(line[end:], ",")
				if member := textproto.TrimString(line[:end+len(tail)]); member != "" && !yield(member) {
					return
				}
				line = rest
			}
		}
	}
}

// memberEnd returns where the line's first member ends, or 0 if a quote in it is never closed.
func memberEnd(line string) (end int, unclosed bool) {
	quoted := false
	for i := 0; i < len(line); i++ {
		switch c := line[i]; {
		case c == '"':
			quoted = !quoted
		case c == '\\' && quoted:
			i++
		case c == ',' && !quoted:
			return i, false
		}
	}
	if quoted {
		return 0, true
	}
	return len(line), false
}

// first is h.Get for a name that is already canonical.
func first(h http.Header, name string) string {
	if values := h[name]; len(values) > 0 {
		return values[0]
	}
	return ""
}

// dateLayouts are the forms of an HTTP date (RFC 9110, 5.6.7).
var dateLayouts = []string{http.TimeFormat, "Monday, 02-Jan-06 15:04:05 GMT", time.ANSIC, "Mon Jan 02 15:04:05 2006"}

// date returns the time in a field. One that is missing, repeated or malformed is long past.
func date(h http.Header, name string) (time.Time, bool) {
	if len(h[name]) != 1 {
		return time.Time{}, false
	}
	text := strings.ToUpper(textproto.TrimString(h[name][0]))
	for _, layout := range dateLayouts {
		t, err := time.Parse(layout, text)
		if err != nil {
			continue
		}
		// Parse forgives extra spaces and short hours, so all but the weekday must come back the same.
		_, want, _ := strings.Cut(t.Format(layout), " ")
		if _, got, _ := strings.Cut(text, " "); strings.EqualFold(got, want) {
			return t, true
		}
	}
	return time.Time{}, false
}

// sameTag compares entity tags weakly.
func sameTag(a, b string) bool { return strings.TrimPrefix(a, "W/") == strings.TrimPrefix(b, "W/") }

// notModified reports whether a request's conditions turn a 200 with header h into a 304.
func notModified(request, h http.Header) bool {
	if tags := request["If-None-Match"]; len(tags) > 0 {
		for tag := range members(tags) {
			if tag == "*" || h["Etag"] != nil && sameTag(tag, first(h, "Etag")) {
				return true
			}
		}
		return false
	}
	since, ok := date(request, "If-Modified-Since")
	if !ok {
		return false
	}
	modified, ok := date(h, "Last-Modified")
	if !ok {
		modified, ok = date(h, "Date")
	}
	return ok && !modified.After(since)
}

// bodyFields describe a body's bytes, so a 304 neither carries nor changes them.
var bodyFields = []string{"Content-Length", "Content-Encoding"}

func writeNotModified(w http.ResponseWriter) {
	h := w.Header()
	for _, name := range bodyFields {
		delete(h, name)
	}
	delete(h, "Content-Type")
	w.WriteHeader(http.StatusNotModified)
}

// canonical returns a copy of h in which a handler's h["set-cookie"] cannot hide.
func canonical(h http.Header) http.Header {
	out := make(http.Header, len(h))
	for name, values := range h {
		name = http.CanonicalHeaderKey(name)
		out[name] = append(out[name], values...)
	}
	return out
}

// replace gives h the contents of with. Writers and handlers hold on to the map itself.
func replace(h, with http.Header) {
	clear(h)
	maps.Copy(h, with)
}

const tagField = "Cache-Tag"

// hideTags removes Cache-Tag, in any spelling and as a trailer too.
func hideTags(h http.Header) {
	for name := range h {
		if len(name) != len(tagField) && len(name) != len(http.TrailerPrefix+tagField) {
			continue
		}
		if strings.EqualFold(strings.TrimPrefix(name, http.TrailerPrefix), tagField) {
			delete(h, name)
		}
	}
}

func hasTrailers(h http.Header) bool {
	for name := range h {
		if name == "Trailer" || strings.HasPrefix(name, http.TrailerPrefix) {
			return true
		}
	}
	return false
}
