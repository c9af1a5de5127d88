package httpcache_test

import (
	"fmt"
	"net/http"
	"strings"
	"testing"

	"example.com/layercache/httpcache"
)

var withoutUTM = httpcache.Options{Query: func(name string) bool { return !strings.HasPrefix(name, "utm_") }}

func TestQuery(t *testing.T) {
	g := newRig(t, withoutUTM, func(w http.ResponseWriter, r *http.Request, _ int64) {
		add(w.Header(), public)
		fmt.Fprint(w, r.URL, " ", r.RequestURI, r.FormValue("utm_a"))
	})
	g.behind(func(_ http.Header, r *http.Request) { _ = r.ParseForm() })
	spellings := map[string][]string{
		"/":             {"/?utm_a=1", "/", "/?", "/?&", "/?%75tm_a=2"},
		"/?a=1&b=2":     {"/?b=2&utm_a=1&a=1", "/?a=1&b=2", "/?b=2&a=1", "/?a=1&&b=2&utm_a=1;c=3"},
		"/?a=1&a=2&b":   {"/?a=1&b&a=2", "/?b&a=1&a=2"},
		"/?a=2&a=1&b":   {"/?b&a=2&a=1"},
		"/?a=1%26b%3D2": {"/?a=1%26b%3D2&utm_a"},
		"/?%zz=1&a=1;b": {"/?a=1;b&%zz=1"},
	}
	for seen, targets := range spellings {
		for _, target := range targets {
			g.do("GET", target).is(200, seen+" "+seen)
		}
	}
	g.ran(int64(len(spellings)))

	// A write keeps its whole query, and drops the path's pages whatever theirs.
	g.do("POST", "/?utm_a=1").is(200, "/?utm_a=1 /?utm_a=11")
	g.do("GET", "/?b=2&a=1").is(200, "/?a=1&b=2 /?a=1&b=2", "Cache-Status: web; fwd=uri-miss; stored")
}

func TestQueryLeavesTheOuterRequestAlone(t *testing.T) {
	mux := http.NewServeMux()
	mux.HandleFunc("/{id}", func(w http.ResponseWriter, r *http.Request) { fmt.Fprint(w, r.URL, " ", r.RequestURI) })
	g := newRig(t, withoutUTM, func(w http.ResponseWriter, r *http.Request, _ int64) { mux.ServeHTTP(w, r) })
	cached := g.Handler
	g.Handler = http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		r.URL.RawQuery = "utm_b=2&c=3" // as a rewrite would
		if cached.ServeHTTP(w, r); r.URL.RawQuery != "utm_b=2&c=3" || r.RequestURI != "/4?b&utm_a=1&a" || r.Pattern != "/{id}" {
			t.Errorf("outer middleware sees %v, %q and %q", r.URL, r.RequestURI, r.Pattern)
		}
	})
	g.do("GET", "/4?b&utm_a=1&a").is(200, "/4?c=3 /4?a&b")
}

// encoding is a handler that uses coding if Accept-Encoding so much as mentions it.
func encoding(coding string) origin {
	return func(w http.ResponseWriter, r *http.Request, run int64) {
		if strings.Contains(r.Header.Get("Accept-Encoding"), coding) {
			add(w.Header(), "Content-Encoding: "+coding)
		}
		numbered(public, "Vary: Accept-Encoding, Language")(w, r, run)
	}
}

func TestClientsThatAcceptACodingShareIt(t *testing.T) {
	const accept = "Accept-Encoding: "
	g := newRig(t, strict, encoding("gzip"))
	for _, spelling := range []string{"gzip, deflate, br", "gzip", "br,GZIP", "deflate, gzip;q=0.5", "x-gzip", "gzip; q=1.0, identity;q=0"} {
		g.get(accept+spelling).is(200, "v1", "Content-Encoding: gzip")
	}
	g.get(accept+"gzip", "Language: de").is(200, "v2")
	for i, refusal := range []string{"gzip;q=0", "gzip, gzip;q=0.000", "identity", "br", "gzipped", "gzip;q=bad"} {
		g.get(accept+refusal).is(200, fmt.Sprint("v", i+3))
	}
	g.get().is(200, "v9", "Content-Encoding: ")
}

func TestSpellingsOfAcceptEncodingShareAVariant(t *testing.T) {
	g := newRig(t, strict, encoding("unused"))
	for i, spellings := range [][]string{
		{"br,gzip", "gzip, br", "GZIP ,, br;q=1.0", "br, x-gzip, br", "br\ngzip"},
		{"gzip;q=0.50, br", "br, gzip; Q=0.5"},
		{"gzip;q=0.0", "gzip;q=0"},
		{"", "identity"},
		{"gzip"},
	} {
		for _, spelling := range spellings {
			var lines []string
			for line := range strings.SplitSeq(spelling, "\n") {
				lines = append(lines, "Accept-Encoding: "+line)
			}
			g.get(lines...).is(200, fmt.Sprint("v", i+1))
		}
	}
}

// A search for each quote's end would make this header take minutes.
func TestMegabyteOfUnclosedQuotes(t *testing.T) {
	g := newRig(t, strict, numbered(public))
	g.get("Cache-Control: "+strings.Repeat(`\",`, 1<<20/3)+"only-if-cached").is(504, "Gateway Timeout\n")
}
