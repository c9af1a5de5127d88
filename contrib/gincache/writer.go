package gincache

import (
	"bufio"
	"net"
	"net/http"

	"github.com/gin-gonic/gin"
)

// unwritten is gin's size for a response whose header has not been written.
const unwritten = -1

// A writer is the handlers' [gin.ResponseWriter]. As with gin's own, the status can
// change until the first write, so the cache hears of it only then.
type writer struct {
	next   http.ResponseWriter // the cache's
	client gin.ResponseWriter  // the one that the cache writes to

	status int
	chosen bool // a handler set the status
	size   int
}

func (w *writer) Header() http.Header         { return w.next.Header() }
func (w *writer) Unwrap() http.ResponseWriter { return w.next }
func (w *writer) Status() int                 { return w.status }
func (w *writer) Size() int                   { return w.size }
func (w *writer) Written() bool               { return w.size != unwritten }
func (w *writer) Pusher() http.Pusher         { return w.client.Pusher() }
func (w *writer) CloseNotify() <-chan bool    { return w.client.CloseNotify() }

func (w *writer) WriteHeader(status int) {
	if status > 0 && !w.Written() {
		w.status, w.chosen = status, true
	} else if status >= http.StatusMultipleChoices && status != w.status {
		w.next.WriteHeader(status) // too late for the client, but the cache learns of the failure
	}
}

func (w *writer) WriteHeaderNow() {
	if !w.Written() {
		w.size = 0
		w.next.WriteHeader(w.status)
	}
}

func (w *writer) Write(p []byte) (int, error) {
	if len(p) == 0 && !w.chosen {
		return 0, nil // gin's gzip ends with such a write, which must not pass for a response
	}
	w.WriteHeaderNow()
	n, err := w.next.Write(p)
	w.size += n
	return n, err
}

func (w *writer) WriteString(s string) (int, error) { return w.Write([]byte(s)) }

func (w *writer) Flush() {
	w.WriteHeaderNow()
	_ = http.NewResponseController(w.next).Flush() // gin's writers cannot report an error
}

func (w *writer) Hijack() (net.Conn, *bufio.ReadWriter, error) {
	w.sendBareHeader() // some WebSocket libraries write their 101 first
	w.size = max(w.size, 0)
	return http.NewResponseController(w.next).Hijack()
}

// finish gives the cache a status that was set and never written, as by c.Status alone.
func (w *writer) finish() {
	if w.chosen && !w.Written() {
		w.next.WriteHeader(w.status)
	}
}

// sendBareHeader sends a header that was written with no body, which the client's
// writer would go on holding.
func (w *writer) sendBareHeader() {
	if w.size == 0 && w.client.Status() == w.status {
		w.client.WriteHeaderNow()
	}
}
