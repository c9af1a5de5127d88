package echocache_test

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/labstack/echo/v4"
	"github.com/labstack/echo/v4/middleware"
	"go.uber.org/goleak"

	"example.com/layercache/contrib/echocache/v4"
	"example.com/layercache/httpcache"
	"example.com/layercache/internal/adaptertest"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func newEcho(log io.Writer) *echo.Echo {
	e := echo.New()
	e.Logger.SetOutput(log)
	return e
}

var requireKey = middleware.KeyAuthWithConfig(middleware.KeyAuthConfig{
	KeyLookup: "header:X-Api-Key,query:key",
	Validator: func(key string, _ echo.Context) (bool, error) { return key == adaptertest.Key, nil },
})

func TestAdapter(t *testing.T) {
	adaptertest.Run(t, func(t *testing.T, app adaptertest.App) http.Handler {
		handle := func(c echo.Context) error {
			err := app.Handle(adaptertest.Call{Writer: c.Response(), Request: c.Request(), ID: c.Param("id"), Query: c.QueryParam})
			if status, ok := errors.AsType[adaptertest.StatusError](err); ok {
				return echo.NewHTTPError(int(status))
			}
			return err
		}
		restores := func(next echo.HandlerFunc) echo.HandlerFunc {
			return func(c echo.Context) error {
				r, utm := c.Request(), c.QueryParam("utm")
				defer func() {
					if c.Request() != r || c.QueryParam("utm") != utm {
						t.Error("the context was not put back")
					}
				}()
				return next(c)
			}
		}
		e, cached := newEcho(io.Discard), echocache.Middleware(app.Cache)
		e.Use(middleware.CORSWithConfig(middleware.CORSConfig{AllowOrigins: []string{"https://a.test", "https://b.test"}}), requireKey, restores)
		if app.Layout == adaptertest.OnGroup {
			e.Group("/p", cached, middleware.Gzip(), middleware.Recover()).Any("/:id", handle)
			return e
		}
		e.Use(middleware.Recover(), middleware.Gzip())
		if app.Layout == adaptertest.Twice {
			e.Use(cached)
		}
		e.Any("/p/:id", handle, cached)
		return e
	})
}

func get(h http.Handler, target string) *httptest.ResponseRecorder {
	w := httptest.NewRecorder()
	h.ServeHTTP(w, httptest.NewRequest(http.MethodGet, target, nil))
	return w
}

func TestErrorsAreAnsweredByEcho(t *testing.T) {
	for name, mount := range map[string]func(*echo.Echo, *httpcache.Cache){
		"Use":            func(e *echo.Echo, c *httpcache.Cache) { e.Use(echocache.Middleware(c)) },
		"Pre":            func(e *echo.Echo, c *httpcache.Cache) { e.Pre(echocache.Middleware(c)) },
		"WrapMiddleware": func(e *echo.Echo, c *httpcache.Cache) { e.Use(echo.WrapMiddleware(c.Handler)) },
	} {
		e := newEcho(io.Discard)
		mount(e, adaptertest.NewCache(t, httpcache.Options{TTL: time.Minute, Scope: httpcache.Public}))
		e.GET("/", func(c echo.Context) error {
			c.Response().Before(func() { c.Response().Header().Set("Hook", "ran") })
			return echo.ErrConflict
		})
		for range 2 {
			failed, unknown := get(e, "/"), get(e, "/nowhere")
			if failed.Code != http.StatusConflict || failed.Header().Get("Hook") != "ran" || unknown.Code != http.StatusNotFound {
				t.Errorf("%s: got %d with header %v, and %d for an unknown route", name, failed.Code, failed.Header(), unknown.Code)
			}
		}
	}
}

func TestRescuedErrorIsLogged(t *testing.T) {
	type ownContext struct{ echo.Context }
	var log bytes.Buffer
	var failure error
	e := newEcho(&log)
	e.Use(func(next echo.HandlerFunc) echo.HandlerFunc {
		return func(c echo.Context) error { return next(&ownContext{c}) }
	})
	e.GET("/", func(c echo.Context) error {
		if failure != nil {
			return failure
		}
		c.Response().Header().Set("Cache-Control", "public, max-age=0, stale-if-error=60")
		return c.(*ownContext).JSON(http.StatusOK, 1)
	}, echocache.Middleware(adaptertest.NewCache(t, httpcache.Options{})))
	get(e, "/")
	failure = errors.New("no database")
	if w := get(e, "/"); w.Code != http.StatusOK || w.Body.String() != "1\n" || !strings.Contains(log.String(), "no database") {
		t.Errorf("got %d %q, and the log has %q", w.Code, w.Body, &log)
	}
}

