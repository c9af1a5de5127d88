package redistest

import (
	"testing"
	"time"

	"go.uber.org/goleak"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func TestKeysExpire(t *testing.T) {
	t.Parallel()
	for name, s := range map[string]*Server{"default": Start(t), "miniredis": startMini(t)} {
		rdb := s.Client(t)
		must(t, rdb.Set(t.Context(), "k", "v", 20*time.Millisecond).Err())
		Await(t, "expiry on "+name, func() bool { return rdb.DBSize(t.Context()).Val() == 0 })
	}
}

func TestRestartReturnsToTheSnapshot(t *testing.T) {
	t.Parallel()
	s := StartReal(t)
	s.Do("SET", "k", "old")
	s.Snapshot()
	s.Do("SET", "k", "new")
	s.Restart()
	if got := s.Do("GET", "k"); got != "old" {
		t.Errorf("got %v, want old", got)
	}
}
