package metrics_test

import (
	"context"
	"fmt"
	"log"
	"net/http"
	"net/http/httptest"
	"strings"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"example.com/layercache/layered"
	"example.com/layercache/metrics"
)

func ExampleNewCollector() {
	shops, err := layered.New(layered.Options[int, string]{
		Name: "shop", TTL: time.Minute,
		Load: func(context.Context, int) (string, error) { return "Corner Bakery", nil },
	})
	if err != nil {
		log.Fatal(err)
	}
	defer shops.Close()
	mux := http.NewServeMux()

	registry := prometheus.NewRegistry()
	registry.MustRegister(metrics.NewCollector(shops))
	mux.Handle("GET /metrics", promhttp.HandlerFor(registry, promhttp.HandlerOpts{}))

	for range 3 {
		_, _ = shops.Get(context.Background(), 42)
	}
	scrape := httptest.NewRecorder()
	mux.ServeHTTP(scrape, httptest.NewRequest(http.MethodGet, "/metrics", nil))
	for line := range strings.Lines(scrape.Body.String()) {
		if strings.HasPrefix(line, "layercache_reads_total") && !strings.HasSuffix(line, " 0\n") {
			fmt.Print(line)
		}
	}
	// Output:
	// layercache_reads_total{cache="shop",outcome="l1"} 2
	// layercache_reads_total{cache="shop",outcome="loaded"} 1
}
