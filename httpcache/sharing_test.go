package httpcache_test

import (
	"bytes"
	"fmt"
	"log/slog"
	"net/http"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"example.com/layercache/httpcache"
)

// strict is the default, which shares only what says that it is for everyone.
var strict = httpcache.Options{}

const cdn = "CDN-Cache-Control: "

func TestUnknownCredentialsShareNothing(t *testing.T) {
	for lines, shared := range map[string]bool{
		minute:                                   false,
		minute + ", must-revalidate":             false,
		minute + "\nVary: X-Api-Key":             false,
		"Expires: Sat, 01 Jan 2000 00:01:00 GMT": false,
		minute + "\n" + cdn + "&":                false,
		public:                                   true,
		"Cache-Control: s-maxage=60":             true,
		cdn + "max-age=60":                       true,
	} {
		bubble(t, lines, func(t *testing.T) {
			g := newRig(t, strict, slowly(func(w http.ResponseWriter, r *http.Request, _ int64) {
				add(w.Header(), strings.Split(lines, "\n")...)
				fmt.Fprint(w, r.Header.Get("X-Api-Key"))
			}))
			gets := func(own string) string { return map[bool]string{true: "ann", false: own}[shared] }
			ann, waiter := g.crowd(1, "X-Api-Key: ann")[0], g.crowd(1, "X-Api-Key: bob")[0]
			ann().is(200, "ann")
			waiter().is(200, gets("bob"))
			g.get("X-Api-Key: cy").is(200, gets("cy"))
			g.get("Cookie: a=b").is(200, gets(""))
		})
	}
}

func TestCDNCacheControl(t *testing.T) {
	const cc, expires = "\nCache-Control: ", "\nExpires: Sat, 01 Jan 2000 00:00:30 GMT"
	for lines, seconds := range map[string]time.Duration{
		"max-age=60":                                  60,
		"max-age=60" + cc + "max-age=5":               60,
		"max-age=5" + cc + "s-maxage=60":              5,
		"max-age=60" + cc + "no-store":                60,
		"max-age=60" + cc + "no-cache":                60,
		"max-age=60" + cc + "private":                 0,
		"max-age=60\nExpires: 0":                      60,
		"max-age=60\nAge: 50":                         10,
		"max-age=60\nSet-Cookie: a=b":                 0,
		`x="a, b", max-age=60;p=1, y=(1 2), z=?0`:     60,
		"x\n" + cdn + "max-age=60":                    60,
		"max-age=0" + cc + "s-maxage=60":              0,
		"no-store" + cc + "s-maxage=60":               0,
		"no-cache, max-age=60":                        0,
		"private, max-age=60":                         0,
		"public" + cc + "s-maxage=60" + expires:       0,
		`max-age="60"`:                                0,
		"" + cc + "s-maxage=9":                        9,
		"max-age=60, &&" + cc + "s-maxage=9":          9,
		"max-age =60" + cc + "s-maxage=9":             9,
		"Max-Age=60" + cc + "public" + expires:        30,
		"max-age=60, No-Store;x" + cc + "s-maxage=60": 0,
	} {
		bubble(t, lines, func(t *testing.T) {
			newRig(t, strict, numbered(strings.Split(cdn+lines, "\n")...)).staysFresh(seconds * time.Second)
		})
	}
}

func TestStaleWithALifetimeThatBrowsersDoNotGet(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const targeted = "Cdn-Cache-Control: max-age=60, stale-while-revalidate=10, stale-if-error=600"
		g := newRig(t, strict, func(w http.ResponseWriter, r *http.Request, run int64) {
			if run > 2 {
				w.WriteHeader(http.StatusServiceUnavailable)
			}
			numbered("Cache-Control: no-cache", targeted)(w, r, run)
		})
		g.get()
		time.Sleep(65 * time.Second)
		g.get().is(200, "v1", "Cache-Control: no-cache", targeted)
		time.Sleep(5 * time.Minute)
		g.get().is(200, "v2", "Cache-Status: web; fwd=stale; fwd-status=503; ttl=-240")
	})
}

