package redistest

import (
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
)

func TestProxyRepeatsCommands(t *testing.T) {
	t.Parallel()
	s := Start(t)
	p := StartProxy(t, s.Addr())
	rdb := p.Client(t)

	p.LoseReply("incr")
	if n := rdb.Incr(t.Context(), "lost").Val(); n != 2 {
		t.Errorf("a command whose reply was lost ran %d times, want 2", n)
	}

	held := p.Hold("incr")
	go held.Disconnect()
	if n := rdb.Incr(t.Context(), "late").Val(); n != 1 {
		t.Errorf("the retry of a held command gave %d, want 1", n)
	}
	held.Run()
	if n := rdb.Get(t.Context(), "late").Val(); n != "2" {
		t.Errorf("after the held copy ran the count is %s, want 2", n)
	}
}

func TestProxyDropsOneMessage(t *testing.T) {
	t.Parallel()
	p := StartProxy(t, Start(t).Addr())
	rdb := p.Client(t)
	sub := rdb.Subscribe(t.Context(), "news")
	defer sub.Close()
	_, err := sub.Receive(t.Context())
	must(t, err)

	p.DropMessage("first")
	rdb.Publish(t.Context(), "news", "first")
	rdb.Publish(t.Context(), "news", "second")
	if m, err := sub.ReceiveMessage(t.Context()); err != nil || m.Payload != "second" {
		t.Errorf("got %v, %v; want the second message", m, err)
	}
}

func TestProxyFailsUntilHealed(t *testing.T) {
	t.Parallel()
	s := Start(t)
	for name, fault := range map[string]func(*Proxy){
		"hang":     (*Proxy).Hang,
		"refuse":   (*Proxy).Refuse,
		"delay":    func(p *Proxy) { p.Delay(time.Minute) },
		"dial":     func(p *Proxy) { p.DelayDial(time.Minute) },
		"throttle": func(p *Proxy) { p.Throttle(1) },
	} {
		t.Run(name, func(t *testing.T) {
			p := StartProxy(t, s.Addr())
			fault(p)
			hasty := redis.NewClient(&redis.Options{Addr: p.Addr(), ReadTimeout: 50 * time.Millisecond, MaxRetries: -1})
			if closing(t, hasty).Ping(t.Context()).Err() == nil {
				t.Error("PING succeeded")
			}
			p.Heal()
			must(t, p.Client(t).Ping(t.Context()).Err())
		})
	}
}

func TestFleetClientsShareData(t *testing.T) {
	t.Parallel()
	client := Fleet(t)
	must(t, client().Set(t.Context(), "k", "v", 0).Err())
	if got := client().Get(t.Context(), "k").Val(); got != "v" {
		t.Errorf("got %q, want v", got)
	}
}
