package layered_test

import (
	"context"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"example.com/layercache/layered"
)

// A priceList is safe for concurrent use, and remembers what it has worked out.
type priceList struct {
	mu   sync.Mutex
	memo map[int]int
}

func (p *priceList) price(item int) int {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.memo[item] = 2 * item
	return p.memo[item]
}

// Callers may be using a value that Clone shares. To walk its maps without its lock can end the process.
func TestValueThatCloneSharesIsNotLookedInto(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := open(t, layered.Options[int, *priceList]{
			Load:  func(context.Context, int) (*priceList, error) { return &priceList{memo: map[int]int{}}, nil },
			Clone: func(p *priceList) *priceList { return p },
		})
		list, err := c.Get(t.Context(), 1)
		must(t, err)
		list.price(1)
		time.Sleep(61 * time.Second)
		_, _ = c.Get(t.Context(), 1)
		if time.Sleep(3 * time.Second); c.Stats().UnannouncedChanges != 0 {
			t.Error("the loader gave the same value twice, and that counted as a change")
		}
	})
}
