package gincache_test

import (
	"log"
	"net/http"

	"github.com/gin-gonic/gin"

	"example.com/layercache/contrib/gincache"
	"example.com/layercache/httpcache"
)

func ExampleMiddleware() {
	pages, err := httpcache.New(httpcache.Options{Name: "pages"})
	if err != nil {
		log.Fatal(err)
	}
	defer pages.Close()

	router := gin.Default()
	products := router.Group("/products", requireKey, gincache.Middleware(pages))
	products.GET("/:id", func(c *gin.Context) {
		c.Header("Cache-Control", "public, max-age=60, stale-if-error=600")
		c.String(http.StatusOK, "a teapot")
	})
}
