package drill

import (
	"context"
	"errors"
	"net"
	"sync"

	"github.com/redis/go-redis/v9"
)

var errCut = errors.New("the outage drill has cut this connection")

// A link is the network between one fleet and Redis. Cutting it closes that
// fleet's own sockets, so the server and its other clients see no outage.
type link struct {
	mu    sync.Mutex
	down  bool
	conns map[*linkedConn]struct{}
}

// client returns a new client whose connections run over l.
func (l *link) client(opts redis.Options) *redis.Client {
	dial := redis.NewDialer(&opts)
	opts.Dialer = func(ctx context.Context, network, addr string) (net.Conn, error) {
		if l.isDown() {
			return nil, errCut
		}
		conn, err := dial(ctx, network, addr)
		if err != nil {
			return nil, err
		}
		return l.add(conn)
	}
	return redis.NewClient(&opts)
}

func (l *link) isDown() bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.down
}

func (l *link) add(conn net.Conn) (net.Conn, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.down { // it was cut during the dial
		conn.Close()
		return nil, errCut
	}
	linked := &linkedConn{conn, l}
	l.conns[linked] = struct{}{}
	return linked, nil
}

// cut closes every connection, and refuses new ones until mend.
func (l *link) cut() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.down = true
	for conn := range l.conns {
		conn.Conn.Close()
	}
	clear(l.conns)
}

func (l *link) mend() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.down = false
}

type linkedConn struct {
	net.Conn
	link *link
}

func (c *linkedConn) Close() error {
	c.link.mu.Lock()
	defer c.link.mu.Unlock()
	if _, open := c.link.conns[c]; !open {
		return nil
	}
	delete(c.link.conns, c)
	return c.Conn.Close()
}
