package admin

import (
	"cmp"
	"crypto/sha256"
	_ "embed" // the page and its style
	"encoding/base64"
	"fmt"
	"html/template"
	"net/http"
	"net/url"
	"sync"
	"time"
)

var (
	//go:embed page.html
	pageSource string

	//go:embed page.css
	style string
)

// contentPolicy lets the page load nothing and run no script, and keeps it out of frames.
var contentPolicy = func() string {
	hash := sha256.Sum256([]byte(style))
	return "default-src 'none'; style-src 'sha256-" + base64.StdEncoding.EncodeToString(hash[:]) +
		"'; img-src data:; form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
}()

var pageTemplate = sync.OnceValue(func() *template.Template {
	return template.Must(template.New("page").Funcs(template.FuncMap{
		"style":   func() template.CSS { return template.CSS(style) },
		"percent": percent,
		"size":    size,
		"ago":     func(at time.Time) string { return seconds(time.Since(at).Seconds()).String() + " ago" },
	}).Parse(pageSource))
})

// A page is a report, with the outcome of the request that led to it.
type page struct {
	report
	HasStore bool
	Typed    string // in the field for a key
	Notice   string
	Problem  error
}

// servePage answers a browser. Every link and form on the page is only a query,
// which the browser resolves against whatever path it used.
func (h *handler) servePage(w http.ResponseWriter, r *http.Request) {
	p := page{HasStore: h.hasStore(), Typed: r.Form.Get("key")}
	if r.Method == http.MethodPost {
		var done receipt
		if done, p.Problem = h.act(r.Context(), r.Form); p.Problem == nil {
			// http.Redirect would make this absolute, from a path that may have lost its prefix.
			w.Header().Set("Location", "?"+afterAction(r.Form, done).Encode())
			w.WriteHeader(http.StatusSeeOther)
			return
		}
	}
	var err error
	p.report, err = h.look(r.Context(), r.Form)
	p.Problem = cmp.Or(p.Problem, err)
	if a, ok := actions[r.Form.Get("done")]; ok {
		p.Notice = fmt.Sprintf("%s, for %s.", a.done, h.reach(a))
		if on := text(r.Form.Get("on")); on != p.Instance && h.reach(a) == thisInstance {
			p.Notice = a.done + ", for another instance than the one shown here."
		}
	}
	w.Header().Set("Content-Type", "text/html; charset=utf-8")
	w.WriteHeader(statusOf(p.Problem))
	_ = pageTemplate().Execute(w, p) // fails only if the client has left
}

// afterAction returns the query of the page that follows an action, so that a reload does not repeat it.
func afterAction(form url.Values, done receipt) url.Values {
	query := url.Values{"done": form["action"], "on": {string(done.Instance)}}
	for _, name := range []string{"cache", "key"} {
		query[name] = form[name]
	}
	return query
}

func percent(ratio *float64) string {
	if ratio == nil {
		return "–"
	}
	return fmt.Sprintf("%.1f%%", 100**ratio)
}

func size(bytes int64) string {
	switch {
	case bytes < 1<<10:
		return fmt.Sprintf("%d\u00a0B", bytes)
	case bytes < 1<<20:
		return fmt.Sprintf("%.1f\u00a0KiB", float64(bytes)/(1<<10))
	}
	return fmt.Sprintf("%.1f\u00a0MiB", float64(bytes)/(1<<20))
}

// String gives the length of s, without its sign.
func (s seconds) String() string {
	d := time.Duration(float64(s) * float64(time.Second)).Abs()
	if d < time.Second {
		return d.Round(time.Millisecond).String()
	}
	return d.Round(time.Second).String()
}
