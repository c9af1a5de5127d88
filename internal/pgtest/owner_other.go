//go:build !unix

package pgtest

import (
	"errors"
	"syscall"
)

func handOver(string) error { return errors.New("needs a Unix system") }

func asOwner() *syscall.SysProcAttr { return nil }

func (s *Server) exited() bool { return true }
