// Blog is a gin and GORM service with cached rows, lists and pages, and no call that invalidates them.
//
//	cd examples/blog
//	go run .                                       # on a temporary SQLite database
//	go run . -postgres postgres://localhost/blog   # also follows what psql and others write
//	go run . -postgres … -redis redis://localhost  # shares the caches between replicas
//
// Each page's Cache-Status header says whether it came from the cache. The caches are in blog.go.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"os"
	"os/signal"
	"path/filepath"
	"syscall"
	"time"

	"github.com/gin-gonic/gin"
	"github.com/glebarez/sqlite"
	"github.com/redis/go-redis/v9"
	"gorm.io/driver/postgres"
	"gorm.io/gorm"
	"gorm.io/gorm/logger"

	"example.com/layercache/contrib/gormcache"
	"example.com/layercache/contrib/pgfollow"
	"example.com/layercache/layered"
	"example.com/layercache/redisstore"
)

type config struct{ postgres, redis string }

func main() {
	var c config
	flag.StringVar(&c.postgres, "postgres", "", "use and follow the PostgreSQL database at this `URL`, not a temporary SQLite one")
	flag.StringVar(&c.redis, "redis", "", "share the caches through the Redis at this `URL`; needs -postgres")
	port := flag.Int("port", 8080, "the `port` on loopback; 0 picks a free one")
	flag.Parse()

	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	context.AfterFunc(ctx, stop) // a second Ctrl-C kills
	listener, err := net.Listen("tcp", fmt.Sprintf("127.0.0.1:%d", *port))
	if err == nil {
		err = run(ctx, c, listener, func() { fmt.Printf("The blog is at http://%s until Ctrl-C.\n", listener.Addr()) })
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, "blog:", err)
		os.Exit(1)
	}
}

// run serves the blog until ctx ends. It calls ready once it has started.
func run(ctx context.Context, c config, listener net.Listener, ready func()) error {
	defer listener.Close()
	var store layered.Store
	if c.redis != "" {
		if c.postgres == "" {
			return errors.New("-redis needs -postgres, since its entries would outlive a temporary database")
		}
		options, err := redis.ParseURL(c.redis)
		if err != nil {
			return err
		}
		client := redis.NewClient(options)
		defer client.Close()
		shared, err := redisstore.New(client, redisstore.Options{Prefix: "blog"})
		if err != nil {
			return err
		}
		defer shared.Close()
		store = shared
	}
	group, err := layered.NewGroup(layered.GroupOptions{Store: store})
	if err != nil {
		return err
	}
	defer group.Close()

	dialector := postgres.Open(c.postgres)
	if c.postgres == "" {
		dir, err := os.MkdirTemp("", "blog")
		if err != nil {
			return err
		}
		defer os.RemoveAll(dir)
		dialector = sqlite.Open(filepath.Join(dir, "blog.db") + "?_pragma=foreign_keys(1)&_pragma=journal_mode(WAL)&_pragma=busy_timeout(5000)")
	}
	db, err := gorm.Open(dialector, &gorm.Config{TranslateError: true, Logger: logger.NewSlogLogger(slog.Default(), logger.Config{
		LogLevel: logger.Warn, IgnoreRecordNotFoundError: true,
	})})
	if err != nil {
		return err
	}
	pool, err := db.DB()
	if err != nil {
		return err
	}
	defer pool.Close()

	// The plugin tags what loaders read, and invalidates what this service writes before the write returns.
	if err := db.Use(gormcache.New(group)); err != nil {
		return err
	}
	if err := db.AutoMigrate(&Post{}, &Comment{}); err != nil {
		return err
	}
	// The follower invalidates what everyone else writes.
	if c.postgres != "" {
		follower, err := pgfollow.Start(pgfollow.Options{URL: c.postgres, Group: group, Tables: []string{"posts", "comments"}})
		if err != nil {
			return err
		}
		defer follower.Close()
	}

	gin.SetMode(gin.ReleaseMode)
	routes, err := newBlog(db, group)
	if err != nil {
		return err
	}
	ready()
	return serve(ctx, listener, routes)
}

func serve(ctx context.Context, listener net.Listener, routes http.Handler) error {
	server := &http.Server{Handler: routes, ReadTimeout: 10 * time.Second}
	failed := make(chan error, 1)
	go func() { failed <- server.Serve(listener) }()
	select {
	case err := <-failed:
		return err
	case <-ctx.Done():
		return server.Shutdown(context.Background())
	}
}
