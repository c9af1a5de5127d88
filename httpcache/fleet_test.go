package httpcache_test

import (
	"encoding/hex"
	"net/http"
	"net/http/httptest"
	"runtime"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/redis/go-redis/v9"

	"example.com/layercache/httpcache"
	"example.com/layercache/internal/adaptertest"
	"example.com/layercache/internal/redistest"
	"example.com/layercache/redisstore"
)

// newFleet returns two instances on one Redis. Runs are numbered across both.
func newFleet(t *testing.T, handle origin) (a, b *rig) {
	server, runs := redistest.Start(t), new(atomic.Int64)
	shared := func(w http.ResponseWriter, r *http.Request, _ int64) { handle(w, r, runs.Add(1)) }
	return newInstance(t, server.Client(t), shared), newInstance(t, server.Client(t), shared)
}

func newStore(t *testing.T, client *redis.Client) *redisstore.Store {
	store, err := redisstore.New(client, redisstore.Options{})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { store.Close() })
	return store
}

func newInstance(t *testing.T, client *redis.Client, handle origin) *rig {
	g := newRig(t, httpcache.Options{Store: newStore(t, client), Scope: httpcache.Public}, handle)
	redistest.Await(t, "the feed", func() bool { return g.Stats().Store.FeedUp })
	return g
}

func (g *rig) storeCalls() uint64 { return g.Stats().Store.CallTime.Count }

func TestFleetRunsTheHandlerOnce(t *testing.T) {
	gate := make(chan struct{})
	a, b := newFleet(t, gated(gate, numbered(minute, "Cache-Tag: t", "Vary: A", "X-Two: 1", "X-Two: 2")))
	replies := []func() reply{a.start()}
	redistest.Await(t, "the handler", func() bool { return a.runs.Load() == 1 })
	for range 10 {
		replies = append(replies, a.start(), b.start())
	}
	redistest.Await(t, "the other instance to ask", func() bool { return b.storeCalls() > 0 })
	close(gate)
	for _, reply := range replies {
		reply().is(200, "v1", "X-Two: 1 | 2")
	}

	a.get("A: 1").is(200, "v2")
	// The client is answered before Redis has the response, and a HEAD does not wait for that.
	redistest.Await(t, "the fill", func() bool { return b.get("A: 1", "Cache-Control: only-if-cached").status == 200 })
	b.do("HEAD", "/", "A: 1").is(200, "", "Content-Length: 2")
	b.get("A: 1").is(200, "v2")
	b.ran(0)

	for _, invalidate := range []func() error{
		func() error { return a.InvalidateTags(t.Context(), "t") },
		func() error { return a.Clear(t.Context()) },
		func() error { return a.do("POST", "/").err },
	} {
		old := b.get().body
		if err := invalidate(); err != nil {
			t.Fatal(err)
		}
		redistest.Await(t, "the invalidation", func() bool { return b.get().body != old })
	}
}

func TestFleetRevalidatesOnce(t *testing.T) {
	a, b := newFleet(t, func(w http.ResponseWriter, r *http.Request, run int64) {
		numbered(map[bool]string{true: "Cache-Control: max-age=0, stale-while-revalidate=60", false: minute}[run == 1])(w, r, run)
	})
	a.get().is(200, "v1")
	b.get().is(200, "v1")
	a.get().is(200, "v1")
	a.get().is(200, "v2")
	a.ran(1)
	b.ran(1)
}

func TestRevalidationWithoutL1(t *testing.T) {
	opts := httpcache.Options{Store: newStore(t, redistest.Start(t).Client(t)), LocalBytes: -1}
	g := newRig(t, opts, func(w http.ResponseWriter, r *http.Request, run int64) {
		if r.Header.Get("If-None-Match") != "" {
			w.WriteHeader(http.StatusNotModified)
			return
		}
		numbered("Cache-Control: public, max-age=0, stale-if-error=60", `Etag: "a"`)(w, r, run)
	})
	redistest.Await(t, "the feed", func() bool { return g.Stats().Store.FeedUp })
	g.get().is(200, "v1")
	redistest.Await(t, "the fill", func() bool { return g.get("Cache-Control: only-if-cached, max-stale").status == 200 })
	g.get().is(200, "v1", "Cache-Status: web; fwd=stale; fwd-status=304; stored")
}

