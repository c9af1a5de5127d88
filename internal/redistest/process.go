package redistest

import (
	"os/exec"
	"sync"
	"testing"
)

// A Process is a child that ends with its test. On Unix it also ends when the
// test binary crashes or is killed.
type Process struct {
	tb   testing.TB
	cmd  *exec.Cmd
	done chan struct{}
}

// Spawn starts cmd.
func Spawn(tb testing.TB, cmd *exec.Cmd) *Process {
	tb.Helper()
	p := spawn(tb, cmd)
	tb.Cleanup(p.Kill)
	return p
}

// forking lets one test fork at a time. A fork keeps its processor from other
// goroutines until the child runs, so on a busy machine a few at once can stall
// every test.
var forking sync.Mutex

func spawn(tb testing.TB, cmd *exec.Cmd) *Process {
	tb.Helper()
	forking.Lock()
	defer forking.Unlock()
	must(tb, cmd.Start())
	p := &Process{tb: tb, cmd: cmd, done: make(chan struct{})}
	dismiss, err := watch(cmd.Process.Pid)
	if err != nil {
		_ = cmd.Process.Kill()
		tb.Fatalf("redistest: %v", err)
	}
	go func() {
		defer close(p.done)
		_ = cmd.Wait()
		dismiss()
	}()
	return p
}

// Kill ends the process as SIGKILL does, and waits until it is gone.
func (p *Process) Kill() {
	_ = p.cmd.Process.Kill() // fails only if it has ended already
	<-p.done
}

func (p *Process) exited() bool {
	select {
	case <-p.done:
		return true
	default:
		return false
	}
}
