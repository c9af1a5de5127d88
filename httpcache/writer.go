package httpcache

import (
	"bufio"
	"errors"
	"io"
	"net"
	"net/http"
	"net/url"
	"strconv"

	"example.com/layercache/internal/clock"
)

// A writer is the handler's ResponseWriter. It passes the response on as it comes,
// unless the handler runs as a load and the response may be stored: that is held
// back until it ends, is flushed or grows too large.
type writer struct {
	exchange
	outer  http.Header // as it was before the handler ran, if that may be needed
	target *url.URL    // what an unsafe request invalidates

	status   int
	implicit bool      // the handler did not call WriteHeader
	note     string    // for Cache-Status
	member   [1]string // of Cache-Status
	muted    bool      // the body does not go to the client
	rescued  bool      // the stale response goes instead

	storable  bool // so far
	terms     terms
	size      int64
	length    int64 // as declared, or -1
	flushedAt clock.Instant
	cutOff    bool

	// Set only for a load.
	fill        *fill
	began       clock.Instant
	request     http.Header // as it came, whatever the handler does to it
	conditional bool        // the handler does not see the client's conditions
	validating  bool        // it sees the stale response's
	validated   bool        // and answered 304
	outerVary   []string    // the very slice that outer middleware set
	resetVary   bool        // the handler set Vary too, perhaps to the same
	judged      http.Header // a canonical copy, from when the header was written
	held        http.Header // an exact copy, until it is sent
	body        []byte
	unsent      []byte // the body, if the header went ahead of it
	decided     bool
	failed      bool
}

// run runs the handler and finishes its response.
func (w *writer) run(r *http.Request) {
	if w.fill != nil || w.stale != nil {
		w.outer = w.Header().Clone()
	}
	if !safe(r.Method) {
		w.target = keyOf(r, "").url()
	}
	returned := false
	defer func() {
		if !returned {
			w.reject(errFailed)
		}
		if !returned && w.muted && w.outer != nil {
			replace(w.Header(), w.outer)
		}
		w.release()
		hideTags(w.Header())
		w.invalidate()
	}()
	w.next.ServeHTTP(w, r)
	w.finish()
	returned = true
}

// finish follows the handler's return.
func (w *writer) finish() {
	if w.status == 0 && w.why >= byMethod {
		w.send() // and run invalidates, so once is enough
		return
	}
	if w.start(); w.validated {
		w.adoptStale()
	}
	switch {
	case w.rescued:
		replace(w.Header(), w.outer)
		w.reply(w.stale, w.staleAge(), w.cache.label.forward[w.why]+"; fwd-status="+strconv.Itoa(w.status))
	case !w.storable:
	case !w.complete() || w.gainedCookie():
		w.reject(nil)
	case w.fill != nil:
		if w.store(); len(w.unsent) > 0 {
			_, _ = w.pipe(w.unsent) // it fails only if the client has left
		}
	case w.status != http.StatusNotModified: // which does not tell the body's size
		w.cache.passes.forget(w.pass)
	}
}

func (w *writer) Header() http.Header {
	h := w.w.Header()
	if w.status == http.StatusSwitchingProtocols {
		hideTags(h) // ReverseProxy fills this map after Hijack, gets it again, and writes it itself
	}
	return h
}

// Unwrap gives [http.ResponseController] the deadlines of the client's writer.
func (w *writer) Unwrap() http.ResponseWriter { return w.w }

func (w *writer) WriteHeader(status int) {
	switch {
	case w.status != 0:
		if w.held == nil && !w.muted {
			w.w.WriteHeader(status) // for net/http to report
		}
	case status < http.StatusOK && status != http.StatusSwitchingProtocols:
		w.inform(status)
	default:
		w.begin(status)
	}
}

// inform sends a 1xx. The tags stay for the final response, and what outer
// middleware adds on the way is not the handler's.
func (w *writer) inform(status int) {
	h := w.Header()
	tags := h[tagField]
	hideTags(h)
	before := h.Clone()
	w.w.WriteHeader(status)
	if w.outer != nil {
		apply(w.outer, changes(before, h), nil)
	}
	if tags != nil {
		h[tagField] = tags
	}
}

// start begins a 200 if the handler has not chosen a status.
func (w *writer) start() {
	if w.status == 0 {
		w.implicit = true
		w.begin(http.StatusOK)
	}
}

// begin decides what becomes of the response, now that its header is final.
func (w *writer) begin(status int) {
	w.status = status
	h := w.Header()
	if w.fill != nil {
		vary := h["Vary"]
		w.resetVary = len(vary) > 0 && len(vary) == len(w.outerVary) && &vary[0] != &w.outerVary[0]
		h = canonical(h)
		w.judged = h
	}
	switch {
	case w.why >= byMethod:
		w.invalidate()
	case status == http.StatusNotModified && w.validating:
		w.muted, w.validated = true, true
		return
	case isError(status) && w.rescuable():
		w.muted, w.rescued = true, true
		w.reject(errFailed)
		return
	default:
		w.assess(h)
	}
	if w.storable && w.fill != nil {
		w.held = w.Header().Clone()
	} else {
		w.send()
	}
}

