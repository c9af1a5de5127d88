package httpcache

import (
	"runtime"
	"slices"
)

// panicDepth is how many of its callers panicking looks at. It allows for a recovery
// function that calls a helper, which writes through several middleware.
const panicDepth = 16

// panicking reports whether its caller was reached from a deferred function that a panic is
// running, even one that has already recovered. Recovery middleware inside the cache ends
// the panic before the cache sees it, and may then add to half a page as any handler would.
func panicking() bool {
	var callers [panicDepth]uintptr
	return slices.Contains(callers[:runtime.Callers(2, callers[:])], panicCaller)
}

// panicCaller is the place in the runtime from which a panic calls deferred functions.
var panicCaller = func() (pc uintptr) {
	defer func() {
		var caller [1]uintptr
		runtime.Callers(2, caller[:])
		pc, _ = caller[0], recover()
	}()
	panic("httpcache: finding the caller of deferred functions")
}()
