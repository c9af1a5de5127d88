package coherence_test

import (
	"math/rand/v2"
	"strconv"
	"testing"

	"example.com/layercache/internal/coherence"
)

// joined returns a view that has just joined a log with some history that it has not read.
func joined(watcher coherence.Watcher) (*coherence.View, *coherence.Watch, *server) {
	s := &server{random: rand.New(rand.NewPCG(1, 1))}
	s.append(coherence.Invalidation{}, 100)
	s.append(coherence.Invalidation{}, 200)
	view := coherence.NewView(1 << 20)
	watch := view.Watch(cacheName, watcher)
	view.Join(coherence.Start{Epoch: 100, Head: s.head()})
	view.Lookup().Learn(watch.Clear, 0, 0)
	return view, watch, s
}

func TestLateAnswerToALookupIsIgnored(t *testing.T) {
	tags := coherence.UserTags([]string{"t"})
	for name, overtake := range map[string]func(*coherence.View, *server){
		"by the invalidation": func(view *coherence.View, s *server) { view.Apply(s.after(view.Position())) },
		"by a gap":            func(view *coherence.View, s *server) { view.Join(coherence.Start{Epoch: 100, Head: s.head()}) },
	} {
		view, watch, s := joined(noWatcher{})
		stored := coherence.Stored{Epoch: 100, Position: 150, Clear: watch.Clear, Cells: view.Cells(tags)}
		lookup := view.Lookup()
		s.append(coherence.Invalidation{Tags: tags}, 0)
		overtake(view, s)
		view.Lookup().Learn(watch.Clear, 0, 0)
		if lookup.Learn(stored.Cells[0], 0, 0); view.Judge(stored).Valid {
			t.Errorf("overtaken %s, the answer that the tag has no stamp was believed", name)
		}
	}
}

func TestEntryThatTheJournalNames(t *testing.T) {
	view, watch, s := joined(noWatcher{})
	deleted := s.append(coherence.Invalidation{Cache: cacheName, Keys: []coherence.Key{{ID: "k", Version: 50}}}, 0)
	view.Apply([]coherence.Record{deleted})
	for name, tc := range map[string]struct {
		key                      string
		epoch, version, position int64
		want                     bool
	}{
		"its shard lost the delete":                   {"k", 100, 50, 200, false},
		"leased since, by one who had not heard":      {"k", 100, 51, 200, true},
		"loaded since, on a master with a slow clock": {"k", 100, 40, deleted.Position, true},
		"another key":              {"other", 100, 50, 200, true},
		"read in an earlier epoch": {"other", 99, 50, 200, false},
	} {
		stored := coherence.Stored{Epoch: tc.epoch, Key: watch.AnyKey.Key(tc.key), Version: tc.version, Position: tc.position, Clear: watch.Clear}
		if got := view.Judge(stored).Valid; got != tc.want {
			t.Errorf("%s: valid = %v", name, got)
		}
	}
}

func TestDeleteThatMissedItsShardDoesNotVoidALaterSet(t *testing.T) {
	view, watch, s := joined(noWatcher{})
	void := func(version int64) int64 {
		r := s.append(coherence.Invalidation{Cache: cacheName, Keys: []coherence.Key{{ID: "k", Version: version}}}, 0)
		view.Apply([]coherence.Record{r})
		return r.Position
	}
	deleted := void(coherence.EveryVersion)
	void(59) // the Set of version 60
	for position, want := range map[int64]bool{deleted - 1: false, deleted: true} {
		stored := coherence.Stored{Epoch: 100, Key: watch.AnyKey.Key("k"), Version: 60, Position: position, Clear: watch.Clear}
		if got := view.Judge(stored).Valid; got != want {
			t.Errorf("loaded at %d, with the delete at %d: valid = %v", position, deleted, got)
		}
	}
}

// A dropFunc is a watcher that acts on each key's drop.
type dropFunc func()

func (f dropFunc) Drop(coherence.Key) { f() }
func (dropFunc) Flush()               {}

// While a key is still in L1, a load that begins could read it, so it must not count as later.
func TestLoadThatBeginsDuringAnInvalidationIsVoid(t *testing.T) {
	var view *coherence.View
	var during coherence.Moment
	view, watch, s := joined(dropFunc(func() { during = view.Begin() }))
	r := s.append(coherence.Invalidation{Cache: cacheName, Keys: []coherence.Key{{ID: "k", Version: 1}}}, 0)
	view.Apply([]coherence.Record{r})
	cell := view.Cell(watch.AnyKey.Key("k"))
	if during.Position >= r.Position || cell.Current(during.Tick) || !cell.Current(view.Begin().Tick) {
		t.Errorf("a load that began at %+v counts as having seen %d", during, r.Position)
	}
}

func keys(n int) (inv coherence.Invalidation) {
	inv.Cache = cacheName
	for i := range n {
		inv.Keys = append(inv.Keys, coherence.Key{ID: strconv.Itoa(i)})
	}
	return inv
}

func TestDeliverySparesWhatWasPostponedAgain(t *testing.T) {
	view, _, _ := joined(noWatcher{})
	view.Postpone(keys(3))
	backlog := view.Backlog()
	view.Postpone(keys(1))
	left := coherence.Invalidation{Keys: []coherence.Key{{ID: "2", Version: coherence.EveryVersion}}}
	view.Delivered(backlog, backlog.Invalidations[0], left)
	got := map[string]int64{}
	for _, key := range view.Backlog().Invalidations[0].Keys {
		got[key.ID] = key.Version
	}
	if version, pending := got["0"]; len(got) != 2 || !pending || version != 0 || got["2"] != coherence.EveryVersion {
		t.Errorf("pending: %v", got)
	}
}

func TestBacklogIsBounded(t *testing.T) {
	view, watch, _ := joined(noWatcher{})
	other := view.Watch("other", noWatcher{})
	valid := func(w *coherence.Watch) bool {
		return view.Judge(coherence.Stored{Epoch: 100, Position: 200, Clear: w.Clear}).Valid
	}
	if view.Postpone(keys(coherence.MaxPendingKeys)) || !valid(watch) {
		t.Error("keys up to the limit cleared their cache")
	}
	if !view.Postpone(keys(1)) || view.Pending(cacheName) != 1 || valid(watch) || !valid(other) {
		t.Errorf("past the limit, %d are pending", view.Pending(cacheName))
	}

	view.Postpone(coherence.Invalidation{Cache: cacheName, Tags: make([]coherence.Tag, coherence.MaxPendingTags)})
	backlog := view.Backlog()
	if !backlog.Overflowed || len(backlog.Invalidations) != 0 || valid(other) {
		t.Errorf("past the limit of tags: %d invalidations", len(backlog.Invalidations))
	}
	if view.Delivered(backlog, coherence.Invalidation{}, coherence.Invalidation{}); view.Pending(cacheName) != 0 {
		t.Error("a new epoch left something pending")
	}
}
