package httpcache

import (
	"errors"
	"iter"
	"maps"
	"net/http"
	"net/textproto"
	"strconv"
	"strings"
	"time"
)

// members yields the members of a comma-separated field. A comma in a quoted
// string separates nothing, unless the quote is never closed.
func members(lines []string) iter.Seq[string] {
	return func(yield func(string) bool) {
		for _, line := range lines {
			for line != "" {
				var member string
				if member, line = cutMember(line); member != "" && !yield(member) {
					return
				}
			}
		}
	}
}

func cutMember(line string) (member, rest string) {
	quoted := false
	for i := 0; i < len(line); i++ {
		switch c := line[i]; {
		case c == '"':
			quoted = !quoted
		case c == '\\' && quoted:
			i++
		case c == ',' && !quoted:
			return textproto.TrimString(line[:i]), line[i+1:]
		}
	}
	if quoted {
		line, rest, _ = strings.Cut(line, ",")
	}
	return textproto.TrimString(line), rest
}

// A delta is a directive's number of seconds.
type delta struct {
	time.Duration
	set bool
}

// maxDelta stands for any greater number of seconds (RFC 9111, 1.2.2).
const maxDelta = 1 << 31 * time.Second

// parse keeps the smallest value that it is given, and takes an invalid one as 0.
func (d *delta) parse(text string) {
	if len(text) >= 2 && text[0] == '"' && text[len(text)-1] == '"' {
		text = strings.ReplaceAll(text[1:len(text)-1], `\`, "")
	}
	if value := seconds(text); !d.set || value < d.Duration {
		*d = delta{value, true}
	}
}

func seconds(text string) time.Duration {
	n, err := strconv.ParseUint(text, 10, 31)
	if errors.Is(err, strconv.ErrRange) && strings.Trim(text, "0123456789") == "" {
		return maxDelta
	} else if err != nil {
		return 0
	}
	return time.Duration(n) * time.Second
}

// directives are the Cache-Control of a request or a response. Those that name
// fields, as private="X" does, count for the whole response.
type directives struct {
	maxAge, sMaxAge, whileRevalidate, ifError, maxStale, minFresh delta

	noStore, noCache, private, public, mustRevalidate, mustUnderstand, onlyIfCached bool
}

func parseDirectives(h http.Header) (d directives) {
	for member := range members(h["Cache-Control"]) {
		name, arg, hasArg := strings.Cut(member, "=")
		switch strings.ToLower(textproto.TrimString(name)) {
		case "max-age":
			d.maxAge.parse(arg)
		case "s-maxage":
			d.sMaxAge.parse(arg)
		case "stale-while-revalidate":
			d.whileRevalidate.parse(arg)
		case "stale-if-error":
			d.ifError.parse(arg)
		case "min-fresh":
			d.minFresh.parse(arg)
		case "max-stale":
			if d.maxStale.parse(arg); !hasArg {
				d.maxStale.Duration = maxDelta
			}
		case "no-store":
			d.noStore = true
		case "no-cache":
			d.noCache = true
		case "private":
			d.private = true
		case "public":
			d.public = !hasArg
		case "must-revalidate", "proxy-revalidate":
			d.mustRevalidate = true
		case "must-understand":
			d.mustUnderstand = true
		case "only-if-cached":
			d.onlyIfCached = true
		}
	}
	return d
}

// first is h.Get for a name that is already canonical.
func first(h http.Header, name string) string {
	if values := h[name]; len(values) > 0 {
		return values[0]
	}
	return ""
}

// date returns the time in a field. One that is missing or invalid is long past.
func date(h http.Header, name string) (t time.Time, ok bool) {
	if text := first(h, name); text != "" {
		// Go matches the names of days and months in any case, but not the zone.
		t, _ = http.ParseTime(strings.ToUpper(text))
	}
	if zone, _ := t.Zone(); zone != "UTC" && zone != "GMT" {
		return time.Time{}, false
	}
	return t, !t.IsZero()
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
		if rest := strings.TrimPrefix(name, http.TrailerPrefix); len(rest) == len(tagField) && strings.EqualFold(rest, tagField) {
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
