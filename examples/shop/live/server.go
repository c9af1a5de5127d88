// Package live keeps the shop running with gentle traffic, its JSON API, /metrics,
// each replica's admin page, and a page that charts the caches and runs drills.
package live

import (
	"context"
	_ "embed" // the page
	"encoding/json"
	"errors"
	"fmt"
	"math/rand/v2"
	"net"
	"net/http"
	"net/url"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"example.com/layercache/admin"
	"example.com/layercache/examples/shop/app"
	"example.com/layercache/examples/shop/drill"
	"example.com/layercache/metrics"
)

//go:embed page.html
var page []byte

type server struct {
	rig      *drill.Rig
	apis     []http.Handler
	turn     atomic.Uint64
	started  time.Time
	history  history
	drilling chan struct{} // is full while a drill or an admin action runs
	drill    atomic.Value  // the running drill's id, or ""
}

// Serve serves rig's shop on listener. When ctx ends it stops any drill, waits for
// requests to finish, and returns nil.
func Serve(ctx context.Context, listener net.Listener, rig *drill.Rig) error {
	ctx, cancel := context.WithCancel(ctx)
	var background sync.WaitGroup
	defer background.Wait()
	defer cancel()

	s := &server{rig: rig, started: time.Now(), drilling: make(chan struct{}, 1)}
	for _, a := range rig.Replicas() {
		s.apis = append(s.apis, a.Handler())
	}
	own, err := rig.Replicas()[0].OpenShop(ctx, app.Shop{Name: ownName, CategoryID: 108})
	if err != nil {
		return err
	}
	for range visitors {
		background.Go(func() { newVisitor(rand.Uint64(), own.ID).browse(ctx, s.api) })
	}
	s.history.add(s.sample())
	background.Go(func() { s.history.keep(ctx, s.sample) })

	web := &http.Server{
		Handler:     s.routes(),
		BaseContext: func(net.Listener) context.Context { return ctx },
		ReadTimeout: 30 * time.Second,
	}
	failed := make(chan error, 1)
	go func() { failed <- web.Serve(listener) }()
	select {
	case err := <-failed:
		return err
	case <-ctx.Done():
	}

	// Browsers open spare connections, for which Shutdown would wait five seconds.
	grace, stop := context.WithTimeout(context.Background(), time.Second)
	defer stop()
	err = web.Shutdown(grace)
	if errors.Is(err, context.DeadlineExceeded) {
		err = web.Close()
	}
	s.drilling <- struct{}{} // a drill that is winding down still needs the rig
	return err
}

func (s *server) routes() http.Handler {
	mux := http.NewServeMux()
	var groups []metrics.Source
	for i, a := range s.rig.Replicas() {
		groups = append(groups, a.Group)
		// Anyone on this machine is the demo's operator, and localOnly turns away everyone else.
		page := admin.Handler(a.Group, admin.Options{Instance: fmt.Sprint("replica ", i+1), Authorize: func(*http.Request) bool { return true }})
		mux.Handle(fmt.Sprint("GET /admin/", i+1), page)
		mux.Handle(fmt.Sprint("POST /admin/", i+1), s.inTurn(page.ServeHTTP))
	}
	registry := prometheus.NewRegistry()
	registry.MustRegister(metrics.NewCollector(groups...))

	mux.Handle("GET /admin", http.RedirectHandler("/admin/1", http.StatusFound))
	mux.HandleFunc("/api/", s.api)
	mux.Handle("GET /metrics", promhttp.HandlerFor(registry, promhttp.HandlerOpts{}))
	mux.HandleFunc("GET /{$}", func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", "text/html; charset=utf-8")
		_, _ = w.Write(page)
	})
	mux.HandleFunc("GET /live/samples", func(w http.ResponseWriter, _ *http.Request) { reply(w, s.history.all()) })
	mux.HandleFunc("GET /live/drills", func(w http.ResponseWriter, _ *http.Request) { reply(w, drill.All) })
	mux.HandleFunc("POST /live/drills/{id}", s.inTurn(s.runDrill))
	return localOnly(http.NewCrossOriginProtection().Handler(mux))
}

// localOnly turns away a web page whose own host name resolves to this machine.
func localOnly(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if host := (&url.URL{Host: r.Host}).Hostname(); host != "localhost" && !net.ParseIP(host).IsLoopback() {
			http.Error(w, "the shop answers only as localhost", http.StatusForbidden)
			return
		}
		next.ServeHTTP(w, r)
	})
}

// api is the load balancer.
func (s *server) api(w http.ResponseWriter, r *http.Request) {
	s.apis[s.turn.Add(1)%uint64(len(s.apis))].ServeHTTP(w, r)
}

// inTurn makes a request wait for the running drill, whose verdict it would spoil. That
// drill may only be winding down, after a reload of the page that began it.
func (s *server) inTurn(next http.HandlerFunc) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		select {
		case s.drilling <- struct{}{}:
			defer func() { <-s.drilling }()
			next(w, r)
		case <-r.Context().Done():
			http.Error(w, "the shop is stopping", http.StatusServiceUnavailable)
		}
	}
}

func (s *server) runDrill(w http.ResponseWriter, r *http.Request) {
	i := slices.IndexFunc(drill.All, func(d drill.Drill) bool { return d.ID == r.PathValue("id") })
	if i < 0 {
		http.Error(w, "there is no such drill", http.StatusNotFound)
		return
	}
	s.drill.Store(drill.All[i].ID)
	defer s.drill.Store("")
	result, err := s.rig.Run(r.Context(), drill.All[i])
	switch {
	case errors.Is(err, drill.ErrSwitchedOff):
		http.Error(w, err.Error(), http.StatusConflict)
	case err != nil:
		http.Error(w, err.Error(), http.StatusInternalServerError)
	default:
		reply(w, result)
	}
}

func reply[V any](w http.ResponseWriter, value V) {
	w.Header().Set("Content-Type", "application/json")
	_ = json.NewEncoder(w).Encode(value) // fails only if the client has left
}
