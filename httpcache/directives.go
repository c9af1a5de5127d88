package httpcache

import (
	"errors"
	"net/http"
	"net/textproto"
	"regexp"
	"strconv"
	"strings"
	"time"
)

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

	targeted bool // they come from CDN-Cache-Control, so Expires does not count
}

// parseDirectives reads the lines of a Cache-Control field.
func parseDirectives(lines []string) (d directives) {
	for member := range members(lines) {
		d.add(strings.Cut(member, "="))
	}
	return d
}

func (d *directives) add(name, arg string, hasArg bool) {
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

// forbids reports whether the directives keep a response out of the cache.
func (d *directives) forbids() bool { return d.noStore || d.noCache || d.private }

// forEveryone reports whether the response says that it is the same whoever asks.
func (d *directives) forEveryone() bool {
	return d.public || d.sMaxAge.set || d.targeted && d.maxAge.set
}

const targetedField = "Cdn-Cache-Control"

// dictionaryMember matches one member of a structured dictionary (RFC 8941, 3.2). It
// captures the key, and the value unless that is a string or a list.
var dictionaryMember = func() *regexp.Regexp {
	const (
		key    = `[a-z*][a-z0-9_.*-]*`
		bare   = `-?\d{1,15}(?:\.\d{1,3})?|[A-Za-z*][\w!#$%&'*+.^|~:/\x60-]*|:[A-Za-z0-9+/=]*:|\?[01]`
		quoted = `"(?:[^"\\]|\\["\\])*"`
	)
	return regexp.MustCompile(`^(` + key + `)(?:=(?:(` + bare + `)|` + quoted + `|\(.*\)))?(?:; *` + key + `(?:=(?:` + bare + `|` + quoted + `))?)*$`)
}()

// responseDirectives returns the directives that apply to a response. By RFC 9213,
// CDN-Cache-Control takes the place of Cache-Control unless it is empty or malformed.
// Two things are stricter here, as a mistake in either would share a private page:
// private in Cache-Control always counts, and so does a prohibition in a malformed field.
func responseDirectives(h http.Header) directives {
	general := parseDirectives(h["Cache-Control"])
	lines := h[targetedField]
	if lines == nil {
		return general
	}
	d := directives{private: general.private}
	for member := range members(lines) {
		match := dictionaryMember.FindStringSubmatch(member)
		if match == nil {
			loose := parseDirectives(strings.Split(strings.Join(lines, ","), ";"))
			general.noCache = general.noCache || loose.forbids()
			return general
		}
		d.targeted = true
		d.add(match[1], match[2], match[2] != "" && match[2] != "?1")
	}
	if !d.targeted {
		return general
	}
	return d
}
