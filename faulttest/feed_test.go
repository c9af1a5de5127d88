package faulttest

import (
	"context"
	"errors"
	"strings"
	"testing"
	"time"

	"example.com/layercache/internal/redistest"
)

func TestLagIsBoundedWhenMessagesAreLost(t *testing.T) {
	t.Parallel()
	faults := map[string]func(*redistest.Proxy){
		"instance cut off": (*redistest.Proxy).Hang,
		"feed silent":      (*redistest.Proxy).HangFeed,
		"one message lost": func(p *redistest.Proxy) { p.DropMessage(cacheName) },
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

func TestLaterMessagesDoNotHideALostOne(t *testing.T) {
	t.Parallel()
	p := startPair(t)
	p.far.warm("lost")
	trap := p.proxy.DropMessage("lost")
	p.near.rewrite("lost")
	receive(t, "the message", trap.Caught())
	p.near.rewrite("heard")
	p.far.wantCurrentAfterLag("lost")
	if p.far.Stats().Store.Gaps == 0 {
		t.Error("Stats counts no gap")
	}
}

func TestSubscriberDroppedAsSlow(t *testing.T) {
	t.Parallel()
	p := startPair(t)
	keys := numbered(strings.Repeat("k", 2000), 64) // one message that overflows the buffer
	p.far.warm(keys...)
	p.server.Do("CONFIG", "SET", "client-output-buffer-limit", "pubsub 1024 0 0")
	p.near.rewrite(keys...)
	p.far.wantCurrentAfterLag(keys...)
	p.far.awaitUp()
	if p.far.Stats().Store.Gaps == 0 {
		t.Error("Stats counts no gap, so Redis may not have dropped the subscriber")
	}
}

func TestQuietGapKeepsL1(t *testing.T) {
	t.Parallel()
	for name, gap := range map[string]func(pair){
		"feed cut": func(p pair) {
			p.proxy.CutFeed()
			time.Sleep(maxLag)
		},
		"outage": func(p pair) {
			p.proxy.Hang()
			p.far.awaitDown()
			p.proxy.Heal()
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			p := startPair(t)
			keys := numbered("k", 20)
			p.far.warm(keys...)
			gap(p)
			p.far.awaitUp()

			before := p.far.Stats().Reads.L1
			p.far.wantCached(keys...)
			wantEqual(t, "L1 hits after the gap", int(p.far.Stats().Reads.L1-before), len(keys))
		})
	}
}

func TestLongLoadThatMissesItsMessage(t *testing.T) {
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