type (
	appContext struct {
		echo.Context
		visits int
	}
	adminContext struct{ *appContext }

	aliased       = echo.Context
	opaqueContext struct{ aliased }
)

func TestPanicMidwayWithOwnContext(t *testing.T) {
	for name, extend := range map[string]func(echo.Context) echo.Context{
		"pointer":      func(c echo.Context) echo.Context { return &appContext{Context: c} },
		"value":        func(c echo.Context) echo.Context { return appContext{Context: c} },
		"embedded":     func(c echo.Context) echo.Context { return adminContext{&appContext{Context: c}} },
		"one in other": func(c echo.Context) echo.Context { return &appContext{Context: appContext{Context: c}} },
	} {
		t.Run(name, func(t *testing.T) {
			e, runs := newEcho(io.Discard), 0
			var own echo.Context
			e.Use(func(next echo.HandlerFunc) echo.HandlerFunc {
				return func(c echo.Context) error {
					own = extend(c)
					err := next(own)
					if app, ok := own.(*appContext); ok && name == "pointer" && (app.Context != c || runs == 1 && app.visits != 1) {
						t.Errorf("the context came back as %+v", app)
					}
					return err
				}
			})
			e.GET("/", func(c echo.Context) error {
				if reflect.TypeOf(c) != reflect.TypeOf(own) {
					t.Errorf("the handler got a %T", c)
				}
				if app, ok := c.(*appContext); ok {
					app.visits++
				}
				return halfThenWhole(c, &runs)
			}, echocache.Middleware(adaptertest.NewCache(t, httpcache.Options{})), middleware.Recover())
			wantPages(t, e, "/", "half 1", "half 2 whole", "half 3 whole", "half 3 whole")
		})
	}
}

// halfThenWhole panics in the middle of its first page.
func halfThenWhole(c echo.Context, runs *int) error {
	*runs++
	c.Response().Header().Set("Cache-Control", "public, max-age=60")
	if c.QueryParam("sized") != "" {
		c.Response().Header().Set("Content-Length", "12")
	}
	if fmt.Fprint(c.Response(), "half ", *runs); *runs == 1 {
		panic("boom")
	}
	_, err := fmt.Fprint(c.Response(), " whole")
	return err
}

func wantPages(t *testing.T, h http.Handler, target string, pages ...string) {
	t.Helper()
	for _, want := range pages {
		if w := get(h, target); w.Body.String() != want {
			t.Errorf("got %q (%s), want %q", w.Body, w.Header().Get("Cache-Status"), want)
		}
	}
}

func TestUnwatchedResponseNeedsALength(t *testing.T) {
	for name, mount := range map[string]func(*echo.Echo, echo.MiddlewareFunc){
		"Pre": func(e *echo.Echo, cached echo.MiddlewareFunc) { e.Pre(cached) },
		"opaque context": func(e *echo.Echo, cached echo.MiddlewareFunc) {
			e.Use(func(next echo.HandlerFunc) echo.HandlerFunc {
				return func(c echo.Context) error { return next(&opaqueContext{c}) }
			}, cached)
		},
	} {
		t.Run(name, func(t *testing.T) {
			var log bytes.Buffer
			e, runs := newEcho(&log), 0
			mount(e, echocache.Middleware(adaptertest.NewCache(t, httpcache.Options{})))
			e.GET("/", func(c echo.Context) error { return halfThenWhole(c, &runs) }, middleware.Recover())
			wantPages(t, e, "/", "half 1", "half 2 whole", "half 3 whole")
			if n := strings.Count(log.String(), "no Content-Length"); n != 1 {
				t.Errorf("the log says why %d times", n)
			}
			wantPages(t, e, "/?sized=1", "half 4 whole", "half 4 whole")
			runs = 0
			wantPages(t, e, "/?sized=2", "half 1", "half 2 whole")
		})
	}
}

func BenchmarkEcho(b *testing.B) {
	adaptertest.Benchmark(b, func(cache *httpcache.Cache, cacheControl string, body []byte) http.Handler {
		e := echo.New()
		var cached []echo.MiddlewareFunc
		if cache != nil {
			cached = append(cached, echocache.Middleware(cache))
		}
		e.GET("/p/:id", func(c echo.Context) error {
			c.Response().Header().Set("Cache-Control", cacheControl)
			return c.Blob(http.StatusOK, "text/plain", body)
		}, cached...)
		return e
	})
}
