package localcache

const (
	// The window's share of the cache, in percent: at first, at least, at most.
	startWindow, minWindow, maxWindow = 10, 1, 90
	// A returning key moves the window's target by these multiples of its cost.
	// Leaning to a small window keeps a loop just over the cache's size from
	// turning the cache into an LRU, which would miss every time.
	growStep, shrinkStep = 2, 3
	// seenPerEntry is how many new keys are remembered, per entry of capacity.
	seenPerEntry = 4
	// entriesPerGhost sets how far back each kind of loss is remembered. Both
	// reach equally far, so their returns weigh a larger window against a
	// larger rest of the cache.
	entriesPerGhost = 10
)

// A history remembers keys that the cache has had, and sizes the window by
// those that come back. It remembers nothing until resize is called.
type history struct {
	target, floor, ceiling int64 // the window's size in bytes, and its bounds

	seen     ghosts // keys lately added
	rejected ghosts // keys lately lost that had never been protected
	evicted  ghosts // keys lately lost that had been
}

func newHistory(maxBytes int64) history {
	share := func(percent float64) int64 { return max(int64(float64(maxBytes)*percent/100), 1) }
	return history{target: share(startWindow), floor: share(minWindow), ceiling: share(maxWindow)}
}

// rescale follows a change in the cache's size. The window keeps its share.
func (h *history) rescale(from, to int64) {
	fresh := newHistory(to)
	h.floor, h.ceiling = fresh.floor, fresh.ceiling
	h.target = min(max(int64(float64(h.target)*float64(to)/float64(from)), h.floor), h.ceiling)
}

// resize forgets all keys, and makes room for those of a cache of so many entries.
func (h *history) resize(entries int) {
	h.seen = make(ghosts, entries*seenPerEntry)
	h.rejected = make(ghosts, entries/entriesPerGhost)
	h.evicted = make(ghosts, entries/entriesPerGhost)
}

// capacity returns the number of entries that resize was last given, or 0.
func (h *history) capacity() int { return len(h.seen) / seenPerEntry }

// arrive notes a key that the cache lacked, and reports whether it was here before.
func (h *history) arrive(hash uint64, cost int64) (seen bool) {
	if h.rejected.take(hash) {
		h.target = min(h.target+growStep*cost, h.ceiling)
	}
	if h.evicted.take(hash) {
		h.target = max(h.target-shrinkStep*cost, h.floor)
	}
	seen = h.seen.take(hash)
	h.seen.add(hash)
	return seen
}

// lose notes a key that was dropped for want of room. If a key that was never
// protected comes back, a longer stay in the window would have saved it. If a
// proven one does, a larger protected segment would have.
func (h *history) lose(hash uint64, proven bool) {
	if proven {
		h.evicted.add(hash)
	} else {
		h.rejected.add(hash)
	}
}

// ghosts remembers about as many hashes as its length, by 16 bits of each.
// Each new one overwrites whichever shares its place.
type ghosts []uint16

func (g ghosts) place(hash uint64) uint64 { return hash >> 32 * uint64(len(g)) >> 32 }

func (g ghosts) add(hash uint64) {
	if len(g) > 0 {
		g[g.place(hash)] = uint16(hash)
	}
}

// take reports whether g has hash, and forgets it.
func (g ghosts) take(hash uint64) bool {
	if len(g) == 0 || g[g.place(hash)] != uint16(hash) {
		return false
	}
	g[g.place(hash)] = 0
	return true
}
