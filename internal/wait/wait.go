// Package wait has the few ways in which the cache's goroutines wait for each other.
package wait

import (
	"context"
	"sync"
	"time"
)

// A Signal wakes its one receiver, now or when it next looks. Signals do not add
// up. The zero Signal is ready, and allocates nothing until it is used.
type Signal struct {
	once sync.Once
	ch   chan struct{}
}

// C returns the channel to receive from.
func (s *Signal) C() <-chan struct{} { return s.channel() }

func (s *Signal) channel() chan struct{} {
	s.once.Do(func() { s.ch = make(chan struct{}, 1) })
	return s.ch
}

// Notify sets s without blocking.
func (s *Signal) Notify() {
	select {
	case s.channel() <- struct{}{}:
	default:
	}
}

// Sleep waits for d or for early, which may be nil, and reports whether ctx is still live.
func Sleep(ctx context.Context, d time.Duration, early <-chan struct{}) bool {
	timer := time.NewTimer(d)
	defer timer.Stop()
	select {
	case <-timer.C:
	case <-early:
	case <-ctx.Done():
	}
	return ctx.Err() == nil
}

// AtMost waits for group, but no longer than d.
func AtMost(d time.Duration, group *sync.WaitGroup) {
	done := make(chan struct{})
	go func() {
		group.Wait()
		close(done)
	}()
	Sleep(context.Background(), d, done)
}

// Until polls until done reports true, but no longer than d.
func Until(d time.Duration, done func() bool) {
	for end := time.Now().Add(d); !done() && time.Now().Before(end); {
		time.Sleep(time.Millisecond)
	}
}
