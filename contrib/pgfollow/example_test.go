package pgfollow_test

import (
	"context"
	"database/sql"
	"log"
	"os"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/redis/go-redis/v9"

	"example.com/layercache/contrib/pgfollow"
	"example.com/layercache/dbtag"
	"example.com/layercache/layered"
	"example.com/layercache/redisstore"
)

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

func Example() {
	db, err := sql.Open("pgx", os.Getenv("DATABASE_URL"))
	check(err)
	store, err := redisstore.New(redis.NewClient(&redis.Options{Addr: os.Getenv("REDIS_ADDR")}), redisstore.Options{})
	check(err)
	defer store.Close()
	group, err := layered.NewGroup(layered.GroupOptions{Store: store})
	check(err)
	defer group.Close()

	follower, err := pgfollow.Start(pgfollow.Options{
		URL:     os.Getenv("DATABASE_URL"),
		Group:   group,
		Tables:  []string{"users", "posts"},
		Columns: map[string][]string{"posts": {"author_id"}},
	})
	check(err)
	defer follower.Close()
	prometheus.MustRegister(follower)

	names, err := layered.New(layered.Options[int64, string]{
		Name: "user-names", Group: group, TTL: time.Hour, NotFound: sql.ErrNoRows,
		Load: func(ctx context.Context, id int64) (name string, err error) {
			layered.AddTags(ctx, dbtag.Row("users", id))
			err = db.QueryRowContext(ctx, "SELECT name FROM users WHERE id = $1", id).Scan(&name)
			return name, err
		},
	})
	check(err)
	log.Println(names.Get(context.Background(), 1))
}
