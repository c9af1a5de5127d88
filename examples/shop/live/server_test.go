package live_test

import (
	"context"
	"encoding/json"
	"io"
	"log/slog"
	"net"
	"net/http"
	"strings"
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

func TestServe(t *testing.T) {
	rig, err := drill.Start(t.Context(), "", slog.New(slog.DiscardHandler))
	if err != nil {
		t.Fatal(err)
	}
	defer rig.Close()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	ctx, stop := context.WithCancel(t.Context())
	defer stop()
	served := make(chan error, 1)
	go func() { served <- live.Serve(ctx, listener, rig) }()

	ask := func(request, host, site string) (int, string) {
		method, path, _ := strings.Cut(request, " ")
		r, _ := http.NewRequest(method, "http://"+listener.Addr().String()+path, nil)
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
		{"POST /live/drills/fire", "", "", 404, "no such drill"},
		{"POST /live/drills/race", "", "cross-site", 403, "cross-origin"},
		{"GET /", "shop.example", "", 403, "only as localhost"},
	} {
		if status, body := ask(c.request, c.host, c.site); status != c.status || !strings.Contains(body, c.want) {
			t.Errorf("%+v: got %d %.300s", c, status, body)
		}
	}

	var sample struct {
		L1, L2, Shared, Absent, Loader, Reads, Queries int
		RedisUp                                        bool
	}
	resample := func() {
		if _, body := ask("GET /live/sample", "", ""); json.Unmarshal([]byte(body), &sample) != nil {
			t.Fatalf("the sample is %q", body)
		}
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
	if err := <-served; err != nil {
		t.Errorf("Serve: %v", err)
	}
}
