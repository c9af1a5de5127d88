package live_test

import (
	"context"
	"fmt"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/chromedp/chromedp"

	"example.com/layercache/admin"
	"example.com/layercache/internal/redistest"
	"example.com/layercache/layered"
)

func TestAdminPageOnAPhoneByKeyboard(t *testing.T) {
	t.Parallel()
	b := openPhone(t)
	addr, stop := serve(t, "")
	b.do(chromedp.Navigate("http://" + addr))
	// Replicas take turns, and a new query misses the cache of pages.
	redistest.Await(t, "the first replica to have a storefront", func() bool {
		return evaluate[bool](b, `fetch("/api/storefronts/2000?" + Math.random())
			.then(() => fetch("/admin/1?format=json&cache=storefront&key=2000")).then(r => r.json()).then(r => r.key.l1 !== null)`)
	})
	b.follow(`a[href^="/admin"]`)
	b.awaitText("#caches", `/dictionary\s+on[^]*shop\s+on\s+[\d.]+%\s+[\d.]+\s(Ki)?B/`)
	b.await(`getComputedStyle(document.querySelector("section")).borderRadius === "10px"`) // the policy lets the style in
	b.wantFit()
	b.picture("admin-phone")

	b.follow(`a[href$="=storefront"]`)
	b.tabTo("#key")
	b.press("two")
	b.follow("#key")
	b.awaitFocused("#problem", `/"two" is not a key; a key is an integer/`)
	b.tabTo("#key") // which selects its text
	b.press("2000")
	b.follow("#key")
	b.awaitFocused("#details", `/Valid\s+yes[^]*the key (2000|#\w+) of shop/`)
	b.wantFit()
	b.picture("admin-key-phone")
	b.follow("[value=delete]")
	b.awaitFocused("#notice", `/^Deleted the key, for every instance.$/`)
	b.awaitText("#l1", `/No entry/`)

	b.tabTo("#switch-off summary")
	b.press("\r")
	b.follow("[value=disable]")
	b.awaitFocused("#notice", `/^Switched the cache off, for this instance only.$/`)
	b.follow("[value=enable]")
	b.awaitText("#figures", `/State\s+on/`)
	b.tabTo("#clear summary")
	b.press("\r")
	b.wantFit()
	b.follow("[value=clear]")
	b.awaitFocused("#notice", `/^Cleared the cache, for every instance.$/`)

	b.follow("h1 a")
	b.tabTo("#tag")
	b.press("category:101")
	b.follow("#tag")
	b.awaitFocused("#notice", `/^Invalidated the tag, for every instance.$/`)
	b.tabTo("#switch-off summary")
	b.press("\r")
	b.follow("[value=disable-group]")
	b.awaitText("#caches", `/shop\s+off/`)
	b.follow("[value=enable-group]")
	b.awaitText("#caches", `/shop\s+on/`)
	b.do(chromedp.EmulateViewport(1000, 600))
	b.picture("admin")
	stop()

	t.Run("odd keys, at another path", func(t *testing.T) { testOddKeys(tab{t, b.ctx}) })
}

// testOddKeys follows each hot key's link and deletes it, and then tries to frame the page.
func testOddKeys(b tab) {
	t := b.t
	group, err := layered.NewGroup(layered.GroupOptions{Logger: slog.New(slog.DiscardHandler)})
	must(t, err)
	defer group.Close()
	cache, err := layered.New(layered.Options[string, int]{
		Name: "a&b\n" + strings.Repeat("long", 20), Group: group, TTL: time.Hour,
		Load: func(context.Context, string) (int, error) { return 1, nil },
	})
	must(t, err)
	keys := []string{"", `"><img src=x onerror="throw 1">`, "a+b&c=%41#d", "\xff\x00\r\n", strings.Repeat("w", 4000)}
	for _, key := range keys {
		_, err = cache.Get(t.Context(), key)
		must(t, err)
	}
	mux := http.NewServeMux()
	mux.Handle("/ops/v1/", http.StripPrefix("/ops/v1/", admin.Handler(group, admin.Options{Authorize: func(*http.Request) bool { return true }})))
	mux.HandleFunc("/frame", func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, `<iframe src="/ops/v1/"></iframe>`) })
	web := httptest.NewServer(mux)
	defer web.Close()

	b.do(chromedp.EmulateViewport(390, 844), chromedp.Navigate(web.URL+"/ops/v1/"))
	b.wantFit()
	b.follow("#caches a")
	for i := range keys {
		// The list's order can change between pages, and the order of its links' addresses cannot.
		b.do(chromedp.Navigate(evaluate[string](b, fmt.Sprintf(`[...document.querySelectorAll("#hot a")].map(a => a.href).sort()[%d]`, i))))
		b.awaitText("#l1", `/a value/`)
		b.wantFit()
		b.follow("[value=delete]")
		b.awaitText("#notice", `/Deleted the key, for this instance only/`)
	}
	for _, key := range keys {
		if _, present, _ := cache.GetIfPresent(t.Context(), key); present {
			t.Errorf("%.40q was not deleted", key)
		}
	}

	b.do(chromedp.Navigate(web.URL + "/frame"))
	if evaluate[bool](b, `Boolean(document.querySelector("iframe").contentDocument?.querySelector("h1"))`) {
		t.Error("the page shows in a frame")
	}
}
