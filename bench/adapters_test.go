package bench

import (
	"encoding/json"
	"reflect"
	"slices"
	"testing"

	"example.com/layercache/internal/redistest"
)

func TestPeersReturnWhatWasLoaded(t *testing.T) {
	encoded, err := json.Marshal(fullShops.build(0))
	noError(t, err)
	expect(t, "JSON bytes of the value that the docs describe", len(encoded), 280, 300)
	for _, name := range everyPeer {
		t.Run(name, func(t *testing.T) {
			s := setup[string, fullShop]{table: newTable(20, fullShops)}
			if name != "otter" && (haveRedis() || slices.Contains([]string{"rueidis", "go-redis-csc", "go-redis"}, name)) {
				s.redis = loopback(t)
			}
			read := func(from string, c cache[string, fullShop]) {
				for i, key := range s.table.keys {
					got, err := c.get(t.Context(), key)
					noError(t, err)
					got.Updated = got.Updated.UTC() // MessagePack drops the zone
					if want := fullShops.build(i); !reflect.DeepEqual(got, want) {
						t.Fatalf("from %s: got %+v, want %+v", from, got, want)
					}
				}
				optional(c.drain)
				expect(t, "loads after reading from "+from, s.table.loads.Load(), 20, 20)
			}
			first := peerNamed[fullShop](name).open(t, s)
			defer first.close()
			read("the loader", first)
			if s.redis == nil {
				read("L1", first)
				return
			}

			second := peerNamed[fullShop](name).open(t, s)
			defer second.close()
			read("Redis", second)
			read("L1", second)
			if name != "go-redis" {
				warm(t, s.redis, s.table, second) // fails if the peer's L1 is off
			}
			noError(t, second.del(t.Context(), s.table.keys[0]))
			redistest.Await(t, "a deleted key to load again", func() bool {
				readAll(t, s.table, second)
				return s.table.loads.Load() > 20
			})
		})
	}
}
