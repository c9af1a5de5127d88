package httpcache

import (
	"bytes"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"time"
)

// keepForValidation is how long a response with a validator is kept once stale,
// so that the handler can renew it with a 304.
const keepForValidation = 10 * time.Minute

// A response is what an entry holds. It never changes. A nil one is the result of a
// load that may not be shared.
type response struct {
	terms
	variant digest // of the request's values of vary
	tags    []string
	status  int
	fields  []field
	body    []byte
}

// A field is what the handler did to one header, given what outer middleware had set.
type field struct {
	name   string
	values []string // none if it removed the header
	adds   bool     // to outer middleware's values, rather than replacing them
}

var (
	// unstored fields concern one connection or proxy, or are made anew for each hit.
	unstored = []string{
		"Connection", "Keep-Alive", "Proxy-Connection", "Te", "Transfer-Encoding", "Upgrade",
		"Proxy-Authenticate", "Proxy-Authentication-Info", "Proxy-Authorization", "Authentication-Info",
		"Age", "Set-Cookie", tagField,
	}
	// lists are fields that handlers add to, whether or not outer middleware has.
	lists = []string{"Vary", "Link", "Via", "Server-Timing", "Cache-Status"}
	// negotiated headers are those by which compression and CORS middleware vary
	// their own work, and not the handler's.
	negotiated = []string{acceptEncoding, "Origin", "Access-Control-Request-Method", "Access-Control-Request-Headers"}
)

// newResponse returns the handler's part of a response, given the canonical headers
// before and after it ran. It takes h over.
func newResponse(t terms, status int, outer, h http.Header, body []byte) *response {
	res := &response{terms: t, tags: slices.Collect(members(h[tagField])), status: status, body: body}
	if _, ok := h["Date"]; !ok {
		h.Set("Date", time.Now().UTC().Format(http.TimeFormat))
	}
	if _, ok := h["Content-Type"]; !ok && len(body) > 0 && slices.Equal(h["Content-Encoding"], outer["Content-Encoding"]) {
		h.Set("Content-Type", http.DetectContentType(body))
	}
	// An empty body's length is left to net/http, which also sets it apart for admits.
	delete(h, "Content-Length")
	if len(body) > 0 {
		h.Set("Content-Length", strconv.Itoa(len(body)))
	}
	res.fields = slices.DeleteFunc(changes(outer, h), func(f field) bool {
		return slices.Contains(unstored, f.name) || names(h["Connection"], f.name)
	})
	return res
}

// bind ties res to its request's values of the headers that it varies by, and of
// those in also. A negotiated header that only outer middleware named is left out.
func (res *response) bind(request http.Header, also []string) {
	own := slices.Concat(res.values("Vary"), also)
	if res.values("Content-Encoding") != nil {
		own = append(own, acceptEncoding)
	}
	vary := slices.DeleteFunc(slices.Concat(res.vary, also), func(name string) bool {
		return slices.Contains(negotiated, name) && !names(own, name)
	})
	slices.Sort(vary)
	res.vary = slices.Compact(vary)
	codings := res.codingFor(request)
	if codings == nil {
		codings = normalCodings(request[acceptEncoding])
	}
	res.variant = digestOf(res.vary, request, codings)
}

// matches reports whether a request has the values that res was bound to. An encoded
// response is bound to its coding alone, and so suits all who accept that. Any
// other is bound to the normal form of Accept-Encoding, or by version 1 to its spelling.
func (res *response) matches(request http.Header) bool {
	if len(res.vary) == 0 {
		return true
	}
	boundTo := func(codings []string) bool { return digestOf(res.vary, request, codings) == res.variant }
	if coding := res.codingFor(request); coding != nil && boundTo(coding) {
		return true
	}
	spelled := request[acceptEncoding]
	if boundTo(spelled) {
		return true
	}
	normal := normalCodings(spelled)
	return !slices.Equal(normal, spelled) && boundTo(normal)
}

// codingFor returns the handler's Content-Encoding, if it set one that the request accepts.
func (res *response) codingFor(request http.Header) []string {
	if coding := res.values("Content-Encoding"); len(coding) == 1 && accepts(request[acceptEncoding], coding[0]) {
		return coding
	}
	return nil
}

// names reports whether a list of field names has name.
func names(list []string, name string) bool {
	for member := range members(list) {
		if strings.EqualFold(member, name) {
			return true
		}
	}
	return false
}

// changes returns the fields that turn before into after.
func changes(before, after http.Header) (fields []field) {
	for name, values := range after {
		switch old, had := before[name]; {
		case had && slices.Equal(old, values):
		case len(old) > 0 && len(values) > len(old) && slices.Equal(old, values[:len(old)]):
			fields = append(fields, field{name, values[len(old):], true})
		default:
			fields = append(fields, field{name, values, slices.Contains(lists, name)})
		}
	}
	for name := range before {
		if _, ok := after[name]; !ok {
			fields = append(fields, field{name: name})
		}
	}
	return fields
}

