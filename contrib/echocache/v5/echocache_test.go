package echocache_test

import (
	"bytes"
	"errors"
	"io"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/labstack/echo/v5"
	"github.com/labstack/echo/v5/middleware"
	"go.uber.org/goleak"

	"example.com/layercache/contrib/echocache/v5"
	"example.com/layercache/httpcache"
	"example.com/layercache/internal/adaptertest"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func newEcho(log io.Writer) *echo.Echo {
	e := echo.New()
	e.Logger = slog.New(slog.NewTextHandler(log, nil))
	return e
}

var requireKey = middleware.KeyAuthWithConfig(middleware.KeyAuthConfig{
	KeyLookup: "header:X-Api-Key,query:key",
	Validator: func(_ *echo.Context, key string, _ middleware.ExtractorSource) (bool, error) {
		return key == adaptertest.Key, nil
	},
})

func TestAdapter(t *testing.T) {
	adaptertest.Run(t, func(t *testing.T, app adaptertest.App) http.Handler {
		handle := func(c *echo.Context) error {
			err := app.Handle(adaptertest.Call{Writer: c.Response(), Request: c.Request(), ID: c.Param("id"), Query: c.QueryParam})
			if status, ok := errors.AsType[adaptertest.StatusError](err); ok {
				return echo.NewHTTPError(int(status), err.Error())
			}
			return err
		}
		restores := func(next echo.HandlerFunc) echo.HandlerFunc {
			return func(c *echo.Context) error {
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
		e.GET("/", func(c *echo.Context) error {
			res, _ := echo.UnwrapResponse(c.Response())
			res.Before(func() { c.Response().Header().Set("Hook", "ran") })
			return echo.ErrForbidden
		})
		for range 2 {
			failed, unknown := get(e, "/"), get(e, "/nowhere")
			if failed.Code != http.StatusForbidden || failed.Header().Get("Hook") != "ran" || unknown.Code != http.StatusNotFound {
				t.Errorf("%s: got %d with header %v, and %d for an unknown route", name, failed.Code, failed.Header(), unknown.Code)
			}
		}
	}
}

func TestRescuedErrorIsLogged(t *testing.T) {
	var log bytes.Buffer
	var failure error
	e := newEcho(&log)
	e.GET("/", func(c *echo.Context) error {
		if failure != nil {
			return failure
		}
		c.Response().Header().Set("Cache-Control", "public, max-age=0, stale-if-error=60")
		return c.JSON(http.StatusOK, 1)
	}, echocache.Middleware(adaptertest.NewCache(t, httpcache.Options{})))
	get(e, "/")
	failure = errors.New("no database")
	if w := get(e, "/"); w.Code != http.StatusOK || w.Body.String() != "1\n" || !strings.Contains(log.String(), "no database") {
		t.Errorf("got %d %q, and the log has %q", w.Code, w.Body, &log)
	}
}

func BenchmarkEcho(b *testing.B) {
	adaptertest.Benchmark(b, func(cache *httpcache.Cache, cacheControl string, body []byte) http.Handler {
		e := echo.New()
		var cached []echo.MiddlewareFunc
		if cache != nil {
			cached = append(cached, echocache.Middleware(cache))
		}
		e.GET("/p/:id", func(c *echo.Context) error {
			c.Response().Header().Set("Cache-Control", cacheControl)
			return c.Blob(http.StatusOK, "text/plain", body)
		}, cached...)
		return e
	})
}
