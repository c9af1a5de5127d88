package drill

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"sync"
	"time"

	"example.com/layercache/examples/shop/app"
	"example.com/layercache/layered"
)

// A Drill is one way in which a cache can fail its database.
type Drill struct {
	ID      string `json:"id"`
	Setup   string `json:"setup"`
	Promise string `json:"promise"`

	shops  int  // how many shops the drill needs, which no cache has seen
	onSale bool // whether they are on sale, and so expire quickly
	cuts   bool // whether it cuts Redis off, so that failed calls are no sign of a stall

	run   func(*trial) error
	kept  func(Figures) bool // beyond what every drill promises: no failed or stale read
	paced bool               // it mostly waits, so both fleets run it at once

}

// All are the drills, in the order in which the demo runs them.
var All = []Drill{stampede, penetration, avalanche, race, ripple, hotKey, bloom, outage}

func sequence(first int64, n int) []int64 {
	ids := make([]int64, n)
	for i := range ids {
		ids[i] = first + int64(i)
	}
	return ids
}

var stampede = Drill{
	ID:      "stampede",
	Setup:   "1,000 callers ask for one cold key at once",
	Promise: "1 query",
	shops:   1,
	run: func(t *trial) error {
		id := t.ids[0]
		watch(t, id)
		t.burst(1000, 1000, t.shops(id))
		return nil
	},
	kept: func(f Figures) bool { return f.Queries == 1 },
}

const absentCodes = 25

// Dictionaries have no Bloom filter, so only remembered absence protects them.
var penetration = Drill{
	ID:      "penetration",
	Setup:   "a flood of 25 dictionary codes that do not exist",
	Promise: "1 query per code",
	run: func(t *trial) error {
		codes := make([]string, absentCodes)
		for i := range codes {
			codes[i] = fmt.Sprintf("missing-%x", rand.Uint64())
		}
		watch(t, codes...)
		t.burst(connections, 2000, func(r replica, i int) error { return absent(r.Dictionary(t.ctx, codes[i%len(codes)])) })
		return nil
	},
	kept: func(f Figures) bool { return f.Queries == absentCodes },
}

const (
	avalancheKeys = 96 // so that steady traffic reads each once per window

	// pastExpiry is how long traffic runs to see shops on sale expire.
	pastExpiry = app.SaleTTL + 200*time.Millisecond
)

var avalanche = Drill{
	ID:      "avalanche",
	Setup:   "96 keys loaded together expire under traffic",
	Promise: "under half reload at once",
	paced:   true,
	shops:   avalancheKeys,
	onSale:  true,
	run: func(t *trial) error {
		ids := t.ids
		if err := t.replicas[0].WarmShops(t.ctx, ids...); err != nil {
			return err
		}
		watch(t, ids...)
		t.steady(pastExpiry, t.shops(ids...))
		return nil
	},
	kept: func(f Figures) bool { return f.Queries > 0 && float64(f.Peak)*window.Seconds() < avalancheKeys/2 },
}

var race = Drill{
	ID:      "race",
	Setup:   "a row changes while a slow load holds its old value",
	Promise: "no stale read afterwards",
	shops:   1,
	run: func(t *trial) error {
		id := t.ids[0]
		loading, renamed, answered := make(chan struct{}), make(chan struct{}), make(chan struct{})
		hold := sync.OnceFunc(func() {
			close(loading)
			<-renamed
		})
		t.delay = func() {
			hold()
			time.Sleep(queryTime)
		}
		watch(t, id)
		go func() {
			defer close(answered)
			t.request(0, t.shops(id))
		}()

		var err error
		select {
		case <-loading:
			_, err = t.replicas[1].RenameShop(t.ctx, id, newName())
		case <-answered:
			err = errors.New("a cold key was answered without a query")
		}
		close(renamed)
		<-answered
		return errors.Join(err, t.compare(id, 399, t.shop(id)))
	},
	kept: func(Figures) bool { return true },
}

