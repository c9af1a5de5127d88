package httpcache

import (
	"context"
	"net/http"
	"sync/atomic"
)

// An enclosure is how a load learns of caches between it and the handler, as when one
// wraps a router and another wraps a route. It travels in the request's context, since
// middleware may hide the writer, and may run the handler on another goroutine.
type enclosure struct {
	cache      *Cache
	fromClient bool // the request came from a server

	// nested is set by another cache. That one hides its tags and has its own scope,
	// so the load must not store what comes out of it.
	nested atomic.Bool

	// innerFailure is the status that stands for a failure that middleware may have hidden.
	innerFailure atomic.Int32
}

type enclosureKey struct{}

// enclose returns a copy of r for the handler of a load, whose context is load.
func enclose(load context.Context, r *http.Request, c *Cache) (*http.Request, *enclosure) {
	e := &enclosure{cache: c, fromClient: r.RequestURI != ""}
	ctx := handlerContext{r.Context(), context.WithoutCancel(load), e}
	return r.WithContext(context.WithValue(ctx, enclosureKey{}, e)), e
}

// A handlerContext is a request's context with the values of a load's. Those make the
// handler a loader: its response depends on the entries that it reads.
type handlerContext struct {
	context.Context
	load   context.Context
	inside *enclosure
}

func (h handlerContext) Value(key any) any {
	if value := h.load.Value(key); value != nil {
		return value
	}
	h.inside.watch()
	return h.Context.Value(key)
}

// enclosingLoad returns the enclosure of the load that r is on its way through, if
// any. A request that a handler makes up, with its own request's context, is in none.
func enclosingLoad(r *http.Request) *enclosure {
	e, ok := r.Context().Value(enclosureKey{}).(*enclosure)
	if !ok || !isRead(r.Method) || e.fromClient && r.RequestURI == "" {
		return nil
	}
	return e
}

// pass runs the handler for a request that meets the load's own cache again, as when that
// wraps both a router and this route. A second lookup would wait for the load that it is
// part of, or hide the tags from it. From here the load learns how the handler really ended.
func (e *enclosure) pass(w http.ResponseWriter, r *http.Request, next func(http.ResponseWriter, *http.Request) int) {
	failure := http.StatusInternalServerError // if it panics
	defer func() {
		if failure != 0 {
			e.innerFailure.Store(int32(failure))
		}
	}()
	failure = next(w, r)
}

// watch fails the load if the handler's writer or context is being used during a panic.
func (e *enclosure) watch() {
	if panicking() {
		e.innerFailure.Store(http.StatusInternalServerError)
	}
}

func (e *enclosure) failure() int {
	return int(e.innerFailure.Load())
}
