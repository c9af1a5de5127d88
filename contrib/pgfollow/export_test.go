package pgfollow

import (
	"testing"
	"time"
)

// AbandonAfter shortens the wait before an unread slot is dropped, for a test that is not parallel.
func AbandonAfter(tb testing.TB, wait time.Duration) {
	usual := abandonedAfter
	abandonedAfter = wait
	tb.Cleanup(func() { abandonedAfter = usual })
}
