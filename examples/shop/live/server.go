// Package live keeps the shop running with gentle traffic, its JSON API, /metrics
// and a page that charts the caches and runs drills.
package live

import (
	"context"
	_ "embed" // the page
	"encoding/json"
	"errors"
	"net"
	"net/http"
	"net/url"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"example.com/layercache/examples/shop/drill"
	"example.com/layercache/metrics"
)

//go:embed page.html
var page []byte

type server struct {
	rig      *drill.Rig
	caches   []metrics.Source
	apis     []http.Handler
	turn     atomic.Uint64
	drilling sync.Mutex
}

// Serve serves rig's shop on listener. When ctx ends it stops any drill, waits for
// requests to finish, and returns nil.
func Serve(ctx context.Context, listener net.Listener, rig *drill.Rig) error {
	ctx, cancel := context.WithCancel(ctx)
	var traffic sync.WaitGroup
	defer traffic.Wait()
	defer cancel()

	s := &server{rig: rig}
	for _, a := range rig.Replicas() {
		s.caches = append(s.caches, a.Shops, a.Tree, a.Dictionaries, a.Storefronts, a.Pages)
		s.apis = append(s.apis, a.Handler())
	}
	for range visitors {
		traffic.Go(func() { visit(ctx, s.api) })
	}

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
	err := web.Shutdown(grace)
	if errors.Is(err, context.DeadlineExceeded) {
		err = web.Close()
	}
	s.drilling.Lock() // a drill that is winding down still needs the rig
	return err
}

func (s *server) routes() http.Handler {
	registry := prometheus.NewRegistry()
	registry.MustRegister(metrics.NewCollector(s.caches...))

	mux := http.NewServeMux()
	mux.HandleFunc("/api/", s.api)
	mux.Handle("GET /metrics", promhttp.HandlerFor(registry, promhttp.HandlerOpts{}))
	mux.HandleFunc("GET /{$}", func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", "text/html; charset=utf-8")
		_, _ = w.Write(page)
	})
	mux.HandleFunc("GET /live/sample", func(w http.ResponseWriter, _ *http.Request) { reply(w, s.sample()) })
	mux.HandleFunc("GET /live/drills", func(w http.ResponseWriter, _ *http.Request) { reply(w, drill.All) })
	mux.HandleFunc("POST /live/drills/{id}", s.runDrill)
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

func (s *server) runDrill(w http.ResponseWriter, r *http.Request) {
	i := slices.IndexFunc(drill.All, func(d drill.Drill) bool { return d.ID == r.PathValue("id") })
	if i < 0 {
		http.Error(w, "there is no such drill", http.StatusNotFound)
		return
	}
	if !s.drilling.TryLock() {
		http.Error(w, "another drill is running", http.StatusConflict)
		return
	}
	defer s.drilling.Unlock()
	result, err := s.rig.Run(r.Context(), drill.All[i])
	if err != nil {
		http.Error(w, err.Error(), http.StatusInternalServerError)
		return
	}
	reply(w, result)
}

// A sample is the totals so far, over all caches and replicas.
type sample struct {
	L1      uint64 `json:"l1"`
	L2      uint64 `json:"l2"`
	Shared  uint64 `json:"shared"`
	Absent  uint64 `json:"absent"`
	Loader  uint64 `json:"loader"`
	Reads   uint64 `json:"reads"`
	Queries uint64 `json:"queries"`
	Plain   uint64 `json:"plain"` // queries of the cache-aside fleet, which only drills use
	RedisUp bool   `json:"redisUp"`
}

func (s *server) sample() sample {
	total := sample{RedisUp: true}
	total.Queries, total.Plain = s.rig.Queries()
	for _, cache := range s.caches {
		stats := cache.Stats()
		r := stats.Reads
		total.L1 += r.L1
		total.L2 += r.L2
		total.Shared += r.Coalesced + r.Stale
		total.Absent += r.Absent + r.Rejected
		total.Loader += r.Loaded + r.Missed + r.Failed
		total.Reads += r.Total()
		total.RedisUp = total.RedisUp && stats.Store.FeedUp
	}
	return total
}

func reply[V any](w http.ResponseWriter, value V) {
	w.Header().Set("Content-Type", "application/json")
	_ = json.NewEncoder(w).Encode(value) // fails only if the client has left
}
