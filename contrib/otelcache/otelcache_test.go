package otelcache_test

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/redis/go-redis/extra/redisotel/v9"
	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	sdk "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"
	"go.opentelemetry.io/otel/trace"
	"go.uber.org/goleak"

	"example.com/layercache/contrib/otelcache"
	"example.com/layercache/httpcache"
	"example.com/layercache/internal/redistest"
	"example.com/layercache/layered"
	"example.com/layercache/redisstore"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

type options = layered.Options[string, string]

func must(tb testing.TB, err error) {
	tb.Helper()
	if err != nil {
		tb.Fatal(err)
	}
}

// A rig is the real SDK, recording every span.
type rig struct {
	*tracetest.SpanRecorder
	t        *testing.T
	provider *sdk.TracerProvider
}

func newRig(t *testing.T) rig {
	recorder := tracetest.NewSpanRecorder()
	return rig{recorder, t, sdk.NewTracerProvider(sdk.WithSpanProcessor(recorder))}
}

func newGroup(tb testing.TB, observer layered.Observer, store layered.Store) *layered.Group {
	group, err := layered.NewGroup(layered.GroupOptions{Observer: observer, Store: store, Logger: slog.New(slog.DiscardHandler)})
	must(tb, err)
	tb.Cleanup(func() { group.Close() })
	return group
}

func (g rig) group(keys bool, store layered.Store) *layered.Group {
	return newGroup(g.t, otelcache.New(otelcache.Options{TracerProvider: g.provider, Keys: keys}), store)
}

func join(tb testing.TB, group *layered.Group, opts options) *layered.Cache[string, string] {
	opts.Name, opts.Group, opts.TTL, opts.Jitter = "users", group, time.Minute, -1
	c, err := layered.New(opts)
	must(tb, err)
	return c
}

// within runs f under a span.
func (g rig) within(ctx context.Context, name string, f func(context.Context)) {
	ctx, span := g.provider.Tracer("test").Start(ctx, name)
	defer span.End()
	f(ctx)
}

// query is a loader that takes a second, in a span of its own.
func (g rig) query(ctx context.Context, key string) (string, error) {
	g.within(ctx, "query", func(context.Context) { time.Sleep(time.Second) })
	return key, nil
}

// get reads key in a trace called name. The spans show how that went.
func (g rig) get(name string, c *layered.Cache[string, string], key string) {
	g.within(g.t.Context(), name, func(ctx context.Context) { _, _ = c.Get(ctx, key) })
}

// want checks the spans that have ended, other than the test's own roots, and forgets them.
// Each is written as its path from the root, then its attributes, error and links.
func (g rig) want(want ...string) {
	g.t.Helper()
	byID := map[trace.SpanID]sdk.ReadOnlySpan{}
	for _, span := range g.Started() {
		byID[span.SpanContext().SpanID()] = span
	}
	var path func(trace.SpanContext) string
	path = func(sc trace.SpanContext) string {
		span := byID[sc.SpanID()]
		if !span.Parent().IsValid() {
			return span.Name()
		}
		return path(span.Parent()) + " > " + span.Name()
	}
	var got []string
	for _, span := range g.Ended() {
		if span.InstrumentationScope().Name == "test" && !span.Parent().IsValid() {
			continue
		}
		text := path(span.SpanContext())
		for _, a := range span.Attributes() {
			name, value := strings.TrimPrefix(string(a.Key), "layercache."), fmt.Sprint(a.Value.AsInterface())
			if usual := name == "keys" && value == "1" || name == "cache" && strings.HasSuffix(span.Name(), " "+value); !usual {
				text += ", " + name + "=" + value
			}
		}
		if span.Status().Code == codes.Error {
			text += ", error: " + span.Status().Description
		}
		var links []string
		for _, link := range span.Links() {
			links = append(links, ", link: "+path(link.SpanContext))
		}
		slices.Sort(links)
		got = append(got, text+strings.Join(links, ""))
	}
	if len(g.Started()) != len(g.Ended()) {
		g.t.Errorf("%d spans began and %d ended", len(g.Started()), len(g.Ended()))
	}
	slices.Sort(got)
	if slices.Sort(want); !slices.Equal(got, want) {
		g.t.Errorf("got spans:\n%s\nwant:\n%s", strings.Join(got, "\n"), strings.Join(want, "\n"))
	}
	g.Reset()
}

