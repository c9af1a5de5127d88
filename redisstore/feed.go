package redisstore

import (
	"context"
	"errors"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"

	"example.com/layercache/internal/clock"
	"example.com/layercache/internal/wait"
)

var errSilent = errors.New("redisstore: the subscription does not deliver messages")

// A feed is the store's one subscription. It makes invalidations and wake-ups
// prompt. Nothing depends on it to be right: the probes find what it loses.
type feed struct {
	store      *Store
	channel    string
	inbox      string        // where this store's probes publish, to show that the subscription lives
	subscribed chan struct{} // closed when the first attempt has an outcome
	tried      func()

	heard   atomic.Int64          // the clock.Instant of the subscription's last sign of life
	failure atomic.Pointer[error] // why it last ended; nil while it is confirmed
}

func newFeed(s *Store, channel, inbox string) *feed {
	f := &feed{store: s, channel: channel, inbox: inbox, subscribed: make(chan struct{})}
	f.tried = sync.OnceFunc(func() { close(f.subscribed) })
	f.failure.Store(&errSilent)
	return f
}

func (f *feed) up() bool { return f.failure.Load() == nil }

// run subscribes again and again until the store closes.
func (f *feed) run() {
	for {
		err := explain(f.subscribe())
		wasUp := f.failure.Swap(&err) == nil
		f.tried()
		if wasUp {
			// This is the first sign of a restart, and Redis may be back with older data.
			for _, c := range f.store.openCaches() {
				c.mu.Lock()
				c.doubt()
				c.mu.Unlock()
			}
		}
		pause := f.store.prober.period / 2
		if wasUp {
			pause = time.Millisecond
		}
		if !wait.Sleep(f.store.ctx, pause, nil) {
			return
		}
	}
}

// subscribe delivers messages until the subscription fails or falls silent.
// It reads the connection itself, as PubSub.Channel drops messages and hides reconnects.
func (f *feed) subscribe() error {
	ctx, cancel := context.WithCancelCause(f.store.ctx)
	var watching sync.WaitGroup
	defer watching.Wait()
	defer cancel(nil)

	sub := f.store.client.Subscribe(ctx, f.channel, f.inbox)
	f.heard.Store(int64(clock.Now()))
	watching.Go(func() {
		f.watch(ctx, cancel)
		sub.Close() // the only way to end Receive
	})
	for {
		received, err := sub.Receive(ctx)
		if ctx.Err() != nil {
			return context.Cause(ctx)
		}
		if err != nil {
			return err
		}
		f.heard.Store(int64(clock.Now()))
		switch m := received.(type) {
		case *redis.Subscription:
			f.failure.Store(nil)
			f.tried()
		case *redis.Message:
			if m.Channel == f.channel {
				f.dispatch(m.Payload)
			}
		}
	}
}

// watch cancels ctx once not even a probe's echo has come for MaxLag.
func (f *feed) watch(ctx context.Context, cancel context.CancelCauseFunc) {
	ticker := time.NewTicker(f.store.prober.period)
	defer ticker.Stop()
	for {
		select {
		case <-ctx.Done():
			return
		case <-ticker.C:
			if clock.Now().Sub(clock.Instant(f.heard.Load())) > max(f.store.opts.MaxLag, f.store.prober.timeout) {
				cancel(errSilent)
			}
		}
	}
}

// dispatch hands a message to the caches that it names. One that does not parse
// is ignored; if it was an invalidation, its number is missed.
func (f *feed) dispatch(text string) {
	if len(text) < len(kindWake) {
		return
	}
	kind, subject := text[:len(kindWake)], text[len(kindWake):]
	for _, c := range f.store.openCaches() {
		key, ours := strings.CutPrefix(subject, c.prefix)
		switch {
		case !ours:
		case kind == kindWake || kind == kindUnstorable:
			c.cfg.Wake(key, kind == kindWake)
		case strings.HasPrefix(subject, c.record+"\n"):
			if m, ok := parseMessage(text); ok {
				c.mu.Lock()
				c.hear(m)
				c.mu.Unlock()
			}
		}
	}
}
