package coherence_test

import (
	"slices"
	"testing"
	"time"

	"example.com/layercache/internal/clock"
	"example.com/layercache/internal/coherence"
)

func TestWhenAbandonedMarksAreCovered(t *testing.T) {
	const lease, pause, step = 3 * time.Second, time.Second, 500 * time.Millisecond
	for name, tc := range map[string]struct {
		writer map[int]coherence.Action // by step
		want   []int
	}{
		"lifted":           {map[int]coherence.Action{0: coherence.Mark, 1: coherence.Lift}, nil},
		"renewed, lifted":  {map[int]coherence.Action{0: coherence.Mark, 2: coherence.Mark, 4: coherence.Mark, 6: coherence.Lift}, nil},
		"silent":           {map[int]coherence.Action{0: coherence.Mark}, []int{3, 5, 7}},
		"renewed, silent":  {map[int]coherence.Action{0: coherence.Mark, 2: coherence.Mark}, []int{5, 7, 9}},
		"late, but lifted": {map[int]coherence.Action{0: coherence.Mark, 4: coherence.Lift}, []int{3}},
	} {
		view, _, s := joined(noWatcher{})
		var got []int
		for i, now := 0, clock.Now(); i < 20; i, now = i+1, now.Add(step) {
			due := view.Abandoned(now, lease, pause)
			if action, acts := tc.writer[i]; acts {
				due = []coherence.Invalidation{{Cache: cacheName, Keys: []coherence.Key{{ID: "k"}}, Action: action, Tx: 1}}
			} else if len(due) > 0 {
				got = append(got, i)
			}
			for _, inv := range due {
				r := s.append(inv, 0)
				r.At = now
				view.Apply([]coherence.Record{r})
			}
		}
		if !slices.Equal(got, tc.want) {
			t.Errorf("%s: invalidated at steps %v, want %v", name, got, tc.want)
		}
	}
}

func TestTransactionThatStillPlacesMarksIsNotAbandoned(t *testing.T) {
	view, _, s := joined(noWatcher{})
	now := clock.Now()
	for _, id := range []string{"first", "second", "third"} {
		r := s.append(coherence.Invalidation{Cache: cacheName, Keys: []coherence.Key{{ID: id}}, Action: coherence.Mark, Tx: 1}, 0)
		r.At, now = now, now.Add(time.Second)
		view.Apply([]coherence.Record{r})
		if due := view.Abandoned(now, 3*time.Second, time.Second); len(due) > 0 {
			t.Errorf("after the %s mark, %v is due", id, due)
		}
	}
}
