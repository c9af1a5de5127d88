//go:build unix

package pgtest

import (
	"os"
	"syscall"
)

// nobody is the user and group that own the server when the tests run as root, which PostgreSQL refuses to be.
const nobody = 65534

func handOver(dir string) error {
	if os.Geteuid() != 0 {
		return nil
	}
	return os.Chown(dir, nobody, nobody)
}

func asOwner() *syscall.SysProcAttr {
	if os.Geteuid() != 0 {
		return nil
	}
	return &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: nobody, Gid: nobody}}
}

func (s *Server) exited() bool { return s.process.Signal(syscall.Signal(0)) != nil }
