package localcache

// A segment is one of the three parts of the cache, which the package's
// documentation describes. They are listed in the order that forceRoom takes from them.
type segment uint8

const (
	probation segment = iota // the entries that Ristretto has, or gets with the next batch
	protected
	window
	segmentCount
)

// A queue holds a segment's nodes in order of arrival.
type queue[K comparable, V any] struct {
	oldest *node[K, V] // in a ring: its prev is the newest
	bytes  int64
}

func (q *queue[K, V]) push(n *node[K, V]) {
	if q.oldest == nil {
		q.oldest, n.prev = n, n
	}
	q.insertBefore(q.oldest, n)
}

func (q *queue[K, V]) insertBefore(at, n *node[K, V]) {
	n.prev, n.next = at.prev, at
	n.prev.next, n.next.prev = n, n
	q.bytes += n.cost
}

// replace puts n in old's place.
func (q *queue[K, V]) replace(old, n *node[K, V]) {
	q.insertBefore(old.next, n)
	q.remove(old)
}

// remove also unlinks n, so that a caller who keeps its value keeps no other alive.
func (q *queue[K, V]) remove(n *node[K, V]) {
	if n.next == n {
		q.oldest = nil
	} else if n == q.oldest {
		q.oldest = n.next
	}
	n.prev.next, n.next.prev = n.next, n.prev
	n.prev, n.next = nil, nil
	q.bytes -= n.cost
}

// all yields the nodes, oldest first. The queue must not change meanwhile.
func (q *queue[K, V]) all(yield func(*node[K, V]) bool) {
	for n := q.oldest; n != nil && yield(n) && n.next != q.oldest; {
		n = n.next
	}
}
