package faulttest

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"
)

const (
	ledgerKeys = 2048
	groups     = 128 // tags that several keys share
)

// A row is the value of one version of a key. All of it follows from the two.
type row struct {
	Key, Version int
	Changed      time.Time
	Parts        []int
	Notes        map[string]int
}

func rowAt(key, version int) row {
	return row{key, version, time.Unix(int64(version), int64(key)).UTC(), []int{key, version}, map[string]int{"sum": key + version}}
}

func (r row) intact(key int) bool {
	return r.Key == key && r.Changed.Equal(time.Unix(int64(r.Version), int64(key))) &&
		slices.Equal(r.Parts, []int{key, r.Version}) && len(r.Notes) == 1 && r.Notes["sum"] == key+r.Version
}

// scribble edits all that a row could share with another.
func (r row) scribble() {
	clear(r.Parts)
	clear(r.Notes)
}

// Keys are of three kinds, because not every write suits every key.
func settable(key int) bool  { return key%4 == 1 } // has one writer at a time, as Set needs
func deletable(key int) bool { return key%4 == 2 } // sometimes absent, and absence has no tags
func taggable(key int) bool  { return !settable(key) && !deletable(key) }

func absent(key, version int) bool { return deletable(key) && version%5 == 0 }

func groupTag(key int) string { return fmt.Sprint("group", key%groups) }

// A change is a new version of a key.
type change struct{ key, version int }

// A ledger is a versioned database, and the judge of reads. Versions only grow,
// so each promise is a floor under the version that a read may return.
type ledger struct {
	start  time.Time
	maxLag time.Duration
	keys   [ledgerKeys]account

	mu     sync.Mutex
	faults []event
}

type account struct {
	writer sync.Mutex // of a settable key

	mu           sync.Mutex
	version      int     // in the database
	acknowledged int     // by a write: the floor for instances that start now
	settled      int     // acknowledged MaxLag ago: the floor for all
	settling     []event // acknowledged since

	reads, loads, builds, writes recent // apart, or reads would crowd out the rest
}

type event struct {
	began, ended time.Duration // since the ledger's start
	who, what    string
	version      int
	err          error
}

type recent struct {
	events [16]event
	count  int
}

func (r *recent) add(e event) {
	r.events[r.count%len(r.events)] = e
	r.count++
}

func (r *recent) all() []event { return r.events[:min(r.count, len(r.events))] }

func (l *ledger) now() time.Duration { return time.Since(l.start) }

func (l *ledger) lock(key int) *account {
	l.keys[key].mu.Lock()
	return &l.keys[key]
}

func (l *ledger) commit(key int) change {
	a := l.lock(key)
	defer a.mu.Unlock()
	a.version++
	return change{key, a.version}
}

func (l *ledger) load(who string, key int, err error) (version int) {
	a := l.lock(key)
	defer a.mu.Unlock()
	now := l.now()
	a.loads.add(event{began: now, ended: now, who: who, what: "load", version: a.version, err: err})
	return a.version
}

// note adds a write to the history of the keys that it changed.
func (l *ledger) note(e event, changes []change) {
	e.ended = l.now()
	for _, c := range changes {
		a := l.lock(c.key)
		e.version = c.version
		a.writes.add(e)
		a.mu.Unlock()
	}
}

func (l *ledger) noteFault(what string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.faults = append(l.faults, event{began: l.now(), ended: l.now(), who: "fault", what: what})
}

// acknowledge records that Redis has been told of changes.
func (l *ledger) acknowledge(changes []change) {
	for _, c := range changes {
		a := l.lock(c.key)
		if c.version > a.acknowledged {
			a.acknowledged = c.version
			a.settling = append(a.settling, event{ended: l.now(), version: c.version})
		}
		a.mu.Unlock()
	}
}

func (l *ledger) acknowledged(key int) int {
	a := l.lock(key)
	defer a.mu.Unlock()
	return a.acknowledged
}

// settled returns the floor that P3 sets for a read of key that begins now.
func (l *ledger) settled(key int) int {
	a := l.lock(key)
	defer a.mu.Unlock()
	for len(a.settling) > 0 && l.now()-a.settling[0].ended >= l.maxLag {
		a.settled, a.settling = a.settling[0].version, a.settling[1:]
	}
	return a.settled
}

// floors are the least versions that P2 and P3 allow one read.
type floors struct{ p2, p3 int }

// judge records a read of key, and returns the promise that it broke, if any.
// A nil result stands for absence.
func (l *ledger) judge(e event, key int, f floors, result *row) error {
	a := l.lock(key)
	defer a.mu.Unlock()
	e.ended = l.now()
	if result != nil {
		e.version = result.Version
	} else { // give it the benefit of the doubt: the newest absent version
		e.what += " absent"
		for e.version = a.version; e.version >= 0 && !absent(key, e.version); {
			e.version--
		}
	}
	a.reads.add(e)

	switch {
	case result == nil && e.version < 0:
		return fmt.Errorf("P4 broken: %v, but the row always existed", e)
	case result != nil && (!result.intact(key) || e.version > a.version || absent(key, e.version)):
		return fmt.Errorf("P4 broken: %v gave %+v, which the database never held", e, *result)
	case e.version < f.p2:
		return fmt.Errorf("P2 broken: %v, after this instance wrote or started at v%d", e, f.p2)
	case e.version < f.p3:
		return fmt.Errorf("P3 broken: %v, over %v after v%d was acknowledged", e, l.maxLag, f.p3)
	}
	return nil
}

// history returns every fault, and the last events of key.
func (l *ledger) history(key int) string {
	a := l.lock(key)
	defer a.mu.Unlock()
	l.mu.Lock()
	defer l.mu.Unlock()
	events := slices.Concat(l.faults, a.reads.all(), a.loads.all(), a.builds.all(), a.writes.all())
	slices.SortFunc(events, func(a, b event) int { return cmp.Compare(a.began, b.began) })
	var text strings.Builder
	for _, e := range events {
		fmt.Fprintln(&text, e)
	}
	return text.String()
}

func (e event) String() string {
	text := fmt.Sprintf("[%.6f %.6f] %s %s", e.began.Seconds(), e.ended.Seconds(), e.who, e.what)
	if e.who != "fault" {
		text += fmt.Sprintf(" v%d", e.version)
	}
	if e.err != nil {
		text += fmt.Sprintf(" (%v)", e.err)
	}
	return text
}
