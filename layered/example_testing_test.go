package layered_test

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"example.com/layercache/layered"
)

// This is the example of docs/testing.md.
func TestPriceExpires(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		price := 100
		prices, err := layered.New(layered.Options[string, int]{
			Name: "price", TTL: time.Hour,
			Load: func(context.Context, string) (int, error) { return price, nil },
		})
		must(t, err)
		defer prices.Close() // a bubble waits for its goroutines

		_, _ = prices.Get(t.Context(), "tea")
		price = 120
		time.Sleep(time.Hour)
		if got, _ := prices.Get(t.Context(), "tea"); got != 120 {
			t.Errorf("got %d after the TTL", got)
		}
	})
}
