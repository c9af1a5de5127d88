package drill

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"time"

	"github.com/redis/go-redis/v9"

	"example.com/layercache/examples/shop/app"
)

// An aside is a replica with plain cache-aside: GET, on a miss query and SET, and
// DEL after a commit. It has the same SQL, TTLs, client settings and limit on a GET
// as the shop, and also falls back on the database when Redis fails.
type aside struct {
	repo   app.Repository
	client *redis.Client
	prefix string
}

func (a aside) shopKey(id int64) string { return fmt.Sprintf("%s:shop:%d", a.prefix, id) }

func (a aside) Shop(ctx context.Context, id int64) (app.Shop, error) {
	return readAside(ctx, a.client, a.shopKey(id), func() (app.Shop, time.Duration, error) {
		shop, err := a.repo.Shop(ctx, id)
		return shop, app.ShopTTL(id, shop), err
	})
}

func (a aside) Dictionary(ctx context.Context, code string) ([]app.Term, error) {
	return readAside(ctx, a.client, a.prefix+":dictionary:"+code, func() ([]app.Term, time.Duration, error) {
		terms, err := a.repo.Dictionary(ctx, code)
		return terms, app.TTL, err
	})
}

// StorefrontPage caches the page under a key of its own, which RenameShop does not know of.
func (a aside) StorefrontPage(ctx context.Context, id int64) (app.Storefront, error) {
	return readAside(ctx, a.client, fmt.Sprintf("%s:page:%d", a.prefix, id), func() (app.Storefront, time.Duration, error) {
		shop, err := a.Shop(ctx, id)
		return app.Storefront{Shop: shop}, time.Minute, err
	})
}

func (a aside) WarmShops(ctx context.Context, ids ...int64) error {
	shops, err := a.repo.Shops(ctx, ids)
	if err != nil {
		return err
	}
	_, err = a.client.Pipelined(ctx, func(pipe redis.Pipeliner) error {
		for id, shop := range shops {
			data, err := json.Marshal(shop)
			if err != nil {
				return err
			}
			pipe.Set(ctx, a.shopKey(id), data, app.ShopTTL(id, shop))
		}
		return nil
	})
	return err
}

func (a aside) RenameShop(ctx context.Context, id int64, name string) (shop app.Shop, err error) {
	err = a.repo.InTx(ctx, func(tx app.Tx) error {
		if shop, err = tx.Shop(ctx, id); err != nil {
			return err
		}
		shop.Name = name
		shop, err = tx.SaveShop(ctx, shop)
		return err
	})
	if err != nil {
		return shop, err
	}
	return shop, a.client.Del(ctx, a.shopKey(id)).Err()
}

func readAside[V any](ctx context.Context, client *redis.Client, key string, load func() (V, time.Duration, error)) (value V, err error) {
	limited, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	data, missed := client.Get(limited, key).Bytes()
	if missed == nil && json.Unmarshal(data, &value) == nil {
		return value, nil
	}
	value, ttl, err := load()
	if err != nil || !errors.Is(missed, redis.Nil) { // a Redis that just failed is not waited for twice
		return value, err
	}
	if data, err = json.Marshal(value); err == nil {
		client.Set(ctx, key, data, ttl) // if it fails, the next read misses
	}
	return value, err
}
