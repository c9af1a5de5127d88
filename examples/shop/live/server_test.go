package live_test

import (
	"context"
	"encoding/json"
	"errors"
	"io"
	"log/slog"
	"net"
	"net/http"
	"strings"
	"sync"
	"testing"

	"github.com/redis/go-redis/v9/logging"
	"go.uber.org/goleak"

	"example.com/layercache/examples/shop/drill"
	"example.com/layercache/examples/shop/live"
	"example.com/layercache/internal/redistest"
)

func TestMain(m *testing.M) {
	logging.Disable()
	goleak.VerifyTestMain(m)
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// serve starts a shop on the Redis at redisURL, or on an embedded one.
func serve(t *testing.T, redisURL string) (addr string, stop func()) {
	t.Helper()
	rig, err := drill.Start(t.Context(), redisURL, slog.New(slog.DiscardHandler))
	must(t, err)
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	ctx, cancel := context.WithCancel(context.Background())
	served := make(chan error, 1)
	go func() { served <- live.Serve(ctx, listener, rig) }()
	stop = sync.OnceFunc(func() {
		cancel()
		if err := errors.Join(<-served, rig.Close()); err != nil {
			t.Errorf("stopping the shop: %v", err)
		}
	})
	t.Cleanup(stop)
	return listener.Addr().String(), stop
}

func TestServe(t *testing.T) {
	t.Parallel()
	addr, stop := serve(t, "")
	ask := func(request, host, site string) (int, string) {
		method, path, _ := strings.Cut(request, " ")
		r, _ := http.NewRequest(method, "http://"+addr+path, nil)
		r.Host, r.Close = host, true
		r.Header.Set("Sec-Fetch-Site", site)
		response, err := http.DefaultClient.Do(r)
		if err != nil {
			return 0, err.Error()
		}
		defer response.Body.Close()
		body, _ := io.ReadAll(response.Body)
		return response.StatusCode, string(body)
	}
	for _, c := range []struct {
		request, host, site string
		status              int
		want                string
	}{
		{"GET /", "", "", 200, "<title>layercache shop</title>"},
		{"GET /api/shops/900", "localhost:1", "", 200, `"id":900`},
		{"GET /metrics", "", "", 200, `layercache_redis_up{cache="catalog"} 1`},
		{"POST /live/drills/race", "", "same-origin", 200, `"verdict":"kept"`},
		{"POST /live/drills/race", "", "same-origin", 200, `"verdict":"kept"`},
		{"GET /admin/1?cache=catalog&key=http://localhost/api/catalog/101", "", "", 200, "L2, the shared store"},
		{"GET /admin", "", "", 200, "replica 1"},
		{"POST /admin/8?format=json&action=disable&cache=shop", "", "", 200, `"instance":"replica 8"`},
		{"POST /live/drills/race", "", "", 409, `cache "shop" of replica 8 is switched off`},
		{"POST /admin/8?format=json&action=enable&cache=shop", "", "", 200, "this instance only"},
		{"GET /admin/1", "shop.example", "", 403, "only as localhost"},
		{"POST /live/drills/fire", "", "", 404, "no such drill"},
		{"POST /live/drills/race", "", "cross-site", 403, "cross-origin"},
		{"GET /", "shop.example", "", 403, "only as localhost"},
	} {
		if status, body := ask(c.request, c.host, c.site); status != c.status || !strings.Contains(body, c.want) {
			t.Errorf("%+v: got %d %.300s", c, status, body)
		}
	}

	type totals struct {
		L1, L2, Shared, Absent, Loader, Reads, Queries int
		RedisUp                                        bool
	}
	var sample totals
	resample := func() {
		var samples []totals
		if _, body := ask("GET /live/samples", "", ""); json.Unmarshal([]byte(body), &samples) != nil || len(samples) == 0 {
			t.Fatalf("the samples are %q", body)
		}
		sample = samples[len(samples)-1]
	}
	resample()
	if s := sample; s.Queries == 0 || s.L1 == 0 || s.L1+s.L2+s.Shared+s.Absent+s.Loader != s.Reads {
		t.Errorf("the tiers do not add up: %+v", s)
	}

	// Stop in the middle of an outage.
	go ask("POST /live/drills/outage", "", "")
	redistest.Await(t, "the outage to show", func() bool {
		resample()
		return !sample.RedisUp
	})
	stop()
}
