package redistest

import (
	"bytes"
	"slices"
)

// A Trap catches the next command that contains all of some texts. go-redis
// sends command names in lower case.
type Trap struct {
	texts []string
	reply bool // the command runs, and its reply is held

	caught  chan struct{}
	link    *link     // set before caught closes
	verdict chan bool // whether the connection goes on after what is held
}

// HoldReply lets one command run, and keeps the replies to its pipeline from
// the client until [Trap.Release].
func (p *Proxy) HoldReply(texts ...string) *Trap { return p.setTrap(texts, true) }

// Hold keeps one command, and those behind it on its connection, from the
// server until [Trap.Release] or [Trap.Run].
func (p *Proxy) Hold(texts ...string) *Trap { return p.setTrap(texts, false) }

// LoseReply lets one command run and then closes its connection unanswered, so
// that go-redis sends it again.
func (p *Proxy) LoseReply(texts ...string) *Trap {
	t := p.Hold(texts...)
	t.verdict <- false
	return t
}

// Caught is closed once the trap has caught something.
func (t *Trap) Caught() <-chan struct{} { return t.caught }

// Release sends what is held on as if nothing had happened. If none is
// held yet, the one that would be passes.
func (t *Trap) Release() { t.verdict <- true }

// Disconnect waits for the command and hangs up on its client, which sends it
// again. The first copy stays held.
func (t *Trap) Disconnect() {
	<-t.caught
	_ = t.link.client.Close()
}

// Run waits for the command, runs it, and returns when the server has answered.
// The client gets a closed connection in place of that answer.
func (t *Trap) Run() {
	<-t.caught
	t.verdict <- false
	<-t.link.closed
}

func (p *Proxy) setTrap(texts []string, reply bool) *Trap {
	t := &Trap{texts: texts, reply: reply, caught: make(chan struct{}), verdict: make(chan bool, 1)}
	p.change(func() { p.traps = append(p.traps, t) })
	return t
}

// spring returns the oldest trap that catches frame, or nil.
func (p *Proxy) spring(l *link, frame []byte) *Trap {
	p.mu.Lock()
	defer p.mu.Unlock()
	lacks := func(text string) bool { return !bytes.Contains(frame, []byte(text)) }
	for i, t := range p.traps {
		if !slices.ContainsFunc(t.texts, lacks) {
			p.traps = slices.Delete(p.traps, i, i+1)
			t.link = l
			return t
		}
	}
	return nil
}

// hold waits for the verdict, and reports whether the connection goes on.
func (t *Trap) hold() (more bool) {
	close(t.caught)
	select {
	case more = <-t.verdict:
	case <-t.link.closed:
	}
	t.link.muted.Store(!more)
	return more
}
