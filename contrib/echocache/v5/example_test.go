package echocache_test

import (
	"log"
	"net/http"

	"github.com/labstack/echo/v5"

	"example.com/layercache/contrib/echocache/v5"
	"example.com/layercache/httpcache"
)

func ExampleMiddleware() {
	pages, err := httpcache.New(httpcache.Options{Name: "pages"})
	if err != nil {
		log.Fatal(err)
	}
	defer pages.Close()

	e := echo.New()
	products := e.Group("/products", requireKey, echocache.Middleware(pages))
	products.GET("/:id", func(c *echo.Context) error {
		c.Response().Header().Set("Cache-Control", "public, max-age=60, stale-if-error=600")
		return c.String(http.StatusOK, "a teapot")
	})
}
