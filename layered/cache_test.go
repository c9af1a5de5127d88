package layered_test

import (
	"context"
	"errors"
	"fmt"
	"math"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"go.uber.org/goleak"

	"example.com/layercache/layered"
	"example.com/layercache/redisstore"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

type (
	cache   = layered.Cache[int, int]
	options = layered.Options[int, int]
)

var errDown = errors.New("the database is down")

func open[K comparable, V any](t *testing.T, opts layered.Options[K, V]) *layered.Cache[K, V] {
	t.Helper()
	if opts.Name = "test"; opts.TTL == 0 {
		opts.TTL = time.Minute
	}
	c, err := layered.New(opts)
	must(t, err)
	t.Cleanup(func() { must(t, c.Close()) })
	return c
}

// A source is a loader whose value is the number of its call.
type source struct {
	delay time.Duration
	calls atomic.Int64
	down  atomic.Bool
}

func (s *source) load(ctx context.Context, _ int) (int, error) {
	n := s.calls.Add(1)
	select {
	case <-time.After(s.delay):
	case <-ctx.Done():
		return 0, ctx.Err()
	}
	if s.down.Load() {
		return 0, errDown
	}
	return int(n), nil
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func wantGet(t *testing.T, c *cache, key, want int) {
	t.Helper()
	if got, err := c.Get(t.Context(), key); err != nil || got != want {
		t.Fatalf("Get(%d) = %d, %v; want %d", key, got, err, want)
	}
}

func wantError(t *testing.T, c *cache, key int, want error) {
	t.Helper()
	if got, err := c.Get(t.Context(), key); !errors.Is(err, want) {
		t.Fatalf("Get(%d) = %d, %v; want %v", key, got, err, want)
	}
}

func refusal[K comparable, V any](opts layered.Options[K, V]) string {
	c, err := layered.New(opts)
	if err == nil {
		c.Close()
	}
	return fmt.Sprint(err)
}

func TestNewNamesWhatIsWrong(t *testing.T) {
	with := func(change func(*options)) string {
		opts := options{Name: "test", TTL: time.Minute}
		change(&opts)
		return refusal(opts)
	}
	type lossy struct{ secret func() }
	for want, got := range map[string]string{
		"Options.Name":         with(func(o *options) { o.Name = "" }),
		"Options.TTL":          with(func(o *options) { o.TTL = 0 }),
		"Options.Store":        with(func(o *options) { o.Store = (*redisstore.Store)(nil) }),
		"Options.Jitter":       with(func(o *options) { o.Jitter = math.NaN() }),
		"Options.MaxLoads":     with(func(o *options) { o.MaxLoads = -1 }),
		"Options.StaleIfError": with(func(o *options) { o.StaleIfError = -1 }),
		"Options.Bloom.Keys":   with(func(o *options) { o.Bloom = &layered.Bloom[int]{} }),
		"float64":              refusal(layered.Options[float64, int]{Name: "test", TTL: time.Minute}),
		"secret":               refusal(layered.Options[int, lossy]{Name: "test", TTL: time.Minute}),
	} {
		if !strings.HasPrefix(got, "layered: ") || !strings.Contains(got, want) {
			t.Errorf("want an error that names %s, got %s", want, got)
		}
	}
	_ = lossy{}.secret
}

func TestWithoutALoader(t *testing.T) {
	c := open(t, options{})
	if _, err := c.Get(t.Context(), 1); err == nil || !strings.Contains(err.Error(), "GetOrLoad") {
		t.Fatalf("Get: %v", err)
	}
	if got, err := c.GetOrLoad(t.Context(), 1, new(source).load); err != nil || got != 1 {
		t.Fatalf("GetOrLoad = %d, %v", got, err)
	}
	wantGet(t, c, 1, 1)
	must(t, c.Close())
	wantError(t, c, 1, layered.ErrClosed)
}

func TestHitsDoNotAllocate(t *testing.T) {
	type flat struct {
		Name string
		At   time.Time
	}
	ctx := t.Context()
	flats := open(t, layered.Options[string, flat]{Tags: func(string, flat) []string { return []string{"tag"} }})
	shared := open(t, layered.Options[int, []int]{Clone: func(v []int) []int { return v }})
	must(t, errors.Join(flats.Set(ctx, "k", flat{Name: "n"}), shared.Set(ctx, 1, []int{1})))
	if n := testing.AllocsPerRun(1000, func() {
		f, _ := flats.Get(ctx, "k")
		if s, _ := shared.Get(ctx, 1); f.Name != "n" || len(s) != 1 {
			t.Fatal(f, s)
		}
	}); n != 0 {
		t.Errorf("%v allocations per hit", n)
	}
}

func TestEachReadHasOneOutcome(t *testing.T) {
	ctx := t.Context()
	c := open(t, options{Load: func(_ context.Context, key int) (int, error) {
		return key, map[int]error{0: layered.ErrNotFound, -1: errDown}[key]
	}})
	wantGet(t, c, 1, 1)
	wantGet(t, c, 1, 1)
	wantError(t, c, 0, layered.ErrNotFound)
	wantError(t, c, -1, errDown)
	_, _, _ = c.GetIfPresent(ctx, 5)
	_, _ = c.GetMany(ctx, []int{1, 1, 0, 0, 2})
	must(t, c.Refresh(ctx, 1))

	s := c.Stats()
	if want := (layered.ReadStats{L1: 2, Loaded: 3, Absent: 1, Missed: 1, Failed: 1}); s.Reads != want {
		t.Errorf("Reads = %+v, want %+v", s.Reads, want)
	}
	if l := s.Loads; l.OK != 3 || l.Absent != 1 || l.Failed != 1 || l.Refreshes != 1 || l.Time.Count != 5 || s.Local.Entries != 3 {
		t.Errorf("Stats = %+v", s)
	}
}
