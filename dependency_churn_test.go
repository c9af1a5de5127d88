package layercache_test

import (
	"context"
	"errors"
	"math/rand/v2"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"example.com/layercache/layered"
)

// A tower is one instance's three caches, each built from the one below.
type tower struct {
	t      *testing.T
	rows   *[3]atomic.Int64 // only ever counted up
	keys   []string
	levels [3]*cache
}

func newTower(f *fleet, rows *[3]atomic.Int64) *tower {
	w, store := &tower{t: f.t, rows: rows, keys: numbered("", len(rows))}, f.store()
	for i := range w.levels {
		opts := options{
			Name: "level" + strconv.Itoa(i), Store: store, MaxLoads: 2, LoadTimeout: time.Minute,
			TTL: 30 * time.Millisecond, StaleWhileRevalidate: 10 * time.Millisecond, StaleIfError: time.Second,
		}
		switch i {
		case 0:
			opts.Load, opts.Tags, opts.SoftTimeout = w.loadRow, tagByKey, time.Millisecond
		case 1:
			opts.LoadMany, opts.BatchWindow = w.levels[0].GetMany, 200*time.Microsecond
		case 2:
			opts.Load = w.levels[1].Get
		}
		w.levels[i] = open(f, opts)
	}
	return w
}

func (w *tower) loadRow(_ context.Context, key string) (string, error) {
	row := w.rows[key[0]-'0'].Load()
	if time.Sleep(rand.N(time.Millisecond)); rand.N(10) == 0 {
		return "", errDown
	}
	return strconv.FormatInt(row, 10), nil
}

func (w *tower) write(ctx context.Context, random *rand.Rand, key string) error {
	bottom := w.levels[0]
	write := []func(context.Context) error{
		func(ctx context.Context) error { return bottom.Delete(ctx, key) },
		func(ctx context.Context) error { return bottom.Refresh(ctx, key) },
		func(ctx context.Context) error { return bottom.InvalidateTags(ctx, "tag:"+key) },
		bottom.Clear,
	}[random.IntN(4)]
	if random.IntN(4) == 0 {
		return layered.Update(ctx, write)
	}
	return write(ctx)
}

func (w *tower) read(ctx context.Context, random *rand.Rand, key string) (value string, err error) {
	switch c := w.levels[random.IntN(len(w.levels))]; random.IntN(8) {
	case 0:
		found, err := c.GetMany(ctx, w.keys)
		return found[key], err
	case 1:
		value, _, err = c.GetIfPresent(ctx, key)
		return value, err
	case 2:
		return "", c.Refresh(ctx, key)
	default:
		return c.Get(ctx, key)
	}
}

// work makes random calls. written is the last row of each key that a write on this instance has announced.
func (w *tower) work(random *rand.Rand, written *[3]atomic.Int64) {
	for range 400 {
		n, wait := random.IntN(len(w.keys)), patience
		if random.IntN(4) == 0 {
			wait = time.Duration(random.IntN(2000)) * time.Microsecond
		}
		ctx, cancel := context.WithTimeout(w.t.Context(), wait)
		var err error
		if random.IntN(8) == 0 {
			row := w.rows[n].Add(1)
			if err = w.write(ctx, random, w.keys[n]); err == nil {
				written[n].Store(row)
			}
		} else {
			least, value := written[n].Load(), ""
			value, err = w.read(ctx, random, w.keys[n])
			if row, _ := strconv.ParseInt(value, 10, 64); value != "" && row < least {
				w.t.Errorf("read row %d after %d was written", row, least)
			}
		}
		cancel()
		if err != nil && !errors.Is(err, errDown) && (wait == patience || !errors.Is(err, context.DeadlineExceeded)) {
			w.t.Error(err)
			return
		}
	}
}

// Loaders fail and callers give up, yet no level gives a row older than a write before
// the read, and no patient caller is left waiting.
func TestDependentsUnderEveryKindOfCall(t *testing.T) {
	eachMode(t, func(_ *testing.T, f *fleet) {
		var rows [3]atomic.Int64
		var workers sync.WaitGroup
		for instance := range uint64(2) {
			w, written := newTower(f, &rows), new([3]atomic.Int64)
			for worker := range uint64(6) {
				workers.Go(func() { w.work(rand.New(rand.NewPCG(instance, worker)), written) })
			}
		}
		workers.Wait()
	})
}
