package httpcache_test

import (
	"context"
	"fmt"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"example.com/layercache/httpcache"
	"example.com/layercache/internal/redistest"
	"example.com/layercache/layered"
	"example.com/layercache/redisstore"
)

func newGroup(t *testing.T, opts layered.GroupOptions) *layered.Group {
	t.Helper()
	group, err := layered.NewGroup(opts)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { group.Close() })
	return group
}

func TestGroupRefusals(t *testing.T) {
	group := newGroup(t, layered.GroupOptions{})
	newRig(t, httpcache.Options{Group: group}, numbered())
	for want, opts := range map[string]httpcache.Options{
		"of this name already":         {Name: "web"},
		"Options.LocalBytes cannot go": {Name: "a", LocalBytes: 1 << 20},
		"Options.Store cannot go":      {Name: "a", Store: new(redisstore.Store)},
	} {
		opts.Group = group
		if _, err := httpcache.New(opts); !strings.Contains(fmt.Sprint(err), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

// The cache is never closed by itself, so a goroutine that the group's Close left would stop the bubble.
func TestGroupClosesTheCache(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		group := newGroup(t, layered.GroupOptions{})
		cache, err := httpcache.New(httpcache.Options{Name: "web", Group: group})
		if err != nil {
			t.Fatal(err)
		}
		g := &rig{Cache: cache, t: t}
		g.Handler = cache.Handler(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			numbered(public, "Cache-Tag: t")(w, r, g.runs.Add(1))
		}))
		g.get().is(200, "v1")
		g.get().is(200, "v1")
		if err := group.InvalidateTags(t.Context(), "t"); err != nil {
			t.Fatal(err)
		}
		g.get().is(200, "v2")
		if err := group.Close(); err != nil {
			t.Fatal(err)
		}
		g.get().is(200, "v3")
		g.get().is(200, "v4")
	})
}

func TestHandlersShareTheGroupsSlots(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		group := newGroup(t, layered.GroupOptions{MaxLoads: 1})
		rows, err := layered.New(layered.Options[string, string]{
			Name: "rows", Group: group, TTL: time.Minute,
			Load: func(_ context.Context, path string) (string, error) { return path, nil },
		})
		if err != nil {
			t.Fatal(err)
		}
		g := newRig(t, httpcache.Options{Group: group}, slowly(func(w http.ResponseWriter, r *http.Request, _ int64) {
			row, _ := rows.Get(r.Context(), r.URL.Path) // which needs the handler's own slot
			add(w.Header(), public)
			fmt.Fprint(w, row)
		}))
		began, replies := time.Now(), map[string]func() reply{}
		for _, path := range []string{"/a", "/b", "/c"} {
			replies[path] = async(func() reply { return g.do("GET", path) })
		}
		for path, reply := range replies {
			reply().is(200, path)
		}
		took(t, began, 3*time.Second)
	})
}

func TestWaitForASlotEndsAtMaxWait(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		group, gate := newGroup(t, layered.GroupOptions{MaxLoads: 1}), make(chan struct{})
		hog := newRig(t, httpcache.Options{Name: "hog", Group: group}, gated(gate, numbered(public))).crowd(1)[0]
		g, began := newRig(t, httpcache.Options{Group: group, MaxWait: time.Second}, numbered(public)), time.Now()
		g.get().is(200, "v1")
		took(t, began, time.Second)
		close(gate)
		hog()
	})
}

func TestSwitchedOff(t *testing.T) {
	for name, switchOf := range map[string]func(*rig, *layered.Group) func(bool){
		"cache":  func(g *rig, _ *layered.Group) func(bool) { return g.SetEnabled },
		"group":  func(_ *rig, group *layered.Group) func(bool) { return group.SetEnabled },
		"member": func(_ *rig, group *layered.Group) func(bool) { return group.Caches()[0].SetEnabled },
	} {
		bubble(t, name, func(t *testing.T) {
			group := newGroup(t, layered.GroupOptions{})
			g := newRig(t, httpcache.Options{Group: group}, slowly(func(w http.ResponseWriter, r *http.Request, run int64) {
				if r.Header["Fail"] != nil {
					w.WriteHeader(http.StatusBadGateway)
					return
				}
				numbered(public+", stale-if-error=600, stale-while-revalidate=600")(w, r, run)
			}))
			enable := switchOf(g, group)
			g.get().is(200, "v1")

			enable(false)
			g.get().is(200, "v2", "Cache-Status: web; fwd=uri-miss; detail=disabled")
			for _, reply := range g.crowd(5) {
				reply().is(200, "v3")
			}
			g.get("Cache-Control: only-if-cached, max-stale").is(504, "Gateway Timeout\n")
			g.get("Fail: 1").is(502, "")
			g.get().is(200, "v5")
			if !g.Stats().Disabled {
				t.Error("the statistics say that it is on")
			}

			enable(true)
			g.get().is(200, "v6", "Cache-Status: web; fwd=uri-miss; stored")
			g.get().is(200, "v6")
		})
	}
}

func TestSwitchedOffInAFleet(t *testing.T) {
	var row atomic.Int64
	a, b := newFleet(t, func(w http.ResponseWriter, r *http.Request, _ int64) { numbered(public)(w, r, row.Load()) })
	stored := func(want string) {
		t.Helper()
		redistest.Await(t, "the fill", func() bool { return b.get().body == want && a.get("Cache-Control: only-if-cached").body == want })
	}
	stored("v0")
	a.SetEnabled(false)
	row.Store(1) // with no invalidation, so Redis keeps v0
	a.get().is(200, "v1")
	b.get().is(200, "v0")
	a.SetEnabled(true)
	a.get().is(200, "v1")

	a.SetEnabled(false)
	row.Store(2)
	a.do("POST", "/").is(200, "v2")
	redistest.Await(t, "the write to reach the other instance", func() bool { return b.get().body == "v2" })
}

