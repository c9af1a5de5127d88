package localcache

// A window is a queue of the newest entries, kept as a ring.
type window[K comparable, V any] struct {
	oldest        *node[K, V]
	bytes, target int64
}

// insert puts n just ahead of at, or last if at is nil.
func (w *window[K, V]) insert(n, at *node[K, V]) {
	w.bytes += n.cost
	if w.oldest == nil {
		w.oldest, n.prev, n.next = n, n, n
		return
	}
	if at == nil {
		at = w.oldest
	} else if at == w.oldest {
		w.oldest = n
	}
	n.prev, n.next = at.prev, at
	n.prev.next, at.prev = n, n
}

func (w *window[K, V]) remove(n *node[K, V]) {
	w.bytes -= n.cost
	if n.next == n {
		w.oldest = nil
	} else if w.oldest == n {
		w.oldest = n.next
	}
	n.prev.next, n.next.prev = n.next, n.prev
	n.prev, n.next = nil, nil
}
