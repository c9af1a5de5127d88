package layercache_test

import (
	"context"
	"errors"
	"iter"
	"math/rand/v2"
	"net"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"example.com/layercache/internal/redistest"
	"example.com/layercache/layered"
)

// noise returns bytes that do not compress.
func noise(n int) string {
	b := make([]byte, n)
	_, _ = rand.NewChaCha8([32]byte{}).Read(b)
	return string(b)
}

// newSingle returns a fleet on one server, whatever the topology under test.
func newSingle(t *testing.T) (*fleet, *redis.Client) {
	t.Parallel()
	server := redistest.Start(t)
	return &fleet{t, func() redis.UniversalClient { return server.Client(t) }, patient}, server.Client(t)
}

// trips counts a client's round trips that name an entry. It leaves out those that find
// a script unknown, which Kvrocks does once for each of its workers.
type trips struct{ atomic.Int64 }

func (n *trips) count(cmds ...redis.Cmder) {
	namesEntry := func(cmd redis.Cmder) bool { return strings.Contains(cmd.String(), "lc:test:key") }
	lacksScript := func(cmd redis.Cmder) bool { return cmd.Err() != nil && redis.HasErrorPrefix(cmd.Err(), "NOSCRIPT") }
	if slices.ContainsFunc(cmds, namesEntry) && !slices.ContainsFunc(cmds, lacksScript) {
		n.Add(1)
	}
}

func (n *trips) DialHook(next redis.DialHook) redis.DialHook {
	return func(ctx context.Context, network, addr string) (net.Conn, error) { return next(ctx, network, addr) }
}

func (n *trips) ProcessHook(next redis.ProcessHook) redis.ProcessHook {
	return func(ctx context.Context, cmd redis.Cmder) error {
		defer n.count(cmd)
		return next(ctx, cmd)
	}
}

func (n *trips) ProcessPipelineHook(next redis.ProcessPipelineHook) redis.ProcessPipelineHook {
	return func(ctx context.Context, cmds []redis.Cmder) error {
		defer n.count(cmds...)
		return next(ctx, cmds)
	}
}

func TestRoundTrips(t *testing.T) {
	f, _ := newSingle(t)
	db, keys := newDatabase(), []string{}
	for i := range 101 {
		keys = append(keys, "key"+strconv.Itoa(i))
		db.set(keys[i], "v")
	}
	var n trips
	client := f.client()
	client.AddHook(&n)
	c := open(f, options{Store: f.storeOn(client), LoadMany: db.loadMany, Tags: tagByKey, LocalBytes: -1})
	wantGet(t, c, "key100", "v")
	awaitFills(t, c)
	n.Store(0)

	for _, step := range []struct {
		name  string
		clear bool
		keys  []string
		want  int64
	}{
		{"a miss: read, lease, fill", false, keys[:1], 3},
		{"a hit", false, keys[:1], 1},
		{"49 misses", false, keys[:50], 3},
		{"a miss while most reads miss: lease, fill", false, keys[50:51], 2},
		{"49 more", false, keys[51:100], 2},
		{"100 hits", false, keys[:100], 1},
		{"a miss after Clear", true, keys[:1], 3},
	} {
		if step.clear {
			must(t, c.Clear(t.Context()))
		}
		if len(step.keys) == 1 {
			wantGet(t, c, step.keys[0], "v")
		} else if got, err := c.GetMany(t.Context(), step.keys); len(got) != len(step.keys) {
			t.Fatalf("GetMany gave %d values, %v", len(got), err)
		}
		if awaitFills(t, c); n.Load() != step.want {
			t.Errorf("%s took %d round trips, want %d", step.name, n.Load(), step.want)
		}
		n.Store(0)
	}
}

