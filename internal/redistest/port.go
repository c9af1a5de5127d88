package redistest

import (
	"math/rand/v2"
	"net"
	"strconv"
	"testing"
)

const (
	// Ports come from below the ranges that operating systems hand out, so no
	// outgoing connection takes one while its server is down.
	firstPort = 11000
	// busOffset is how far above its port a Cluster node listens for its peers.
	busOffset = 10000
)

func loopback(port int) string { return net.JoinHostPort("127.0.0.1", strconv.Itoa(port)) }

// ReservePort returns a TCP port that no other test takes before tb ends, even
// while nothing listens on it. The lock is the UDP port of the same number,
// which other test binaries see and which is freed if this one dies.
func ReservePort(tb testing.TB) int {
	tb.Helper()
	for range 100 {
		port := firstPort + rand.IntN(busOffset)
		lock, err := net.ListenPacket("udp", loopback(port))
		if err != nil {
			continue
		}
		if canListen(port) && canListen(port+busOffset) {
			tb.Cleanup(func() { _ = lock.Close() })
			return port
		}
		_ = lock.Close()
	}
	tb.Fatal("redistest: found no free port")
	return 0
}

// canListen reports whether port is free. A child that is being forked
// meanwhile keeps the probe's socket for a moment, so whoever binds the port
// next must be ready to try again.
func canListen(port int) bool {
	l, err := net.Listen("tcp", loopback(port))
	return err == nil && l.Close() == nil
}