// assess judges the response by its header.
func (w *writer) assess(h http.Header) {
	status := w.status
	if w.fill == nil && (status == http.StatusNotModified || status == http.StatusPartialContent) {
		status = http.StatusOK // all that matters is whether the whole would be stored
	}
	w.terms, w.storable = w.judge(status, h)
	w.length = -1
	if text := first(h, "Content-Length"); w.storable && text != "" {
		w.length, _ = strconv.ParseInt(text, 10, 64)
	}
	if status == http.StatusNoContent {
		w.length = 0
	}
	switch {
	case w.storable && w.length <= w.cache.opts.MaxBodyBytes:
	case isError(status):
		w.reject(errFailed)
	default:
		w.reject(nil)
	}
}

// reject settles that the response is not stored, and lets waiters go.
func (w *writer) reject(err error) {
	w.storable = false
	if w.why >= byMethod {
		return
	}
	if w.r.Context().Err() != nil {
		err = errLeft // whatever the handler made of that says nothing of the URL
	}
	if err == nil {
		w.cache.passes.rememberRoute(w.pass)
	} else if !errors.Is(err, errLeft) {
		w.cache.passes.remember(w.pass.url)
	}
	w.decide(verdict{err: err})
}

// decide gives the load its verdict, once.
func (w *writer) decide(v verdict) {
	if w.fill == nil || w.decided {
		return
	}
	if w.decided, w.failed = true, errors.Is(v.err, errFailed); w.failed {
		w.cache.failures.Add(1)
	}
	w.fill.verdict <- v
}

// send passes the header on.
func (w *writer) send() {
	h := w.Header()
	hideTags(h)
	w.member[0] = w.cache.label.forward[w.why] + w.note
	addStatus(h, w.member[:])
	switch {
	case w.conditional && w.status == http.StatusOK && notModified(w.request, w.judged):
		w.muted = true
		writeNotModified(w.w)
	case !w.implicit && w.status != 0:
		w.w.WriteHeader(w.status)
	}
}

// release sends what was held back. Headers set since may be trailers, so they stay.
func (w *writer) release() {
	if w.held == nil {
		return
	}
	h := w.Header()
	later := changes(w.held, h)
	replace(h, w.held)
	w.held = nil
	if w.send(); len(w.body) > 0 {
		_, _ = w.pipe(w.body) // the handler's next write fails too
	}
	apply(h, later, nil)
	hideTags(h)
}

func (w *writer) Write(p []byte) (int, error) {
	w.start()
	w.size += int64(len(p))
	if w.storable && (w.size > w.cache.opts.MaxBodyBytes || w.length >= 0 && w.size > w.length) {
		w.reject(nil)
		w.release()
		w.body = nil
	}
	if w.storable && w.fill != nil {
		w.body = append(w.body, p...)
	}
	if w.held != nil {
		return len(p), nil
	}
	return w.pipe(p)
}

func (w *writer) pipe(p []byte) (int, error) {
	if w.muted {
		return len(p), nil
	}
	n, err := w.w.Write(p)
	if err != nil && w.storable {
		w.reject(errLeft) // the handler may stop short now
	}
	return n, err
}

// ReadFrom keeps sendfile for responses that the cache has no more interest in.
func (w *writer) ReadFrom(src io.Reader) (int64, error) {
	if w.status != 0 && !w.storable && !w.muted {
		return io.Copy(w.w, src)
	}
	n, err := io.Copy(struct{ io.Writer }{w}, src)
	w.cutOff = w.cutOff || err != nil // the handler may not say so
	return n, err
}

func (w *writer) Flush() { _ = w.FlushError() }

// FlushError sends all that was written. The response may still be stored, if it ends soon.
func (w *writer) FlushError() error {
	if w.start(); w.muted {
		return nil
	}
	if w.storable && w.flushedAt == 0 {
		if w.flushedAt = clock.Now(); w.fill != nil {
			close(w.fill.flushed)
		}
	}
	w.release()
	return http.NewResponseController(w.w).Flush()
}

func (w *writer) Hijack() (net.Conn, *bufio.ReadWriter, error) {
	w.reject(nil)
	w.release()
	conn, rw, err := http.NewResponseController(w.w).Hijack()
	if err == nil && w.status == 0 {
		w.status = http.StatusSwitchingProtocols
	}
	return conn, rw, err
}

// complete reports whether the handler, which has returned, wrote one whole response.
func (w *writer) complete() bool {
	streamed := w.flushedAt != 0 && clock.Now().Sub(w.flushedAt) >= streamAfter
	short := w.size < w.length && w.r.Method != http.MethodHead && w.status != http.StatusNotModified
	return !streamed && !short && !w.cutOff && !hasTrailers(w.Header()) && w.r.Context().Err() == nil
}