// apply makes the changes in h. It copies their values, which others may then edit,
// into buf, and returns the rest of buf.
func apply(h http.Header, fields []field, buf []string) []string {
	for i := range fields {
		f := &fields[i]
		if f.adds && len(h[f.name]) > 0 {
			outer := h[f.name]
			for _, value := range f.values {
				if !slices.Contains(outer, value) {
					h[f.name] = append(slices.Clip(h[f.name]), value)
				}
			}
			continue
		}
		buf = append(buf, f.values...)
		h[f.name], buf = slices.Clip(buf), buf[len(buf):]
	}
	return buf
}

// Equal tells package layered whether a reload found the page unchanged. Most headers
// differ from run to run, as Date does, so they do not count. Nor does a response that may
// not be shared, or another variant that has taken the URL's first entry.
func (res *response) Equal(other *response) bool {
	if res == nil || other == nil || res.variant != other.variant || res.credentialed != other.credentialed {
		return true
	}
	return res.status == other.status && bytes.Equal(res.body, other.body) && slices.Equal(res.values("Location"), other.values("Location"))
}

func (res *response) values(name string) []string {
	for _, f := range res.fields {
		if f.name == name {
			return f.values
		}
	}
	return nil
}

// conditions returns the request fields that ask whether res is still right.
func (res *response) conditions() http.Header {
	h := http.Header{}
	if res.status == http.StatusOK {
		for condition, validator := range map[string]string{"If-None-Match": "Etag", "If-Modified-Since": "Last-Modified"} {
			if values := res.values(validator); len(values) > 0 {
				h.Set(condition, values[0])
			}
		}
	}
	return h
}

// freshen returns the header of res as updated by a 304 with header h, or nil if
// the 304 speaks of another response (RFC 9111, 4.3.4).
func (res *response) freshen(outer, h http.Header) http.Header {
	merged := outer.Clone()
	res.restore(merged, nil)
	if tag := first(h, "Etag"); tag != "" && !sameTag(tag, first(merged, "Etag")) {
		return nil
	}
	delete(merged, "Date")
	merged[tagField] = slices.Clone(res.tags)
	for _, f := range changes(outer, h) {
		if len(f.values) > 0 && !slices.Contains(bodyFields, f.name) {
			merged[f.name] = h[f.name]
		}
	}
	return merged
}

// keep is the entry's TTL: until the response is of no more use, even stale.
func (res *response) keep() time.Duration {
	if res == nil {
		return 0
	}
	if len(res.conditions()) > 0 {
		return max(res.remaining(), res.lifetime-res.initialAge+keepForValidation)
	}
	return res.remaining()
}

func (res *response) allTags(k key) []string {
	if res == nil {
		return nil
	}
	return append(slices.Clip(res.tags), pathTag(k.url()))
}

// restore is apply for the response's fields. It reports whether outer middleware
// has already chosen to encode the body, whose length and offsets are then unknown.
func (res *response) restore(h http.Header, buf []string) (rest []string, encoded bool) {
	encoded = len(h["Content-Encoding"]) > 0
	if rest = apply(h, res.fields, buf); encoded {
		delete(h, "Content-Length")
	}
	return rest, encoded
}

// reply answers the request with a stored response, whole, in part or as a 304.
// how is its Cache-Status so far.
func (v *visit) reply(res *response, age time.Duration, how string) {
	w, r, h := v.w, v.r, v.w.Header()
	hideTags(h)
	buf, encoded := res.restore(h, make([]string, 0, len(res.fields)+4))

	// One allocation holds both texts.
	whole := age / time.Second
	b := strconv.AppendInt(make([]byte, 0, 128), int64(whole), 10)
	split := len(b)
	b = strconv.AppendInt(append(append(b, how...), "; ttl="...), int64(res.lifetime/time.Second-whole), 10)
	text := string(b)
	buf = append(buf, text[:split], text[split:])
	h["Age"] = buf[:1:1]
	addStatus(h, buf[1:2:2])

	switch ok := res.status == http.StatusOK; {
	case ok && notModified(r.Header, h):
		writeNotModified(w)
	case r.Method == http.MethodHead || len(res.body) == 0:
		w.WriteHeader(res.status)
	case ok && !encoded && r.Header["Range"] != nil && first(h, "Accept-Ranges") != "none":
		modified, _ := date(h, "Last-Modified")
		delete(h, "Content-Length")
		http.ServeContent(w, r, "", modified, bytes.NewReader(res.body))
	default:
		w.WriteHeader(res.status)
		_, _ = w.Write(res.body) // it fails only if the client has left
	}
}
