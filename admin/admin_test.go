package admin_test

import (
	"context"
	"io"
	"net/http"
	"net/http/httptest"
	"net/url"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"example.com/layercache/admin"
	"example.com/layercache/internal/redistest"
	"example.com/layercache/layered"
)

func TestNothingIsServedWithoutAuthorization(t *testing.T) {
	in := start(t, nil)
	read(t, in.shops, 1)
	for _, authorize := range []func(*http.Request) bool{nil, func(*http.Request) bool { return false }} {
		in.handler = admin.Handler(in.group, admin.Options{Authorize: authorize})
		for _, request := range []string{"GET ", "GET format=json", "GET cache=shop&key=1", "POST action=clear&cache=shop", "PUT ", "GET %zz"} {
			if w := in.ask(request); w.Code != http.StatusForbidden || strings.Contains(w.Body.String(), "shop") {
				t.Errorf("%s: %d %s", request, w.Code, w.Body)
			}
		}
	}
	if !has(t, in.shops, 1) {
		t.Error("a refused request cleared the cache")
	}
}

func TestOnlySameOriginPostsChangeAnything(t *testing.T) {
	in := start(t, nil)
	const wipe = "action=clear&cache=shop"
	for _, c := range []struct {
		request, header string
		status          int
	}{
		{"GET " + wipe, "Sec-Fetch-Site: same-origin", 405},
		{"HEAD " + wipe, "Sec-Fetch-Site: same-origin", 405},
		{"DELETE " + wipe, "Sec-Fetch-Site: same-origin", 405},
		{"POST " + wipe, "Sec-Fetch-Site: cross-site", 403},
		{"POST " + wipe, "Sec-Fetch-Site: same-site", 403},
		{"POST format=json&" + wipe, "Origin: http://other.example", 403},
		{"POST " + wipe, "Origin: null", 403},
		{"POST format=json&" + wipe, "Content-Type: application/json", 400},
		{"POST " + wipe, "Sec-Fetch-Site: same-origin", 303},
		{"POST " + wipe, "Origin: http://example.com", 303},
		{"POST format=json&" + wipe, "User-Agent: curl", 200},
	} {
		read(t, in.shops, 1)
		w := in.ask(c.request, c.header)
		if kept := has(t, in.shops, 1); w.Code != c.status || kept != (c.status >= 400) {
			t.Errorf("%+v: status %d, and the entry was kept: %v", c, w.Code, kept)
		}
		if h := w.Header(); !strings.Contains(h.Get("Content-Security-Policy"), "frame-ancestors 'none'") ||
			h.Get("X-Frame-Options") != "DENY" || h.Get("Cache-Control") != "no-store" {
			t.Errorf("%+v can be framed or cached: %v", c, h)
		}
	}
}

func TestActionsAndTheirReach(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t)
	in, other := start(t, server.Client(t)), start(t, server.Client(t))
	for _, action := range []string{"delete&cache=shop&key=1", "invalidate&tag=shops", "clear&cache=shop"} {
		redistest.Await(t, "an entry", func() bool { read(t, other.shops, 1); return has(t, other.shops, 1) })
		in.want("POST format=json&instance=b&action="+action, 200, `"reach":"every instance"`)
		redistest.Await(t, action+" to reach the other instance", func() bool { return !has(t, other.shops, 1) })
	}

	in.want("POST format=json&action=disable&cache=shop&instance=b", 409, "meant for instance b, and reached a")
	in.want("GET format=json&cache=shop", 200, `"name":"shop","state":"on"`)
	in.want("POST format=json&action=disable&cache=shop&instance=a", 200, `"reach":"this instance only"`)
	in.want("GET format=json", 200, `"name":"shop","state":"off"`, `"name":"(group)","state":"on"`)
	other.want("GET format=json", 200, `"name":"shop","state":"on"`)
	in.want("GET cache=shop&done=disable&on=a", 200, "Switched the cache off, for this instance only.")
	other.want("GET cache=shop&done=disable&on=b", 200, "for another instance than the one shown")
	in.want("POST format=json&action=enable&cache=shop", 200)

	in.want("POST format=json&action=disable-group", 200, `"reach":"this instance only"`)
	in.want("GET format=json", 200, `"name":"shop","state":"off"`, `"name":"(group)","state":"off"`)
	in.want("POST format=json&action=enable&cache=shop", 409, "whole group is switched off")
	in.want("POST format=json&action=enable-group", 200)
	in.want("GET format=json", 200, `"name":"shop","state":"on"`)

	alone := start(t, nil)
	alone.want("POST format=json&action=clear&cache=shop", 200, `"reach":"this instance only"`)
	for _, request := range []string{"GET ", "GET cache=shop&key=1"} {
		in.want(request, 200, "every instance", "this instance only")
		if strings.Contains(alone.ask(request).Body.String(), "every instance") {
			t.Errorf("%s promises every instance without a store", request)
		}
	}
}

