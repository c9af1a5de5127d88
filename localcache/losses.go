package localcache

const (
	// lossPlaces is how many dropped keys a cache can watch.
	lossPlaces = 1024
	// leastReach is the fewest losses for which it watches each.
	leastReach = 16
)

// A losses watches keys that a cache has dropped for want of room, to see how many come
// back. It reaches back about as many losses as the cache has entries: a small cache
// forgets them early, and a large one watches a sample. A new key overwrites whichever
// shares its place. A cache without a budget has nil. Cache.mu guards it.
type losses struct {
	keys  [lossPlaces]struct{ hash, cost uint32 }
	hand  int   // the next place to forget
	bytes int64 // the cost of keys
	pressure
}

// A pressure is what a cache's losses have shown over some time.
type pressure struct {
	dropped        bool    // there were any
	returnsPerByte float64 // keys that came back, for each byte that it would have taken to keep those watched
}

// add notes a key that a cache of so many entries has dropped, or had no room for.
func (l *losses) add(hash uint64, cost int64, entries int) {
	if l == nil {
		return
	}
	l.dropped = true
	for range lossPlaces / max(entries, leastReach) {
		l.put(l.hand, 0, 0)
		l.hand = (l.hand + 1) % lossPlaces
	}
	if sampled := hash>>42*uint64(entries)>>22 < lossPlaces; sampled {
		l.put(lossPlace(hash), uint32(hash), uint32(min(cost, 1<<31)))
	}
}

// arrive notes a key that the cache lacked.
func (l *losses) arrive(hash uint64) {
	if at := lossPlace(hash); l != nil && l.keys[at].cost > 0 && l.keys[at].hash == uint32(hash) {
		l.returnsPerByte += 1 / float64(l.bytes)
		l.put(at, 0, 0)
	}
}

func lossPlace(hash uint64) int { return int(hash >> 32 % lossPlaces) }

func (l *losses) put(at int, hash, cost uint32) {
	k := &l.keys[at]
	l.bytes += int64(cost) - int64(k.cost)
	k.hash, k.cost = hash, cost
}
