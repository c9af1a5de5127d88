package httpcache

import (
	"context"
	"errors"
	"maps"
	"net/http"
	"slices"
	"time"

	"example.com/layercache/internal/clock"
	"example.com/layercache/internal/coherence"
	"example.com/layercache/internal/tier"
)

// streamAfter is how long a response may go on after its first flush before it
// counts as a stream. ReverseProxy flushes every response of unknown length.
const streamAfter = time.Second

var (
	errLeft   = errors.New("the request that was loading has left")
	errFailed = errors.New("the handler failed")
)

// A fill is where a load meets the request that it belongs to. The load runs on a
// goroutine of the inner cache, and may start late or never; the handler may run
// only on the request's. So the load offers the request a turn, and awaits its verdict.
type fill struct {
	turn    chan context.Context // brings the load's
	flushed chan struct{}
	verdict chan verdict
	landed  chan struct{} // closed when the read has returned
}

// A verdict is the result of a load. With neither field set, waiters run their own handlers.
type verdict struct {
	res       *response
	inherited coherence.Cells // the tags of the stale response, if res was made from it
	err       error
}

// A reading is the result of a read past L1.
type reading struct {
	tier.Versioned[*response]
	err      error
	outcome  outcome
	answered bool // this request's handler ran, and the client has its response
}

// bypassed reports whether the request is under layered.Bypass or layered.Update.
func (x *exchange) bypassed() bool {
	_, err := x.cache.entries.Query(x.r.Context(), x.key, tier.Query[*response]{Reach: tier.Nowhere})
	return err != nil
}

// local returns the entry in L1, if there is one.
func (x *exchange) local() (_ tier.Versioned[*response], ok bool) {
	found, err := x.cache.entries.Query(x.r.Context(), x.key, tier.Query[*response]{Reach: tier.Local})
	return found, err == nil
}

// read returns an entry newer than the stale one, from the store or from another
// request's handler. If the load falls to this request, read answers it.
func (x *exchange) read() reading {
	c, k, id, began := x.cache, x.key, x.pass, clock.Now()
	query := tier.Query[*response]{Reach: tier.Everywhere, NewerThan: x.newerThan}
	if x.peeks {
		found, err := c.entries.Query(x.r.Context(), k, query)
		return reading{Versioned: found, err: err, outcome: fromL2}
	}

	f := &fill{make(chan context.Context), make(chan struct{}), make(chan verdict, 1), make(chan struct{})}
	ctx, cancel := context.WithCancel(x.r.Context())
	defer cancel()
	defer func() { <-f.landed }() // routers reuse what the context holds
	got, left := reading{outcome: fromL2}, ctx.Done()
	query.Load = func(load context.Context) (*response, coherence.Cells, error) {
		v, late := f.await(load, left)
		if late {
			c.passes.remember(id.url, pass{})
		}
		return v.res, v.inherited, v.err
	}
	go func() {
		defer close(f.landed)
		got.Versioned, got.err = c.entries.Query(ctx, k, query)
	}()

	select {
	case load := <-f.turn:
		return reading{outcome: x.lead(load, f), answered: true}
	case <-f.landed:
		if got.Age < clock.Now().Sub(began) {
			got.outcome = coalesced
		}
		return got
	}
}

// await is the load. late means that it stopped waiting for a handler that still runs.
func (f *fill) await(load context.Context, left <-chan struct{}) (v verdict, late bool) {
	select {
	case f.turn <- load:
	case <-left:
		return verdict{err: errLeft}, false
	}
	var streaming <-chan time.Time
	for flushed := f.flushed; ; flushed = nil {
		select {
		case v := <-f.verdict:
			return v, false
		case <-flushed:
			streaming = time.After(streamAfter)
		case <-streaming:
			return verdict{}, true
		case <-load.Done():
			return verdict{err: load.Err()}, true
		case <-left:
			if len(f.verdict) > 0 {
				return <-f.verdict, false
			}
			return verdict{err: errLeft}, false
		}
	}
}

