package values

import (
	"errors"
	"slices"
	"sync"
	"unsafe"
)

// maxDepth bounds the references on one path through a stored value, and so the stack.
const maxDepth = 10_000

// A target identifies what a pointer, slice or map refers to.
type target struct {
	typ unsafe.Pointer // the id of the slice, of the map, or of what is pointed to
	ptr unsafe.Pointer // nil for a nil reference
	len int            // of a slice, or one of the following
}

const (
	oneValue = -1
	wholeMap = -2
)

// target returns what the pointer, slice or map at p refers to.
func (n *node) target(p unsafe.Pointer) target {
	switch n.op {
	case opPointer:
		return n.elem.asTarget(word(p))
	case opMap:
		return target{n.id, word(p), wholeMap}
	}
	return target{n.id, word(p), (*sliceHeader)(p).len}
}

// asTarget returns the target that a pointer p would have.
func (n *node) asTarget(p unsafe.Pointer) target { return target{n.id, p, oneValue} }

// refer makes the pointer, slice or map at p refer to t.
func (n *node) refer(p unsafe.Pointer, t target) {
	if n.op == opSlice {
		*(*sliceHeader)(p) = sliceHeader{t.ptr, t.len, t.len}
	} else {
		setWord(p, t.ptr)
	}
}

// tracks reports whether n keeps the identity of t. Empty slices have none.
func (n *node) tracks(t target) bool { return n.tracked && t.len != 0 }

// A visit is a target that a walk has reached.
type visit struct {
	target
	copy   unsafe.Pointer // what a copy made of it
	inline bool           // it was met inside another value, not through a reference
}

// A content is what lies behind a reference: count values of n's type, or all of a map.
type content struct {
	n        *node
	dst, src unsafe.Pointer
	count    int // or oneValue, or wholeMap
}

// A trail remembers where one walk over a value has been. Its zero value is ready for use.
type trail struct {
	depth int
	log   *visitLog // nil until the first visit, which most values never make
	later []content // what lay too deep for the stack, in a walk that cannot refuse it
}

// resume returns something that was put off until later, or false if nothing is left.
func (t *trail) resume() (in content, ok bool) {
	if len(t.later) == 0 {
		return in, false
	}
	in, t.later = t.later[0], t.later[1:]
	return in, true
}

type visitLog struct {
	visits []visit
	index  map[target]int // of the first visit to each target, built when a search would be slow
	filed  int            // how many visits index covers
}

var visitLogs = sync.Pool{New: func() any { return new(visitLog) }}

func (t *trail) add(v visit) {
	if t.log == nil {
		t.log = visitLogs.Get().(*visitLog)
	}
	t.log.visits = append(t.log.visits, v)
}

// errSplitList is for a value that cannot even be copied.
var errSplitList = errors.New("a pointer into a linked list comes before the struct that holds the list's ends; reorder those fields")

// addInline records a struct that lies inside another value, so that later pointers find it.
// If a pointer has reached it first, it becomes two equal structs. That is harmless, except
// in a list whose code tells its ends by their addresses, and then addInline returns false.
func (t *trail) addInline(n *node, p, copied unsafe.Pointer) bool {
	if n.listElement {
		if i := t.find(n.asTarget(p)); i >= 0 && !t.visits()[i].inline {
			return false
		}
	}
	t.add(visit{n.asTarget(p), copied, true})
	return true
}

func (t *trail) visits() []visit {
	if t.log == nil {
		return nil
	}
	return t.log.visits
}

// find returns the number of the first visit to a target, or -1.
func (t *trail) find(to target) int {
	const searchable = 16
	visits, log := t.visits(), t.log
	if len(visits) <= searchable {
		return slices.IndexFunc(visits, func(v visit) bool { return v.target == to })
	}
	if log.index == nil {
		log.index = map[target]int{}
	}
	for ; log.filed < len(visits); log.filed++ {
		if _, ok := log.index[visits[log.filed].target]; !ok {
			log.index[visits[log.filed].target] = log.filed
		}
	}
	if i, ok := log.index[to]; ok {
		return i
	}
	return -1
}

// release ends the walk.
func (t *trail) release() {
	const maxPooledVisits = 1 << 10
	if log := t.log; log != nil && len(log.visits) <= maxPooledVisits {
		clear(log.visits)
		clear(log.index)
		log.visits, log.filed = log.visits[:0], 0
		visitLogs.Put(log)
	}
	t.log = nil
}
