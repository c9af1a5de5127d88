// Package gincache puts gin routes behind an [httpcache.Cache].
package gincache

import (
	"cmp"
	"fmt"
	"net/http"
	"net/url"

	"github.com/gin-gonic/gin"

	"example.com/layercache/httpcache"
)

// Middleware caches what the handlers after it write. A hit aborts the chain, so
// place it after authentication. Writes must pass through it to drop their path.
//
// Nothing is stored if a handler aborts or calls c.Error. An error with no failing
// status counts as a 500, for which a response with stale-if-error stands in. The
// error then moves from c.Errors to [gin.DefaultErrorWriter], so that error-handling
// middleware does not add to a response that is complete.
func Middleware(cache *httpcache.Cache) gin.HandlerFunc {
	index, queryCache := contextField[int8]("index"), contextField[url.Values]("queryCache")
	return func(c *gin.Context) {
		request, client := c.Request, c.Writer
		status, position, earlier := client.Status(), *index(c), len(c.Errors)
		request.Pattern = cmp.Or(c.FullPath(), request.Pattern) // names the route in the cache's log

		var inner *writer
		stale := cache.Serve(client, request, func(w http.ResponseWriter, r *http.Request) int {
			if r.URL != request.URL {
				// c.Query must forget the parameters that Options.Query removed.
				parsed := *queryCache(c)
				*queryCache(c) = nil
				defer func() { *queryCache(c) = parsed }()
			}
			inner = &writer{next: w, client: client, status: status, size: unwritten}
			c.Request, c.Writer = r, inner
			defer func() { c.Request, c.Writer = request, client }()

			*index(c) = position // the cache may run the chain a second time
			c.Next()
			inner.finish()
			return failure(c, inner.status, len(c.Errors) > earlier)
		})

		switch {
		case inner == nil:
			c.Abort()
		case !stale:
			inner.sendBareHeader()
		case len(c.Errors) > earlier:
			for _, err := range c.Errors[earlier:] {
				fmt.Fprintf(gin.DefaultErrorWriter, "[GIN] gincache: %s was answered stale: %v\n", request.Pattern, err)
			}
			c.Errors = c.Errors[:earlier]
		}
	}
}

// failure returns the status that stands for the chain's failure, or 0 if it succeeded.
func failure(c *gin.Context, status int, erred bool) int {
	switch {
	case erred && status < http.StatusBadRequest:
		return http.StatusInternalServerError
	case erred, c.IsAborted() && status != http.StatusNotModified: // ETag middleware aborts with a 304
		return status
	}
	return 0
}