func TestKeysAsText(t *testing.T) {
	const secret = "sesame"
	for _, test := range []struct {
		target, shown string
		lines         []string
	}{
		{"/p/4", "http://example.com/p/4", nil},
		{"/a%20b/%2F?lang=en&page=12", "http://example.com/a%20b/%2F?lang=en&page=12", nil},
		{"/p?key=sesame&sesame&sesame==&n=1", "http://example.com/p?key=…&…&…&n=1 #", nil},
		{"https://sesame@shop.test/p", "https://shop.test/p #", nil},
		{"/p", "http://example.com/p scoped #", []string{"Tenant: sesame", "Authorization: sesame"}},
		{"/p", "http://example.com/p variant #", []string{"Accept: sesame"}},
	} {
		group := newGroup(t, layered.GroupOptions{})
		scope := func(r *http.Request) (string, bool) { return r.Header.Get("Tenant"), true }
		g, member := newRig(t, httpcache.Options{Group: group, Scope: scope}, numbered(minute, "Vary: Accept")), group.Caches()[0]
		g.do("GET", test.target)
		var text string
		redistest.Await(t, "a hot key like "+test.shown, func() bool {
			for range 100 {
				g.do("GET", test.target, test.lines...)
			}
			keys := member.HotKeys(5)
			at := slices.IndexFunc(keys, func(key string) bool { return strings.HasPrefix(key, test.shown) })
			if at >= 0 {
				text = keys[at]
			}
			return at >= 0
		})
		info, err := member.Inspect(t.Context(), text)
		if shown := fmt.Sprint(text, info); err != nil || !info.Local.Present || strings.Contains(shown, secret) {
			t.Errorf("%s: got %s, %v", test.target, shown, err)
		}
		if sealed := strings.HasSuffix(test.shown, "#"); sealed == (text == test.shown) {
			t.Errorf("%s is shown as %s", test.target, text)
		} else if sealed {
			for _, bad := range []string{"h" + text, text[:len(text)-2], test.shown, test.shown + "!"} {
				if _, err := member.Inspect(t.Context(), bad); !strings.Contains(fmt.Sprint(err), member.KeyForm()) {
					t.Errorf("%q gave %v", bad, err)
				}
			}
		}
	}
}

func TestOperatorTypesAURL(t *testing.T) {
	group := newGroup(t, layered.GroupOptions{})
	g, member := newRig(t, httpcache.Options{Group: group}, numbered(public, "Vary: Accept")), group.Caches()[0]
	g.do("GET", "/?q=teapots").is(200, "v1")
	g.do("GET", "/?q=teapots", "Accept: text/csv").is(200, "v2")
	for text, want := range map[string]bool{"http://example.com/?q=teapots": true, "http://example.com?q=teapots#top": true, "http://example.com/": false} {
		if info, err := member.Inspect(t.Context(), text); err != nil || info.Local.Present != want {
			t.Errorf("%q gave %+v, %v", text, info, err)
		}
	}
	for _, bad := range []string{"", "/p/4", "ftp://example.com/", "http://example.com/?q=…"} {
		if err := member.Delete(t.Context(), bad); !strings.Contains(fmt.Sprint(err), "a URL as this server receives it") {
			t.Errorf("%q gave %v", bad, err)
		}
	}
	if err := member.Delete(t.Context(), "http://example.com/?q=teapots"); err != nil {
		t.Fatal(err)
	}
	g.do("GET", "/?q=teapots").is(200, "v3")
	g.do("GET", "/?q=teapots", "Accept: text/csv").is(200, "v4")
}

func TestUnannouncedChanges(t *testing.T) {
	for name, test := range map[string]struct {
		body, line, asks string
		want             uint64
	}{
		"only headers":    {"old", "X: 1", "A: 1", 0},
		"body":            {"new", "X: 1", "A: 1", 1},
		"location":        {"old", "Location: /new", "A: 1", 1},
		"not shareable":   {"new", "Cache-Control: private", "A: 1", 0},
		"another variant": {"new", "X: 1", "A: 2", 0},
	} {
		bubble(t, name, func(t *testing.T) {
			group := newGroup(t, layered.GroupOptions{})
			g := newRig(t, httpcache.Options{Group: group}, func(w http.ResponseWriter, _ *http.Request, run int64) {
				add(w.Header(), public, "Vary: A", fmt.Sprint("X-Request-Id: ", run))
				if run == 1 {
					fmt.Fprint(w, "old")
					return
				}
				add(w.Header(), test.line)
				fmt.Fprint(w, test.body)
			})
			g.get("A: 1")
			time.Sleep(61 * time.Second)
			g.get(test.asks).is(200, test.body)
			time.Sleep(3 * time.Second)
			g.ran(2)
			keys := group.Caches()[0].ChangedKeys()
			if got := g.Stats().UnannouncedChanges; got != test.want || got > 0 && keys[0].Key != "http://example.com/" {
				t.Errorf("%d changes, of %v", got, keys)
			}
		})
	}
}

func TestAdviceGoesToTheGroupsLogger(t *testing.T) {
	var log strings.Builder
	group := newGroup(t, layered.GroupOptions{Logger: slog.New(slog.NewTextHandler(&log, nil))})
	cache, err := httpcache.New(httpcache.Options{Name: "web", Group: group})
	if err != nil {
		t.Fatal(err)
	}
	site := cache.Handler(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { numbered(minute)(w, r, 1) }))
	site.ServeHTTP(httptest.NewRecorder(), httptest.NewRequest(http.MethodGet, "/", nil))
	if !strings.Contains(log.String(), "cache=web route=/ detail=not-public") {
		t.Errorf("the log has %q", &log)
	}
}
