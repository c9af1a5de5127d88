package gincache_test

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/gin-contrib/cors"
	"github.com/gin-contrib/gzip"
	"github.com/gin-gonic/gin"
	"go.uber.org/goleak"

	"example.com/layercache/contrib/gincache"
	"example.com/layercache/httpcache"
	"example.com/layercache/internal/adaptertest"
)

func TestMain(m *testing.M) {
	gin.SetMode(gin.TestMode)
	gin.DefaultErrorWriter = io.Discard
	goleak.VerifyTestMain(m)
}

func requireKey(c *gin.Context) {
	if c.Query("key") != adaptertest.Key && c.GetHeader("X-Api-Key") != adaptertest.Key {
		c.AbortWithStatus(http.StatusUnauthorized)
	}
}

// renderErrors is the usual error middleware, which trusts that nothing was written.
func renderErrors(c *gin.Context) {
	if c.Next(); len(c.Errors) > 0 {
		c.String(max(c.Writer.Status(), http.StatusInternalServerError), "failed")
	}
}

func TestAdapter(t *testing.T) {
	adaptertest.Run(t, func(t *testing.T, app adaptertest.App) http.Handler {
		handle := func(c *gin.Context) {
			err := app.Handle(adaptertest.Call{Writer: c.Writer, Request: c.Request, ID: c.Param("id"), Query: c.Query})
			if status, ok := errors.AsType[adaptertest.StatusError](err); ok {
				c.AbortWithStatusJSON(int(status), gin.H{"error": err.Error()})
			} else if err != nil {
				_ = c.Error(err)
			}
		}
		restores := func(c *gin.Context) {
			r, w, utm := c.Request, c.Writer, c.Query("utm")
			defer func() {
				if c.Request != r || c.Writer != w || c.Query("utm") != utm {
					t.Error("the context was not put back")
				}
			}()
			c.Next()
		}
		router, cached := gin.New(), gincache.Middleware(app.Cache)
		router.Use(cors.New(cors.Config{AllowOrigins: []string{"https://a.test", "https://b.test"}}), requireKey)
		if app.Layout == adaptertest.OnGroup {
			router.Group("/p", renderErrors, restores, cached, gzip.Gzip(gzip.BestSpeed), gin.Recovery()).Any("/:id", handle)
			return router
		}
		router.Use(gzip.Gzip(gzip.BestSpeed), gin.Recovery(), renderErrors, restores)
		if app.Layout == adaptertest.Twice {
			router.Use(cached)
		}
		router.Any("/p/:id", cached, handle)
		return router
	})
}

// route returns a router with handle at / behind a cache, and a function that requests it.
func route(t *testing.T, cacheControl string, handle func(c *gin.Context, run int)) (*gin.Engine, func() *httptest.ResponseRecorder) {
	router, runs := gin.New(), 0
	router.GET("/", gincache.Middleware(adaptertest.NewCache(t, httpcache.Options{})), func(c *gin.Context) {
		runs++
		c.Header("Cache-Control", cacheControl)
		c.Header("Run", fmt.Sprint(runs))
		handle(c, runs)
	})
	return router, func() *httptest.ResponseRecorder {
		w := httptest.NewRecorder()
		router.ServeHTTP(w, httptest.NewRequest(http.MethodGet, "/", nil))
		return w
	}
}

func TestWaysToAnswer(t *testing.T) {
	for name, c := range map[string]struct {
		answer func(*gin.Context)
		status int
		stored bool
	}{
		"JSON":           {func(c *gin.Context) { c.JSON(http.StatusOK, 1) }, 200, true},
		"status alone":   {func(c *gin.Context) { c.Status(http.StatusNoContent) }, 204, true},
		"status changed": {func(c *gin.Context) { c.Status(http.StatusOK); c.String(http.StatusForbidden, "no") }, 403, false},
		"redirect":       {func(c *gin.Context) { c.Redirect(http.StatusFound, "/b") }, 302, true},
		"abort":          {func(c *gin.Context) { c.AbortWithStatusJSON(http.StatusOK, "sign in") }, 200, false},
		"bare abort":     {func(c *gin.Context) { c.AbortWithStatus(http.StatusNotFound); c.Status(http.StatusOK) }, 404, false},
		"failed render":  {func(c *gin.Context) { c.JSON(http.StatusOK, make(chan int)) }, 200, false},
	} {
		_, get := route(t, "public, max-age=60", func(ctx *gin.Context, _ int) { c.answer(ctx) })
		first, second := get(), get()
		if first.Code != c.status || second.Code != c.status || first.Body.String() != second.Body.String() || (second.Header().Get("Run") == "1") != c.stored {
			t.Errorf("%s: got %d %q, and then %d %q with header %v", name, first.Code, first.Body, second.Code, second.Body, second.Header())
		}
	}
}

