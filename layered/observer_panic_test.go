package layered_test

import (
	"context"
	"testing"

	"example.com/layercache/layered"
)

// A faultyObserver panics when a load starts.
type faultyObserver struct{}

func (o faultyObserver) StartRead(context.Context, layered.Event) layered.ReadObserver { return o }

func (faultyObserver) End(layered.ReadStats, error) {}

func (faultyObserver) StartLoad(context.Context, layered.Event, layered.ReadObserver) (context.Context, layered.LoadObserver) {
	panic("a fault in the observer")
}

// StartLoad runs on the cache's goroutine, where no caller could recover.
func TestObserverThatPanicsDoesNotEndTheProcess(t *testing.T) {
	c := join(t, newGroup(t, layered.GroupOptions{Observer: faultyObserver{}}), "c", options{Load: new(source).load})
	if got, err := c.Get(t.Context(), 1); err == nil && got != 1 {
		t.Errorf("Get = %d, with no error", got)
	}
}