// logged returns opts with a logger, and what that has written.
func logged(opts httpcache.Options) (httpcache.Options, *bytes.Buffer) {
	text := new(bytes.Buffer)
	opts.Logger = slog.New(slog.NewTextHandler(text, nil))
	return opts, text
}

func TestUnsharedRouteIsExplained(t *testing.T) {
	for _, c := range []struct {
		opts                  httpcache.Options
		lines, detail, remedy string
	}{
		{strict, minute, "detail=not-public", "add public"},
		{plain, minute, "detail=credentials", "add public"},
		{strict, "X: 1", "detail=no-freshness", "max-age=N"},
		{strict, "Expires: soon", "detail=expired", "http.TimeFormat"},
		{strict, public + "\nSet-Cookie: a=b", "detail=set-cookie", "another route"},
		{strict, public + "\nVary: *", "detail=vary", "name in Vary"},
		{strict, public + "\nVary: Cookie", "stored; detail=vary-cookie", "outside the session middleware"},
		{httpcache.Options{MaxBodyBytes: 1}, public + "\nContent-Length: 9", "detail=too-large", "MaxBodyBytes"},
		{strict, "Cache-Control: private", "detail=private", ""},
		{strict, "Cache-Control: no-store", "detail=no-store", ""},
		{strict, public + "\nContent-Type: text/event-stream", "detail=stream", ""},
	} {
		t.Run(c.detail, func(t *testing.T) {
			opts, log := logged(c.opts)
			g := newRig(t, opts, numbered(strings.Split(c.lines, "\n")...))
			for i := range 100 {
				got := g.do("GET", fmt.Sprint("/p/", i%50, "?secret"), fmt.Sprint("Cookie: _ga=", i)).header.Get("Cache-Status")
				if !strings.HasSuffix(got, "-miss; "+c.detail) {
					t.Fatalf("request %d has Cache-Status %q", i, got)
				}
			}
			text := log.String()
			if c.remedy == "" && text != "" ||
				c.remedy != "" && (strings.Count(text, "\n") != 1 || !strings.Contains(text, "route=/p/* ") || !strings.Contains(text, c.remedy)) {
				t.Errorf("the log has:\n%s", text)
			}
		})
	}
}

func TestLogNamesRoutesAndIsBounded(t *testing.T) {
	opts, log := logged(strict)
	mux, page := http.NewServeMux(), func(w http.ResponseWriter, r *http.Request) { numbered(minute)(w, r, 0) }
	mux.HandleFunc("GET /posts/{slug}", page)
	mux.HandleFunc("/", page)
	g := newRig(t, opts, func(w http.ResponseWriter, r *http.Request, _ int64) { mux.ServeHTTP(w, r) })
	for i := range 300 {
		g.do("GET", "/posts/"+strings.Repeat("a", i+1))
		g.do("GET", "/"+strings.Repeat("a", i+1))
	}
	if text := log.String(); strings.Count(text, "/posts/") != 1 || !strings.Contains(text, "GET /posts/{slug}") || strings.Count(text, "\n") != 100 {
		t.Errorf("the log has:\n%s", text)
	}
}

func TestNewVisitorOfASessionSharesOnlyWhatIsPublic(t *testing.T) {
	for line, second := range map[string]string{minute: "v3", public: "v1"} {
		bubble(t, line, func(t *testing.T) {
			g, inSession := newRig(t, plain, numbered(line)), false
			g.behind(func(h http.Header, _ *http.Request) {
				if inSession {
					h.Add("Vary", "Origin, cookie")
				}
			})
			g.get().is(200, "v1")
			inSession = true
			if got := g.get(); line == minute {
				got.is(200, "v2", "Cache-Status: web; fwd=vary-miss; detail=session")
			}
			g.get().is(200, second)
		})
	}
}
