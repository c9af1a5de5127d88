package localcache

const (
	// The window's share of the cache, in percent: at first, at least, at most.
	startWindow, minWindow, maxWindow = 10, 1, 90
	// A returning key moves the window's target by these multiples of its cost.
	// Leaning to Ristretto keeps a loop just over the cache's size from
	// turning the cache into an LRU, which would miss every time.
	growStep, shrinkStep = 2, 3
	// seenPerEntry is how many new keys are remembered, per entry of capacity.
	seenPerEntry = 4
	// entriesPerGhost sets how far back each kind of loss is remembered. Both
	// reach equally far, so their returns weigh a larger window against a
	// larger main store.
	entriesPerGhost = 10
)

// A window is the queue of entries that Ristretto does not have, with the
// history that sizes it.
type window[K comparable, V any] struct {
	newest *node[K, V] // in a ring: its next is the oldest
	bytes  int64

	target, floor, ceiling int64

	seen     history // keys lately added
	rejected history // keys that lately left the window and were not admitted
	evicted  history // keys that Ristretto lately evicted
}

func newWindow[K comparable, V any](maxBytes int64) window[K, V] {
	share := func(percent float64) int64 { return max(int64(float64(maxBytes)*percent/100), 1) }
	return window[K, V]{target: share(startWindow), floor: share(minWindow), ceiling: share(maxWindow)}
}

// resetHistory sizes the history for a cache of so many entries.
func (w *window[K, V]) resetHistory(entries int) {
	w.seen = make(history, entries*seenPerEntry)
	w.rejected = make(history, entries/entriesPerGhost)
	w.evicted = make(history, entries/entriesPerGhost)
}

// welcome adds a key that the cache lacks, and learns from why it lacks it.
func (w *window[K, V]) welcome(n *node[K, V]) {
	if w.rejected.take(n.hash) {
		w.target = min(w.target+growStep*n.cost, w.ceiling)
	}
	if w.evicted.take(n.hash) {
		w.target = max(w.target-shrinkStep*n.cost, w.floor)
	}
	n.repeated = w.seen.take(n.hash)
	w.seen.add(n.hash)
	w.push(n)
}

// due returns the oldest entry if the window holds more than goal bytes, or
// else nil. However large, an entry stays until floor bytes queue behind it.
func (w *window[K, V]) due(goal int64) *node[K, V] {
	if w.newest == nil || w.bytes <= goal || w.bytes-w.newest.next.cost < w.floor {
		return nil
	}
	return w.newest.next
}

func (n *node[K, V]) inWindow() bool { return n.next != nil }

func (w *window[K, V]) push(n *node[K, V]) {
	if w.newest == nil {
		w.newest, n.next = n, n
	}
	w.insertAfter(w.newest, n)
}

func (w *window[K, V]) insertAfter(at, n *node[K, V]) {
	n.prev, n.next = at, at.next
	n.prev.next, n.next.prev = n, n
	if at == w.newest {
		w.newest = n
	}
	w.bytes += n.cost
}

func (w *window[K, V]) remove(n *node[K, V]) {
	if n.next == n {
		w.newest = nil
	} else if n == w.newest {
		w.newest = n.prev
	}
	n.prev.next, n.next.prev = n.next, n.prev
	n.prev, n.next = nil, nil
	w.bytes -= n.cost
}

// A history remembers about as many hashes as its length, by fingerprint.
// Each new one overwrites whichever shares its place.
type history []uint16

func (h history) add(hash uint64) {
	if len(h) > 0 {
		h[place(hash, len(h))] = uint16(hash)
	}
}

// take reports whether h has hash, and forgets it.
func (h history) take(hash uint64) bool {
	i := place(hash, len(h))
	if len(h) == 0 || h[i] != uint16(hash) {
		return false
	}
	h[i] = 0
	return true
}
