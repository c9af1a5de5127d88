package layered_test

import (
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"example.com/layercache/layered"
)

func TestHotKeys(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := open(t, options{Load: func(_ context.Context, key int) (int, error) { return key, nil }, TTL: time.Hour})
		for _, key := range []int{1, 2, 2, 3, 3, 3} {
			wantGet(t, c, key, key)
		}
		if got := c.HotKeys(2); !slices.Equal(got, []int{3, 2}) || c.HotKeys(0) != nil || c.HotKeys(-1) != nil {
			t.Errorf("after a few reads: %v", got)
		}

		// The hot keys come at regular intervals, which a regular sample would miss.
		for i := range 1 << 19 {
			key := rand.IntN(5000)
			if hot := slices.Index([]int{i % 4, i%8 - 1, i%16 - 2}, 1); hot >= 0 {
				key = -1 - hot
			}
			_, _ = c.Get(t.Context(), key)
		}
		if got := c.HotKeys(3); !slices.Equal(got, []int{-1, -2, -3}) {
			t.Errorf("after many reads: %v", got)
		}
		if allocs := testing.AllocsPerRun(10_000, func() { _, _ = c.Get(t.Context(), -1) }); allocs != 0 {
			t.Errorf("a hit allocates %v times", allocs)
		}

		time.Sleep(5 * time.Minute)
		if got := c.HotKeys(3); got != nil {
			t.Errorf("after five idle minutes: %v", got)
		}
		if wantGet(t, c, 7, 7); !slices.Equal(c.HotKeys(3), []int{7}) {
			t.Errorf("after one more read: %v", c.HotKeys(3))
		}
	})
}

// stamped differs with each load, but says that its stamp does not matter.
type stamped struct{ Value, Stamp int64 }

func (s stamped) Equal(other stamped) bool { return s.Value == other.Value }

func TestUnannouncedChanges(t *testing.T) {
	type step func(ctx context.Context, c *layered.Cache[string, map[int]int64]) error
	none := func(context.Context, *layered.Cache[string, map[int]int64]) error { return nil }
	for name, test := range map[string]struct {
		to            int64 // the row is 1 at first; 0 is absent
		before, after step  // the reload
		want          uint64
	}{
		"no change":   {1, none, none, 0},
		"forgotten":   {2, none, none, 1},
		"row deleted": {0, none, none, 1},
		"announced":   {2, func(ctx context.Context, c *layered.Cache[string, map[int]int64]) error { return c.Delete(ctx, "k") }, none, 0},
		"Refresh":     {2, func(ctx context.Context, c *layered.Cache[string, map[int]int64]) error { return c.Refresh(ctx, "k") }, none, 0},
		"late Delete": {2, none, func(ctx context.Context, c *layered.Cache[string, map[int]int64]) error { return c.Delete(ctx, "k") }, 0},
		"late tag": {2, none, func(ctx context.Context, c *layered.Cache[string, map[int]int64]) error {
			return c.InvalidateTags(ctx, "t")
		}, 0},
		"late Clear": {2, none, func(ctx context.Context, c *layered.Cache[string, map[int]int64]) error { return c.Clear(ctx) }, 0},
		"other key":  {2, none, func(ctx context.Context, c *layered.Cache[string, map[int]int64]) error { return c.Delete(ctx, "x") }, 1},
	} {
		for _, age := range []time.Duration{58 * time.Second, 90 * time.Second} { // refreshed early, and expired
			t.Run(fmt.Sprint(name, " at ", age), func(t *testing.T) {
				synctest.Test(t, func(t *testing.T) {
					var row atomic.Int64
					row.Store(1)
					g := newGroup(t, layered.GroupOptions{})
					c := join(t, g, "c", layered.Options[string, map[int]int64]{Jitter: -1, Load: func(ctx context.Context, _ string) (map[int]int64, error) {
						if layered.AddTags(ctx, "t"); row.Load() == 0 {
							return nil, layered.ErrNotFound
						}
						value := map[int]int64{}
						for _, i := range rand.Perm(100) {
							value[i] = row.Load()
						}
						return value, nil
					}})
					_, _ = c.Get(t.Context(), "k")
					time.Sleep(age)
					row.Store(test.to)
					must(t, test.before(t.Context(), c))
					_, _ = c.Get(t.Context(), "k")
					time.Sleep(time.Second)
					must(t, test.after(t.Context(), c))
					time.Sleep(2 * time.Second)

					s, keys := c.Stats(), g.Caches()[0].ChangedKeys()
					if s.UnannouncedChanges != test.want || len(keys) != int(test.want) || test.want > 0 && keys[0].Key != "k" || s.Loads.Time.Count != 2 {
						t.Errorf("%d changes, of %v, in %d loads; want %d in 2", s.UnannouncedChanges, keys, s.Loads.Time.Count, test.want)
					}
				})
			})
		}
	}
}

func TestEqualDecidesWhatIsAChange(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var loads atomic.Int64
		c := open(t, layered.Options[int, stamped]{Load: func(context.Context, int) (stamped, error) {
			n := loads.Add(1)
			return stamped{n / 3, n}, nil
		}})
		for _, want := range []uint64{0, 0, 1} {
			_, _ = c.Get(t.Context(), 1)
			if time.Sleep(time.Minute); c.Stats().UnannouncedChanges != want {
				t.Errorf("%d changes after %d loads", c.Stats().UnannouncedChanges, loads.Load())
			}
		}
	})
}

type ticket [2]byte

func (k ticket) MarshalText() ([]byte, error) { return fmt.Appendf(nil, "T%d-%d", k[0], k[1]), nil }

func (k *ticket) UnmarshalText(text []byte) error {
	_, err := fmt.Sscanf(string(text), "T%d-%d", &k[0], &k[1])
	return err
}

func wantText[K comparable](t *testing.T, key K, text, bad, form string) {
	t.Helper()
	g := newGroup(t, layered.GroupOptions{})
	c := join(t, g, "c", layered.Options[K, int]{Load: func(context.Context, K) (int, error) { return 1, nil }})
	m := g.Caches()[0]
	_, _ = c.Get(t.Context(), key)
	if got := m.HotKeys(5); !slices.Equal(got, []string{text}) {
		t.Errorf("the hot keys are %q, want %q", got, text)
	}
	for _, want := range []bool{true, false} {
		if info, err := m.Inspect(t.Context(), text); err != nil || info.Local.Present != want {
			t.Errorf("Inspect(%q) gave %+v, %v", text, info, err)
		}
		must(t, m.Delete(t.Context(), text))
	}
	if err := m.Delete(t.Context(), bad); !strings.Contains(m.KeyForm(), form) || bad != "" && !strings.Contains(fmt.Sprint(err), form) {
		t.Errorf("%q gave %v, and the form is %q; want %q", bad, err, m.KeyForm(), form)
	}
}

func TestKeysAsText(t *testing.T) {
	type pair struct {
		Tenant string
		ID     uint8
	}
	wantText(t, "50% off: {a%20b}", "50% off: {a%20b}", "", "any text")
	wantText(t, int64(-42), "-42", "4x", "an integer")
	wantText(t, pair{"a:b c", 7}, "a%3Ab%20c:7", "a:256", "Tenant:ID, where Tenant is any text, ID is an unsigned integer of 8 bits")
	wantText(t, ticket{1, 2}, "T1-2", "1-2", "such as T0-0")
}
