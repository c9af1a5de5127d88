// Package echocache puts echo v4 routes behind an [httpcache.Cache].
package echocache

import (
	"cmp"
	"errors"
	"net/http"
	"reflect"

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
func Middleware(cache *httpcache.Cache) echo.MiddlewareFunc {
	ownContext := reflect.TypeOf(echo.New().AcquireContext())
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

				// Handlers assert the type of an application's own context, and before
				// routing so does echo. Those cannot be wrapped.
				watched := &watchedContext{Context: c}
				if reflect.TypeOf(c) == ownContext && c.Path() != "" {
					err = next(watched)
				} else {
					err = next(c)
				}
				return failure(cmp.Or(err, watched.handled))
			})
			if stale && err != nil {
				c.Logger().Errorf("echocache: %s was answered stale: %v", request.Pattern, err)
				return nil
			}
			return err
		}
	}
}

// A watchedContext notes an error that is handled on the spot and not returned, as
// echo's Recover does with a panic. After part of a page, nothing else shows it.
type watchedContext struct {
	echo.Context
	handled error
}

func (c *watchedContext) Error(err error) {
	c.handled = err
	c.Context.Error(err)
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
