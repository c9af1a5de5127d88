package httpcache_test

import (
	"fmt"
	"net/http"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"example.com/layercache/httpcache"
)

// plain shares what a shared cache may by RFC 9111. sharing_test.go has the stricter default.
var plain = httpcache.Options{Scope: httpcache.Public}

// bubble runs a subtest on synctest's clock, which starts at midnight on 1 January 2000.
func bubble(t *testing.T, name string, test func(*testing.T)) {
	t.Run(name, func(t *testing.T) { synctest.Test(t, test) })
}

func TestFreshness(t *testing.T) {
	const cc = "Cache-Control: "
	for lines, seconds := range map[string]time.Duration{
		"X-Unmarked: 1":                       0,
		cc + "public":                         0,
		cc + "max-age=60":                     60,
		cc + "MAX-Age=60":                     60,
		cc + `max-age="60"`:                   60,
		cc + `max-age="6\0"`:                  60,
		cc + "max-age=0060":                   60,
		cc + " ,,\tmax-age=60 , ,":            60,
		"cache-control: max-age=60":           60,
		cc + "max-age=60, s-maxage=5":         5,
		cc + "max-age=0, s-maxage=90":         90,
		cc + "max-age=60, max-age=5":          5,
		cc + `x="no-store, \", a", max-age=9`: 9,
		cc + `x="max-age=60"`:                 0,
		cc + `max-age=60, x="a, private`:      0,
		cc + "max-age=-1":                     0,
		cc + "max-age=1.5":                    0,
		cc + "max-age":                        0,
		cc + "max-age=0":                      0,
		cc + "max-age=99999999999999999999x":  0,
		cc + "max-age=60, No-Store":           0,
		cc + "max-age=60, no-cache":           0,
		cc + `max-age=60, no-cache="X"`:       0,
		cc + `max-age=60, private="X, Y"`:     0,
		minute + "\n" + cc + "PRIVATE":        0,
		minute + ", must-understand,no-store": 60,
		minute + "\nAge: 50":                  10,
		minute + "\nAge: 50, 0":               10,
		minute + "\nAge: old":                 60,
		minute + "\nAge: 60":                  0,
		minute + "\nAge: 99999999999":         0,
		minute + "\nVary: Accept, *":          0,
		minute + "\nSet-Cookie: a=b":          0,
		minute + "\nset-cookie: a=b":          0,
		minute + "\nExpires: 0":               60,
		"Expires: 0":                          0,

		"Last-Modified: Fri, 01 Jan 1999 00:00:00 GMT":                                   0,
		"Expires: Sat, 01 Jan 2000 00:00:30 GMT":                                         30,
		"Expires: sat, 01 jan 2000 00:00:30 gmt":                                         30,
		"Expires: Saturday, 01-Jan-00 00:00:30 GMT":                                      30,
		"Expires: Saturday, 01-Jan-00 00:00:30 PST":                                      0,
		"Expires: Sat,  01 Jan 2000 00:00:30 GMT":                                        0,
		"Expires: Sat, 01 Jan 2000 0:00:30 GMT":                                          0,
		"Expires: Sat, 01 Jan 2000  0:00:30 GMT":                                         0,
		"Expires: Sat, 01 Jan 2000 00:00:30.5 GMT":                                       0,
		"Expires: Sat, 01 Jan 2000 00:00:30 UTC":                                         0,
		"Expires: Sat, 01 Jan 2000 00:00:30 GMT\nExpires: Sat, 01 Jan 2000 00:00:30 GMT": 0,
		"Expires: Sat Jan 01 00:00:30 2000":                                              30,
		"Expires: Sat Jan  1 00:00:30 2000":                                              30,
		"Expires: Sat, 01 Jan 2000 01:00:30 GMT\nDate: Sat, 01 Jan 2000 01:00:00 GMT":    30,
	} {
		bubble(t, lines, func(t *testing.T) {
			newRig(t, plain, numbered(strings.Split(lines, "\n")...)).staysFresh(seconds * time.Second)
		})
	}
}

// staysFresh checks that the first response is reused for just this long.
func (g *rig) staysFresh(d time.Duration) {
	g.t.Helper()
	g.get().is(200, "v1")
	if d > 0 {
		time.Sleep(d - time.Millisecond)
		g.get().is(200, "v1", "Cache-Status: web; hit; ttl=1")
		time.Sleep(time.Millisecond)
	}
	g.get().is(200, "v2")
}