// together calls f for each name in turn, each while those before it still wait.
func together(f func(name string), names ...string) {
	var callers sync.WaitGroup
	for _, name := range names {
		callers.Go(func() { f(name) })
		synctest.Wait()
	}
	callers.Wait()
}

func TestSharedLoad(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g := newRig(t)
		users := join(t, g.group(false, nil), options{Load: g.query})
		together(func(name string) { g.get(name, users, "ann") }, "a", "b", "c")
		const load = "a > cache.read users > cache.load users"
		g.want(
			"a > cache.read users, outcome=loaded",
			load+", readers=3, link: b > cache.read users, link: c > cache.read users",
			load+" > query",
			"b > cache.read users, outcome=coalesced, link: "+load,
			"c > cache.read users, outcome=coalesced, link: "+load,
		)
		g.get("hit", users, "ann")
		g.want()
	})
}

func TestLoadOutlivesItsStarter(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g := newRig(t)
		users := join(t, g.group(false, nil), options{Load: g.query})
		together(func(name string) {
			ctx, cancel := context.WithTimeout(t.Context(), map[string]time.Duration{"a": time.Millisecond, "b": time.Hour}[name])
			defer cancel()
			g.within(ctx, name, func(ctx context.Context) { _, _ = users.Get(ctx, "ann") })
		}, "a", "b")
		const load = "a > cache.read users > cache.load users"
		g.want(
			"a > cache.read users, outcome=failed, error.type=timeout, error: timeout",
			load+", readers=1, link: b > cache.read users",
			load+" > query",
			"b > cache.read users, outcome=coalesced, link: "+load,
		)
	})
}

func TestKeysStayOutUnlessAskedFor(t *testing.T) {
	opts := options{Load: func(_ context.Context, key string) (string, error) { return "", errors.New("no row for " + key) }}
	g := newRig(t)
	g.get("a", join(t, g.group(false, nil), opts), "ann")
	g.want(
		"a > cache.read users, outcome=failed, error.type=_OTHER, error: _OTHER",
		"a > cache.read users > cache.load users, readers=1, error.type=_OTHER, error: _OTHER",
	)
	g.get("a", join(t, g.group(true, nil), opts), "ann\xff")
	g.want(
		`a > cache.read users, key=ann�, outcome=failed, error.type=_OTHER, error: layered: cache "users": load: no row for ann�`,
		"a > cache.read users > cache.load users, key=ann�, readers=1, error.type=_OTHER, error: no row for ann�",
	)
}

func TestBatchCountsItsOutcomes(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g := newRig(t)
		users := join(t, g.group(true, nil), options{Load: g.query, LoadMany: func(context.Context, []string) (map[string]string, error) {
			return map[string]string{"bob": "", "cy": ""}, nil
		}})
		must(t, users.Set(t.Context(), "hit", ""))
		together(func(name string) {
			g.within(t.Context(), name, func(ctx context.Context) {
				_, _ = users.GetMany(ctx, map[string][]string{"a": {"ann"}, "b": {"hit", "ann", "bob", "cy"}}[name])
			})
		}, "a", "b")
		const load = "a > cache.read users > cache.load users"
		g.want(
			"a > cache.read users, key=ann, outcome=loaded",
			load+", key=ann, readers=2, link: b > cache.read users",
			load+" > query",
			"b > cache.read users, keys=3, outcome=mixed, keys.loaded=2, keys.coalesced=1, link: "+load,
			"b > cache.read users > cache.load users, keys=2, readers=1",
		)
	})
}

func TestBackgroundRefreshIsATraceOfItsOwn(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g := newRig(t)
		users := join(t, g.group(false, nil), options{Load: g.query, StaleWhileRevalidate: time.Hour})
		must(t, users.Set(t.Context(), "ann", ""))
		time.Sleep(2 * time.Minute)
		g.get("a", users, "ann")
		time.Sleep(2 * time.Second)
		g.want("cache.load users, refresh=true, readers=0", "cache.load users > query")
	})
}

func TestGlobalProviderIsTheDefault(t *testing.T) {
	g := newRig(t)
	otel.SetTracerProvider(g.provider)
	opts := options{Load: func(context.Context, string) (string, error) { return "", layered.ErrNotFound }}
	g.get("a", join(t, newGroup(t, otelcache.New(otelcache.Options{}), nil), opts), "ann")
	g.want("a > cache.read users, outcome=loaded", "a > cache.read users > cache.load users, readers=1")
}

