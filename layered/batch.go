package layered

import (
	"slices"
	"sync"
	"time"
)

// maxBatch is the most keys that one call of LoadMany gets.
const maxBatch = 1000

// A batch gathers flights for LoadMany. Whenever none of them is still asking the
// store, those that have to load are loaded together. Flights that wait for another
// instance hold nothing up, or two batches could each wait for the other's leases.
type batch[K comparable, V any] struct {
	cache *Cache[K, V]

	mu    sync.Mutex
	holds int
	ready []*miss[K, V]
}

// newBatch returns a batch with one hold, for the caller to release once it has added its flights.
func (c *Cache[K, V]) newBatch() *batch[K, V] { return &batch[K, V]{cache: c, holds: 1} }

// hold keeps the batch from loading until release. A nil batch ignores both.
func (b *batch[K, V]) hold() {
	if b != nil {
		b.mu.Lock()
		defer b.mu.Unlock()
		b.holds++
	}
}

// release undoes one hold, and adds toLoad unless it is nil.
func (b *batch[K, V]) release(toLoad *miss[K, V]) {
	if b == nil {
		return
	}
	b.mu.Lock()
	if toLoad != nil {
		b.ready = append(b.ready, toLoad)
	}
	var ready []*miss[K, V]
	if b.holds--; b.holds == 0 {
		ready, b.ready = b.ready, nil
	}
	b.mu.Unlock()
	for misses := range slices.Chunk(ready, maxBatch) {
		b.cache.submit(misses...)
	}
}

// A window is the batch that single reads join under BatchWindow.
type window[K comparable, V any] struct {
	mu     sync.Mutex
	open   *batch[K, V]
	joined int
	timer  *time.Timer
}

// join returns the open batch, with a hold for the caller to release.
func (w *window[K, V]) join(c *Cache[K, V]) *batch[K, V] {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.open == nil {
		b := c.newBatch()
		w.open, w.joined = b, 0
		w.timer = time.AfterFunc(c.opts.BatchWindow, func() { w.close(b) })
	}
	b := w.open
	b.hold()
	if w.joined++; w.joined == maxBatch {
		if w.open = nil; w.timer.Stop() {
			w.timer.Reset(0)
		}
	}
	return b
}

func (w *window[K, V]) close(b *batch[K, V]) {
	w.mu.Lock()
	if w.open == b {
		w.open = nil
	}
	w.mu.Unlock()
	b.release(nil)
}
