//go:build !unix

package redistest

// Pause skips the test, because this system has no SIGSTOP.
func (p *Process) Pause() { p.tb.Skip("redistest: cannot pause a process on this system") }

// Resume undoes Pause.
func (p *Process) Resume() {}

func watch(int) (dismiss func(), err error) { return func() {}, nil }
