package app_test

import (
	"database/sql"
	"log/slog"
	"path/filepath"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"example.com/layercache/examples/shop/app"
	"example.com/layercache/redisstore"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func openDB(t *testing.T, path string) *sql.DB {
	t.Helper()
	db, err := app.OpenDB(path)
	must(t, err)
	t.Cleanup(func() { db.Close() })
	return db
}

func createDB(t *testing.T) (db *sql.DB, path string) {
	t.Helper()
	path = filepath.Join(t.TempDir(), "a shop?.db")
	db = openDB(t, path)
	_, err := db.Exec(app.Schema)
	must(t, err)
	return db, path
}

// start starts an instance on the Redis at addr.
func start(t *testing.T, db app.DB, addr string) *app.App {
	t.Helper()
	client := redis.NewClient(&redis.Options{Addr: addr})
	t.Cleanup(func() { client.Close() })
	store, err := redisstore.New(client, redisstore.Options{CallTimeout: 2 * time.Second, Logger: slog.New(slog.DiscardHandler)})
	must(t, err)
	t.Cleanup(func() { store.Close() })
	a, err := app.New(db, store)
	must(t, err)
	t.Cleanup(func() { a.Close() })
	return a
}

// nameOf reads shop 7, which the tests of Update rename.
func nameOf(t *testing.T, a *app.App) string {
	t.Helper()
	shop, err := a.Shop(t.Context(), 7)
	must(t, err)
	return shop.Name
}

func wantName(t *testing.T, who string, a *app.App, want string) {
	t.Helper()
	if got := nameOf(t, a); got != want {
		t.Errorf("%s read %q, want %q", who, got, want)
	}
}