func TestAbortWith304RenewsThePage(t *testing.T) {
	_, get := route(t, "public, max-age=0, stale-if-error=60", func(c *gin.Context, run int) {
		if c.Header("Etag", `"a"`); run > 1 {
			c.AbortWithStatus(http.StatusNotModified)
			return
		}
		c.String(http.StatusOK, "page")
	})
	get()
	if w := get(); w.Body.String() != "page" || w.Header().Get("Cache-Status") != "web; fwd=stale; fwd-status=304; stored" {
		t.Errorf("got %q with header %v", w.Body, w.Header())
	}
}

func TestRescuedErrorIsLogged(t *testing.T) {
	var log bytes.Buffer
	gin.DefaultErrorWriter = &log
	defer func() { gin.DefaultErrorWriter = io.Discard }()
	_, get := route(t, "public, max-age=0, stale-if-error=60", func(c *gin.Context, run int) {
		if run > 1 {
			_ = c.AbortWithError(http.StatusBadGateway, errors.New("no upstream"))
			return
		}
		c.String(http.StatusOK, "page")
	})
	get()
	if w := get(); w.Code != http.StatusOK || w.Body.String() != "page" || !strings.Contains(log.String(), "no upstream") {
		t.Errorf("got %d %q, and the log has %q", w.Code, w.Body, &log)
	}
}

func fetch(t *testing.T, h http.Handler) (status int, body string) {
	server := httptest.NewServer(h)
	defer server.Close()
	res, err := server.Client().Get(server.URL)
	if err != nil {
		t.Fatal(err)
	}
	defer res.Body.Close()
	text, err := io.ReadAll(res.Body)
	if err != nil {
		t.Error(err)
	}
	return res.StatusCode, string(text)
}

func TestStream(t *testing.T) {
	router, _ := route(t, "no-store", func(c *gin.Context, _ int) {
		c.Stream(func(w io.Writer) bool {
			fmt.Fprint(w, "x")
			return c.Writer.Size() < 3
		})
	})
	for _, h := range []http.Handler{router, adaptertest.NewCache(t, httpcache.Options{}).Handler(router)} {
		if _, body := fetch(t, h); body != "xxx" {
			t.Errorf("got %q", body)
		}
	}
}

func TestHijackAfterTheHeader(t *testing.T) {
	router, _ := route(t, "public, max-age=60", func(c *gin.Context, _ int) {
		c.Header("Connection", "Upgrade")
		c.Header("Upgrade", "echo")
		c.Status(http.StatusSwitchingProtocols)
		c.Writer.WriteHeaderNow()
		conn, _, err := c.Writer.Hijack()
		if err != nil {
			t.Error(err)
			return
		}
		defer conn.Close()
		fmt.Fprint(conn, "hello")
	})
	if status, body := fetch(t, router); status != http.StatusSwitchingProtocols || body != "hello" {
		t.Errorf("got %d %q", status, body)
	}
}

func BenchmarkGin(b *testing.B) {
	adaptertest.Benchmark(b, func(cache *httpcache.Cache, cacheControl string, body []byte) http.Handler {
		router := gin.New()
		if cache != nil {
			router.Use(gincache.Middleware(cache))
		}
		router.GET("/p/:id", func(c *gin.Context) {
			c.Header("Cache-Control", cacheControl)
			c.Data(http.StatusOK, "text/plain", body)
		})
		return router
	})
}