func TestKnownRoutesMakeNoStoreCalls(t *testing.T) {
	for _, line := range []string{minute, "Cache-Control: no-store"} {
		g, _ := newFleet(t, numbered(line))
		requests := func() {
			g.get()
			g.get("Cookie: ann")
			g.do("HEAD", "/")
		}
		requests()
		before := g.storeCalls()
		for range 100 {
			requests()
		}
		if after := g.storeCalls(); before == 0 || after != before {
			t.Errorf("%s: %d calls to learn the route, and then %d more", line, before, after-before)
		}
	}
}

func TestRedisOutageFailsNoRequest(t *testing.T) {
	proxy := redistest.StartProxy(t, redistest.Start(t).Addr())
	g := newInstance(t, proxy.Client(t), numbered(minute))
	g.get().is(200, "v1")
	proxy.Refuse()
	redistest.Await(t, "the outage", func() bool { return !g.Stats().Store.Up })
	g.do("POST", "/").is(200, "v2")
	g.get().is(200, "v3")
	proxy.Heal()
}

func allocated(f func()) uint64 {
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	f()
	runtime.ReadMemStats(&after)
	return after.TotalAlloc - before.TotalAlloc
}

func TestLargeBodyIsNotHeld(t *testing.T) {
	chunk := make([]byte, 32<<10)
	g := newRig(t, plain, func(w http.ResponseWriter, _ *http.Request, _ int64) {
		add(w.Header(), minute)
		for range 1 << 30 / len(chunk) {
			_, _ = w.Write(chunk)
		}
	})
	if bytes := allocated(func() { g.ServeHTTP(adaptertest.Sink{}, httptest.NewRequest(http.MethodGet, "/", nil)) }); bytes > 16<<20 {
		t.Errorf("passing on 1 GiB allocated %d bytes", bytes)
	}
}

func TestHitAllocations(t *testing.T) {
	for _, size := range []int{1 << 10, 100 << 10} {
		g := newRig(t, plain, func(w http.ResponseWriter, _ *http.Request, _ int64) {
			add(w.Header(), minute, "Vary: Accept-Encoding", `Etag: "a"`)
			_, _ = w.Write([]byte(strings.Repeat("x", size)))
		})
		for _, encoding := range []string{"gzip", "br"} { // a first variant and a second
			r, w := httptest.NewRequest(http.MethodGet, "/products/1?page=2", nil), adaptertest.Sink{}
			add(r.Header, "Accept-Encoding: "+encoding)
			hit := func() {
				clear(w)
				g.ServeHTTP(w, r)
			}
			hit()
			var allocs float64
			if bytes := allocated(func() { allocs = testing.AllocsPerRun(999, hit) }) / 1000; allocs > 5 || bytes >= 1<<10 {
				t.Errorf("a hit on %d bytes makes %v allocations of %d bytes", size, allocs, bytes)
			}
		}
		g.ran(2)
	}
}

// Every later release must find and read what version 1 stored.
func TestStoredFormat(t *testing.T) {
	client := redistest.Start(t).Client(t)
	const date = "Sat, 02 Jan 2027 00:00:00 GMT"
	newInstance(t, client, numbered(minute, "Date: "+date)).start()().is(200, "v1")
	keys := client.Keys(t.Context(), "lc:web:*example*").Val()
	if want := []string{"lc:web:false::example.com:/::::"}; !slices.Equal(keys, want) {
		t.Fatalf("keys = %q, want %q", keys, want)
	}
	var entry string
	redistest.Await(t, "the fill", func() bool {
		entry = client.Get(t.Context(), keys[0]).Val()
		return strings.HasPrefix(entry, "LC1V")
	})
	if got := hex.EncodeToString([]byte(entry[48:56])); got != "3d5edd3e24160624" {
		t.Errorf("the fingerprint is %s", got)
	}
	if got := hex.EncodeToString([]byte(entry)); !strings.Contains(got, "026eaa2721f16bc2") {
		t.Errorf("the entry lacks its URL's tag: %s", got)
	}
}
