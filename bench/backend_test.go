package bench

import (
	"bufio"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"example.com/layercache/internal/redistest"
)

// A backend is the Redis that caches use. A nil one means that they have none.
type backend struct {
	addrs []string
	nodes []*redis.Client // the harness's own connections, never delayed
}

func haveRedis() bool {
	_, err := exec.LookPath("redis-server")
	return err == nil || os.Getenv("LAYERCACHE_REDIS_SERVER") != ""
}

// skip says why even without -v, which hides a skipped benchmark.
func skip(tb testing.TB, hint string) {
	tb.Helper()
	if _, ok := tb.(*testing.B); ok && !testing.Verbose() {
		fmt.Printf("Skipping %s: %s\n", tb.Name(), hint)
	}
	tb.Skip(hint)
}

func needRedis(tb testing.TB) {
	tb.Helper()
	if !haveRedis() && os.Getenv("CI") != "true" {
		skip(tb, "install redis-server (apt install redis-server, brew install redis), or name one in LAYERCACHE_REDIS_SERVER")
	}
}

var printVersion sync.Once

func newBackend(tb testing.TB, servers ...*redistest.Server) *backend {
	if _, ok := tb.(*testing.B); ok {
		printVersion.Do(func() { fmt.Println("redis:", servers[0].Info("redis_version")) })
	}
	r := new(backend)
	for _, s := range servers {
		r.addrs, r.nodes = append(r.addrs, s.Addr()), append(r.nodes, s.Client(tb))
	}
	return r
}

func loopback(tb testing.TB) *backend {
	needRedis(tb)
	return newBackend(tb, redistest.StartReal(tb))
}

// loopbackIfAny is for L1 benchmarks, which attach Redis when they can because
// a hit then also has to prove that it is fresh.
func loopbackIfAny(tb testing.TB) *backend {
	if !haveRedis() {
		return nil
	}
	return loopback(tb)
}

func delayed(tb testing.TB) *backend {
	r := loopback(tb)
	proxy := redistest.StartProxy(tb, r.addrs[0])
	proxy.Delay(time.Millisecond)
	r.addrs[0] = proxy.Addr()
	return r
}

func clustered(tb testing.TB) *backend {
	needRedis(tb)
	return newBackend(tb, redistest.StartCluster(tb, 0).Masters...)
}

// client returns a new default client, for the caller to close.
func (r *backend) client() redis.UniversalClient {
	return redis.NewUniversalClient(&redis.UniversalOptions{Addrs: r.addrs})
}

func (r *backend) each(do func(node *redis.Client)) {
	if r != nil {
		for _, node := range r.nodes {
			do(node)
		}
	}
}

func (r *backend) flush(tb testing.TB) {
	r.each(func(node *redis.Client) { noError(tb, node.FlushAll(tb.Context()).Err()) })
}

func (r *backend) keys(tb testing.TB) (total int64) {
	r.each(func(node *redis.Client) {
		n, err := node.DBSize(tb.Context()).Result()
		noError(tb, err)
		total += n
	})
	return total
}

// info sums fields of INFO over the nodes.
func (r *backend) info(tb testing.TB, fields ...string) (total float64) {
	r.each(func(node *redis.Client) {
		info, err := node.Info(tb.Context()).Result()
		noError(tb, err)
		for _, field := range fields {
			_, rest, _ := strings.Cut(info, "\n"+field+":")
			value, _, _ := strings.Cut(rest, "\r")
			n, err := strconv.ParseFloat(value, 64)
			noError(tb, err)
			total += n
		}
	})
	return total
}

// stat is info for fields that count.
func (r *backend) stat(tb testing.TB, fields ...string) int64 { return int64(r.info(tb, fields...)) }

// cpu is the processor time that the nodes have used.
func (r *backend) cpu(tb testing.TB) time.Duration {
	return time.Duration(r.info(tb, "used_cpu_sys", "used_cpu_user") * float64(time.Second))
}

// monitor watches a single server for a time. It counts the commands that
// clients sent, and those that their scripts ran, which INFO does not tell apart.
func (r *backend) monitor(tb testing.TB, d time.Duration) (sent, scripted int64) {
	conn, err := new(net.Dialer).DialContext(tb.Context(), "tcp", r.addrs[0])
	noError(tb, err)
	defer conn.Close()
	_, err = conn.Write([]byte("MONITOR\r\n"))
	noError(tb, errors.Join(err, conn.SetReadDeadline(time.Now().Add(d))))
	lines := bufio.NewScanner(conn)
	if !lines.Scan() || lines.Text() != "+OK" {
		tb.Fatalf("MONITOR: %q, %v", lines.Text(), lines.Err())
	}
	for lines.Scan() {
		if source, _, _ := strings.Cut(lines.Text(), "]"); strings.HasSuffix(source, " lua") {
			scripted++
		} else {
			sent++
		}
	}
	if !errors.Is(lines.Err(), os.ErrDeadlineExceeded) {
		tb.Fatal("MONITOR ended early: ", lines.Err())
	}
	return sent, scripted
}

// lookups counts reads of keys, those that scripts make too.
func (r *backend) lookups(tb testing.TB) int64 { return r.stat(tb, "keyspace_hits", "keyspace_misses") }
