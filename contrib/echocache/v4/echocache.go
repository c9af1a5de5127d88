// Package echocache puts echo v4 routes behind an [httpcache.Cache].
package echocache

import (
	"cmp"
	"errors"
	"net/http"
	"sync"

	"github.com/labstack/echo/v4"

	"example.com/layercache/httpcache"
	"example.com/layercache/internal/swap"
)

// Middleware caches what the handlers inside it write. A hit skips them, so place it
// after authentication. Writes must pass through it to drop their path.
//
// Nothing is stored if a handler returns an error. One that is not an [echo.HTTPError]
// counts as a 500, for which a response with stale-if-error stands in. The error
// then goes to the context's logger, and is not returned.
//
// An error that is handled on the spot by c.Error, as echo's Recover does, counts too.
// That cannot be seen under Echo.Pre, on a path with no route, or if the application's
// own context type does not embed [echo.Context]. There, only a response that has a
// Content-Length is stored.
func Middleware(cache *httpcache.Cache) echo.MiddlewareFunc {
	var warning sync.Once
	return func(next echo.HandlerFunc) echo.HandlerFunc {
		return func(c echo.Context) (err error) {
			request, client := c.Request(), c.Response()
			request.Pattern = cmp.Or(c.Path(), request.Pattern) // names the route in the cache's log
			defer func() {
				// An uncommitted response stays, so that its Before hooks run for the error handler.
				if c.SetRequest(request); client.Committed {
					c.SetResponse(client)
				}
			}()

			stale := cache.Serve(client, request, func(w http.ResponseWriter, r *http.Request) int {
				if r.URL != request.URL {
					// c.QueryParam must forget the parameters that Options.Query removed.
					defer swap.Contents(c.QueryParams(), r.URL.Query())()
				}
				inner := echo.NewResponse(w, c.Echo())
				inner.Status = http.StatusOK
				c.SetRequest(r)
				c.SetResponse(inner)

				var handled error
				watched, undo := watch(c, &handled)
				if watched != nil {
					defer undo()
					err = next(watched)
					return failure(cmp.Or(err, handled))
				}
				if err = next(c); err != nil || showsItsEnd(r, inner) {
					return failure(err)
				}
				warning.Do(func() {
					c.Logger().Error("echocache: responses with no Content-Length are not stored, as a recovered panic " +
						"would go unseen; put the middleware on a route or group, and embed echo.Context in your own context type")
				})
				return inner.Status
			})
			if stale && err != nil {
				c.Logger().Errorf("echocache: %s was answered stale: %v", request.Pattern, err)
				return nil
			}
			return err
		}
	}
}

// showsItsEnd reports whether the cache can tell by itself that a response is whole, or has no need to.
func showsItsEnd(r *http.Request, res *echo.Response) bool {
	return r.Method != http.MethodGet || !res.Committed || res.Status == http.StatusNotModified ||
		res.Header().Get(echo.HeaderContentLength) != ""
}

// failure returns the status that stands for err, or 0 if it is nil.
func failure(err error) int {
	if err == nil {
		return 0
	}
	if known, ok := errors.AsType[*echo.HTTPError](err); ok && known.Code != 0 {
		return known.Code
	}
	return http.StatusInternalServerError
}
