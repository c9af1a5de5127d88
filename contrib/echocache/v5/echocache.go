// Package echocache puts echo v5 routes behind an [httpcache.Cache].
package echocache

import (
	"cmp"
	"net/http"

	"github.com/labstack/echo/v5"

	"example.com/layercache/httpcache"
	"example.com/layercache/internal/swap"
)

// Middleware caches what the handlers inside it write. A hit skips them, so place it
// after authentication. Writes must pass through it to drop their path.
//
// Nothing is stored if a handler returns an error. One that has no [echo.StatusCode]
// counts as a 500, for which a response with stale-if-error stands in. The error
// then goes to the context's logger, and is not returned.
func Middleware(cache *httpcache.Cache) echo.MiddlewareFunc {
	return func(next echo.HandlerFunc) echo.HandlerFunc {
		return func(c *echo.Context) (err error) {
			request, client := c.Request(), c.Response()
			defer func() {
				c.SetRequest(request)
				// An uncommitted response stays, so that its Before hooks run for the error handler.
				if res, _ := echo.UnwrapResponse(client); res == nil || res.Committed {
					c.SetResponse(client)
				}
			}()

			stale := cache.Serve(client, request, func(w http.ResponseWriter, r *http.Request) int {
				if r.URL != request.URL {
					// c.QueryParam must forget the parameters that Options.Query removed.
					defer swap.Contents(c.QueryParams(), r.URL.Query())()
				}
				c.SetRequest(r)
				c.SetResponse(echo.NewResponse(w, c.Logger()))
				if err = next(c); err == nil {
					return 0
				}
				return cmp.Or(echo.StatusCode(err), http.StatusInternalServerError)
			})
			if stale && err != nil {
				c.Logger().Error("echocache: a route was answered stale", "route", c.Path(), "error", err)
				return nil
			}
			return err
		}
	}
}