func TestForeignAndCorruptBytesAreReplaced(t *testing.T) {
	f, raw := newSingle(t)
	ctx, db := t.Context(), newDatabase("k", "a value")
	c := open(f, options{Load: db.load, LocalBytes: -1})
	const key = "lc:test:k"
	wantGet(t, c, "k", "a value")
	awaitFills(t, c)
	good := raw.Get(ctx, key).Val()

	spoil := []func() error{
		func() error { return errors.Join(raw.Del(ctx, key).Err(), raw.HSet(ctx, key, "a", "hash").Err()) },
		func() error { return raw.Set(ctx, key, good+"more", 0).Err() },
	}
	for i := range len(good) {
		flipped := []byte(good)
		flipped[i] ^= 0x81
		spoil = append(spoil,
			func() error { return raw.Set(ctx, key, good[:i], 0).Err() },
			func() error { return raw.Set(ctx, key, flipped, 0).Err() })
	}
	for i, change := range spoil {
		must(t, change())
		wantGet(t, c, "k", "a value")
		awaitFills(t, c)
		wantGet(t, c, "k", "a value")
		db.wantReads(t, i+2)
	}

	for _, name := range []string{"head", "marks"} {
		must(t, raw.Set(ctx, "lc:{lc}:"+name, "foreign", 0).Err())
		db.set("k", name)
		must(t, c.Delete(ctx, "k"))
		wantGet(t, c, "k", name)
	}
}

func TestOnlyTheLogLacksAnExpiry(t *testing.T) {
	f, raw := newSingle(t)
	ctx, db := t.Context(), newDatabase("k", "v", "{a}\r\n\xff b%", "v")
	c := open(f, options{Load: db.load, Tags: tagByKey, DoubleDelete: time.Minute})
	_, err := c.GetMany(ctx, []string{"k", "absent", "{a}\r\n\xff b%"})
	must(t, errors.Join(err, c.Set(ctx, "set", "v"), c.Delete(ctx, "deleted"), c.InvalidateTags(ctx, "t")))
	load := db.pauseNext()
	defer close(load.release)
	getLater(ctx, c, "leased")
	receive(t, load.reached)

	must(t, layered.Update(ctx, func(ctx context.Context) error {
		must(t, c.Delete(ctx, "marked"))
		var entries []string
		for _, key := range raw.Keys(ctx, "*").Val() {
			if strings.HasPrefix(key, "lc:{lc}:") {
				continue
			}
			if entries = append(entries, key); raw.PTTL(ctx, key).Val() <= 0 || strings.ContainsAny(key, "{}\r\n") {
				t.Errorf("key %q has no expiry, or is not escaped", key)
			}
		}
		if len(entries) != 7 {
			t.Errorf("entries = %q", entries)
		}
		return nil
	}))
}

func TestWaiterThatLosesTwoRoundsLoadsWithoutStoring(t *testing.T) {
	f, raw := newSingle(t)
	ctx, db := t.Context(), newDatabase("k", "v")
	holder, waiter := f.pair(options{Load: db.load})
	load := db.pauseNext()
	defer close(load.release)
	getLater(ctx, holder, "k")
	receive(t, load.reached)
	waiting := getLater(ctx, waiter, "k")
	for round := range uint64(2) { // another instance is quicker each time: a new stamp, then the wake-up
		awaitCalls(t, waiter, round+1)
		db.wantReads(t, 1)
		must(t, raw.SetRange(ctx, "lc:test:k", 19, string(rune('a'+round))).Err())
		wake := "V" + strings.Repeat("\x00", 7) + "\x00\x04test" + "k"
		must(t, raw.XAdd(ctx, &redis.XAddArgs{Stream: "lc:{lc}:wake", Values: []string{"w", wake}}).Err())
	}
	wantResult(t, waiting, "v")
	if _, stored, _ := waiter.GetIfPresent(ctx, "k"); stored {
		t.Error("it stored its value without the lease")
	}
}

func TestTwoReleasesShareAKey(t *testing.T) {
	type before struct{ Name string }
	type after struct{ Name, City string }
	f := newFleet(t)
	var loads atomic.Int64
	old := open(f, layered.Options[int32, before]{LocalBytes: -1, Load: func(context.Context, int32) (before, error) {
		loads.Add(1)
		return before{"a"}, nil
	}})
	next := open(f, layered.Options[int64, after]{LocalBytes: -1, Load: func(context.Context, int64) (after, error) {
		loads.Add(1)
		return after{"a", "b"}, nil
	}})
	for round, want := range []int64{2, 2, 4} {
		if round == 2 {
			must(t, old.Delete(t.Context(), 1))
		}
		_, err := old.Get(t.Context(), 1)
		must(t, err)
		if got, err := next.Get(t.Context(), 1); err != nil || got.City != "b" || loads.Load() != want {
			t.Fatalf("round %d: %+v, %v after %d loads", round, got, err, loads.Load())
		}
	}
}