func TestAge(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g := newRig(t, plain, func(w http.ResponseWriter, r *http.Request, run int64) {
			time.Sleep(2 * time.Second)
			numbered("Cache-Control: max-age=99999999999999999999", "Age: 10", "Cache-Status: origin; hit")(w, r, run)
		})
		g.get().is(200, "v1", "Cache-Status: origin; hit | web; fwd=uri-miss; stored")
		time.Sleep(5 * time.Second)
		g.get().is(200, "v1", "Age: 17", "Date: Sat, 01 Jan 2000 00:00:02 GMT", "Cache-Status: origin; hit | web; hit; ttl=2147483631")
	})
}

func TestStatuses(t *testing.T) {
	for status, want := range map[int]struct{ marked, byTTL bool }{
		200: {true, true}, 204: {true, true}, 301: {true, true}, 404: {true, true},
		302: {true, false}, 299: {true, false},
		206: {}, 304: {}, 400: {}, 401: {}, 403: {}, 412: {}, 416: {}, 429: {},
		500: {}, 501: {}, 502: {}, 503: {}, 504: {}, 507: {}, 599: {}, 600: {},
	} {
		for line, stored := range map[string]bool{minute: want.marked, "X-Unmarked: 1": want.byTTL} {
			g := newRig(t, httpcache.Options{TTL: time.Minute, Scope: httpcache.Public}, func(w http.ResponseWriter, _ *http.Request, _ int64) {
				add(w.Header(), line)
				w.WriteHeader(status)
			})
			g.get().is(status, "")
			g.get().is(status, "")
			if got := g.runs.Load() == 1; got != stored {
				t.Errorf("%d with %q: stored is %v", status, line, got)
			}
		}
	}
}

func TestTTLYieldsToTheHandler(t *testing.T) {
	for _, line := range []string{"Cache-Control: private", "Cache-Control: max-age=0", "Expires: 0", "Pragma: no-cache", "Set-Cookie: a=b"} {
		g := newRig(t, httpcache.Options{TTL: time.Minute, Scope: httpcache.Public}, numbered(line))
		g.get()
		g.get().is(200, "v2")
	}
}

func TestCredentials(t *testing.T) {
	for _, name := range []string{"Authorization", "Cookie"} {
		ann, bob := name+": ann", name+": bob"
		for _, line := range []string{minute + ", public", "Cache-Control: s-maxage=60"} {
			g := newRig(t, plain, numbered(line))
			for _, who := range []string{ann, bob, "X: nobody"} {
				g.get(who).is(200, "v1")
			}
		}
		for _, line := range []string{minute, minute + ", must-revalidate", "X-Unmarked: 1"} {
			g := newRig(t, httpcache.Options{TTL: time.Minute, Scope: httpcache.Public}, numbered(line))
			g.get(ann).is(200, "v1")
			g.get(ann).is(200, "v2")
			g.get().is(200, "v3")
			g.get(bob).is(200, "v4")
			g.get().is(200, "v3")
		}
	}
}

func TestScope(t *testing.T) {
	g := newRig(t, httpcache.Options{TTL: time.Minute, Scope: func(r *http.Request) (string, bool) {
		return r.Header.Get("Tenant"), r.Header.Get("Tenant") != "admin"
	}}, numbered())
	for range 2 {
		g.get("Tenant: a", "Cookie: ann").is(200, "v1")
		g.get("Tenant: a", "Cookie: bob").is(200, "v2")
		g.get("Tenant: a").is(200, "v3")
		g.get("Tenant: b").is(200, "v4")
		g.get("Tenant: b", "Cookie: ann").is(200, "v5")
		g.get("Tenant: b", "Cookie: bob").is(200, "v6")
	}
	g.get("Tenant: admin").is(200, "v7", "Cache-Status: web; fwd=bypass")
	g.get("Tenant: admin").is(200, "v8")
}

func TestKeysNeverMeet(t *testing.T) {
	g := newRig(t, plain, numbered(minute))
	mux := http.NewServeMux()
	mux.Handle("/", g.Handler)
	mux.Handle("/x/", http.StripPrefix("/x", g.Handler))
	mux.Handle("/y/", http.StripPrefix("/y", g.Handler))
	g.Handler = mux
	for range 2 {
		for i, target := range []string{
			"/a/b", "/a%2Fb", "/a/b/", "/A/b", "/a/b?", "/a/b?c", "/a/b%3Fc", "/a/b?c&d", "/a/b?d&c", "/a/b?c%26d", "/x/a/b", "/y/a/b",
			"http://one.test/a/b", "https://one.test/a/b", "http://one.test:81/a/b", "http://two.test/a/b",
		} {
			g.do("GET", target).is(200, fmt.Sprint("v", i+1))
		}
	}
}

