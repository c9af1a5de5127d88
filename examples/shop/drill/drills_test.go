package drill

import (
	"context"
	"errors"
	"log/slog"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9/logging"
	"go.uber.org/goleak"

	"example.com/layercache/internal/redistest"
)

func TestMain(m *testing.M) {
	logging.Disable()
	goleak.VerifyTestMain(m)
}

// runAll runs the drills on a rig of their own, and closes it.
func runAll(t *testing.T, redisURL string) {
	rig, err := Start(t.Context(), redisURL, slog.New(slog.DiscardHandler))
	if err != nil {
		t.Fatal(err)
	}
	defer func() {
		if err := rig.Close(); err != nil {
			t.Error(err)
		}
	}()

	var results []Result
	for _, d := range All {
		result, err := rig.Run(t.Context(), d)
		if err = errors.Join(err, result.Err()); err != nil {
			t.Error(err)
		}
		results = append(results, result)

		// These catch cache-aside at any speed, which shows that they can fail.
		if slices.Contains([]string{"penetration", "race", "ripple", "bloom", "outage"}, d.ID) {
			if result.Plain.pause = 0; d.judge(result.Plain) != Broken {
				t.Errorf("cache-aside passed the %s drill with %+v", d.ID, result.Plain)
			}
		}
		if result.Plain.failure != nil {
			t.Errorf("cache-aside failed a read in the %s drill: %v", d.ID, result.Plain.failure)
		}
	}
	if err := Print(t.Output(), results); err != nil {
		t.Error(err)
	}
}

func TestDrillsOnEmbeddedRedis(t *testing.T) {
	t.Parallel()
	runAll(t, "")
}

func TestDrillsOnRealRedisTouchNothingElse(t *testing.T) {
	t.Parallel()
	server := redistest.StartReal(t)
	// This user can reach no other key or channel, and can neither kill, pause nor flush.
	server.Do("ACL", "SETUSER", "demo", "on", ">secret", "~shop-demo-*", "resetchannels", "&shop-demo-*",
		"+@all", "-@admin", "-@dangerous", "+info")
	bystander := server.Client(t).Conn()
	defer bystander.Close()
	bystander.Set(t.Context(), "other", "data", 0)
	connection := bystander.ClientID(t.Context()).Val()

	runAll(t, "redis://demo:secret@"+server.Addr())

	if keys, err := bystander.Keys(t.Context(), "*").Result(); err != nil || !slices.Equal(keys, []string{"other"}) {
		t.Errorf("Redis is left with %q, %v; want only the key that it had", keys, err)
	}
	if now := bystander.ClientID(t.Context()).Val(); now != connection {
		t.Errorf("another client's connection went from %d to %d", connection, now)
	}
	if denied := server.Do("ACL", "LOG").([]any); len(denied) > 0 {
		t.Errorf("the demo was denied %v", denied)
	}
}

// A user reads every shop, starts the outage drill, reloads the page and starts another.
func TestDrillAfterAnAbandonedOutage(t *testing.T) {
	t.Parallel()
	rig, err := Start(t.Context(), "", slog.New(slog.DiscardHandler))
	if err != nil {
		t.Fatal(err)
	}
	defer rig.Close()
	if _, err := rig.Replicas()[0].Shops.GetMany(t.Context(), sequence(1, 5000)); err != nil {
		t.Fatal(err)
	}
	ctx, abandon := context.WithCancel(t.Context())
	abandoned := make(chan error)
	go func() {
		_, err := rig.Run(ctx, outage)
		abandoned <- err
	}()
	redistest.Await(t, "the outage", func() bool { return rig.layered.link.isDown() && !rig.Replicas()[0].Shops.Stats().Store.FeedUp })
	abandon()
	<-abandoned

	probe := stampede
	probe.run = func(trial *trial) error {
		for _, a := range trial.apps {
			if s := a.Shops.Stats(); !s.Store.FeedUp || s.Invalidations.Pending > 0 {
				t.Errorf("the drill began with %+v", s.Store)
			}
		}
		return stampede.run(trial)
	}
	result, err := rig.Run(t.Context(), probe)
	if err = errors.Join(err, result.Err()); err != nil || result.Layered.Queries == 0 || result.Plain.Queries == 0 {
		t.Errorf("%+v, %v", result, err)
	}
}

func TestVerdicts(t *testing.T) {
	for _, c := range []struct {
		drill   Drill
		figures Figures
		want    Verdict
	}{
		{stampede, Figures{Queries: 1}, Kept},
		{stampede, Figures{Queries: 2}, Broken},
		{stampede, Figures{Queries: 2, pause: time.Second}, Stalled},
		{stampede, Figures{Queries: 1, pause: time.Second, failure: errors.New("lost")}, Broken},
		{stampede, Figures{Queries: 2, timeouts: 1}, Stalled},
		{outage, Figures{Queries: 40, P99: 270 * time.Millisecond, timeouts: 9}, Kept},
		{outage, Figures{Queries: 40, P99: 880 * time.Millisecond, timeouts: 9}, Broken},
		{race, Figures{Stale: 1, pause: time.Second}, Broken},
		{avalanche, Figures{Queries: 96, Peak: 400}, Kept},
		{avalanche, Figures{Queries: 96, Peak: 1920, pause: 50 * time.Millisecond}, Broken},
		{avalanche, Figures{Queries: 96, Peak: 1920, pause: 200 * time.Millisecond}, Stalled},
		{avalanche, Figures{}, Broken},
		{hotKey, Figures{Queries: 1, P99: time.Millisecond}, Kept},
		{hotKey, Figures{Queries: 1, P99: 80 * time.Millisecond}, Broken},
		{bloom, Figures{Requests: 2000, Queries: 21}, Broken},
	} {
		result := Result{Drill: c.drill, Layered: c.figures, Verdict: c.drill.judge(c.figures)}
		if result.Verdict != c.want || (result.Err() != nil) != (c.want == Broken) {
			t.Errorf("%s with %+v: %q, %v; want %q", c.drill.ID, c.figures, result.Verdict, result.Err(), c.want)
		}
	}
}

func TestBadRedisURL(t *testing.T) {
	for _, url := range []string{"localhost:6379", "redis://:secret@localhost:port"} {
		_, err := Start(t.Context(), url, slog.New(slog.DiscardHandler))
		if err == nil || !strings.Contains(err.Error(), "want a Redis URL") || strings.Contains(err.Error(), "secret") {
			t.Errorf("Start(%q): %v", url, err)
		}
	}
}
