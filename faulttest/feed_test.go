package faulttest

import (
	"context"
	"errors"
	"testing"
	"time"

	"example.com/layercache/internal/redistest"
)

func TestLagIsBoundedWhenTheFeedFails(t *testing.T) {
	t.Parallel()
	faults := map[string]func(*redistest.Proxy){
		"instance cut off": (*redistest.Proxy).Hang,
		"feed silent":      (*redistest.Proxy).HangFeed,
		"feed cut":         func(p *redistest.Proxy) { p.HangFeed(); time.AfterFunc(maxLag/10, p.CutFeed) },
	}
	for faultName, fault := range faults {
		for writeName, write := range writes {
			t.Run(faultName+"/"+writeName, func(t *testing.T) {
				t.Parallel()
				p := startPair(t)
				p.far.warm("k")
				fault(p.proxy)
				p.db.change("k")
				must(t, write(p.near, "k"))
				p.far.wantCurrentAfterLag("k")
			})
		}
	}
}

func TestStaleIfErrorOnACutOffInstance(t *testing.T) {
	t.Parallel()
	p := startPair(t, func(c *config) { c.cache.StaleIfError = time.Hour })
	p.far.warm("k")
	p.proxy.Hang()
	p.near.rewrite("k")
	time.Sleep(maxLag)
	value, err := p.far.GetOrLoad(t.Context(), "k", func(context.Context, string) (string, error) { return "", errDatabase })
	if !errors.Is(err, errDatabase) {
		t.Errorf("got %q, %v; want the loader's error", value, err)
	}
}

func TestLostFeedCostsOnlyWhatWasWritten(t *testing.T) {
	t.Parallel()
	for name, lose := range map[string]func(p pair, write func()){
		"one reply lost": func(p pair, write func()) {
			trap := p.proxy.LoseReply("xread")
			receive(p.far.t, "the feed's next read", trap.Caught())
			write()
		},
		"feed silent": func(p pair, write func()) {
			p.proxy.HangFeed()
			write()
			time.Sleep(maxLag)
			p.proxy.CutFeed()
		},
		"outage": func(p pair, write func()) {
			p.proxy.Refuse()
			write()
			time.Sleep(maxLag)
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			p := startPair(t)
			keys := numbered("k", 20)
			p.far.warm(keys...)
			p.far.warm(eachKey("")...)
			lose(p, func() {
				rewriteEach(p.near, "")
				p.near.invalidateUnrelated("unrelated", 5000) // several pages of the log
			})
			p.proxy.Heal()
			p.near.rewrite("later")
			awaitProofs(p.far)

			p.far.wantCurrent(eachKey("")...)
			before := p.far.Stats().Reads.L1
			p.far.wantCached(keys...)
			wantEqual(t, "L1 hits", int(p.far.Stats().Reads.L1-before), len(keys))
			wantEqual(t, "gaps", p.far.Stats().Store.Gaps, 0)
		})
	}
}

func TestLongLoadThatMissesItsInvalidation(t *testing.T) {
	t.Parallel()
	for name, write := range writes {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			p := startPair(t)
			slow := p.db.stopNextLoad("k")
			early := p.far.getLater("k")
			receive(t, "the load", slow.reached)

			p.proxy.HangFeed()
			p.db.change("k")
			must(t, write(p.near, "k"))
			time.Sleep(maxLag)
			late := p.far.getLater("k")
			time.Sleep(100 * time.Millisecond) // time to join the load, were that allowed
			close(slow.open)

			wantEqual(t, "the later read", late(), "k=v1")
			early()
			p.far.wantCurrent("k")
			p.newcomer().wantCurrent("k")
		})
	}
}

func TestFenceIsNewsOfAnInvalidation(t *testing.T) {
	t.Parallel()
	p := startPair(t, rareProofs)
	p.proxy.HangFeed()
	slow := p.db.stopNextLoad("k")
	read := p.far.getLater("k")
	receive(t, "the load", slow.reached)
	p.near.rewrite("k")
	close(slow.open)
	read()
	p.far.awaitFills()
	p.far.wantCurrent("k")
}

func TestWaiterThatMissesItsWakeUp(t *testing.T) {
	t.Parallel()
	p := startPair(t)
	slow := p.db.stopNextLoad("k")
	holder := p.near.getLater("k")
	receive(t, "the load", slow.reached)
	loads := p.db.loadCount()

	p.proxy.HangFeed()
	calls := p.far.Stats().Store.CallTime.Count
	waiter := p.far.getLater("k")
	redistest.Await(t, "the waiter to ask", func() bool { return p.far.Stats().Store.CallTime.Count > calls })
	close(slow.open)
	within(t, leaseTTL, "the wait", func() { wantEqual(t, "the waiter's value", waiter(), holder()) })
	wantEqual(t, "loads", p.db.loadCount(), loads)
}
