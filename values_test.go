package layercache_test

import (
	"bytes"
	"context"
	"log/slog"
	"strings"
	"sync/atomic"
	"testing"

	"example.com/layercache/layered"
)

type (
	note       struct{ lines []string }
	attachment struct{ Item any }
)

func TestValueThatCannotBeKeptStillReachesItsCallers(t *testing.T) {
	f := newFleet(t)
	var log bytes.Buffer
	var loads atomic.Int32
	original := attachment{&note{[]string{"private text"}}}
	c := open(f, layered.Options[int, attachment]{
		Logger: slog.New(slog.NewTextHandler(&log, &slog.HandlerOptions{Level: slog.LevelWarn})),
		Load:   func(context.Context, int) (attachment, error) { loads.Add(1); return original, nil },
	})
	for range 3 {
		got, err := c.Get(t.Context(), 1)
		must(t, err)
		if lines := got.Item.(*note).lines; lines[0] != "private text" {
			t.Fatalf("got %q", lines)
		}
		got.Item.(*note).lines[0] = "edited"
	}
	if loads.Load() != 3 || c.Stats().CodecErrors != 3 {
		t.Errorf("%d loads and %d codec errors, want 3 of each", loads.Load(), c.Stats().CodecErrors)
	}

	const remedy = "layered.Register[layercache_test.note]()"
	if err := c.Set(t.Context(), 1, original); err == nil || !strings.Contains(err.Error(), remedy) {
		t.Errorf("Set: %v", err)
	}
	must(t, c.Close())
	if text := log.String(); strings.Count(text, remedy) != 1 || !strings.Contains(text, "V.Item") || strings.Contains(text, "private text") {
		t.Errorf("the log is %q", text)
	}
}

func TestRegisteredTypeIsShared(t *testing.T) {
	type receipt struct{ total int }
	layered.Register[receipt]()
	f, opts := newFleet(t), layered.Options[int, attachment]{}
	must(t, open(f, opts).Set(t.Context(), 1, attachment{receipt{7}}))
	other := open(f, opts)
	eventually(t, "the other instance to read the value", func() bool {
		got, ok, _ := other.GetIfPresent(t.Context(), 1)
		return ok && got.Item == receipt{7}
	})
}