func TestKeyDetails(t *testing.T) {
	t.Parallel()
	proxy := redistest.StartProxy(t, redistest.Start(t).Addr())
	in := start(t, proxy.Client(t))
	loading, release := make(chan struct{}, 9), make(chan struct{})
	fronts := open(in, "front", func(ctx context.Context, id int64) (string, error) {
		loading <- struct{}{}
		<-release
		return in.shops.Get(ctx, id)
	})
	const api, page = "GET format=json&cache=front&key=7", "GET cache=front&key=7"
	in.want(api, 200, `"l1":null,"l2":null,"loading":false,"lease_seconds":0,"marked":false}`)

	go func() { _, _ = fronts.Get(t.Context(), 7) }()
	<-loading
	in.want(page, 200, "Loading here<dd>yes", "Lease<dd>held for")
	close(release)
	redistest.Await(t, "both tiers", func() bool {
		read(t, fronts, 7)
		return strings.Count(in.ask(api).Body.String(), `{"valid":true,"absent":false,"age_seconds":`) == 2
	})
	in.want(api, 200, `{"kind":"tag","name":"shops"}`, `{"kind":"key","cache":"shop","name":"7"}`)
	in.want(page, 200, "the tag <code>shops</code>", "the key <code>7</code> of shop", "s left")

	must(t, layered.Update(t.Context(), func(ctx context.Context) error {
		err := in.shops.Delete(ctx, 7)
		in.want("GET format=json&cache=shop&key=7", 200, `"marked":true`)
		return err
	}))
	in.want("GET format=json&cache=shop&key=7", 200, `"invalidated":"`)
	in.want(page, 200, "of shop, invalidated ", "no: it was invalidated")

	read(t, in.shops, 8)
	proxy.Refuse()
	redistest.Await(t, "the outage", func() bool { return !in.shops.Stats().Store.Up })
	in.want("GET format=json&cache=shop&key=8", 200, `"state":"store down"`, `"l1":{`, `"store_error":"`)
	in.want("GET cache=shop&key=8", 200, "The store did not answer", "Unknown.")
	in.want("POST action=delete&cache=shop&key=8", 503, "store unavailable", "1 undelivered")
	proxy.Heal()
}

func TestFiguresAndUnannouncedChanges(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		in := start(t, nil)
		row := secret
		prices, err := layered.New(layered.Options[string, string]{
			Name: "price", Group: in.group, TTL: time.Second, StaleWhileRevalidate: time.Hour,
			Load: func(context.Context, string) (string, error) { return row, nil },
		})
		must(t, err)
		for range 4 {
			read(t, prices, "tea")
		}
		in.want("GET format=json", 200, `"name":"price","state":"on","reads":4,"hit_ratio":0.75,"entries":1,`, `"reads":0,"hit_ratio":null`)
		in.want("GET ", 200, "75.0%")

		synctest.Wait()
		row += " and more"
		time.Sleep(2 * time.Second)
		read(t, prices, "tea")
		time.Sleep(5 * time.Second)
		in.want("GET format=json&cache=price", 200, `"unannounced_changes":1`, `"hot_keys":["tea"]`, `"changed_keys":[{"key":"tea","at":"`)
		in.want("GET cache=price&key=tea", 200, "<code>tea</code></a>, 5s ago", "expired 4s ago")
	})
}