// The page is built from a storefront, and that from the shop.
var ripple = Drill{
	ID:      "ripple",
	Setup:   "a write names only its row, which a page shows through two caches",
	Promise: "no stale page; 1 query",
	paced:   true,
	shops:   1,
	run: func(t *trial) error {
		id := t.ids[0]
		onPage := func(r replica) (app.Shop, error) {
			front, err := r.StorefrontPage(t.ctx, id)
			return front.Shop, err
		}
		for _, r := range t.replicas {
			if _, err := onPage(r); err != nil {
				return err
			}
		}
		watch(t, id)
		if _, err := t.replicas[0].RenameShop(t.ctx, id, newName()); err != nil {
			return err
		}
		if err := t.awaitLog(); err != nil {
			return err
		}
		return t.compare(id, 400, onPage)
	},
	kept: func(f Figures) bool { return f.Queries == 1 },
}

func newName() string { return fmt.Sprintf("Renamed %x", rand.Uint32()) }

const slowQuery = 100 * time.Millisecond

var hotKey = Drill{
	ID:      "hot-key",
	Setup:   "a hot key with a 100 ms query expires under traffic",
	Promise: "p99 stays under 10 ms",
	paced:   true,
	shops:   1,
	onSale:  true,
	run: func(t *trial) error {
		id := t.ids[0]
		if err := t.replicas[0].WarmShops(t.ctx, id); err != nil {
			return err
		}
		for _, r := range t.replicas {
			if _, err := r.Shop(t.ctx, id); err != nil {
				return err
			}
		}
		t.delay = func() { time.Sleep(slowQuery) }
		watch(t, id)
		t.steady(pastExpiry, t.shops(id))
		return nil
	},
	kept: func(f Figures) bool { return f.Queries > 0 && f.P99 < slowQuery/10 },
}

var bloom = Drill{
	ID:      "bloom",
	Setup:   "a flood of shop ids that do not exist, all different",
	Promise: "99% are stopped",
	run: func(t *trial) error {
		if err := t.await("the Bloom filters", func(s layered.Stats) bool { return s.BloomReady }); err != nil {
			return err
		}
		ids := sequence(1<<40+rand.Int64N(1<<40), 2000)
		watch(t, ids...)
		t.burst(connections, len(ids), func(r replica, i int) error { return absent(r.Shop(t.ctx, ids[i])) })
		return nil
	},
	kept: func(f Figures) bool { return f.Queries*100 <= f.Requests },
}

const outageKeys = 5

// The write shows the price of never being stale: layercache refuses it and rolls
// it back, while cache-aside commits it and loses the DEL.
var outage = Drill{
	ID:      "outage",
	Setup:   "Redis is cut off; 5 cold keys are read, 1 written",
	Promise: "reads wait briefly; write refused",
	paced:   true,
	shops:   outageKeys + 1,
	cuts:    true,
	run: func(t *trial) error {
		ids := t.ids
		written, read := ids[0], ids[1:]
		if err := t.replicas[0].WarmShops(t.ctx, written); err != nil {
			return err
		}
		watch(t, ids...)

		t.link.cut()
		var traffic sync.WaitGroup
		traffic.Go(func() { t.steady(750*time.Millisecond, t.shops(read...)) })
		_, refused := t.replicas[0].RenameShop(t.ctx, written, newName())
		traffic.Wait()
		t.link.mend()

		if t.apps != nil && !errors.Is(refused, layered.ErrUnavailable) {
			t.failure = errors.Join(errors.New("a write without Redis did not give ErrUnavailable"), refused)
		}
		if err := t.awaitRedis(); err != nil {
			return err
		}
		return t.compare(written, 100, t.shop(written))
	},
	kept: func(f Figures) bool {
		// With no Redis to share through, each replica loads each key once per MaxLag.
		fewQueries := f.Queries <= (outageKeys+1)*replicas*int(f.elapsed/maxLag+2)
		// A read waits CallTimeout for Redis. As much again is allowed for its query and a busy machine.
		return fewQueries && f.P99 < 2*callTimeout
	},
}
