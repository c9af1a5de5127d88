package flight

import (
	"sync/atomic"

	"example.com/layercache/internal/coherence"
)

// A Flight is one attempt to answer a key. It is listed under the key's mutex from
// before it asks the store until the store has taken its result, so that every
// invalidation in that time finds it. Methods need the mutex unless they say otherwise.
type Flight[T any] struct {
	owner  T
	older  *Flight[T]
	done   chan struct{}
	landed bool

	voidedAt atomic.Uint64 // the tick of the invalidation that overtook it, or 0
	loadedAt atomic.Uint64 // the tick at which its load began, or 0
}

// List adds f, a part of owner, to k's flights. It keeps k pinned until Unlist.
func (k *Key[T]) List(f *Flight[T], owner T) {
	k.Repin()
	f.owner, f.done = owner, make(chan struct{})
	f.older, k.newest = k.newest, f
}

// Unlist removes f. Once it has released the mutex, the caller must Unpin k for f.
func (k *Key[T]) Unlist(f *Flight[T]) {
	link := &k.newest
	for *link != f {
		link = &(*link).older
	}
	*link, f.older = f.older, nil
}

// Flights yields the owners of k's flights, newest first.
func (k *Key[T]) Flights(yield func(T) bool) {
	for f := k.newest; f != nil && yield(f.owner); {
		f = f.older
	}
}

// Land wakes f's readers. Its owner must have the answer in place.
func (f *Flight[T]) Land() {
	f.landed = true
	close(f.done)
}

// Landed reports whether Land has been called.
func (f *Flight[T]) Landed() bool { return f.landed }

// Done is closed by Land. It needs no mutex.
func (f *Flight[T]) Done() <-chan struct{} { return f.done }

// Void records that an invalidation has overtaken f. What it finds may still
// answer the readers that began before, but no others, and must not be kept.
func (f *Flight[T]) Void() {
	if !f.Voided() {
		f.voidedAt.Store(uint64(coherence.Next()))
	}
}

// Restart undoes Void, for a flight that holds nothing from before it.
func (f *Flight[T]) Restart() { f.voidedAt.Store(0) }

// Voided reports whether an invalidation has overtaken f. It needs no mutex.
func (f *Flight[T]) Voided() bool { return f.voidedAt.Load() != 0 }

// OpenTo reports whether no invalidation had overtaken f when a read began at
// tick. It needs no mutex.
func (f *Flight[T]) OpenTo(tick coherence.Tick) bool {
	at := coherence.Tick(f.voidedAt.Load())
	return at == 0 || tick < at
}

// BeginLoad records that f's load begins after tick was drawn. It needs no mutex.
func (f *Flight[T]) BeginLoad(tick coherence.Tick) { f.loadedAt.Store(uint64(tick)) }

// LoadTick returns the argument of BeginLoad, or 0 before it. It needs no mutex.
func (f *Flight[T]) LoadTick() coherence.Tick { return coherence.Tick(f.loadedAt.Load()) }

// Landed returns a flight that has landed without ever being listed.
func Landed[T any]() Flight[T] { return Flight[T]{done: closed, landed: true} }

var closed = func() chan struct{} {
	done := make(chan struct{})
	close(done)
	return done
}()
