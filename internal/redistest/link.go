package redistest

import (
	"bufio"
	"net"
	"sync"
	"sync/atomic"
	"time"
)

const (
	chunkBytes    = 64 << 10 // frames that arrived together travel together, up to this
	chunksOnRoute = 1024     // in one direction of a link, before the sender must wait
)

// A link is one client's connection through a Proxy.
type link struct {
	proxy          *Proxy
	client, server *net.TCPConn
	closed         chan struct{} // closed under proxy.mu

	feed     atomic.Bool          // its latest command is XREAD
	awaiting atomic.Bool          // a command has had no reply yet
	muted    atomic.Bool          // replies are thrown away
	replies  atomic.Pointer[Trap] // holds the next replies
}

type chunk struct {
	data []byte
	read time.Time
}

// run relays until the server has closed its side, which it does only after
// running every command that reached it.
func (l *link) run(dialDelay time.Duration) {
	l.sleep(dialDelay)
	commands, replies := make(chan chunk, chunksOnRoute), make(chan chunk, chunksOnRoute)
	var wg sync.WaitGroup
	wg.Go(func() { l.read(l.client, commands) })
	wg.Go(func() { l.read(l.server, replies) })
	wg.Go(func() {
		l.write(l.server, commands)
		_ = l.server.CloseWrite()
	})
	l.write(l.client, replies)
	l.awaitPassage() // a hang also hides that the server has gone
	l.proxy.change(l.close)
	wg.Wait()
}

// close needs proxy.mu held.
func (l *link) close() {
	if _, open := l.proxy.links[l]; open {
		delete(l.proxy.links, l)
		close(l.closed)
		_ = l.client.Close()
		_ = l.server.Close()
	}
}

func (l *link) read(from *net.TCPConn, out chan<- chunk) {
	defer close(out)
	var data []byte
	flush := func(n int) {
		if n > 0 {
			out <- chunk{data[:n], time.Now()}
			data = data[n:]
		}
	}
	r := bufio.NewReaderSize(from, chunkBytes)
	for more := true; more; {
		start := len(data)
		var err error
		if data, err = appendFrame(data, r); err != nil {
			flush(start)
			return
		}
		if from == l.client {
			command := data[start:]
			l.count(command)
			switch trap := l.proxy.spring(l, command); {
			case trap == nil:
			case trap.reply:
				l.replies.Store(trap)
			default:
				flush(start)
				more = trap.hold()
			}
		}
		if !more || r.Buffered() == 0 || len(data) >= chunkBytes {
			flush(len(data))
		}
	}
}

// count adds a command to the proxy's counts, and notes whether it is the feed's.
func (l *link) count(command []byte) {
	name := commandName(command)
	l.feed.Store(name == "xread")
	if name == "hello" || name == "client" {
		return
	}
	l.proxy.commands.Add(1)
	if !l.awaiting.Swap(true) && name != "xread" {
		l.proxy.roundTrips.Add(1)
	}
}

// write drains in whatever happens, so that read never stays blocked.
func (l *link) write(to *net.TCPConn, in <-chan chunk) {
	for c := range in {
		f := l.awaitPassage()
		if f.bytesPerSecond > 0 {
			l.sleep(time.Duration(len(c.data)) * time.Second / time.Duration(f.bytesPerSecond))
		}
		if to == l.client {
			l.sleep(f.delay - time.Since(c.read))
			if trap := l.replies.Swap(nil); trap != nil {
				trap.hold()
			}
			if l.muted.Load() {
				continue
			}
			l.awaiting.Store(false)
		}
		_, _ = to.Write(c.data) // read sees the same failure
	}
}

// awaitPassage waits out a hang, and returns the faults that remain.
func (l *link) awaitPassage() faults {
	p := l.proxy
	p.mu.Lock()
	defer p.mu.Unlock()
	for p.faults.hung || p.faults.feedHung && l.feed.Load() {
		if _, open := p.links[l]; !open {
			break
		}
		p.changed.Wait()
	}
	return p.faults
}

func (l *link) sleep(d time.Duration) {
	if d > 0 {
		select {
		case <-time.After(d):
		case <-l.closed:
		}
	}
}
