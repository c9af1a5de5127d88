package main

import (
	"bytes"
	"context"
	"database/sql"
	"encoding/json"
	"errors"
	"fmt"
	"log"
	"math/big"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"reflect"
	"strings"
	"sync/atomic"
	"time"

	"example.com/layercache/httpcache"
	"example.com/layercache/layered"
)

// A cache holds rows, each tagged with its key. A row whose key begins with
// "absent" does not exist at version 0.
type cache interface {
	// read returns the version of the row that the cache gave, and exits if
	// that equals no version.
	read(ctx context.Context, key string) int
	set(ctx context.Context, key string) error
	delete(ctx context.Context, key string) error

	InvalidateTags(context.Context, ...string) error
	Clear(context.Context) error
	Stats() layered.Stats
	Close() error
}

var loads atomic.Int64

func exists(key string, version int) bool { return version > 0 || !strings.HasPrefix(key, "absent") }

var kinds = map[string]func(name string) cache{
	"shops":   rowsOf(nil, shopAt),
	"json":    rowsOf(layered.JSON[Notice](), noticeAt),
	"methods": rowsOf(layered.JSON[Shop](), shopAt), // big.Int has JSON methods
	"custom":  rowsOf[Shop](ownCodec{}, shopAt),
	"pointer": rowsOf(nil, func(key string, version int) *Shop { return new(shopAt(key, version)) }),
	"text":    rowsOf(nil, func(key string, version int) string { return fmt.Sprint(key, "\xff", version) }),
	"large":   rowsOf(nil, noise),
	"pages":   openPages,
}

type Shop struct {
	ID      int64 `json:"id"`
	Name    string
	Rating  float64
	Opened  time.Time
	Closed  *time.Time
	Note    sql.NullString
	Server  netip.Addr
	Sales   *big.Int
	Labels  []string
	Empty   []string
	Stock   map[string]int
	Extra   map[string]any
	Logo    []byte
	Annexes []Shop
}

func shopAt(key string, version int) Shop {
	return Shop{
		ID: int64(version), Name: "Bäckerei " + key, Rating: 4.1,
		Opened: time.Date(2020, 2, 29, 1, 2, 3, 456789012, time.UTC),
		Note:   sql.NullString{String: "cash only", Valid: true},
		Server: netip.MustParseAddr("::1"), Sales: new(big.Int).Lsh(big.NewInt(1), 70),
		Labels: []string{"bread", ""}, Empty: []string{}, Stock: map[string]int{"rye": -1},
		Extra: map[string]any{"open": true, "hours": []any{7.5, "late", nil}}, Logo: []byte{0, 255},
		Annexes: []Shop{{ID: 1 << 40}},
	}
}

type Notice struct {
	Text   string `json:"text"`
	Posted time.Time
	Server netip.Addr
	Counts map[string]int
}

func noticeAt(key string, version int) Notice {
	shop := shopAt(key, version)
	return Notice{shop.Name, shop.Opened, shop.Server, map[string]int{"version": version}}
}

type ownCodec struct{}

func (ownCodec) Marshal(s Shop) ([]byte, error) { return json.Marshal(s) }

func (ownCodec) Unmarshal(data []byte) (s Shop, err error) { return s, json.Unmarshal(data, &s) }

// noise returns half a MiB that does not compress.
func noise(key string, version int) []byte {
	var seed [32]byte
	copy(seed[:], fmt.Sprint(version, key))
	b := make([]byte, 512<<10)
	must(rand.NewChaCha8(seed).Read(b))
	return b
}

// A rowKey has a field that needs escaping in Redis.
type rowKey struct {
	Tenant, Name string
}

func keyOf(name string) rowKey { return rowKey{"{a:b} 5%", name} }

type rows[V any] struct {
	*layered.Cache[rowKey, V]
	at func(key string, version int) V
}

func rowsOf[V any](codec layered.Codec[V], at func(string, int) V) func(string) cache {
	return func(name string) cache {
		return rows[V]{must(layered.New(layered.Options[rowKey, V]{
			Name: name, Store: store, TTL: time.Hour, NotFoundTTL: time.Hour, Codec: codec,
			Tags: func(key rowKey, _ V) []string { return []string{key.Name} },
			Load: func(ctx context.Context, key rowKey) (none V, _ error) {
				loads.Add(1)
				if v := version(ctx, key.Name); exists(key.Name, v) {
					return at(key.Name, v), nil
				}
				return none, layered.ErrNotFound
			},
		})), at}
	}
}

func (r rows[V]) read(ctx context.Context, key string) int {
	got, err := r.Get(ctx, keyOf(key))
	if errors.Is(err, layered.ErrNotFound) && !exists(key, 0) {
		return 0
	}
	check(err)
	return findVersion(ctx, key, func(v int) bool { return exists(key, v) && reflect.DeepEqual(got, r.at(key, v)) })
}

func (r rows[V]) set(ctx context.Context, key string) error {
	return r.Set(ctx, keyOf(key), r.at(key, version(ctx, key)))
}

func (r rows[V]) delete(ctx context.Context, key string) error { return r.Delete(ctx, keyOf(key)) }

func findVersion(ctx context.Context, key string, equals func(version int) bool) int {
	for v := version(ctx, key); v >= 0; v-- {
		if equals(v) {
			return v
		}
	}
	log.Fatalf("the value of %s equals none that the database has held", key)
	return 0
}

type pages struct {
	*httpcache.Cache
	site http.Handler
}

func openPages(name string) cache {
	c := must(httpcache.New(httpcache.Options{Name: name, Store: store}))
	return pages{c, c.Handler(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Method == http.MethodGet {
			loads.Add(1)
			key := strings.TrimPrefix(r.URL.Path, "/")
			writePage(w, key, version(r.Context(), key))
		}
	}))}
}

func writePage(w http.ResponseWriter, key string, version int) {
	w.Header().Set("Cache-Control", "public, max-age=3600")
	w.Header().Set("Cache-Tag", key)
	w.Header().Set("Content-Type", "text/plain")
	w.Header()["X-Two"] = []string{"1", "2"}
	if strings.HasPrefix(key, "varied") {
		w.Header().Set("Vary", "Accept-Language")
	}
	if !exists(key, version) {
		w.WriteHeader(http.StatusNotFound)
	}
	fmt.Fprint(w, strings.Repeat(fmt.Sprintln(key, version), 1000))
}

func (p pages) request(ctx context.Context, method, key string) *httptest.ResponseRecorder {
	w, r := httptest.NewRecorder(), httptest.NewRequestWithContext(ctx, method, "/"+key+"?b=2&a=1", nil)
	r.Header.Set("Accept-Language", "nb")
	p.site.ServeHTTP(w, r)
	return w
}

func (p pages) read(ctx context.Context, key string) int {
	got := p.request(ctx, http.MethodGet, key)
	return findVersion(ctx, key, func(v int) bool {
		want := httptest.NewRecorder()
		writePage(want, key, v)
		for _, field := range []string{"Cache-Control", "Content-Type", "X-Two", "Vary"} {
			if !reflect.DeepEqual(got.Header()[field], want.Header()[field]) {
				return false
			}
		}
		return got.Code == want.Code && bytes.Equal(got.Body.Bytes(), want.Body.Bytes())
	})
}

// A response cannot be set, so set and delete both send an unsafe request.
func (p pages) set(ctx context.Context, key string) error { return p.delete(ctx, key) }

func (p pages) delete(ctx context.Context, key string) error {
	p.request(ctx, http.MethodPost, key)
	return nil
}
