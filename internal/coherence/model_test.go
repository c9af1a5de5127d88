package coherence_test

import (
	"fmt"
	"math/rand/v2"
	"runtime"
	"slices"
	"testing"

	"example.com/layercache/internal/clock"
	. "example.com/layercache/internal/coherence" //nolint:revive // the model is all about this package's types
)

const cacheName = "c"

// A server is a model of the log in Redis. Its clock stands still, which is the worst
// that a new master's can do, so only Least keeps positions growing after a rollback.
type server struct {
	random  *rand.Rand
	records []Record
}

func (s *server) head() Link { return s.records[len(s.records)-1].Link }

func (s *server) append(inv Invalidation, least int64) Record {
	r := Record{Invalidation: inv, At: clock.Now()}
	if len(s.records) > 0 {
		r.Prev = s.head()
	}
	r.Link = Link{Position: max(r.Prev.Position+1, least), Nonce: s.random.Uint64()}
	s.records = append(s.records, r)
	return r
}

func (s *server) after(position int64) []Record {
	at := slices.IndexFunc(s.records, func(r Record) bool { return r.Position > position })
	if at < 0 {
		return nil
	}
	return s.records[at:]
}

func (s *server) stamp(tag Tag) (stamp int64) {
	for _, r := range s.records {
		for stamped := range r.Stamped() {
			if stamped == tag {
				stamp = r.Position
			}
		}
	}
	return stamp
}

func (s *server) marks() (marks []Marking) {
	for _, r := range s.records {
		for _, tag := range r.Tags {
			m := Marking{Tx: r.Tx, Tag: tag}
			if r.Action != Plain {
				marks = slices.DeleteFunc(marks, func(other Marking) bool { return other == m })
			}
			if r.Action == Mark {
				marks = append(marks, m)
			}
		}
	}
	return marks
}

func (s *server) marked(tag Tag) bool {
	return slices.ContainsFunc(s.marks(), func(m Marking) bool { return m.Tag == tag })
}

type noWatcher struct{}

func (noWatcher) Drop(Key) {}
func (noWatcher) Flush()   {}

// An entry is what the model knows of one: its tags, and how many writes of each had
// been made, anywhere, when its load began.
type entry struct {
	tags   []Tag
	writes map[Tag]int
	moment Moment
	cells  Cells // if it is in L1
	exact  bool  // no fault since its load excuses refusing it
}

// A world is one view, a server, and the truth.
type world struct {
	*testing.T
	random  *rand.Rand
	server  *server
	view    *View
	watch   *Watch
	tags    []Tag
	writes  map[Tag]int
	entries []*entry
	roomy   bool // the journal holds everything
}

func newWorld(t *testing.T, seed uint64) *world {
	random := rand.New(rand.NewPCG(seed, 0))
	w := &world{T: t, random: random, server: &server{random: random}, writes: map[Tag]int{}, roomy: seed%2 == 0}
	if w.view = NewView(3000); w.roomy {
		w.view = NewView(1 << 30)
	}
	w.watch = w.view.Watch(cacheName, noWatcher{})
	w.tags = UserTags([]string{"a", "b", "c", "d", "e", "f"})
	for _, id := range []string{"1", "2", "3"} {
		w.tags = append(w.tags, w.watch.AnyKey.Key(id))
	}
	w.tags = append(w.tags, w.watch.AnyKey)
	w.server.append(Invalidation{}, 1000)
	w.join()
	return w
}

func (w *world) join() {
	records := w.server.records
	history := records[len(records)-w.random.IntN(min(len(records), 4)+1):]
	w.view.Join(Start{Epoch: records[0].Position, Head: w.server.head(), History: history, Marks: w.server.marks()})
	for _, e := range w.entries {
		e.exact = false
	}
}

func (w *world) invalidation() Invalidation {
	inv := Invalidation{Cache: cacheName}
	switch n := w.random.IntN(20); {
	case n == 0:
		inv.Tags = []Tag{w.watch.Clear.Tag()}
	case n < 6:
		inv.Keys = []Key{{ID: fmt.Sprint(1 + w.random.IntN(3)), Version: 1}}
	case n < 10:
		inv.Tags, inv.Tx, inv.Action = []Tag{w.tags[w.random.IntN(2)]}, uint64(w.random.IntN(2)), []Action{Mark, Lift, Lift}[w.random.IntN(3)]
	default:
		inv.Tags = []Tag{w.tags[w.random.IntN(6)]}
	}
	for tag := range inv.Stamped() {
		w.writes[tag]++
	}
	return inv
}

