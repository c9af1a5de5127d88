package layered_test

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"example.com/layercache/layered"
)

// A journal is an Observer that writes a line for each read and load as it ends.
type journal struct {
	mu    sync.Mutex
	lines []string
}

type (
	callerKey struct{}
	loadKey   struct{}
)

type observed struct {
	*journal
	name string
}

type observedLoad observed

func (j *journal) write(line string) {
	j.mu.Lock()
	defer j.mu.Unlock()
	j.lines = append(j.lines, line)
}

func (j *journal) want(t *testing.T, lines ...string) {
	t.Helper()
	synctest.Wait()
	j.mu.Lock()
	defer j.mu.Unlock()
	if slices.Sort(j.lines); !slices.Equal(j.lines, lines) {
		t.Errorf("observed %q\nwant %q", j.lines, lines)
	}
	j.lines = nil
}

func (j *journal) StartRead(ctx context.Context, e layered.Event) layered.ReadObserver {
	return observed{j, fmt.Sprint(ctx.Value(callerKey{}), "×", e.Keys)}
}

func (j *journal) StartLoad(ctx context.Context, e layered.Event, starter layered.ReadObserver) (context.Context, layered.LoadObserver) {
	by, _ := starter.(observed)
	return context.WithValue(ctx, loadKey{}, true), observedLoad{j, fmt.Sprintf("load %q refresh=%v by %q", e.Key, e.Refresh, by.name)}
}

func (o observed) End(s layered.ReadStats, err error) {
	o.write(fmt.Sprintf("read %s: %d loaded, %d coalesced, %v", o.name, s.Loaded, s.Coalesced, err))
}

func (o observedLoad) End(readers []layered.ReadObserver, err error) {
	var names []string
	for _, r := range readers {
		names = append(names, r.(observed).name)
	}
	slices.Sort(names)
	o.write(fmt.Sprintf("%s for %v: %v", o.name, names, err))
}

func TestObserver(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		j, db := new(journal), &source{delay: time.Second}
		c := join(t, newGroup(t, layered.GroupOptions{Observer: j}), "c", options{Jitter: -1, Load: func(ctx context.Context, key int) (int, error) {
			if ctx.Value(loadKey{}) == nil {
				t.Error("the loader lacks the observer's context")
			}
			return db.load(ctx, key)
		}})
		as := func(name string) context.Context { return context.WithValue(t.Context(), callerKey{}, name) }

		for _, name := range []string{"a", "b", "c"} {
			go c.Get(as(name), 1) //nolint:errcheck // the journal has the error
			synctest.Wait()
		}
		_, _ = c.GetMany(as("d"), []int{1, 2})
		j.want(t, `load "1" refresh=false by "a×1" for [a×1 b×1 c×1 d×2]: <nil>`, `load "2" refresh=false by "d×2" for [d×2]: <nil>`,
			"read a×1: 1 loaded, 0 coalesced, <nil>", "read b×1: 0 loaded, 1 coalesced, <nil>",
			"read c×1: 0 loaded, 1 coalesced, <nil>", "read d×2: 1 loaded, 1 coalesced, <nil>")

		time.Sleep(58 * time.Second)
		wantGet(t, c, 1, 1)
		time.Sleep(time.Second)
		j.want(t, `load "1" refresh=true by "" for []: <nil>`)

		db.down.Store(true)
		_, _ = c.Get(layered.Bypass(as("e")), 1)
		j.want(t, `load "1" refresh=false by "e×1" for [e×1]: the database is down`,
			`read e×1: 0 loaded, 0 coalesced, layered: cache "c": load: the database is down`)
	})
}
