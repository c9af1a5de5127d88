package integration

import (
	"bufio"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"example.com/layercache/internal/redistest"
)

const (
	format1Release = "25fc448" // the last commit that wrote format 1
	maxLag         = 2 * time.Second
)

// releases are the paths of two builds of testdata/replica.
type releases struct{ old, current string }

func buildReleases(t *testing.T) releases {
	dir := t.TempDir()
	shell(t, "..", `
		mkdir "$DIR/source"
		git archive -o "$DIR/source.tar" `+format1Release+`
		tar -xf "$DIR/source.tar" -C "$DIR/source"
		cp -R integration/testdata/replica "$DIR/source"
		go build -C "$DIR/source" -o "$DIR/old" ./replica
		go build -C integration -o "$DIR/current" ./testdata/replica`, "DIR="+dir)
	return releases{filepath.Join(dir, "old"), filepath.Join(dir, "current")}
}

// A deployment is a Redis, which also holds the versions of the database's rows.
type deployment struct {
	t     *testing.T
	addrs []string
	rdb   redis.UniversalClient
}

func oneServer(t *testing.T) deployment {
	server := redistest.StartReal(t)
	return deployment{t, []string{server.Addr()}, server.Client(t)}
}

func threeMasters(t *testing.T) deployment {
	cluster := redistest.StartCluster(t, 0)
	client := cluster.Client(t)
	return deployment{t, client.Options().Addrs, client}
}

func (d deployment) change(keys ...string) {
	for _, key := range keys {
		orFail(d.t, d.rdb.Incr(d.t.Context(), "row:"+key).Err())
	}
}

// A replica is a running copy of testdata/replica.
type replica struct {
	*redistest.Process
	deployment
	commands io.WriteCloser
	replies  *bufio.Scanner
	pipe     *os.File // under replies
	logFile  string
}

func (d deployment) start(program string) *replica {
	r := &replica{deployment: d, logFile: filepath.Join(d.t.TempDir(), "log")}
	stderr, err := os.Create(r.logFile)
	orFail(d.t, err)
	defer stderr.Close()
	pipe, stdout, err := os.Pipe()
	orFail(d.t, err)
	defer stdout.Close()

	cmd := exec.Command(program, d.addrs...)
	cmd.Stdout, cmd.Stderr = stdout, stderr
	r.commands, err = cmd.StdinPipe()
	orFail(d.t, err)
	r.Process, r.pipe, r.replies = redistest.Spawn(d.t, cmd), pipe, bufio.NewScanner(pipe)
	d.t.Cleanup(func() {
		_ = pipe.Close()
		if d.t.Failed() {
			d.t.Logf("the log of the %s release:\n%s", filepath.Base(program), r.log())
		}
	})
	return r
}

func (r *replica) log() string {
	text, err := os.ReadFile(r.logFile)
	orFail(r.t, err)
	return string(text)
}

func (r *replica) awaitLog(text string) {
	r.t.Helper()
	redistest.Await(r.t, "a log line that says "+text, func() bool { return strings.Contains(r.log(), text) })
}

func (r *replica) nextReply() bool {
	orFail(r.t, r.pipe.SetReadDeadline(time.Now().Add(30*time.Second)))
	return r.replies.Scan()
}

// do sends one command and returns its reply.
func (r *replica) do(words ...string) string {
	r.t.Helper()
	_, err := fmt.Fprintln(r.commands, strings.Join(words, " "))
	if err != nil || !r.nextReply() {
		r.t.Fatalf("no reply to %q", words)
	}
	return r.replies.Text()
}

// exit has the replica close its caches, and waits until it has gone.
func (r *replica) exit() {
	r.t.Helper()
	orFail(r.t, r.commands.Close())
	r.nextReply()
	orFail(r.t, r.replies.Err())
}

// wantCurrent reads keys, wants what the database holds, and returns the number
// of loads that this took.
func (r *replica) wantCurrent(cache string, keys ...string) (loads int) {
	r.t.Helper()
	var want []string
	for _, key := range keys {
		want = append(want, fmt.Sprint(r.rdb.IncrBy(r.t.Context(), "row:"+key, 0).Val()))
	}
	got, count, _ := strings.Cut(r.do("get", cache, strings.Join(keys, " ")), ", ")
	if got != strings.Join(want, " ") {
		r.t.Fatalf("%s gave versions [%s] of %s, want %s", cache, got, keys, want)
	}
	_, err := fmt.Sscan(count, &loads)
	orFail(r.t, err)
	return loads
}

// wantCached is wantCurrent, without a load.
func (r *replica) wantCached(cache string, keys ...string) {
	r.t.Helper()
	for _, key := range keys {
		if r.wantCurrent(cache, key) != 0 {
			r.t.Errorf("%s loaded %s", cache, key)
		}
	}
}

// wantCurrentAfterLag keeps reading a key for MaxLag, so that a cache which
// prolongs what is read would show, and then wants the database's version.
func (r *replica) wantCurrentAfterLag(cache, key string) {
	r.t.Helper()
	for end := time.Now().Add(maxLag); time.Now().Before(end); time.Sleep(min(50*time.Millisecond, time.Until(end))) {
		r.do("get", cache, key)
	}
	r.wantCurrent(cache, key)
}