// catchUp applies the log in pieces that overlap, as the feed, writes and proofs do.
func (w *world) catchUp() {
	for w.view.Applied() != w.server.head() {
		page := w.server.after(w.view.Position() - int64(w.random.IntN(3)))
		if !w.view.Apply(page[:1+w.random.IntN(len(page))]) {
			w.Fatal("consecutive records did not link")
		}
	}
}

func (w *world) load() {
	w.catchUp()
	e := &entry{moment: w.view.Begin(), writes: map[Tag]int{}, exact: true}
	for range w.random.IntN(3) {
		e.tags = append(e.tags, w.tags[w.random.IntN(len(w.tags))])
	}
	for _, tag := range append(slices.Clone(e.tags), w.watch.Clear.Tag()) {
		e.writes[tag] = w.writes[tag]
	}
	for range w.random.IntN(3) { // a load's tags are known only when it ends
		w.server.append(w.invalidation(), 0)
		w.catchUp()
	}
	if w.random.IntN(2) == 0 {
		e.cells = append(w.view.Cells(e.tags), w.watch.Clear)
	}
	w.entries = append(w.entries[max(0, len(w.entries)-20):], e)
}

// rollBack has the server lose its last records and take other writes. The view then repairs it.
func (w *world) rollBack() {
	w.catchUp()
	keep := max(1, len(w.server.records)-1-w.random.IntN(4))
	fork, was := w.server.records[keep-1].Link, w.view.Applied()
	if !w.view.Has(fork) || fork == was {
		return
	}
	w.server.records = w.server.records[:keep:keep]
	var others []Record
	for range w.random.IntN(7) {
		others = append(others, w.server.append(w.invalidation(), 0))
	}
	if w.view.Apply(w.server.after(was.Position)); w.view.Applied() != was {
		w.Fatal("records of another branch were applied")
	}

	lost := w.view.Rewind(fork, w.server.marks())
	w.server.append(Invalidation{}, w.view.Least())
	for _, e := range w.entries {
		e.exact = false
	}
	w.check() // this instance is right before the repair
	for _, r := range append(lost, others...) {
		r.Action = Plain
		w.server.append(r.Invalidation, w.view.Least())
	}
}

// postpone has a write fail, and later reach the log.
func (w *world) postpone() {
	inv := w.invalidation()
	inv.Action = Plain
	w.view.Postpone(inv)
	w.check()
	backlog := w.view.Backlog()
	for _, inv := range backlog.Invalidations {
		w.server.append(inv, 0)
		w.catchUp()
		w.view.Delivered(backlog, inv, Invalidation{})
	}
	if n := w.view.Pending(cacheName); n != 0 {
		w.Fatalf("%d are still pending", n)
	}
}

// check holds both tiers' verdicts on every entry against the truth.
func (w *world) check() {
	w.catchUp()
	for _, e := range w.entries {
		valid := true
		for tag, writes := range e.writes {
			valid = valid && w.writes[tag] == writes && !w.server.marked(tag)
		}
		if got := e.cells.Current(e.moment.Tick); e.cells != nil && (got && !valid || !got && valid && e.exact && w.roomy) {
			w.Fatalf("in L1, an entry that is valid=%v was judged %v", valid, got)
		}
		if got := w.judge(e); got && !valid || !got && valid && e.exact {
			w.Fatalf("from the store, an entry that is valid=%v was judged %v", valid, got)
		}
	}
}

func (w *world) judge(e *entry) bool {
	stored := Stored{Epoch: w.view.Epoch(), Position: e.moment.Position, Version: 2, Clear: w.watch.Clear, Cells: w.view.Cells(e.tags)}
	verdict := w.view.Judge(stored)
	for _, c := range verdict.Unknown {
		w.view.Lookup().Learn(c, w.server.stamp(c.Tag()), 0)
	}
	if len(verdict.Unknown) > 0 {
		if verdict = w.view.Judge(stored); len(verdict.Unknown) > 0 {
			w.Fatal("a stamp that was looked up is still unknown")
		}
	}
	return verdict.Valid
}

// Nothing invalidated is ever judged valid, and without a fault nothing else is refused.
func TestVerdictsAgainstAModel(t *testing.T) {
	for seed := range uint64(120) {
		t.Run(fmt.Sprint("seed=", seed), func(t *testing.T) {
			w := newWorld(t, seed)
			for step := range 120 {
				switch n := w.random.IntN(40); {
				case n == 0:
					w.join()
				case n < 3:
					w.rollBack()
				case n < 6:
					w.postpone()
				case n < 16:
					w.server.append(w.invalidation(), 0)
				case n < 30:
					w.load()
				default:
					w.check()
				}
				if step == 60 {
					runtime.GC() // drops the cells that no entry points to
				}
			}
		})
	}
}
