package layercache_test

import (
	"context"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/redis/go-redis/v9"

	"example.com/layercache/internal/redistest"
	"example.com/layercache/layered"
)

// A tap is a client hook that records round trips, and can hold one up. Unlike a
// proxy it works on every topology, and can hold a reply after Redis has acted.
type tap struct {
	t *testing.T

	mu    sync.Mutex
	sent  []string // the commands of each round trip
	holds []*hold
}

// A hold stops the next round trip that contains all of some texts.
type hold struct {
	texts   []string
	reply   bool
	reached chan struct{}
	wait    func()
	release func()
}

// tapped returns a store whose client has a tap.
func (f *fleet) tapped() (*tap, layered.Store) {
	client, p := f.client(), &tap{t: f.t}
	redistest.Watch(client, p)
	return p, f.storeOn(client)
}

func (p *tap) holdCall(texts ...string) *hold  { return p.hold(texts, false) }
func (p *tap) holdReply(texts ...string) *hold { return p.hold(texts, true) }

func (p *tap) hold(texts []string, reply bool) *hold {
	released, release := context.WithCancel(p.t.Context())
	h := &hold{texts, reply, make(chan struct{}), func() { <-released.Done() }, release}
	p.mu.Lock()
	defer p.mu.Unlock()
	p.holds = append(p.holds, h)
	return h
}

// deafen keeps the log from reaching an instance by its feed, until the hold is
// released. A write ends the blocking read that is under way.
func (p *tap) deafen(writer *cache) *hold {
	p.t.Helper()
	h := p.holdCall("xread")
	must(p.t, writer.Delete(p.t.Context(), "unrelated"))
	receive(p.t, h.reached)
	return h
}

// take returns the round trips since its last call that contain text.
func (p *tap) take(text string) []string {
	p.mu.Lock()
	defer p.mu.Unlock()
	sent := p.sent
	p.sent = nil
	return slices.DeleteFunc(sent, func(trip string) bool { return !strings.Contains(trip, text) })
}

func (p *tap) pass(cmds []redis.Cmder, send func() error) error {
	var trip strings.Builder
	for _, cmd := range cmds {
		trip.WriteString(cmd.String() + "\n")
	}
	h := p.record(trip.String())
	if h == nil {
		return send()
	}
	if h.reply {
		defer h.stop()
	} else {
		h.stop()
	}
	return send()
}

// record notes a round trip, and returns the hold that it meets, or nil.
func (p *tap) record(trip string) *hold {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.sent = append(p.sent, trip)
	for i, h := range p.holds {
		if !slices.ContainsFunc(h.texts, func(text string) bool { return !strings.Contains(trip, text) }) {
			p.holds = slices.Delete(p.holds, i, i+1)
			return h
		}
	}
	return nil
}

func (h *hold) stop() {
	close(h.reached)
	h.wait()
}

func (p *tap) DialHook(next redis.DialHook) redis.DialHook { return next }

func (p *tap) ProcessHook(next redis.ProcessHook) redis.ProcessHook {
	return func(ctx context.Context, cmd redis.Cmder) error {
		return p.pass([]redis.Cmder{cmd}, func() error { return next(ctx, cmd) })
	}
}

func (p *tap) ProcessPipelineHook(next redis.ProcessPipelineHook) redis.ProcessPipelineHook {
	return func(ctx context.Context, cmds []redis.Cmder) error {
		return p.pass(cmds, func() error { return next(ctx, cmds) })
	}
}
