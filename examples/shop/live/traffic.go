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

// A visitor makes up requests to the shop's API.
type visitor struct {
	random  *rand.Rand
	popular *rand.Zipf
	own     int64 // the only shop that visitors write, so that they undo no change of the user's
}

const ownName = "Renamed by the demo's traffic"

func newVisitor(seed uint64, own int64) visitor {
	random := rand.New(rand.NewPCG(seed, seed))
	return visitor{random, rand.NewZipf(random, 1.6, 1, 999), own}
}

func (v visitor) next() (method, path, body string) {
	switch n := v.random.IntN(1000); {
	case n < 2:
		return http.MethodPut, shopPath(v.own), fmt.Sprintf(`{"name": "%s, %d"}`, ownName, v.random.IntN(1000))
	case n < 50:
		path = shopPath(1<<50 + v.random.Int64N(1<<50))
	case n < 150:
		path = "/api/categories"
	case n < 250:
		path = "/api/dictionaries/" + []string{"payment", "delivery"}[n%2]
	case n < 350:
		path = fmt.Sprintf("/api/catalog/%d", 101+n%8)
	case n < 400:
		path = shopPath(v.own)
	default:
		path = shopPath(1 + int64(v.popular.Uint64()))
	}
	return http.MethodGet, path, ""
}

func shopPath(id int64) string { return fmt.Sprintf("/api/shops/%d", id) }

// browse makes requests until ctx ends.
func (v visitor) browse(ctx context.Context, api http.HandlerFunc) {
	for {
		select {
		case <-ctx.Done():
			return
		case <-time.After(rand.N(2 * thinkTime)):
		}
		method, path, body := v.next()
		api(httptest.NewRecorder(), httptest.NewRequestWithContext(ctx, method, path, strings.NewReader(body)))
	}
}