func TestLongURLsReachTheHandler(t *testing.T) {
	g, target := newRig(t, plain, numbered(minute)), "/?"+strings.Repeat("a", 5000)
	g.do("GET", target).is(200, "v1")
	g.do("GET", target).is(200, "v2")
	if s := g.Stats(); s.Reads.Missed != 2 || s.Reads.Failed != 0 {
		t.Errorf("reads: %+v", s.Reads)
	}
}

func TestVary(t *testing.T) {
	g := newRig(t, plain, func(w http.ResponseWriter, r *http.Request, run int64) {
		r.Header.Del("A") // the cache must go by the request as it came
		numbered(minute, "Vary: a", "Vary: B, a")(w, r, run)
	})
	for range 2 {
		for i, lines := range [][]string{{"A: 1"}, {}, {"A: "}, {"B: 1"}, {"A: 1", "B: 1"}, {"A: 11"}, {"A: 1", "A: 1"}} {
			g.get(lines...).is(200, fmt.Sprint("v", i+1))
		}
	}
	g.get("A: 1", "C: 1").is(200, "v1")
	g.get("A: 2").is(200, "v8", "Cache-Status: web; fwd=vary-miss; stored")
	g.get("A: 3", "Connection: a").is(200, "v9")
	g.get("A: 3").is(200, "v10")
}

func TestHopByHopFieldsAreNotStored(t *testing.T) {
	g := newRig(t, plain, numbered(minute, "Connection: x-hop", "X-Hop: 1", "Keep-Alive: 5", "Proxy-Authenticate: Basic", "X-Kept: 1", "X-Kept: 2"))
	g.get().is(200, "v1", "X-Hop: 1")
	g.get().is(200, "v1", "Connection: ", "X-Hop: ", "Keep-Alive: ", "Proxy-Authenticate: ", "X-Kept: 1 | 2")
}

func TestRequestDirectives(t *testing.T) {
	for _, line := range []string{"Cache-Control: no-cache", "Cache-Control: max-age=5", "Cache-Control: min-fresh=55", "Pragma: no-cache"} {
		bubble(t, line, func(t *testing.T) {
			strict, lax := newRig(t, plain, numbered(minute)), newRig(t, httpcache.Options{AllowReload: true, Scope: httpcache.Public}, numbered(minute))
			strict.get()
			lax.get()
			time.Sleep(10 * time.Second)
			strict.get(line).is(200, "v1")
			lax.get("Cache-Control: max-age=11, min-fresh=49").is(200, "v1")
			lax.get(line).is(200, "v2", "Cache-Status: web; fwd=request; stored")
			lax.get().is(200, "v2")
		})
	}
	bubble(t, "others", func(t *testing.T) {
		g := newRig(t, plain, numbered(minute, `Etag: "a"`))
		g.get("Cache-Control: only-if-cached").is(504, "Gateway Timeout\n")
		g.get("Cache-Control: no-store").is(200, "v1")
		g.get().is(200, "v2")
		g.get("Cache-Control: no-store, only-if-cached").is(200, "v2")
		time.Sleep(70 * time.Second)
		g.get("Cache-Control: max-stale").is(200, "v2", "Cache-Status: web; hit; ttl=-10")
		g.get("Cache-Control: max-stale=5").is(200, "v3")
	})
}

func TestConditionalRequests(t *testing.T) {
	const then, before = "Fri, 01 Jan 1999 00:00:00 GMT", "Thu, 31 Dec 1998 00:00:00 GMT"
	for lines, status := range map[string]int{
		`If-None-Match: "a,b"`: 304, `If-None-Match: "x", W/"a,b"`: 304, "If-None-Match: *": 304, `If-None-Match: "a"`: 200,
		"If-Modified-Since: " + then: 304, "If-Modified-Since: " + before: 200, "If-Modified-Since: soon": 200,
		"If-None-Match: \"x\"\nIf-Modified-Since: " + then: 200,
	} {
		g := newRig(t, plain, numbered(minute, `Etag: "a,b"`, "Last-Modified: "+then))
		for range 2 { // cold, then warm
			g.get(strings.Split(lines, "\n")...).is(status, map[int]string{200: "v1"}[status], minute, `Etag: "a,b"`)
		}
		g.get().is(200, "v1")
		g.get(`If-Match: "x"`).is(200, "v2", "Cache-Status: web; fwd=bypass")
	}
}

