package redisstore_test

import (
	"context"
	"database/sql"
	"fmt"
	"log"
	"time"

	"github.com/redis/go-redis/v9"

	"example.com/layercache/layered"
	"example.com/layercache/redisstore"
)

type Shop struct {
	ID   int64
	Name string
}

var db *sql.DB

func loadShop(ctx context.Context, id int64) (shop Shop, err error) {
	err = db.QueryRowContext(ctx, "SELECT id, name FROM shops WHERE id = $1", id).Scan(&shop.ID, &shop.Name)
	return shop, err
}

func Example() {
	ctx := context.Background()
	rdb := redis.NewClient(&redis.Options{Addr: "localhost:6379"})
	defer rdb.Close()

	store, err := redisstore.New(rdb, redisstore.Options{}) // one per process
	if err != nil {
		log.Panic(err)
	}
	defer store.Close()

	shops, err := layered.New(layered.Options[int64, Shop]{
		Name: "shop", Store: store, TTL: 30 * time.Minute,
		Load: loadShop, NotFound: sql.ErrNoRows,
	})
	if err != nil {
		log.Panic(err)
	}
	defer shops.Close()

	fmt.Println(shops.Get(ctx, 42))    // L1, else Redis, else one query for the whole fleet
	fmt.Println(shops.Delete(ctx, 42)) // after changing the row
}
