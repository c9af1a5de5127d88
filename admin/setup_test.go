package admin_test

import (
	"context"
	"encoding/json"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"go.uber.org/goleak"

	"example.com/layercache/admin"
	"example.com/layercache/layered"
	"example.com/layercache/redisstore"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// secret is in every value, and must be in no response.
const secret = "s3cret"

var quiet = slog.New(slog.DiscardHandler)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// An instance is a group with its admin handler and a cache named shop, whose entries have the tag "shops".
type instance struct {
	t       *testing.T
	group   *layered.Group
	shops   *layered.Cache[int64, string]
	handler http.Handler
}

// start starts an instance named "a". It has no store if client is nil.
func start(t *testing.T, client *redis.Client) instance {
	t.Helper()
	opts := layered.GroupOptions{Logger: quiet}
	if client != nil {
		store, err := redisstore.New(client, redisstore.Options{CallTimeout: 10 * time.Second, Logger: quiet})
		must(t, err)
		t.Cleanup(func() { store.Close() })
		opts.Store = store
	}
	group, err := layered.NewGroup(opts)
	must(t, err)
	t.Cleanup(func() { group.Close() })
	in := instance{t: t, group: group, handler: admin.Handler(group, admin.Options{Instance: "a", Authorize: func(*http.Request) bool { return true }})}
	in.shops = open(in, "shop", func(ctx context.Context, _ int64) (string, error) {
		layered.AddTags(ctx, "shops")
		return secret, nil
	})
	return in
}

func open[K comparable](in instance, name string, load func(context.Context, K) (string, error)) *layered.Cache[K, string] {
	in.t.Helper()
	cache, err := layered.New(layered.Options[K, string]{Name: name, Group: in.group, TTL: time.Hour, Load: load})
	must(in.t, err)
	return cache
}

func read[K comparable](t *testing.T, cache *layered.Cache[K, string], key K) {
	t.Helper()
	_, err := cache.Get(t.Context(), key)
	must(t, err)
}

func has[K comparable](t *testing.T, cache *layered.Cache[K, string], key K) bool {
	t.Helper()
	_, present, err := cache.GetIfPresent(t.Context(), key)
	must(t, err)
	return present
}

// ask sends "METHOD query", with headers written as "Name: value". A POST's query goes in its body, but for format=json.
func (in instance) ask(request string, headers ...string) *httptest.ResponseRecorder {
	in.t.Helper()
	method, query, _ := strings.Cut(request, " ")
	body := ""
	if method == http.MethodPost {
		if rest, asJSON := strings.CutPrefix(query, "format=json&"); asJSON {
			query, body = "format=json", rest
		} else {
			query, body = "", query
		}
	}
	r, w := httptest.NewRequest(method, "/?"+query, strings.NewReader(body)), httptest.NewRecorder()
	r.Header.Set("Content-Type", "application/x-www-form-urlencoded")
	for _, header := range headers {
		name, value, _ := strings.Cut(header, ": ")
		r.Header.Set(name, value)
	}
	in.handler.ServeHTTP(w, r)
	if strings.Contains(w.Body.String(), secret) {
		in.t.Errorf("%s shows a value: %s", request, w.Body)
	}
	if strings.HasPrefix(w.Header().Get("Content-Type"), "text/html") && !strings.HasSuffix(strings.TrimSpace(w.Body.String()), "</html>") {
		in.t.Errorf("%s gives a page that is cut short: %s", request, w.Body)
	}
	return w
}

// want checks a response's status, and that its body has each of parts.
func (in instance) want(request string, status int, parts ...string) {
	in.t.Helper()
	w := in.ask(request)
	if w.Code != status {
		in.t.Errorf("%.100s: status %d, want %d: %.300s", request, w.Code, status, w.Body)
	}
	for _, part := range parts {
		if !strings.Contains(w.Body.String(), part) {
			in.t.Errorf("%.100s lacks %s:\n%s", request, part, w.Body)
		}
	}
}

// answer decodes what the API says to a GET.
func answer[T any](in instance, query string) (decoded T) {
	in.t.Helper()
	must(in.t, json.Unmarshal(in.ask("GET format=json&"+query).Body.Bytes(), &decoded))
	return decoded
}
