package live

import (
	"context"
	"fmt"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"strings"
	"time"
)

// Together the visitors make about 300 requests a second.
const (
	visitors  = 12
	thinkTime = 40 * time.Millisecond
)

// visit browses the shop until ctx ends.
func visit(ctx context.Context, api http.HandlerFunc) {
	random := rand.New(rand.NewPCG(rand.Uint64(), rand.Uint64()))
	popular := rand.NewZipf(random, 1.6, 1, 999) // shops above 1000 are the drills'
	for {
		select {
		case <-ctx.Done():
			return
		case <-time.After(rand.N(2 * thinkTime)):
		}
		method, path, body := http.MethodGet, fmt.Sprintf("/api/shops/%d", 1+popular.Uint64()), ""
		switch n := random.IntN(1000); {
		case n < 2:
			method, body = http.MethodPut, fmt.Sprintf(`{"name": "Renamed %d"}`, random.IntN(1000))
		case n < 50:
			path = fmt.Sprintf("/api/shops/%d", -random.Int64())
		case n < 150:
			path = "/api/categories"
		case n < 250:
			path = "/api/dictionaries/" + []string{"payment", "delivery"}[n%2]
		case n < 350:
			path = fmt.Sprintf("/api/catalog/%d", 101+n%8)
		}
		api(httptest.NewRecorder(), httptest.NewRequestWithContext(ctx, method, path, strings.NewReader(body)))
	}
}
