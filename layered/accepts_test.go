package layered

import (
	"errors"
	"testing"
	"time"

	"example.com/layercache/internal/clock"
	"example.com/layercache/internal/coherence"
)

// A meeting is a read and a flight that has landed. It starts as the usual case: a
// trusted Get that joined a load which was under way, and nothing was invalidated.
type meeting struct {
	*Cache[string, string]
	read   read[string, string]
	key    keyRead[string, string]
	flight miss[string, string]
	entry  entry[string]
}

func (m *meeting) loadAfterRead() { m.flight.BeginLoad(coherence.Next()) }

func (m *meeting) readAfterVoid() {
	m.flight.Void()
	m.read.tick = coherence.Now()
}

func (m *meeting) fail(err error) { m.flight.entry, m.flight.err = nil, err }

// Some of these cases arise only in a race of nanoseconds, which no test can force from outside.
func TestAccepts(t *testing.T) {
	errLoad, tags := errors.New("the load failed"), coherence.UserTags([]string{"tag"})
	for _, tc := range []struct {
		name   string
		change func(*meeting)
		want   bool
	}{
		{"the usual case", func(*meeting) {}, true},
		{"failed", func(m *meeting) { m.fail(errLoad) }, true},
		{"abandoned", func(m *meeting) { m.fail(errAbandoned) }, false},
		{"abandoned, in the background", func(m *meeting) { m.fail(errAbandoned); m.read.purpose = ahead }, true},

		{"voided after the read began", func(m *meeting) { m.flight.Void() }, true},
		{"voided before", (*meeting).readAfterVoid, false},
		{"voided before, and failed", func(m *meeting) { m.readAfterVoid(); m.fail(errLoad) }, false},
		{"voided before, but closed", func(m *meeting) { m.readAfterVoid(); m.fail(m.errs.closed) }, true},
		{"voided before, but its own", func(m *meeting) { m.readAfterVoid(); m.key.own = true }, true},
		{"voided before, but loaded after", func(m *meeting) { m.readAfterVoid(); m.loadAfterRead() }, true},

		{"a tag invalidated", func(m *meeting) { m.view.Invalidate(coherence.Invalidation{Tags: tags}) }, false},
		{"cleared", func(m *meeting) { m.view.Invalidate(coherence.Invalidation{Tags: []coherence.Tag{m.clear.Tag()}}) }, false},
		{"past its life", func(m *meeting) { m.entry.keep = m.read.began.now }, false},
		{"untrusted", func(m *meeting) { m.read.began.trusted = false }, false},
		{"untrusted, but loaded within MaxLag", func(m *meeting) { m.read.began.trusted, m.entry.proven = false, clock.Never }, true},
		{"built on an untrusted store", func(m *meeting) {
			m.entry.foreign = true
			m.entry.setCells(coherence.NewView(0).Cells(tags))
		}, false},

		{"the entry to be replaced", func(m *meeting) { m.key.newerThan = m.entry.version }, false},
		{"the same, loaded after", func(m *meeting) { m.key.newerThan = m.entry.version; m.loadAfterRead() }, false},
		{"the same, with no lease", func(m *meeting) {
			m.key.newerThan, m.entry.confirmed = m.entry.version, false
			m.loadAfterRead()
		}, true},

		{"a Get and a Refresh", func(m *meeting) { m.flight.purpose = refreshing }, true},
		{"a Get and a failed Refresh", func(m *meeting) { m.flight.purpose = refreshing; m.fail(errLoad) }, false},
		{"a Refresh and a later Get", func(m *meeting) { m.read.purpose = refreshing; m.loadAfterRead() }, false},
		{"a Refresh and an earlier one", func(m *meeting) { m.read.purpose, m.flight.purpose = refreshing, refreshing }, false},
		{"a Refresh and a later one", func(m *meeting) {
			m.read.purpose, m.flight.purpose = refreshing, refreshing
			m.loadAfterRead()
		}, true},
	} {
		t.Run(tc.name, func(t *testing.T) {
			c, err := New(Options[string, string]{Name: "accepts", TTL: time.Hour})
			if err != nil {
				t.Fatal(err)
			}
			defer c.Close()
			m := &meeting{Cache: c, entry: entry[string]{tick: coherence.Next(), confirmed: true, version: 1, keep: clock.Never}}
			m.entry.setCells(c.view.Cells(tags))
			m.flight.cache, m.flight.entry, m.key.miss = c, &m.entry, &m.flight
			m.flight.BeginLoad(m.entry.tick)
			m.read.began, m.read.tick = when{clock.Now(), true}, coherence.Now()

			tc.change(m)
			if got := c.accepts(&m.read, &m.key); got != tc.want {
				t.Errorf("got %v, want %v", got, tc.want)
			}
		})
	}
}
