package live_test

import (
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/chromedp/chromedp"

	"example.com/layercache/examples/shop/drill"
	"example.com/layercache/internal/redistest"
)

// A front stands between the browser and a shop, so that the shop can be replaced
// at the same address. While it has no shop it answers nothing, like a suspended process.
type front struct{ shop atomic.Value }

func (f *front) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	addr := f.shop.Load().(string)
	if addr == "" {
		<-r.Context().Done()
		return
	}
	proxy := httputil.ReverseProxy{ErrorLog: log.New(io.Discard, "", 0), Rewrite: func(r *httputil.ProxyRequest) {
		r.Out.URL.Scheme, r.Out.URL.Host, r.Out.Close = "http", addr, true
	}}
	proxy.ServeHTTP(w, r)
}

func TestPageOnAPhoneByKeyboard(t *testing.T) {
	t.Parallel()
	findChromium(t)
	addr, _ := serve(t, "")
	b := openPhone(t)
	b.do(chromedp.Navigate("http://" + addr))
	b.awaitText("#terms", `/L1 is .* L2 is .* loader is/`)
	b.awaitText("body", `/default options/`)

	// Reload during the outage, and run another drill at once.
	b.await(`document.getElementById("run-outage")`)
	b.tabTo("#run-outage")
	b.press("\r")
	b.awaitText("#redis", `/unreachable/`)
	b.do(chromedp.Reload())
	b.await(`document.getElementById("run-stampede")`)
	b.tabTo("#run-stampede")
	b.press("\r")
	b.await(`document.getElementById("verdict-stampede").className !== "soft"`)
	if verdict := evaluate[string](b, `document.getElementById("verdict-stampede").innerText`); !strings.HasSuffix(verdict, ": kept") && !strings.HasSuffix(verdict, "stalled") {
		t.Errorf("the drill after an abandoned outage: %s", verdict)
	}
	if !b.focusIsOn("#run-stampede") {
		t.Error("the drill dropped the keyboard's focus")
	}

	b.tabTo("[name=title]")
	b.press("<b>Mine</b>\r")
	b.awaitText("#renamed", `/Saved/`)
	b.await(`document.querySelector("#renamed a").href === document.querySelector("nav a").href`)
	redistest.Await(t, "the new name", func() bool {
		return evaluate[string](b, `fetch("/api/shops/1").then(r => r.json()).then(shop => shop.name)`) == "<b>Mine</b>"
	})

	b.await(`document.getElementById("area-l1").getBBox().height > 0`)
	b.wantFit()
	b.picture("shop-phone")
	b.do(chromedp.EmulateViewport(870, 800)) // about the narrowest that has the table
	b.await(`document.querySelector("#chart line").getBBox().width > 600`)
	b.wantFit()
}

func TestPageAcrossASuspensionAndARestart(t *testing.T) {
	t.Parallel()
	findChromium(t)
	redis := redistest.StartProxy(t, redistest.Start(t).Addr())
	first, _ := serve(t, "redis://"+redis.Addr())
	var f front
	f.shop.Store(first)
	web := httptest.NewServer(&f)
	t.Cleanup(web.Close)
	b := openPhone(t)
	const reads = `Number(document.getElementById("reads").innerText.replaceAll(",", ""))`

	// A page that has just loaded counts the reads from before it, and says over how long.
	b.do(chromedp.Navigate(web.URL))
	b.await(reads + ` > 300`)
	b.do(chromedp.Reload())
	b.awaitText("#reads", `/\d/`)
	if n := evaluate[int](b, reads); n <= 300 {
		t.Errorf("after a reload the page counts %d reads", n)
	}
	b.awaitText("#span", `/^Reads, last [1-9]\d? s$/`)

	f.shop.Store("")
	b.awaitText("#redis", `/no answer/`)
	b.awaitText("#reads", `/^–$/`)
	redis.Hang()
	f.shop.Store(first)
	b.awaitText("#redis", `/^unreachable$/`)
	redis.Heal()
	b.awaitText("#redis", `/^up$/`)

	// The new shop takes over between two polls, with lower totals.
	before := evaluate[int](b, reads)
	second, _ := serve(t, "")
	f.shop.Store(second)
	redistest.Await(t, "the new shop's totals", func() bool { return evaluate[bool](b, reads+" < "+strconv.Itoa(before)) })
	if text := evaluate[string](b, `document.querySelector("dl").innerText`); strings.ContainsAny(text, "-−") {
		t.Errorf("after a restart the page shows %q", text)
	}
}

// This makes docs/shop.png:
//
//	go test ./examples/shop/live -run TestPicture -pictures "$PWD/docs"
func TestPicture(t *testing.T) {
	if *pictures == "" {
		t.Skip("needs -pictures")
	}
	addr, _ := serve(t, "")
	b := openPhone(t)
	b.do(chromedp.EmulateViewport(1240, 800, chromedp.EmulateScale(1.5)), chromedp.Navigate("http://"+addr))
	const apart = 2400 * time.Millisecond // so that the chart shows each drill by itself
	time.Sleep(apart)
	for _, d := range drill.All {
		b.do(chromedp.Click("#run-" + d.ID))
		b.awaitText("#verdict-"+d.ID, `/: kept$/`)
		time.Sleep(apart)
	}
	b.picture("shop")
}
