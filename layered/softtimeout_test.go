package layered_test

import (
	"context"
	"testing"
	"testing/synctest"
	"time"
)

func TestSoftTimeout(t *testing.T) {
	const load, long = 10 * time.Second, time.Hour
	reads := map[string]func(context.Context, *cache) (int, error){
		"Get": func(ctx context.Context, c *cache) (int, error) { return c.Get(ctx, 1) },
		"GetMany": func(ctx context.Context, c *cache) (int, error) {
			found, err := c.GetMany(ctx, []int{1})
			return found[1], err
		},
	}
	for name, test := range map[string]struct {
		soft, deadline, age time.Duration
		deleted             bool
		want                int
		after               time.Duration
	}{
		"slow load":           {soft: time.Second, deadline: long, age: time.Minute, want: 1, after: time.Second},
		"load in time":        {soft: 2 * load, deadline: long, age: time.Minute, want: 2, after: load},
		"off by default":      {deadline: long, age: time.Minute, want: 2, after: load},
		"earlier deadline":    {soft: 5 * time.Second, deadline: time.Second, age: time.Minute, want: 1, after: time.Second},
		"past StaleIfError":   {soft: time.Second, deadline: long, age: 2 * long, want: 2, after: load},
		"invalidated earlier": {soft: time.Second, deadline: long, age: time.Minute, deleted: true, want: 2, after: load},
	} {
		for kind, read := range reads {
			t.Run(name+"/"+kind, func(t *testing.T) {
				synctest.Test(t, func(t *testing.T) {
					s := &source{delay: load}
					c := open(t, options{Load: s.load, StaleIfError: long, SoftTimeout: test.soft})
					wantGet(t, c, 1, 1)
					time.Sleep(test.age)
					if test.deleted {
						must(t, c.Delete(t.Context(), 1))
					}
					ctx, cancel := context.WithTimeout(t.Context(), test.deadline)
					began := time.Now()
					got, err := read(ctx, c)
					cancel()
					if waited := time.Since(began); got != test.want || err != nil || waited != test.after {
						t.Errorf("got %d, %v after %v; want %d after %v", got, err, waited, test.want, test.after)
					}

					time.Sleep(load) // the load goes on without its reader
					if got, _, _ := c.GetIfPresent(t.Context(), 1); got != 2 {
						t.Errorf("afterwards the entry is %d", got)
					}
				})
			})
		}
	}
}

func TestSoftTimeoutServesNothingInvalidatedBeforeTheRead(t *testing.T) {
	for name, invalidate := range map[string]func(context.Context, *cache) error{
		"Delete":         func(ctx context.Context, c *cache) error { return c.Delete(ctx, 1) },
		"InvalidateTags": func(ctx context.Context, c *cache) error { return c.InvalidateTags(ctx, "tag") },
		"Clear":          func(ctx context.Context, c *cache) error { return c.Clear(ctx) },
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				s := &source{delay: 10 * time.Second}
				c := open(t, options{Load: s.load, StaleIfError: time.Hour, SoftTimeout: time.Second, Tags: func(int, int) []string { return []string{"tag"} }})
				wantGet(t, c, 1, 1)
				time.Sleep(time.Minute)
				wantGet(t, c, 1, 1) // and leaves load 2 running
				must(t, invalidate(t.Context(), c))
				wantGet(t, c, 1, 3)
			})
		})
	}
}

// Were a queued load dropped when its readers leave, a busy cache would stay stale.
func TestSoftTimeoutLeavesAQueuedLoadInTheQueue(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := &source{delay: 10 * time.Second}
		c := open(t, options{Load: s.load, MaxLoads: 1, StaleIfError: time.Hour, SoftTimeout: time.Second})
		wantGet(t, c, 1, 1)
		time.Sleep(time.Minute)
		go func() { _, _ = c.Get(t.Context(), 2) }()
		synctest.Wait()
		wantGet(t, c, 1, 1)
		time.Sleep(2 * s.delay)
		if got, _, _ := c.GetIfPresent(t.Context(), 1); got != 3 {
			t.Errorf("afterwards the entry is %d", got)
		}
	})
}
