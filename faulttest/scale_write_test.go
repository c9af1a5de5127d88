package faulttest

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"example.com/layercache/internal/redistest"
	"example.com/layercache/layered"
)

// transact runs an Update that invalidates three tags and then calls commit.
func (in *instance) transact(id any, commit func()) error {
	return layered.Update(in.t.Context(), func(ctx context.Context) error {
		if err := in.InvalidateTags(ctx, numbered(fmt.Sprint("tag", id, "."), 3)...); err != nil {
			return err
		}
		commit()
		return context.Cause(ctx)
	})
}

func TestScaleSlowTransactionsFailNoUpdate(t *testing.T) {
	scalable(t)
	server, db := redistest.StartReal(t), newDatabase()
	fleet, keys := startFleet(t, sized(2, 10), db, server.Client), numbered("k", 20)
	var bystanders []*instance
	for _, in := range fleet {
		other := in.sibling("other")
		other.warm(keys...)
		bystanders = append(bystanders, other)
	}
	loads, cpu := db.loadCount(), cpuSeconds(t, server)
	keepReading(t, 50, bystanders, keys)

	var failed atomic.Int64
	slowUntil := time.Now().Add(sized(time.Second, 6*time.Second))
	stop := repeat(t, sized(50, 500), func(i int) {
		err := fleet[i%len(fleet)].transact(i, func() {
			if time.Now().Before(slowUntil) {
				time.Sleep(time.Second)
			}
		})
		if err != nil && failed.Add(1) == 1 {
			t.Errorf("the first failure: %v", err)
		}
	})
	time.Sleep(time.Until(slowUntil) + 2*time.Second)
	t.Logf("%d Updates, of which %d failed; Redis used %.2f s of CPU", stop(), failed.Load(), cpuSeconds(t, server)-cpu)
	wantEqual(t, "loads by another cache", db.loadCount()-loads, 0)
}

func TestScaleStandingMarksCostAWriteNothing(t *testing.T) {
	scalable(t)
	const updates = 200
	server, db := redistest.StartReal(t), newDatabase()
	in := join(t, db, server.Client(t), patient, func(c *config) { c.store.LeaseTTL = time.Minute }) // no renewals to count
	// cost returns the commands that Redis runs for one Update, those in scripts too, and the bytes that it sends.
	cost := func() (commands, bytes float64) {
		awaitProofs(in)
		server.Do("CONFIG", "RESETSTAT")
		cpu := cpuSeconds(t, server)
		for i := range updates {
			must(t, in.transact(i, func() {}))
		}
		commands, bytes = figure(t, server, "total_commands_processed")/updates, figure(t, server, "total_net_output_bytes")/updates
		t.Logf("with %d marks standing, an Update costs Redis %.0f commands, %.0f bytes and %.0f µs",
			server.Do("ZCARD", marksKey), commands, bytes, (cpuSeconds(t, server)-cpu)*1e6/updates)
		return commands, bytes
	}
	commands, bytes := cost()

	var marked, open sync.WaitGroup
	defer open.Wait()
	commit := make(chan struct{})
	defer close(commit)
	for i := range sized(100, 1334) {
		marked.Add(1)
		done := sync.OnceFunc(marked.Done)
		open.Go(func() {
			defer done()
			if err := in.transact(updates+i, func() { done(); <-commit }); err != nil {
				t.Error(err)
			}
		})
	}
	marked.Wait()
	if moreCommands, moreBytes := cost(); moreCommands > 1.5*commands || moreBytes > 1.5*bytes {
		t.Error("standing marks make a write dearer")
	}
}

func TestScaleWriterDiesAfterAHugeUpdate(t *testing.T) {
	scalable(t)
	p := startPair(t)
	keys := numbered("k", sized(1500, 40_000))
	readAll := func(in *instance) {
		for part := range slices.Chunk(keys, 5000) { // fits the loaders' queue
			in.loadsToRead(part)
		}
	}
	readAll(p.near)
	p.proxy.Delay(20 * time.Millisecond)

	start, committed := time.Now(), false
	err := layered.Update(t.Context(), func(ctx context.Context) error {
		if err := p.far.Delete(ctx, keys...); err != nil {
			return err
		}
		t.Logf("marking %d keys took %v", len(keys), time.Since(start).Round(time.Millisecond))
		// Readers would store the old rows wherever a mark is not renewed in time.
		for end := time.Now().Add(leaseTTL + time.Second); time.Now().Before(end); time.Sleep(sized(time.Second, 0)) {
			readAll(p.near)
		}
		if ctx.Err() != nil {
			return context.Cause(ctx)
		}
		p.db.change(keys...)
		committed = true
		p.proxy.Refuse() // to Redis, the same as its death
		return nil
	})
	t.Logf("committed: %v; Update returned %v", committed, err)
	if !committed {
		wantUnavailable(t, err)
	}
	readAll(p.newcomer())
	readAll(p.near)
}

func TestScaleDeleteOfLargeValuesBlocksNobody(t *testing.T) {
	if !*largeFlag {
		t.Skip("runs with -large, since it times Redis")
	}
	const limit = 10 * time.Millisecond
	server := redistest.StartReal(t, "--slowlog-log-slower-than", "0", "--slowlog-max-len", "10000")
	in := join(t, newDatabase(), server.Client(t), patient)
	keys, value := numbered("k", 200), strings.Repeat("x", 1<<20)

	// Redis counts the time for which the system ran something else, so take the best of three.
	best := time.Hour
	for range 3 {
		for _, key := range keys {
			must(t, in.Set(t.Context(), key, value))
		}
		if used := figure(t, server, "used_memory"); used < 200<<20 {
			t.Fatalf("Redis holds only %.0f bytes", used)
		}
		server.Do("SLOWLOG", "RESET")
		must(t, in.Delete(t.Context(), keys...))
		var longest time.Duration
		for _, call := range server.Do("SLOWLOG", "GET", 10_000).([]any) {
			longest = max(longest, time.Duration(call.([]any)[2].(int64))*time.Microsecond)
		}
		t.Logf("the longest command took %v", longest)
		best = min(best, longest)
	}
	if best > limit {
		t.Errorf("a command ran for over %v each time", limit)
	}
}

func TestScaleUnrelatedWritesDuringAnOutage(t *testing.T) {
	scalable(t)
	p, keys := startPair(t), numbered("hot", 100)
	p.far.warm(keys...)
	p.proxy.Refuse()
	p.far.awaitDown()
	time.Sleep(maxLag)

	start, loads := time.Now(), p.db.loadCount()
	stopWrites := repeat(t, 20, func(i int) { _ = p.far.InvalidateTags(t.Context(), fmt.Sprint("unrelated", i)) })
	stopReads := keepReading(t, sized(20, 200), []*instance{p.far}, keys)
	time.Sleep(sized(maxLag, 4*maxLag) - 100*time.Millisecond)
	reads := stopReads() * len(keys)
	took := time.Since(start)
	loads = p.db.loadCount() - loads

	t.Logf("%d reads and %d writes in %.1f s made %.0f loads a second", reads, stopWrites(), took.Seconds(), float64(loads)/took.Seconds())
	if most := len(keys) * int(took/maxLag+1); loads > most {
		t.Errorf("%d loads, want at most %d: one per key and MaxLag", loads, most)
	}
}