// lead runs the handler as the key's load. The client's conditions give way to the
// stale response's, as a 304 for the client would leave nothing to store.
func (x *exchange) lead(load context.Context, f *fill) outcome {
	var conditions http.Header
	if x.stale != nil && !x.staleIsGone() {
		conditions = x.stale.conditions()
	}
	r, inside := enclose(load, x.r, x.cache)
	w := &writer{visit: x.visit, validating: len(conditions) > 0, draft: &draft{
		fill: f, inside: inside, began: clock.Now(), handed: r, request: r.Header.Clone(), outerVary: x.w.Header()["Vary"],
	}}
	defer keepPattern(x.r, r)
	if w.validating || r.Header["If-None-Match"] != nil || r.Header["If-Modified-Since"] != nil {
		r.Header, w.conditional = canonical(r.Header), true
		delete(r.Header, "If-None-Match")
		delete(r.Header, "If-Modified-Since")
		maps.Copy(r.Header, conditions)
	}
	switch w.run(r); {
	case w.rescued:
		return servedStale
	case w.draft.failed:
		return failed
	}
	return loaded
}

// staleIsGone reports whether the stale response has left the cache since it was read.
// It may have been invalidated while the request waited, and a 304 would bring it back.
func (x *exchange) staleIsGone() bool {
	found, ok := x.local()
	if !ok { // L1 may be off, or too small
		var err error
		found, err = x.cache.entries.Query(x.r.Context(), x.key, tier.Query[*response]{Reach: tier.Everywhere})
		ok = err == nil
	}
	return !ok || found.Version != x.newerThan
}

// store ends a load with the handler's whole response.
func (w *writer) store() {
	d := w.draft
	took := clock.Now().Sub(d.began)
	if took >= w.cache.opts.MaxWait {
		w.reject(tooSlow)
		return
	}
	if d.terms.initialAge += took; d.terms.remaining() <= 0 {
		w.reject(expired)
		return
	}
	res := newResponse(d.terms, w.status, canonical(w.outer), d.judged, d.body)
	v := verdict{res: res}
	switch {
	case w.validated: // the body was chosen as before and built from the same entries, whatever the 304 says
		res.bind(d.request, w.stale.vary)
		v.inherited = w.stale.built
	case d.resetVary:
		res.bind(d.request, d.terms.vary)
	default:
		res.bind(d.request, nil)
	}
	if w.sendEarly(res); w.gainedCookie() {
		w.reject(setsCookie)
		return
	}
	// Waiters and the store come first, so that a slow client holds up nobody.
	w.decide(v)
	<-d.landed
	if len(d.verdict) == 0 { // the load was still there to take it
		w.noteStored()
		w.cache.passes.forget(w.pass)
	}
}

// noteStored says in Cache-Status that the response goes to the cache, unless that is switched off.
func (w *writer) noteStored() {
	if !w.cache.entries.Enabled() {
		w.refusal = switchedOff
	} else {
		w.draft.note += "; stored"
	}
}

// sendEarly sends the held header of a response that is not public, before the
// response is shared, as session middleware sets its cookie only then.
func (w *writer) sendEarly(res *response) {
	if w.held == nil || w.public {
		return
	}
	w.noteStored()
	if sniffed := res.values("Content-Type"); w.implicit && sniffed != nil {
		w.held["Content-Type"] = slices.Clone(sniffed) // outer middleware cannot sniff it now
	}
	w.implicit, w.draft.unsent, w.draft.body = false, w.draft.body, nil
	w.release()
}

// gainedCookie reports whether a response that is not public was given a cookie on its way out.
func (w *writer) gainedCookie() bool {
	return !slices.Equal(w.w.Header()["Set-Cookie"], w.cookies) && !w.public
}

// adoptStale carries on as if the handler, in place of its 304, had written the
// stale response with the new headers.
func (w *writer) adoptStale() {
	h := w.stale.freshen(canonical(w.outer), w.draft.judged)
	if h == nil {
		w.reject(badStatus)
		replace(w.w.Header(), w.outer)
		w.stale = nil
		w.forward()
		return
	}
	replace(w.w.Header(), h)
	w.validating, w.muted, w.draft.note = false, false, "; fwd-status=304"
	w.begin(w.stale.status)
	_, _ = w.Write(w.stale.body) // it fails only if the client has left
}

// discard is the client of a handler that revalidates a response already sent.
type discard http.Header

func (d discard) Header() http.Header       { return http.Header(d) }
func (discard) WriteHeader(int)             {}
func (discard) Write(p []byte) (int, error) { return len(p), nil }
func (discard) Flush()                      {}
