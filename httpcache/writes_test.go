package httpcache_test

import (
	"flag"
	"fmt"
	"net/http"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"example.com/layercache/httpcache"
	"example.com/layercache/internal/redistest"
	"example.com/layercache/redisstore"
)

var posts = flag.Int("posts", 4000, "how many POSTs TestWritesRebuildNoOtherPage sends")

func TestWritesRebuildNoOtherPage(t *testing.T) {
	const pages, writers = 200, 16
	var built atomic.Int64
	a, b := newFleet(t, func(w http.ResponseWriter, r *http.Request, run int64) {
		if r.Method == http.MethodGet {
			built.Add(1)
		}
		numbered("Cache-Control: public, max-age=3600")(w, r, run)
	})
	readAll := func() {
		for i := range pages {
			a.do("GET", fmt.Sprint("/pages/", i))
			b.do("GET", fmt.Sprint("/pages/", i))
		}
	}
	readAll()
	marker := b.do("GET", "/marker").body

	var all sync.WaitGroup
	for first := range writers {
		all.Go(func() {
			for i := first; i < *posts; i += writers {
				a.do("POST", fmt.Sprint("/orders/", i))
			}
		})
	}
	all.Wait()
	// Once the other instance has heard of this last write, it has heard of them all.
	a.do("POST", "/marker")
	redistest.Await(t, "the last write", func() bool { return b.do("GET", "/marker").body != marker })

	before := built.Load()
	readAll()
	if rebuilt := built.Load() - before; rebuilt != 0 {
		t.Errorf("%d POSTs to other URLs rebuilt %d of %d pages", *posts, rebuilt, pages)
	}
}

// Redis hangs and no call to it times out, so a write that waited for it would not
// return until Redis is back.
func TestWriteDoesNotWaitForAStoreThatIsDown(t *testing.T) {
	server := redistest.Start(t)
	back := redistest.StartProxy(t, server.Addr())
	front := redistest.StartProxy(t, back.Addr())
	client := redis.NewClient(&redis.Options{Addr: front.Addr(), ReadTimeout: -1})
	t.Cleanup(func() { client.Close() })
	store, err := redisstore.New(client, redisstore.Options{CallTimeout: time.Hour})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { store.Close() })
	writer := newRig(t, httpcache.Options{Store: store}, numbered(public))
	reader := newInstance(t, server.Client(t), numbered(public))
	redistest.Await(t, "the store", func() bool { return writer.Stats().Store.Up })
	reader.get().is(200, "v1")

	// With no timeout, it takes a refusal to show the store that Redis is down.
	back.Hang()
	front.Refuse()
	redistest.Await(t, "the outage", func() bool { return !writer.Stats().Store.Up })
	front.Heal()

	var write sync.WaitGroup
	var returned atomic.Bool
	defer write.Wait()
	defer back.Heal()
	write.Go(func() {
		writer.do("POST", "/").is(200, "v1")
		returned.Store(true)
	})
	redistest.Await(t, "the write to return while Redis hangs", returned.Load)

	back.Heal()
	redistest.Await(t, "the write to reach the other instance", func() bool { return reader.get().body != "v1" })
}
