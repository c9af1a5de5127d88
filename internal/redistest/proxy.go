package redistest

import (
	"net"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
)

// A Proxy is a faulty network between clients and one server. Its methods are
// safe for concurrent use.
type Proxy struct {
	tb   testing.TB
	addr string
	wg   sync.WaitGroup

	commands, roundTrips atomic.Int64

	mu       sync.Mutex
	changed  *sync.Cond // of faults, or a link's closing
	target   string
	listener net.Listener // nil while refusing
	links    map[*link]struct{}
	faults   faults
	traps    []*Trap
}

// faults are the conditions that last until Heal.
type faults struct {
	hung, feedHung   bool
	delay, dialDelay time.Duration
	bytesPerSecond   int
}

// StartProxy starts a healthy proxy to the server at target.
func StartProxy(tb testing.TB, target string) *Proxy {
	tb.Helper()
	p := &Proxy{tb: tb, addr: loopback(ReservePort(tb)), target: target, links: map[*link]struct{}{}}
	p.changed = sync.NewCond(&p.mu)
	p.Heal()
	tb.Cleanup(func() {
		p.Refuse()
		p.wg.Wait()
	})
	return p
}

// Addr returns the proxy's host and port.
func (p *Proxy) Addr() string { return p.addr }

// Client returns a new default client that goes through the proxy, closed when
// tb ends.
func (p *Proxy) Client(tb testing.TB) *redis.Client {
	return closing(tb, redis.NewClient(&redis.Options{Addr: p.addr}))
}

// Commands returns how many commands clients have sent, leaving out the
// greetings of new connections.
func (p *Proxy) Commands() int { return int(p.commands.Load()) }

// RoundTrips returns how many commands or pipelines clients have sent, leaving
// out the greetings and the feed.
func (p *Proxy) RoundTrips() int { return int(p.roundTrips.Load()) }

// Hang accepts connections and passes nothing. What was sent arrives after
// Heal, even if its sender has given up.
func (p *Proxy) Hang() { p.change(func() { p.faults.hung = true }) }

// HangFeed is Hang for the feed alone: connections whose latest command is XREAD.
func (p *Proxy) HangFeed() { p.change(func() { p.faults.feedHung = true }) }

// Delay adds d to each round trip, however many are under way. Go's timers may
// round a shorter delay up to a millisecond.
func (p *Proxy) Delay(d time.Duration) { p.change(func() { p.faults.delay = d }) }

// DelayDial makes each new connection silent for d, as a slow handshake does.
func (p *Proxy) DelayDial(d time.Duration) { p.change(func() { p.faults.dialDelay = d }) }

// Throttle limits each connection's speed, in each direction.
func (p *Proxy) Throttle(bytesPerSecond int) {
	p.change(func() { p.faults.bytesPerSecond = bytesPerSecond })
}

// Cut closes every connection, losing what is on its way. New ones work.
func (p *Proxy) Cut() { p.change(func() { p.cut(false) }) }

// CutFeed is Cut for the feed alone.
func (p *Proxy) CutFeed() { p.change(func() { p.cut(true) }) }

// Refuse closes every connection and refuses new ones.
func (p *Proxy) Refuse() {
	p.change(func() {
		if p.listener != nil {
			_ = p.listener.Close()
			p.listener = nil
		}
		p.cut(false)
	})
}

// Retarget cuts every connection and sends new ones to another server, as a
// managed service's address does in a failover.
func (p *Proxy) Retarget(target string) {
	p.change(func() {
		p.target = target
		p.cut(false)
	})
}

// Heal ends hangs, delays, throttling and refusal.
func (p *Proxy) Heal() {
	p.change(func() {
		p.faults = faults{}
		for deadline := time.Now().Add(patience); p.listener == nil; {
			l, err := net.Listen("tcp", p.addr)
			switch {
			case err == nil:
				p.listener = l
				p.wg.Go(func() { p.accept(l) })
			case time.Now().After(deadline):
				p.tb.Errorf("redistest: %v", err)
				return
			default: // see canListen
				time.Sleep(time.Millisecond)
			}
		}
	})
}

func (p *Proxy) change(f func()) {
	p.mu.Lock()
	defer p.mu.Unlock()
	f()
	p.changed.Broadcast()
}

func (p *Proxy) cut(feedOnly bool) {
	for l := range p.links {
		if !feedOnly || l.feed.Load() {
			l.close()
		}
	}
}

func (p *Proxy) accept(listener net.Listener) {
	for {
		client, err := listener.Accept()
		if err != nil {
			return
		}
		p.change(func() {
			if p.listener != listener {
				_ = client.Close()
				return
			}
			server, err := net.Dial("tcp", p.target)
			if err != nil {
				_ = client.Close()
				return
			}
			l := &link{proxy: p, client: client.(*net.TCPConn), server: server.(*net.TCPConn), closed: make(chan struct{})}
			p.links[l] = struct{}{}
			dialDelay := p.faults.dialDelay
			p.wg.Go(func() { l.run(dialDelay) })
		})
	}
}