func TestBadInput(t *testing.T) {
	in := start(t, nil)
	open[string](in, "text", nil)
	open[struct {
		Shop int32
		Lang string
	}](in, "pair", nil)
	for _, c := range []struct {
		method, query string
		status        int
		want          string
	}{
		{"GET", "cache=shop&key=one", 400, "a key is an integer"},
		{"POST", "action=delete&cache=pair&key=1", 400, "a key is Shop:Lang"},
		{"GET", "cache=text&key=" + strings.Repeat("k", 5000), 400, "over the limit"},
		{"GET", "cache=text&key=%22open", 400, "must be a Go string literal"},
		{"GET", "cache=text&key=%zz", 400, "malformed"},
		{"GET", "cache=none", 404, "no cache named none"},
		{"GET", "key=1", 400, "give the field"},
		{"POST", "action=delete&cache=text", 400, "give the field"},
		{"POST", "action=delete&cache=text&key=a&key=b", 400, "once"},
		{"POST", "action=disable", 400, "give the field"},
		{"POST", "action=purge", 400, "must be one of clear, delete,"},
		{"POST", "action=invalidate&tag=" + strings.Repeat("t", 100_000), 400, "too large"},
	} {
		in.want(c.method+" "+c.query, c.status, c.want)
		in.want(c.method+" format=json&"+c.query, c.status, `{"error":"`, c.want)
	}
}

// Whatever the API lists, given back to it, means the same cache, key or tag.
func TestNamesKeysAndTagsAreText(t *testing.T) {
	for _, odd := range []string{"", "<script>alert(1)</script>", "a&key=b#c?d/../e;f+g", "100%", "\xff\x00", "a\r\nb", ` pad `, `"quoted"`, "\u202eabc", "茶"} {
		in := start(t, nil)
		cache := open(in, "c"+odd, func(ctx context.Context, key string) (string, error) {
			layered.AddTags(ctx, "t"+key)
			return secret, nil
		})
		read(t, cache, odd)
		name := "cache=" + url.QueryEscape(answer[struct{ Caches []struct{ Name string } }](in, "").Caches[0].Name)
		hot := answer[struct {
			Cache struct {
				HotKeys []string `json:"hot_keys"`
			}
		}](in, name).Cache.HotKeys
		if len(hot) != 1 {
			t.Fatalf("the hot keys of %q are %q", odd, hot)
		}
		key := name + "&key=" + url.QueryEscape(hot[0])
		tag := answer[struct {
			Key struct {
				L1 struct{ Dependencies []struct{ Name string } }
			}
		}](in, key).Key.L1.Dependencies[0].Name
		if page := in.ask("GET " + key).Body.String(); strings.Contains(page, "<script") || strings.ContainsAny(page, "\x00\uFFFD\u202e") {
			t.Errorf("%q is not escaped:\n%s", odd, page)
		}
		for _, action := range []string{"delete&" + key, "invalidate&tag=" + url.QueryEscape(tag)} {
			read(t, cache, odd)
			read(t, cache, "other")
			in.want("POST format=json&action="+action, 200)
			if has(t, cache, odd) || !has(t, cache, "other") {
				t.Errorf("%s did not drop just %q", action, odd)
			}
		}
	}
}

func TestAnyMountPath(t *testing.T) {
	in := start(t, nil)
	mux := http.NewServeMux()
	mux.Handle("/exact", in.handler)
	mux.Handle("/tree/", in.handler)
	mux.Handle("/a/stripped/", http.StripPrefix("/a/stripped/", in.handler))
	server := httptest.NewServer(mux)
	defer server.Close()
	for _, path := range []string{"/exact", "/tree/", "/tree/below", "/a/stripped/"} {
		response, err := server.Client().PostForm(server.URL+path, url.Values{"action": {"delete"}, "cache": {"shop"}, "key": {"1"}})
		must(t, err)
		page, err := io.ReadAll(response.Body)
		response.Body.Close()
		if must(t, err); response.Request.URL.Path != path || !strings.Contains(string(page), "Deleted the key") {
			t.Errorf("a form at %s led to %s:\n%s", path, response.Request.URL, page)
		}
	}
}