func TestRevalidation(t *testing.T) {
	// The handler answers 304, with these lines, whenever it is asked.
	validating := func(t *testing.T, validator, condition string, lines ...string) *rig {
		g := newRig(t, plain, func(w http.ResponseWriter, r *http.Request, run int64) {
			if _, value, _ := strings.Cut(validator, ": "); r.Header.Get(condition) != value {
				numbered(minute, validator, "X-Old: 1", "X-Both: 1", "Cache-Tag: t", "Vary: A")(w, r, run)
				return
			}
			add(w.Header(), lines...)
			w.WriteHeader(http.StatusNotModified)
		})
		g.get().is(200, "v1")
		time.Sleep(time.Minute)
		return g
	}
	for validator, condition := range map[string]string{`Etag: "a"`: "If-None-Match", "Last-Modified: Fri, 01 Jan 1999 00:00:00 GMT": "If-Modified-Since"} {
		bubble(t, condition, func(t *testing.T) {
			g := validating(t, validator, condition, "Cache-Control: max-age=100", "X-Both: 2", "Content-Length: 0")
			want := []string{"X-Old: 1", "X-Both: 2", "Content-Length: 2"}
			g.get(`If-None-Match: "other"`).is(200, "v1", want...).is(200, "v1", "Cache-Status: web; fwd=stale; fwd-status=304; stored")
			time.Sleep(99 * time.Second)
			g.get().is(200, "v1", want...).is(200, "v1", "Age: 99", "Date: Sat, 01 Jan 2000 00:01:00 GMT")
			g.get("A: 1").is(200, "v3")
			if err := g.InvalidateTags(t.Context(), "t"); err != nil {
				t.Fatal(err)
			}
			g.get().is(200, "v4")
		})
	}
	bubble(t, "for a client that has it", func(t *testing.T) {
		validating(t, `Etag: "a"`, "If-None-Match").get(`If-None-Match: "a"`).is(304, "", "Content-Length: ")
	})
	bubble(t, "a 304 with a cookie", func(t *testing.T) {
		g := validating(t, `Etag: "a"`, "If-None-Match", "Set-Cookie: a=b")
		g.get().is(200, "v1", "Set-Cookie: a=b")
		g.get().is(200, "v3", "Set-Cookie: ")
	})
	bubble(t, "a 304 for something else", func(t *testing.T) {
		validating(t, `Etag: "a"`, "If-None-Match", `Etag: "b"`).get().is(200, "v3", `Etag: "a"`)
	})
}

func TestStaleIfError(t *testing.T) {
	failing := func(t *testing.T, directives string, status int) *rig {
		g := newRig(t, plain, func(w http.ResponseWriter, r *http.Request, run int64) {
			if run == 1 {
				numbered("Cache-Control: "+directives, `Etag: "a"`)(w, r, run)
				return
			}
			time.Sleep(time.Second)
			add(w.Header(), "X-Error: 1")
			w.WriteHeader(status)
			fmt.Fprint(w, "no")
		})
		g.get()
		time.Sleep(time.Minute)
		return g
	}
	bubble(t, "within its window", func(t *testing.T) {
		g := failing(t, "max-age=60, stale-if-error=30", 503)
		for range 2 {
			leader := g.start()
			synctest.Wait()
			g.get().is(200, "v1")
			leader().is(200, "v1", "X-Error: ")
		}
		g.ran(3)
		g.get().is(200, "v1", "Age: 63", "Cache-Status: web; fwd=stale; fwd-status=503; ttl=-3")
		g.do("HEAD", "/").is(200, "", "X-Error: ")
		time.Sleep(30 * time.Second)
		g.get().is(503, "no")
		g.get("Cache-Control: stale-if-error=100").is(200, "v1")
		if s := g.Stats(); s.Loads.Failed != 5 || s.Reads.Stale != 7 || s.Reads.Failed != 1 {
			t.Errorf("%d loads failed; reads: %+v", s.Loads.Failed, s.Reads)
		}
	})
	bubble(t, "not for a 404", func(t *testing.T) { failing(t, "max-age=60, stale-if-error=30", 404).get().is(404, "no") })
	for _, forbids := range []string{"max-age=60, must-revalidate", "max-age=60, proxy-revalidate", "s-maxage=60"} {
		bubble(t, forbids, func(t *testing.T) {
			failing(t, forbids+", stale-if-error=30, stale-while-revalidate=30", 500).get("Cache-Control: max-stale, stale-if-error=30").is(500, "no")
		})
	}
}

