package integration

import (
	"context"
	"flag"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/chromedp/chromedp"
)

var screenshot = flag.String("screenshot", "", "write a picture of the demo's page to this `file`, as for docs/shop.png")

func startChromium(t *testing.T, program string) context.Context {
	options := append(chromedp.DefaultExecAllocatorOptions[:],
		chromedp.ExecPath(program), chromedp.DisableGPU,
		chromedp.Flag("no-sandbox", os.Geteuid() == 0), // root cannot have one
		chromedp.Flag("disable-background-networking", true), chromedp.Flag("disable-component-update", true),
		chromedp.Flag("disable-sync", true), chromedp.Flag("disable-quic", true),
		chromedp.Flag("host-resolver-rules", "MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"))
	ctx, cancel := context.WithTimeout(context.Background(), 3*time.Minute)
	t.Cleanup(cancel)
	ctx, cancel = chromedp.NewExecAllocator(ctx, options...)
	t.Cleanup(cancel)
	ctx, cancel = chromedp.NewContext(ctx)
	t.Cleanup(cancel)
	return ctx
}

func inPage[T any](ctx context.Context, t *testing.T, action chromedp.Action[T]) T {
	t.Helper()
	value, err := chromedp.Run(ctx, action)
	if err != nil {
		t.Fatal(err)
	}
	return value
}

func TestLivePage(t *testing.T) {
	program := needProgram(t, "chromium", "chromium-browser", "google-chrome")
	origin := "http://" + serveShop(t)
	ctx := startChromium(t, program)
	console := chromedp.Console(ctx)
	await := func(condition string) {
		t.Helper()
		inPage(ctx, t, chromedp.Poll[bool](condition, chromedp.WithPollingInterval(50*time.Millisecond)))
	}
	linger := func() { // so that the picture shows each drill apart
		if *screenshot != "" {
			time.Sleep(2700 * time.Millisecond)
		}
	}

	inPage(ctx, t, chromedp.EmulateViewport(1240, 800, chromedp.EmulateScale(1.5)))
	inPage(ctx, t, chromedp.Navigate(origin))
	// Background traffic alone draws the chart.
	await(`["area-l1", "line-queries"].every(id => document.getElementById(id)?.getBBox().height > 0)`)
	await(`document.getElementById("redis").textContent === "up" && document.querySelector("button") !== null`)

	drills := inPage(ctx, t, chromedp.Evaluate[[]string](`[...document.querySelectorAll("button")].map(b => b.textContent)`))
	if got := strings.Join(drills, " "); got != "stampede penetration avalanche race ripple hot-key bloom outage" {
		t.Errorf("the buttons are %q", got)
	}
	for _, id := range drills {
		linger()
		inPage(ctx, t, chromedp.Click("#run-"+id))
		if id == "outage" {
			await(`document.getElementById("redis").textContent === "unreachable"`)
		}
		await(`document.getElementById("verdict-` + id + `").className !== "soft"`)
		verdict := inPage(ctx, t, chromedp.Text("#verdict-"+id))
		if !strings.HasSuffix(verdict, ": kept") && !strings.HasSuffix(verdict, "the machine stalled") {
			t.Errorf("%s: %s", id, inPage(ctx, t, chromedp.Text("tr:has(#run-"+id+")")))
		}
	}
	await(`document.getElementById("redis").textContent === "up"`)

	if *screenshot != "" {
		linger()
		if err := os.WriteFile(*screenshot, inPage(ctx, t, chromedp.FullScreenshot(100)), 0o644); err != nil {
			t.Error(err)
		}
	}
	for _, url := range inPage(ctx, t, chromedp.Evaluate[[]string](`performance.getEntriesByType("resource").map(r => r.name)`)) {
		if !strings.HasPrefix(url, origin+"/live/") {
			t.Errorf("the page is not self-contained: it loads %s", url)
		}
	}
	inPage(ctx, t, chromedp.Evaluate[chromedp.Void](`console.log("end")`))
	for message, err := range console {
		if err != nil {
			t.Fatal(err)
		}
		if message.Text == "end" {
			break
		}
		t.Errorf("the console has %v", message)
	}
}
