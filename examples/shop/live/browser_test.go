package live_test

import (
	"context"
	"flag"
	"os"
	"os/exec"
	"path/filepath"
	"testing"
	"time"

	"github.com/chromedp/chromedp"
)

var pictures = flag.String("pictures", "", "write screenshots of the pages to this `folder`")

// A tab is a page in a Chromium of its own.
type tab struct {
	t   *testing.T
	ctx context.Context
}

// findChromium skips the test if there is none, or fails it in CI.
func findChromium(t *testing.T) string {
	t.Helper()
	for _, name := range []string{"chromium", "chromium-browser", "google-chrome"} {
		if path, err := exec.LookPath(name); err == nil {
			return path
		}
	}
	if os.Getenv("CI") != "" {
		t.Fatal("needs chromium on the PATH")
	}
	t.Skip("needs chromium on the PATH")
	return ""
}

// openPhone opens a tab that is 390 px wide. An uncaught exception in it fails the test.
func openPhone(t *testing.T) tab {
	t.Helper()
	options := append(chromedp.DefaultExecAllocatorOptions[:],
		chromedp.ExecPath(findChromium(t)), chromedp.DisableGPU, chromedp.WSURLReadTimeout(time.Minute),
		chromedp.Flag("no-sandbox", os.Geteuid() == 0), // root cannot have one
		chromedp.Flag("disable-component-update", true), chromedp.Flag("disable-quic", true),
		chromedp.Flag("host-resolver-rules", "MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"))
	ctx, cancel := context.WithTimeout(context.Background(), 3*time.Minute)
	t.Cleanup(cancel)
	ctx, cancel = chromedp.NewExecAllocator(ctx, options...)
	t.Cleanup(cancel)
	ctx, cancel = chromedp.NewContext(ctx)
	t.Cleanup(cancel)

	b := tab{t, ctx}
	b.do(chromedp.EmulateViewport(390, 844))
	console := chromedp.Console(ctx)
	t.Cleanup(func() {
		b.do(chromedp.Evaluate[chromedp.Void](`console.log("end")`))
		for message, err := range console {
			if err != nil || message.Text == "end" {
				return
			}
			if message.Type == chromedp.ConsoleException {
				t.Errorf("the page threw %v", message)
			}
		}
	})
	return b
}

func (b tab) do(steps ...chromedp.Action[chromedp.Void]) {
	b.t.Helper()
	must(b.t, chromedp.Do(b.ctx, steps...))
}

func evaluate[T any](b tab, expression string) T {
	b.t.Helper()
	value, err := chromedp.Run(b.ctx, chromedp.Evaluate[T](expression, chromedp.EvalAwaitPromise))
	must(b.t, err)
	return value
}

// await waits until a JavaScript condition holds.
func (b tab) await(condition string) {
	b.t.Helper()
	for deadline := time.Now().Add(30 * time.Second); !evaluate[bool](b, "Boolean("+condition+")"); time.Sleep(25 * time.Millisecond) {
		if time.Now().After(deadline) {
			b.t.Fatalf("waited in vain for %s on this page:\n%s", condition, evaluate[string](b, "document.body.innerText"))
		}
	}
}

// awaitText waits until the text of an element matches a JavaScript regular expression.
func (b tab) awaitText(selector, pattern string) {
	b.t.Helper()
	b.await(pattern + ".test(document.querySelector(`" + selector + "`)?.innerText ?? '')")
}

// awaitFocused is awaitText for an element that must also take the keyboard's focus.
func (b tab) awaitFocused(selector, pattern string) {
	b.t.Helper()
	b.awaitText(selector, pattern)
	b.await("document.activeElement.matches(`" + selector + "`)")
}

func (b tab) press(keys string) {
	b.t.Helper()
	b.do(chromedp.KeyEvent(keys))
}

// follow presses Enter on an element, and waits for the page that it leads to.
func (b tab) follow(selector string) {
	b.t.Helper()
	b.tabTo(selector)
	_, err := chromedp.RunResponse(b.ctx, chromedp.KeyEvent("\r"))
	must(b.t, err)
}

func (b tab) focusIsOn(selector string) bool {
	b.t.Helper()
	return evaluate[bool](b, "document.activeElement.matches(`"+selector+"`)")
}

// tabTo presses Tab until the focus is on an element.
func (b tab) tabTo(selector string) {
	b.t.Helper()
	for presses := 0; !b.focusIsOn(selector); presses++ {
		if presses == 100 {
			b.t.Fatalf("the keyboard does not reach %s", selector)
		}
		b.press("\t")
	}
}

// wantFit fails the test if anything is off the side of the screen.
func (b tab) wantFit() {
	b.t.Helper()
	if out := evaluate[[]string](b, `[...document.querySelectorAll("body *")].filter(e => {
		const box = e.getBoundingClientRect();
		return box.width && (box.left < 0 || box.right > document.documentElement.clientWidth);
	}).map(e => e.outerHTML.slice(0, 80))`); len(out) > 0 {
		b.t.Errorf("off screen: %q", out)
	}
	if evaluate[bool](b, `document.documentElement.scrollWidth > document.documentElement.clientWidth`) {
		b.t.Error("the page scrolls sideways")
	}
}

// picture writes a screenshot, if the flag asks for them.
func (b tab) picture(name string) {
	b.t.Helper()
	if *pictures != "" {
		png, err := chromedp.Run(b.ctx, chromedp.FullScreenshot(100))
		must(b.t, err)
		must(b.t, os.WriteFile(filepath.Join(*pictures, name+".png"), png, 0o644))
	}
}