func TestUnsafeMethodsInvalidate(t *testing.T) {
	for name, c := range map[string]struct {
		method, target string
		status         int
		line           string
		drops          bool
	}{
		"POST": {"POST", "/a?q", 200, "X: 1", true}, "redirect": {"PUT", "/a?q", 303, "X: 1", true},
		"unknown method": {"FROB", "/a?q", 204, "X: 1", true}, "silent": {"DELETE", "/a?q", 0, "X: 1", true},
		"other spelling":   {"POST", "https://EXAMPLE.com:443/%61?q", 200, "X: 1", true},
		"Location":         {"POST", "/b/c", 201, "Location: ../a?q", true},
		"Content-Location": {"POST", "/b", 200, "Content-Location: http://example.com/a?q", true},
		"from other site":  {"POST", "http://other.test/b", 200, "Location: http://example.com/a?q", false},
		"error":            {"POST", "/a?q", 403, "X: 1", false}, "safe": {"OPTIONS", "/a?q", 200, "X: 1", false},
		"no query": {"POST", "/a", 200, "X: 1", true}, "other query": {"POST", "/a?r", 200, "X: 1", true},
		"Location without the query": {"POST", "/b", 201, "Location: /a", true},
		"other path":                 {"POST", "/a/", 200, "X: 1", false},
	} {
		t.Run(name, func(t *testing.T) {
			scope := func(r *http.Request) (string, bool) { return r.Header.Get("Tenant"), r.Method == http.MethodGet }
			g := newRig(t, httpcache.Options{Scope: scope}, func(w http.ResponseWriter, r *http.Request, run int64) {
				if r.Method == http.MethodGet {
					numbered(minute, "Vary: A")(w, r, run)
				} else if add(w.Header(), c.line, minute, "cache-tag: t"); c.status != 0 {
					w.WriteHeader(c.status)
				}
			})
			readAll := func() {
				for _, line := range []string{"A: 1", "A: 2", "Tenant: b"} {
					g.do("GET", "/a?q", line)
				}
			}
			readAll()
			g.do(c.method, c.target).is(max(c.status, 200), "", "Cache-Status: web; fwd=method")
			readAll()
			g.ran(map[bool]int64{false: 4, true: 7}[c.drops])
		})
	}
}

func TestWriteThatCommitsAfterItAnswers(t *testing.T) {
	var g *rig
	g = newRig(t, plain, func(w http.ResponseWriter, r *http.Request, run int64) {
		if numbered(minute)(w, r, run); r.Method == http.MethodPost {
			g.get().is(200, "v3")
		}
	})
	g.get()
	g.do("POST", "/")
	g.get().is(200, "v4")
}

func TestNewRefusesBadOptions(t *testing.T) {
	for want, opts := range map[string]httpcache.Options{
		"Name": {}, "Scope": {Name: "a", TTL: 1}, "TTL": {Name: "a", TTL: -1},
		"MaxBodyBytes": {Name: "a", MaxBodyBytes: 1 << 30}, "MaxWait": {Name: "a", MaxWait: -1},
	} {
		if _, err := httpcache.New(opts); err == nil || !strings.Contains(err.Error(), "Options."+want) {
			t.Errorf("got %v, want an error about %s", err, want)
		}
	}
}

func TestAnyNameIsAValidCacheStatus(t *testing.T) {
	newRig(t, httpcache.Options{Name: "my \"é\"\n"}, numbered()).get().is(200, "v1", `Cache-Status: "my%20%22%C3%A9%22%0A"; fwd=uri-miss; detail=no-freshness`)
}

func TestPassedRouteNoticesNewDirectives(t *testing.T) {
	const forbids = "Cache-Control: no-store"
	for name, lines := range map[string][]string{
		"another line": {public},
		"targeted":     {forbids, "Cdn-Cache-Control: max-age=60"},
	} {
		bubble(t, name, func(t *testing.T) {
			g := newRig(t, strict, func(w http.ResponseWriter, r *http.Request, run int64) {
				numbered(map[bool][]string{true: {forbids}, false: lines}[run <= 2]...)(w, r, run)
			})
			g.get().is(200, "v1", "Cache-Status: web; fwd=uri-miss; detail=no-store")
			g.get().is(200, "v2", "Cache-Status: web; fwd=uri-miss; detail=no-store")
			g.get().is(200, "v3", "Cache-Status: web; fwd=uri-miss")
			g.get().is(200, "v4", "Cache-Status: web; fwd=uri-miss; stored")
		})
	}
}
