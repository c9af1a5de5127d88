package layered

import (
	"context"
	"sync"
)

// An Observer is told of each read that leaves L1 and of each call of a loader, for
// tracing; see [GroupOptions]. A hit never reaches it. Its methods are called
// concurrently. They must be quick, and must not use the group's caches.
type Observer interface {
	// StartRead is called on the caller's goroutine, with the caller's context. A
	// framework may reuse that once the read has returned, so the result must not keep it.
	StartRead(context.Context, Event) ReadObserver

	// StartLoad is called just before a loader, and returns the context that the loader
	// gets, which must be derived from ctx. starter is the read that began the load, which
	// may have ended since. It is nil for a background refresh.
	StartLoad(ctx context.Context, e Event, starter ReadObserver) (context.Context, LoadObserver)
}

// A ReadObserver follows one read.
type ReadObserver interface {
	// End gets the outcomes of the read's keys, and its first error other than absence.
	End(ReadStats, error)
}

// A LoadObserver follows one call of a loader.
type LoadObserver interface {
	// End gets the reads, up to 1,000, that are waiting for the loader's keys as it returns,
	// and its error other than absence. The starter is among them unless it has given up.
	End(readers []ReadObserver, err error)
}

// An Event describes a read or a load.
type Event struct {
	Cache   string // Options.Name
	Keys    int    // how many; for GetMany, those that L1 could not answer
	Key     string // as text, if there is just one; see [Member]
	Refresh bool   // it rebuilds entries, for Refresh or in the background
}

// maxReaders bounds the reads that a LoadObserver is told of.
const maxReaders = 1000

// An observation is one read, if the cache has an observer. Its methods accept nil.
type observation struct {
	observer ReadObserver
	outcomes [outcomes]uint64
	err      error
}

func (c *Cache[K, V]) event(p purpose, keys int, first K) Event {
	e := Event{Cache: c.opts.Name, Keys: keys, Refresh: p == refreshing || p == ahead}
	if keys == 1 {
		e.Key = c.keys.Text(first)
	}
	return e
}

// observeRead begins the observation of a caller's read of so many keys.
func (c *Cache[K, V]) observeRead(ctx context.Context, p purpose, keys int, first K) *observation {
	if c.observer == nil {
		return nil
	}
	return &observation{observer: c.observer.StartRead(ctx, c.event(p, keys, first))}
}

// note takes the answer of one key.
func (o *observation) note(how outcome, err error) {
	if o == nil {
		return
	}
	if o.outcomes[how]++; o.err == nil {
		o.err = err
	}
}

func (o *observation) end() {
	if o != nil {
		o.observer.End(readStats(func(how outcome) uint64 { return o.outcomes[how] }), o.err)
	}
}

// observeLoad begins the observation of a loader's call. It returns the loader's context.
func (c *Cache[K, V]) observeLoad(ctx context.Context, spec *loadSpec[K, V], keys []K) (_ context.Context, end func(error)) {
	var starter ReadObserver
	if spec.observed != nil {
		starter = spec.observed.observer
	}
	ctx, load := c.observer.StartLoad(ctx, c.event(spec.purpose, len(keys), keys[0]), starter)
	return ctx, func(err error) {
		if spec.purpose == loadingDirectly { // which nobody shares
			load.End([]ReadObserver{starter}, err)
		} else {
			load.End(c.audience.of(keys), err)
		}
	}
}

// An audience is the observed reads that wait for each key.
type audience[K comparable] struct {
	mu    sync.Mutex
	reads map[K]map[*observation]struct{}
}

func (a *audience[K]) add(key K, o *observation) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.reads == nil {
		a.reads = map[K]map[*observation]struct{}{}
	}
	if a.reads[key] == nil {
		a.reads[key] = map[*observation]struct{}{}
	}
	a.reads[key][o] = struct{}{}
}

func (a *audience[K]) remove(key K, o *observation) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if delete(a.reads[key], o); len(a.reads[key]) == 0 {
		delete(a.reads, key)
	}
}

// of returns the reads that wait for any of keys, each once.
func (a *audience[K]) of(keys []K) (readers []ReadObserver) {
	a.mu.Lock()
	defer a.mu.Unlock()
	listed := map[*observation]bool{}
	for _, key := range keys {
		for o := range a.reads[key] {
			if len(readers) == maxReaders {
				return readers
			}
			if !listed[o] {
				listed[o], readers = true, append(readers, o.observer)
			}
		}
	}
	return readers
}
