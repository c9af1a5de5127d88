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

func TestProxyHoldsAReply(t *testing.T) {
	t.Parallel()
	s := Start(t)
	p := StartProxy(t, s.Addr())
	rdb, held, reply := p.Client(t), p.HoldReply("incr"), make(chan int64, 1)
	go func() { reply <- rdb.Incr(t.Context(), "n").Val() }()
	<-held.Caught()
	if n := rdb.Get(t.Context(), "n").Val(); n != "1" || len(reply) > 0 {
		t.Errorf("while the reply is held the count is %q and %d replies have come, want 1 and none", n, len(reply))
	}
	held.Release()
	if n := <-reply; n != 1 {
		t.Errorf("the reply is %d, want 1", n)
	}
}

func TestProxyHangsTheFeedAlone(t *testing.T) {
	t.Parallel()
	p := StartProxy(t, Start(t).Addr())
	rdb := closing(t, redis.NewClient(&redis.Options{Addr: p.Addr(), ReadTimeout: 250 * time.Millisecond, MaxRetries: -1}))
	read := func() error {
		return rdb.XRead(t.Context(), &redis.XReadArgs{Streams: []string{"news", "0"}, Block: -1}).Err()
	}
	write := func() error {
		return rdb.XAdd(t.Context(), &redis.XAddArgs{Stream: "news", Values: []string{"xread", ""}}).Err()
	}
	must(t, write())
	must(t, read())

	p.HangFeed()
	must(t, write()) // on the connection that was the feed
	if read() == nil {
		t.Error("XREAD succeeded")
	}
}

func TestProxyCountsTraffic(t *testing.T) {
	t.Parallel()
	p := StartProxy(t, Start(t).Addr())
	rdb := p.Client(t)
	must(t, rdb.Ping(t.Context()).Err())
	commands := p.Commands()
	pipe := rdb.Pipeline()
	pipe.Incr(t.Context(), "a")
	pipe.Incr(t.Context(), "b")
	_, err := pipe.Exec(t.Context())
	must(t, err)
	if commands, trips := p.Commands()-commands, p.RoundTrips(); commands != 2 || trips != 2 {
		t.Errorf("the pipeline made %d commands and round trip number %d, want 2 and 2", commands, trips)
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
