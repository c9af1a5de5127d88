// Package httpcache is net/http middleware that keeps responses in a
// [layered.Cache]: in each process, in the store that instances share, and with
// one handler run however many requests miss together.
//
// It is a shared cache by RFC 9111, with stale-while-revalidate and stale-if-error
// (RFC 5861), Cache-Status (RFC 9211) and CDN-Cache-Control (RFC 9213). It is
// stricter than they are:
//
//   - Only what the handler marks as fresh is stored, unless [Options].TTL is set.
//   - Only what is marked as being for everyone, by public, s-maxage or
//     CDN-Cache-Control, is shared, unless [Options].Scope says who may share it.
//   - A response in which the handler sets a cookie is never shared.
//   - A 403, a 5xx and a handler that wrote nothing are never stored.
//   - A client's no-cache is ignored, unless [Options].AllowReload is set.
//
// A handler tags its response with a Cache-Tag header, a comma-separated list that
// clients never see; [Cache.InvalidateTags] drops it. A successful POST, PUT,
// PATCH or DELETE drops every response for its path, whatever the query.
//
// The handler runs on its own request's goroutine, and never after ServeHTTP has
// returned. Panics, flushing, hijacking and trailers work as without the cache.
// The modules under contrib put the cache on gin and echo routes.
package httpcache
