package otelcache_test

import (
	"log"

	"github.com/redis/go-redis/extra/redisotel/v9"
	"github.com/redis/go-redis/v9"
	"go.opentelemetry.io/otel"

	"example.com/layercache/contrib/otelcache"
	"example.com/layercache/layered"
)

var store layered.Store // from redisstore.New

func Example() {
	group, err := layered.NewGroup(layered.GroupOptions{
		Store:    store,
		Observer: otelcache.New(otelcache.Options{}),
	})
	if err != nil {
		log.Fatal(err)
	}
	defer group.Close()
}

func ExampleChildrenOnly() {
	client := redis.NewClient(&redis.Options{})
	provider := otelcache.ChildrenOnly(otel.GetTracerProvider())
	if err := redisotel.InstrumentTracing(client, redisotel.WithTracerProvider(provider)); err != nil {
		log.Fatal(err)
	}
	defer client.Close()
}
