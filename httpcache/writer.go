package httpcache

import (
	"bufio"
	"context"
	"io"
	"net"
	"net/http"
	"net/url"

	"example.com/layercache/internal/clock"
)

// A writer is the handler's ResponseWriter. It passes the response on as it comes,
// unless the handler runs as a load and the response may be stored: that is held
// back until it ends, is flushed or grows too large.
type writer struct {
	visit
	draft  *draft      // nil unless the handler runs as a load
	outer  http.Header // as it was before the handler ran, if that may be needed
	held   http.Header // an exact copy of the header, until it is sent
	target *url.URL    // what an unsafe request invalidates
	member [1]string   // of Cache-Status

	status    int
	size      int64
	length    int64 // as declared, or -1
	flushedAt clock.Instant

	refusal     refusal // for Cache-Status
	implicit    bool    // the handler did not call WriteHeader
	conditional bool    // the handler does not see the client's conditions
	validating  bool    // it sees the stale response's
	validated   bool    // and answered 304
	muted       bool    // the body does not go to the client
	rescued     bool    // the stale response goes instead
	storable    bool    // so far
	rejected    bool
	public      bool // the response says that it is for everyone
	cutOff      bool
}

// A draft is what a load collects to make a stored response. It is apart from the
// writer so that requests that store nothing do not allocate it.
type draft struct {
	*fill
	inside    *enclosure
	began     clock.Instant
	handed    *http.Request // the request that the handler was given
	request   http.Header   // as it came, whatever the handler does to it
	outerVary []string      // the very slice that outer middleware set
	resetVary bool          // the handler set Vary too, perhaps to the same
	judged    http.Header   // a canonical copy, from when the header was written
	terms     terms
	body      []byte
	unsent    []byte // the body, if the header went ahead of it
	note      string // for Cache-Status
	decided   bool
	failed    bool
}

// watch looks for a hidden panic, for as long as the response might be stored.
func (w *writer) watch() {
	if w.draft != nil && !w.rejected {
		w.draft.inside.watch()
	}
}

func (w *writer) Header() http.Header {
	w.watch()
	h := w.w.Header()
	if w.status == http.StatusSwitchingProtocols {
		hideTags(h) // ReverseProxy fills this map after Hijack, gets it again, and writes it itself
	}
	return h
}

// Unwrap gives [http.ResponseController] the deadlines of the client's writer.
func (w *writer) Unwrap() http.ResponseWriter { return w.w }

func (w *writer) WriteHeader(status int) {
	w.watch()
	switch {
	case w.status != 0:
		if status >= http.StatusMultipleChoices && status != w.status {
			w.fail(status) // as from http.Error, or a redirect to an error page, after part of a page
		}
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
	h := w.w.Header()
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

// send passes the header on.
func (w *writer) send() {
	h := w.w.Header()
	hideTags(h)
	note := ""
	if w.draft != nil {
		note = w.draft.note
	}
	w.member[0] = w.cache.label.member(w.why, note, w.refusal)
	addStatus(h, w.member[:])
	switch {
	case w.conditional && w.status == http.StatusOK && notModified(w.draft.request, w.draft.judged):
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
	h := w.w.Header()
	later := changes(w.held, h)
	replace(h, w.held)
	w.held = nil
	if w.send(); len(w.draft.body) > 0 {
		_, _ = w.pipe(w.draft.body) // the handler's next write fails too
	}
	apply(h, later, nil)
	hideTags(h)
}

func (w *writer) Write(p []byte) (int, error) {
	w.watch()
	w.start()
	w.size += int64(len(p))
	if large := w.size > w.cache.opts.MaxBodyBytes; w.storable && (large || w.length >= 0 && w.size > w.length) {
		why := incomplete
		if large {
			why = tooLarge
		}
		w.reject(why)
		w.release()
		if w.draft != nil {
			w.draft.body = nil
		}
	}
	if w.storable && w.draft != nil {
		w.draft.body = append(w.draft.body, p...)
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
		w.reject(clientLeft) // the handler may stop short now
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
	w.watch()
	if w.start(); w.muted {
		return nil
	}
	if w.storable && w.flushedAt == 0 {
		if w.flushedAt = clock.Now(); w.draft != nil {
			close(w.draft.flushed)
		}
	}
	w.release()
	return http.NewResponseController(w.w).Flush()
}

func (w *writer) Hijack() (net.Conn, *bufio.ReadWriter, error) {
	w.reject(streamed)
	w.release()
	conn, rw, err := http.NewResponseController(w.w).Hijack()
	if err == nil && w.status == 0 {
		w.status = http.StatusSwitchingProtocols
	}
	return conn, rw, err
}

// CloseNotify implements [http.CloseNotifier], which gin's Stream takes for granted.
func (w *writer) CloseNotify() <-chan bool {
	closed := make(chan bool, 1)
	context.AfterFunc(w.r.Context(), func() { closed <- true })
	return closed
}
