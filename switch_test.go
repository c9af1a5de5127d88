package layercache_test

import "testing"

func TestSwitchedOnInstanceRefusesALoadThatBeganBeforeThen(t *testing.T) {
	f := newFleet(t)
	db := newDatabase("k", "v1")
	c := open(f, options{Load: db.load})
	load := db.pauseNext()
	slow := getLater(t.Context(), c, "k")
	receive(t, load.reached)

	c.SetEnabled(false)
	db.set("k", "v2")
	wantGet(t, c, "k", "v2")
	c.SetEnabled(true)

	// An entry's times come back from Redis early by up to a round trip, which must not be what saves the read.
	for range 20 {
		inspect(t, c, "k")
	}
	close(load.release)
	wantResult(t, slow, "v1")
	awaitFills(t, c)
	wantGet(t, c, "k", "v2")
}
