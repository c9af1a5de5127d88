// Package drill puts the shop through the failures that caches are known for,
// beside plain cache-aside, and counts what reaches the database. None of it is
// needed to use the library; package app shows that.
package drill

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"github.com/alicebob/miniredis/v2"
	"github.com/redis/go-redis/v9"

	"example.com/layercache/examples/shop/app"
	"example.com/layercache/redisstore"
)

const (
	replicas = 8

	// The stores run with their default options. These are two of the defaults.
	callTimeout = 250 * time.Millisecond
	maxLag      = 2 * time.Second
)

// A replica is what the drills use of an instance of the shop.
type replica interface {
	Shop(ctx context.Context, id int64) (app.Shop, error)
	Dictionary(ctx context.Context, code string) ([]app.Term, error)
	StorefrontPage(ctx context.Context, id int64) (app.Storefront, error)
	WarmShops(ctx context.Context, ids ...int64) error
	RenameShop(ctx context.Context, id int64, name string) (app.Shop, error)
}

// served is a replica that uses layercache, with its API.
type served struct {
	*app.App
	api http.Handler
}

func (s served) StorefrontPage(ctx context.Context, id int64) (front app.Storefront, err error) {
	w := httptest.NewRecorder()
	s.api.ServeHTTP(w, httptest.NewRequestWithContext(ctx, http.MethodGet, fmt.Sprintf("/api/storefronts/%d", id), nil))
	if w.Code != http.StatusOK {
		return front, fmt.Errorf("the page of shop %d has status %d: %s", id, w.Code, w.Body)
	}
	err = json.Unmarshal(w.Body.Bytes(), &front)
	return front, err
}

// A fleet is replicas that share a database, each with a Redis client of its own.
type fleet struct {
	db       *database
	link     *link
	replicas []replica
	apps     []*app.App // the replicas again, if they use layercache
	clients  []*redis.Client
}

// A Rig is two fleets on one Redis: the shop, and the shop with plain cache-aside.
// It runs one drill at a time.
type Rig struct {
	layered, plain *fleet
	options        redis.Options
	admin          *redis.Client // is never cut
	prefix         string
	closers        []func() error
}

// Start starts a rig on the Redis at redisURL, where it keeps to a random prefix,
// or on an embedded one if that is empty.
func Start(ctx context.Context, redisURL string, log *slog.Logger) (*Rig, error) {
	r := &Rig{prefix: "shop-demo-" + rand.Text()[:8]}
	if err := r.start(ctx, redisURL, log); err != nil {
		return nil, errors.Join(err, r.Close())
	}
	return r, nil
}

func (r *Rig) start(ctx context.Context, redisURL string, log *slog.Logger) error {
	if err := r.connect(ctx, redisURL); err != nil {
		return err
	}
	dir, err := os.MkdirTemp("", "shop-demo-")
	if err != nil {
		return err
	}
	r.onClose(func() error { return os.RemoveAll(dir) })

	r.layered, err = r.startFleet(ctx, filepath.Join(dir, "layered.db"), func(f *fleet, client *redis.Client) (replica, error) {
		store, err := redisstore.New(client, redisstore.Options{Prefix: r.prefix, Logger: log})
		if err != nil {
			return nil, err
		}
		r.onClose(store.Close)
		shop, err := app.New(f.db, store)
		if err != nil {
			return nil, err
		}
		r.onClose(shop.Close)
		f.apps = append(f.apps, shop)
		return served{shop, shop.Handler()}, nil
	})
	if err != nil {
		return err
	}
	r.plain, err = r.startFleet(ctx, filepath.Join(dir, "plain.db"), func(f *fleet, client *redis.Client) (replica, error) {
		return aside{app.Repository{DB: f.db}, client, r.prefix + ":aside"}, nil
	})
	return err
}

func (r *Rig) connect(ctx context.Context, redisURL string) (err error) {
	if redisURL == "" {
		if redisURL, err = r.embedRedis(); err != nil {
			return err
		}
	}
	options, err := redis.ParseURL(redisURL)
	if bad, ok := errors.AsType[*url.Error](err); ok {
		err = bad.Err // the rest repeats the URL, password and all
	}
	if err != nil {
		return fmt.Errorf("want a Redis URL such as redis://localhost:6379: %w", err)
	}
	r.options = *options
	r.admin = redis.NewClient(options)
	r.onClose(r.admin.Close)
	if err := r.admin.Ping(ctx).Err(); err != nil {
		return fmt.Errorf("no answer from Redis at %s: %w", options.Addr, err)
	}
	r.onClose(r.removeKeys)
	return nil
}

// embedRedis starts miniredis, whose keys expire only when it is told that time has passed.
func (r *Rig) embedRedis() (redisURL string, err error) {
	server, err := miniredis.Run()
	if err != nil {
		return "", err
	}
	ctx, stop := context.WithCancel(context.Background())
	var clock sync.WaitGroup
	clock.Go(func() {
		for last := time.Now(); sleep(ctx, 10*time.Millisecond); {
			passed := time.Since(last)
			server.FastForward(passed)
			last = last.Add(passed)
		}
	})
	r.onClose(func() error {
		stop()
		clock.Wait()
		server.Close()
		return nil
	})
	return "redis://" + server.Addr(), nil
}

func (r *Rig) startFleet(ctx context.Context, path string, start func(*fleet, *redis.Client) (replica, error)) (*fleet, error) {
	db, err := createDatabase(ctx, path)
	if err != nil {
		return nil, err
	}
	r.onClose(db.Close)
	f := &fleet{db: db, link: &link{conns: map[*linkedConn]struct{}{}}}
	for range replicas {
		client := f.link.client(r.options)
		r.onClose(client.Close)
		f.clients = append(f.clients, client)
		next, err := start(f, client)
		if err != nil {
			return nil, err
		}
		f.replicas = append(f.replicas, next)
	}
	return f, nil
}

func (r *Rig) removeKeys() error {
	ctx, cancel := context.WithTimeout(context.Background(), 30*time.Second)
	defer cancel()
	scan := r.admin.Scan(ctx, 0, r.prefix+":*", 1000).Iterator()
	keys := slices.Collect(scan.Vals(ctx))
	err := scan.Err()
	if err == nil && len(keys) > 0 {
		err = r.admin.Del(ctx, keys...).Err()
	}
	if err != nil {
		return fmt.Errorf("removing the keys under %s: %w", r.prefix, err)
	}
	return nil
}

func (r *Rig) onClose(f func() error) { r.closers = append(r.closers, f) }

// Close stops both fleets, and removes their databases and Redis keys.
func (r *Rig) Close() (err error) {
	for _, f := range slices.Backward(r.closers) {
		err = errors.Join(err, f())
	}
	r.closers = nil
	return err
}

// Replicas returns the replicas that use layercache.
func (r *Rig) Replicas() []*app.App { return r.layered.apps }

// Queries returns how many reads each fleet has sent to its database.
func (r *Rig) Queries() (layered, plain uint64) {
	return r.layered.db.queries.Load(), r.plain.db.queries.Load()
}

// sleep reports whether d passed before ctx ended.
func sleep(ctx context.Context, d time.Duration) bool {
	select {
	case <-ctx.Done():
		return false
	case <-time.After(d):
		return true
	}
}
