package httpcache

import (
	"cmp"
	"errors"
	"net/http"
	"slices"
	"strconv"

	"example.com/layercache/internal/clock"
)

// run runs the handler and finishes its response.
func (w *writer) run(r *http.Request) {
	if w.draft != nil || w.stale != nil {
		w.outer = w.w.Header().Clone()
	}
	if !safe(r.Method) {
		w.target = keyOf(r, "").url()
	}
	returned := false
	defer func() {
		if !returned {
			w.reject(handlerFailed)
		}
		if !returned && w.muted && w.outer != nil {
			replace(w.w.Header(), w.outer)
		}
		w.release()
		hideTags(w.w.Header())
		w.invalidate()
		// A framework may keep this writer, and answer an error or a panic through it
		// later. From here on it passes everything to the client.
		w.status, w.storable, w.muted = cmp.Or(w.status, http.StatusOK), false, false
	}()
	failure := w.next(w, r)
	if failure == 0 && w.draft != nil {
		failure = w.draft.inside.failure()
	}
	w.finish(failure)
	returned = true
}

// finish follows the handler's return.
func (w *writer) finish(failure int) {
	if failure != 0 {
		w.fail(failure)
	}
	if w.status == 0 {
		// The response is left to the framework or to net/http, which will send an empty 200.
		w.reject(noResponse)
		w.send()
		if failure >= http.StatusBadRequest && failure < http.StatusInternalServerError {
			w.target = nil // the write was refused, so it invalidates nothing
		}
		return
	}
	if w.validated {
		w.adoptStale()
	}
	switch {
	case w.rescued:
		replace(w.w.Header(), w.outer)
		w.replyStale(w.cache.label.forward[w.why] + "; fwd-status=" + strconv.Itoa(w.status))
	case !w.storable:
	case !w.complete():
		w.reject(incomplete)
	case w.gainedCookie():
		w.reject(setsCookie)
	case w.draft != nil:
		if w.store(); len(w.draft.unsent) > 0 {
			_, _ = w.pipe(w.draft.unsent) // it fails only if the client has left
		}
	case w.status != http.StatusNotModified: // which does not tell the body's size
		w.cache.passes.forget(w.pass)
	}
}

// begin decides what becomes of the response, now that its header is final.
func (w *writer) begin(status int) {
	w.status = status
	h := w.w.Header()
	if w.draft != nil {
		vary := h["Vary"]
		w.draft.resetVary = len(vary) > 0 && len(vary) == len(w.draft.outerVary) && &vary[0] != &w.draft.outerVary[0]
		h = canonical(h)
		w.draft.judged = h
	}
	switch {
	case w.why >= byMethod:
		w.invalidate()
	case status == http.StatusNotModified && w.validating:
		w.muted, w.validated = true, true
		return
	case isError(status) && w.rescuable():
		w.rescue(status)
		return
	default:
		w.assess(h)
	}
	if w.storable && w.draft != nil {
		w.held = w.w.Header().Clone()
	} else {
		w.send()
	}
}

// assess judges the response by its header.
func (w *writer) assess(h http.Header) {
	if w.status == http.StatusOK && w.passed.repeats(h) {
		w.reject(w.passed.why)
		return
	}
	status, cc := w.status, responseDirectives(h)
	if w.draft == nil && (status == http.StatusNotModified || status == http.StatusPartialContent) {
		status = http.StatusOK // all that matters is whether the whole would be stored
	}
	t, why := w.judge(status, h, &cc)
	if w.draft != nil {
		w.draft.terms = t
	}
	w.public, w.length = cc.forEveryone(), -1
	if text := first(h, "Content-Length"); why == accepted && text != "" {
		w.length, _ = strconv.ParseInt(text, 10, 64)
	}
	if status == http.StatusNoContent {
		w.length = 0
	}
	switch {
	case w.rejected: // the handler answered 304, and then failed
	case why != accepted:
		w.reject(why)
	case w.draft != nil && w.draft.inside.nested.Load():
		w.reject(nestedCache)
	case w.length > w.cache.opts.MaxBodyBytes:
		w.reject(tooLarge)
	default:
		w.storable = true
		if w.public && w.r.Header["Cookie"] != nil && slices.Contains(t.vary, "Cookie") {
			w.explain(variesByCookie)
		}
	}
}

// fail takes a failure that the response's header does not show, because the handler
// wrote none or had already written another.
func (w *writer) fail(status int) {
	switch unsent := w.status == 0 || w.held != nil; {
	case !isError(status):
		w.reject(aborted)
	case unsent && w.rescuable():
		w.rescue(status)
	default:
		w.reject(handlerFailed)
	}
	w.release()
}

// rescue drops the handler's response, so that finish sends the stale one.
func (w *writer) rescue(status int) {
	w.status, w.held, w.muted, w.rescued = status, nil, true, true
	w.reject(handlerFailed)
}

// reject settles that the response is not stored, and lets waiters go. The first reason stands.
func (w *writer) reject(why refusal) {
	if w.why >= byMethod || w.rejected {
		return
	}
	w.storable, w.rejected = false, true
	if w.r.Context().Err() != nil {
		why = clientLeft // whatever the handler made of that says nothing of the URL
	}
	w.explain(why)
	switch why {
	case clientLeft:
		w.decide(verdict{err: errLeft})
	case handlerFailed:
		w.cache.passes.remember(w.pass.url, pass{})
		w.decide(verdict{err: errFailed})
	default:
		if w.passed.due() {
			w.cache.passes.rememberRoute(w.pass, w.newPass(why))
		}
		w.decide(verdict{})
	}
}

// explain gives the reason in Cache-Status, and perhaps in the log. Only loads are
// logged: a route's first request is one, and the rest should cost little.
func (w *writer) explain(why refusal) {
	w.refusal = why
	if w.draft != nil && w.status < http.StatusMultipleChoices {
		w.cache.advisor.advise(w.draft.handed, why)
	}
}

// decide gives the load its verdict, once.
func (w *writer) decide(v verdict) {
	d := w.draft
	if d == nil || d.decided {
		return
	}
	if d.decided, d.failed = true, errors.Is(v.err, errFailed); d.failed {
		w.cache.failures.Add(1)
	}
	d.verdict <- v
}

// complete reports whether the handler, which has returned, wrote one whole response.
func (w *writer) complete() bool {
	endless := w.flushedAt != 0 && clock.Now().Sub(w.flushedAt) >= streamAfter
	short := w.size < w.length && w.r.Method != http.MethodHead && w.status != http.StatusNotModified
	return !endless && !short && !w.cutOff && !hasTrailers(w.w.Header()) && w.r.Context().Err() == nil
}
