package faulttest

import (
	"context"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"example.com/layercache/internal/redistest"
)

// patient gives a retry all the time it needs, so that the schedule decides
// the outcome and the clock does not.
func patient(c *config) { c.store.CallTimeout = 10 * time.Second }

func TestLostReplyLeavesNoStuckLease(t *testing.T) {
	t.Parallel()
	for name, texts := range map[string][]string{"lease": {"eval", redisKey("k")}, "fill": {"k=v0"}} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			p := startPair(t, patient, func(c *config) { c.store.LeaseTTL = time.Minute })
			loads := p.db.loadCount()
			trap := p.proxy.LoseReply(texts...)
			wantEqual(t, "the value", p.far.getLater("k")(), "k=v0")
			receive(t, "the command", trap.Caught())
			wantEqual(t, "the other instance's value", p.near.getLater("k")(), "k=v0")
			wantEqual(t, "loads", p.db.loadCount()-loads, 1)
		})
	}
}

func TestLostReplyToAWrite(t *testing.T) {
	t.Parallel()
	p := startPair(t)
	p.near.warm("needle")
	trap := p.proxy.LoseReply(logKey, "needle")
	p.far.rewrite("needle")
	receive(t, "the command", trap.Caught())
	p.newcomer().wantCurrent("needle")
	p.near.wantCurrentAfterLag("needle")
}

// The copy of "take the lease" that the client gave up on lands after a Delete,
// and puts back the token of a load that read the old row.
func TestDelayedDuplicateOfTheLease(t *testing.T) {
	t.Parallel()
	p := startPair(t, patient)
	duplicate := p.proxy.Hold("eval", redisKey("k"))
	slow := p.db.stopNextLoad("k")
	read := p.far.getLater("k")
	receive(t, "the lease command", duplicate.Caught())
	duplicate.Disconnect()
	receive(t, "the load", slow.reached)

	p.proxy.HangFeed()
	defer p.proxy.Heal() // or Close waits for the feed
	p.near.rewrite("k")
	duplicate.Run()
	close(slow.open)
	read()
	p.far.awaitFills()
	trimLog(p.server) // leaves the fence in Redis as the only guard
	p.newcomer().wantCurrent("k")
}

func TestRetriedSetLandsAfterDelete(t *testing.T) {
	t.Parallel()
	p := startPair(t, patient)
	// Hold a copy of each step that touches the entry.
	first, last := p.proxy.Hold(redisKey("k")), p.proxy.Hold("k=v0")
	set := make(chan error, 1)
	go func() { set <- p.far.Set(t.Context(), "k", "k=v0") }()
	for _, step := range []*redistest.Trap{first, last} {
		receive(t, "a step of Set", step.Caught())
		step.Disconnect()
	}
	must(t, receive(t, "Set", set))

	p.near.rewrite("k")
	first.Run()
	last.Run()
	trimLog(p.server)
	p.newcomer().wantCurrent("k")
}

func TestTimedOutFillRunsLate(t *testing.T) {
	t.Parallel()
	for name, write := range writes {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			p := startPair(t)
			fill := p.proxy.Hold("k=v0")
			within(t, 2*callTimeout, "a read whose fill hangs", func() { p.far.wantCurrent("k") })
			receive(t, "the fill", fill.Caught())

			p.db.change("k")
			must(t, write(p.near, "k"))
			fill.Run()
			trimLog(p.server)
			p.newcomer().wantCurrent("k")
			p.near.wantCurrent("k")
		})
	}
}

func TestTimedOutLeaseRunsLate(t *testing.T) {
	t.Parallel()
	p := startPair(t)
	lease := p.proxy.Hold("eval", redisKey("k"))
	p.far.wantCurrent("k")
	receive(t, "the lease command", lease.Caught())
	lease.Release()
	within(t, leaseTTL+2*callTimeout, "a read behind the stray lease", func() { p.near.warm("k") })
}

func TestLoaderSlowerThanItsLeaseRunsOnce(t *testing.T) {
	t.Parallel()
	p := startPair(t)
	slow := p.db.stopNextLoad("k")
	holder := p.near.getLater("k")
	receive(t, "the load", slow.reached)
	loads := p.db.loadCount()

	waiter := p.far.getLater("k")
	time.Sleep(2*leaseTTL + callTimeout)
	joiner := p.near.getLater("k")
	close(slow.open)
	for _, read := range []func() string{holder, waiter, joiner} {
		wantEqual(t, "a reader's value", read(), "k=v0")
	}
	p.newcomer().wantCached("k")
	wantEqual(t, "loads", p.db.loadCount(), loads)
}

func TestValueThatNeverFitsCallTimeout(t *testing.T) {
	t.Parallel()
	large := strings.Repeat("x", 1<<20)
	p := startPair(t, func(c *config) { c.store.CallTimeout = 0 })
	p.proxy.Throttle(2 << 20) // twice the default CallTimeout for each transfer
	start := time.Now()
	var lastLoad atomic.Int64 // since start
	load := func(ctx context.Context, _ string) (string, error) {
		lastLoad.Store(int64(time.Since(start)))
		return large, ctx.Err()
	}

	redistest.Await(t, "a fill to finish behind its caller", func() bool {
		_, err := p.far.GetOrLoad(t.Context(), "up", load)
		must(t, err)
		value, _, _ := p.near.GetIfPresent(t.Context(), "up")
		return value == large
	})

	// An instance that cannot fetch a value in time must not load it for ever.
	must(t, p.near.Set(t.Context(), "down", large))
	lastLoad.Store(int64(time.Since(start)))
	redistest.Await(t, "the loads to stop", func() bool {
		_, err := p.far.GetOrLoad(t.Context(), "down", load)
		must(t, err)
		return time.Since(start)-time.Duration(lastLoad.Load()) > maxLag+time.Second
	})
}

func TestDialThatNeverFitsCallTimeout(t *testing.T) {
	t.Parallel()
	p := startPair(t)
	p.proxy.DelayDial(750 * time.Millisecond)
	in := join(t, p.db, p.proxy.Client(t), func(c *config) { c.store.CallTimeout = 0 })
	keys := numbered("k", 2000)
	redistest.Await(t, "a read to reach L2", func() bool {
		p.near.wantCurrent(keys[0])
		in.wantCurrent(keys[0])
		keys = keys[1:]
		return in.Stats().Reads.L2 > 0
	})
}
