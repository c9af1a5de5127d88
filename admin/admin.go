// Package admin is an operator's page and JSON API for a [layered.Group]. It lists
// the caches, their hot keys and unannounced changes, and what each tier holds for
// a key. It can delete a key, invalidate a tag, clear a cache and switch caches
// off. It shows keys and tags, but never values.
//
// docs/operating.md describes the API.
package admin

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"os"

	"example.com/layercache/layered"
)

// Options configures a [Handler].
type Options struct {
	// Authorize reports whether a request may be served. It is required: without it
	// every request gets 403. Only a POST changes anything, so refusing those makes
	// the page read-only.
	Authorize func(*http.Request) bool

	// Instance names this process on the page, which shows only its figures. The
	// default is the host name and process id.
	Instance string
}

type handler struct {
	group   *layered.Group
	opts    Options
	origins http.CrossOriginProtection
}

// Handler returns the page and API for group. It reads only a request's query and
// form, never its path, so it works wherever it is mounted, with or without
// [http.StripPrefix]. It panics if group is nil.
func Handler(group *layered.Group, opts Options) http.Handler {
	if group == nil {
		panic("admin: the group is nil")
	}
	if opts.Instance == "" {
		host, _ := os.Hostname() // without it, the process id is still of some use
		opts.Instance = fmt.Sprintf("%s:%d", host, os.Getpid())
	}
	return &handler{group: group, opts: opts}
}

// maxBody leaves room for the longest key, with every byte escaped.
const maxBody = 64 << 10

func (h *handler) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	header := w.Header()
	header.Set("Content-Security-Policy", contentPolicy)
	header.Set("X-Frame-Options", "DENY")
	header.Set("X-Content-Type-Options", "nosniff")
	header.Set("Referrer-Policy", "same-origin") // the page's URLs have keys in them
	header.Set("Cache-Control", "no-store")
	r.Body = http.MaxBytesReader(w, r.Body, maxBody)

	asJSON := r.URL.Query().Get("format") == "json"
	switch err := h.admit(w, r); {
	case err != nil && asJSON:
		writeJSON(w, struct{}{}, err)
	case err != nil:
		http.Error(w, err.Error(), statusOf(err))
	case !asJSON:
		h.servePage(w, r)
	case r.Method == http.MethodPost:
		done, err := h.act(r.Context(), r.Form)
		writeJSON(w, done, err)
	default:
		found, err := h.look(r.Context(), r.Form)
		writeJSON(w, found, err)
	}
}

// admit decides whether a request is served at all, and parses its form.
func (h *handler) admit(w http.ResponseWriter, r *http.Request) error {
	// Parsing comes first because Authorize may read the form, which would swallow its error.
	malformed := r.ParseForm()
	switch {
	case h.opts.Authorize == nil:
		return refuse(http.StatusForbidden, "Options.Authorize is not set, so nothing is served")
	case !h.opts.Authorize(r):
		return refuse(http.StatusForbidden, "not authorized")
	case r.Method != http.MethodGet && r.Method != http.MethodHead && r.Method != http.MethodPost:
		w.Header().Set("Allow", "GET, HEAD, POST")
		return refuse(http.StatusMethodNotAllowed, "use GET to look and POST to change")
	case h.origins.Check(r) != nil:
		return refuse(http.StatusForbidden, "a page of another origin may not change anything")
	case malformed != nil:
		return refuse(http.StatusBadRequest, "the query or form is malformed: %v", malformed)
	case r.Method != http.MethodPost && r.Form.Has("action"):
		w.Header().Set("Allow", "POST")
		return refuse(http.StatusMethodNotAllowed, "an action needs a POST")
	}
	return nil
}

// A refusal is an error in a request, with its HTTP status.
type refusal struct {
	status  int
	message string
}

func (r refusal) Error() string { return r.message }

func refuse(status int, format string, args ...any) error {
	return refusal{status, "admin: " + fmt.Sprintf(format, args...)}
}

func statusOf(err error) int {
	if r, ok := errors.AsType[refusal](err); ok {
		return r.status
	}
	switch {
	case err == nil:
		return http.StatusOK
	case errors.Is(err, layered.ErrUnavailable), errors.Is(err, layered.ErrClosed),
		errors.Is(err, context.Canceled), errors.Is(err, context.DeadlineExceeded):
		return http.StatusServiceUnavailable
	}
	return http.StatusBadRequest // a cache's other errors are about the key that it was given
}

// writeJSON answers with err if there is one, and otherwise with answer.
func writeJSON[T any](w http.ResponseWriter, answer T, err error) {
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(statusOf(err))
	// Encoding fails only if the client has left.
	if err != nil {
		_ = json.NewEncoder(w).Encode(map[string]string{"error": err.Error()})
	} else {
		_ = json.NewEncoder(w).Encode(answer)
	}
}