func TestThroughHTTPCache(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g := newRig(t)
		group := g.group(true, nil)
		users := join(t, group, options{Load: g.query})
		pages, err := httpcache.New(httpcache.Options{Name: "pages", Group: group})
		must(t, err)
		site := pages.Handler(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			name, _ := users.Get(r.Context(), "ann")
			w.Header().Set("Cache-Control", "public, max-age=60")
			fmt.Fprint(w, name)
		}))
		visit := func(name string) {
			g.within(t.Context(), name, func(ctx context.Context) {
				site.ServeHTTP(httptest.NewRecorder(), httptest.NewRequestWithContext(ctx, http.MethodGet, "/ann", nil))
			})
		}
		together(visit, "a", "b")
		const load, key = "a > cache.read pages > cache.load pages", ", key=http://example.com/ann"
		g.want(
			"a > cache.read pages"+key+", outcome=loaded",
			load+key+", readers=2, link: b > cache.read pages",
			load+" > cache.read users, key=ann, outcome=loaded",
			load+" > cache.read users > cache.load users, key=ann, readers=1",
			load+" > cache.read users > cache.load users > query",
			"b > cache.read pages"+key+", outcome=coalesced, link: "+load,
		)
		visit("hit")
		g.want()
	})
}

func TestStoreStaysOutOfRedisotel(t *testing.T) {
	server := redistest.Start(t)
	for _, filtered := range []bool{false, true} {
		g, client := newRig(t), server.Client(t)
		provider := trace.TracerProvider(g.provider)
		if filtered {
			provider = otelcache.ChildrenOnly(provider)
		}
		must(t, redisotel.InstrumentTracing(client, redisotel.WithTracerProvider(provider)))
		store, err := redisstore.New(client, redisstore.Options{})
		must(t, err)
		group := g.group(false, store)
		users := join(t, group, options{LocalBytes: -1, Load: func(context.Context, string) (string, error) { return "", nil }})
		redistest.Await(t, "a hit in Redis", func() bool {
			g.get("a", users, "ann")
			return users.Stats().Reads.L2 > 0
		})
		g.within(t.Context(), "own", func(ctx context.Context) { must(t, client.Ping(ctx).Err()) })
		must(t, errors.Join(group.Close(), store.Close()))

		var roots, pings, fromRedis int
		for _, span := range g.Ended() {
			switch text := fmt.Sprint(span.Attributes()); {
			case strings.Contains(span.InstrumentationScope().Name, "redisotel") && !span.Parent().IsValid():
				roots++
			case span.Name() == "ping":
				pings++
			case slices.Contains(span.Attributes(), attribute.String("layercache.outcome", "l2")):
				fromRedis++
			case filtered && strings.Contains(text, "ann"):
				t.Errorf("a span has the key: %s", text)
			}
		}
		if filtered != (roots == 0) || pings != 1 || fromRedis != 1 {
			t.Errorf("filtered %v: %d traces of the store's, %d of the program's own calls, %d hits in Redis", filtered, roots, pings, fromRedis)
		}
	}
}

// BenchmarkRead measures a hit, and a miss with a loader that does nothing: two spans. No span is exported.
func BenchmarkRead(b *testing.B) {
	tracing := func(sampler sdk.Sampler) layered.Observer {
		provider := sdk.NewTracerProvider(sdk.WithSampler(sampler), sdk.WithSyncer(tracetest.NewNoopExporter()))
		return otelcache.New(otelcache.Options{TracerProvider: provider})
	}
	for _, read := range []struct {
		name       string
		localBytes int64
	}{{"hit", 0}, {"miss", -1}} {
		for _, traces := range []struct {
			name     string
			observer layered.Observer
		}{{"off", nil}, {"unsampled", tracing(sdk.NeverSample())}, {"sampled", tracing(sdk.AlwaysSample())}} {
			b.Run("read="+read.name+"/traces="+traces.name, func(b *testing.B) {
				users := join(b, newGroup(b, traces.observer, nil), options{
					LocalBytes: read.localBytes,
					Load:       func(context.Context, string) (string, error) { return "", nil },
				})
				ctx, key := context.Background(), "ann"
				b.ReportAllocs()
				for i := 0; b.Loop(); i++ {
					if read.name == "miss" {
						key = strconv.Itoa(i)
					}
					if _, err := users.Get(ctx, key); err != nil {
						b.Fatal(err)
					}
				}
				if hits := users.Stats().Reads.L1; read.name == "miss" && hits > 0 || read.name == "hit" && hits < uint64(b.N-1) {
					b.Fatalf("%d hits in %d reads", hits, b.N)
				}
			})
		}
	}
}
