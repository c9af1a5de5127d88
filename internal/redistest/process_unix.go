//go:build unix

package redistest

import (
	"os/exec"
	"strconv"
	"syscall"
)

// Pause stops the process with SIGSTOP. Its sockets stay open and silent.
func (p *Process) Pause() { must(p.tb, p.cmd.Process.Signal(syscall.SIGSTOP)) }

// Resume undoes Pause.
func (p *Process) Resume() { must(p.tb, p.cmd.Process.Signal(syscall.SIGCONT)) }

// watch leaves a shell that kills pid when its standard input closes, which
// happens however this process ends.
func watch(pid int) (dismiss func(), err error) {
	sh := exec.Command("/bin/sh", "-c", `trap '' HUP INT TERM; read -r _; kill -KILL "$0"`, strconv.Itoa(pid))
	if _, err := sh.StdinPipe(); err != nil {
		return nil, err
	}
	return func() {
		_ = sh.Process.Kill()
		_ = sh.Wait()
	}, sh.Start()
}