func TestLimitsOfKeysAndValues(t *testing.T) {
	eachMode(t, func(t *testing.T, f *fleet) {
		longest, huge := strings.Repeat("{", 4096), noise(16<<20+1)
		db := newDatabase(longest, "v1", "huge", huge)
		a, b := f.pair(options{Load: db.load})
		wantGet(t, b, longest, "v1")
		db.set(longest, "v2")
		if err := a.Delete(t.Context(), longest+"!", longest); err == nil || !strings.Contains(err.Error(), "4") {
			t.Errorf("Delete of a long key: %v", err)
		}
		converges(t, b, longest, "v2")
		if _, err := a.Get(t.Context(), longest+"!"); err == nil || errors.Is(err, layered.ErrNotFound) {
			t.Errorf("Get of a long key: %v", err)
		}

		if got, err := a.Get(t.Context(), "huge"); err != nil || got != huge {
			t.Fatalf("Get gave %d bytes, %v", len(got), err)
		}
		if f.client == nil {
			return // without a store nothing is encoded, so only LocalBytes limits a value
		}
		if _, stored, _ := a.GetIfPresent(t.Context(), "huge"); stored || a.Stats().Oversized != 1 {
			t.Errorf("stored = %v, Oversized = %d", stored, a.Stats().Oversized)
		}
		if err := a.Set(t.Context(), "huge", huge); err == nil || !strings.Contains(err.Error(), "16 MiB") {
			t.Errorf("Set of a huge value: %v", err)
		}
	})
}

// Past the limit of stamps, the oldest go and raise the floor.
func TestTagStateIsBounded(t *testing.T) {
	t.Parallel()
	server := redistest.StartReal(t)
	f, raw := &fleet{t, func() redis.UniversalClient { return server.Client(t) }, patient}, server.Client(t)
	db := newDatabase("k", "v1")
	opts := options{Load: db.load, Tags: tagByKey}
	c := open(f, opts)
	wantGet(t, c, "k", "v1")
	db.set("k", "v2")
	must(t, c.InvalidateTags(t.Context(), "tag:k"))
	const limit = 1 << 20
	must(t, c.InvalidateTags(t.Context(), numbered("", limit+5000)...))
	if stamps := raw.ZCard(t.Context(), "lc:{lc}:tags").Val(); stamps != limit+1 {
		t.Errorf("Redis has %d stamps", stamps-1)
	}
	for _, c := range []*cache{c, open(f, opts)} {
		if v, ok, _ := c.GetIfPresent(t.Context(), "k"); ok {
			t.Errorf("%q came back", v)
		}
	}
	wantGet(t, c, "k", "v2")
	wantGet(t, open(f, opts), "k", "v2")
	db.wantReads(t, 2)
}

func TestBloomSparesRedisAndHearsOfNewRows(t *testing.T) {
	f, db := newFleet(t), newDatabase("old", "v")
	f.opts.LeaseTTL = 300 * time.Millisecond
	opts := options{Load: db.load, Bloom: &layered.Bloom[string]{Keys: func(context.Context) iter.Seq2[string, error] {
		return func(yield func(string, error) bool) { yield("old", nil) }
	}}}
	a, b := f.pair(opts)
	eventually(t, "the filters", func() bool { return a.Stats().BloomReady && b.Stats().BloomReady })
	for i := range 1000 {
		_, err := b.Get(t.Context(), strconv.Itoa(i))
		wantIs(t, err, layered.ErrNotFound)
	}
	if db.wantReads(t, 0); b.Stats().Store.CallTime.Count != 0 {
		t.Errorf("%d calls to Redis", b.Stats().Store.CallTime.Count)
	}

	wantGet(t, b, "old", "v")
	db.set("new", "v")
	must(t, a.Delete(t.Context(), "new"))
	wantGet(t, a, "new", "v")
	converges(t, b, "new", "v")
}
