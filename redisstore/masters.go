package redisstore

import (
	"context"
	"errors"
	"maps"
	"slices"
	"strconv"
	"strings"
	"sync"

	"github.com/redis/go-redis/v9"

	"example.com/layercache/internal/clock"
)

var errReplica = errors.New("redisstore: the server is a replica, not a master")

// A master is what INFO said of one server.
type master struct {
	id     string   // of the process
	at     position // in its replication stream
	forked position // where it took over from the stream that it followed as a replica
	asked  clock.Instant
}

type position struct {
	stream string
	offset int64
}

func findMasters(ctx context.Context, client redis.UniversalClient) (found []master, err error) {
	var mu sync.Mutex
	ask := func(ctx context.Context, server redis.Cmdable) error {
		m := master{asked: clock.Now()}
		info, err := server.Info(ctx).Result()
		if err != nil {
			return err
		}
		if infoField(info, "role") == "slave" {
			return errReplica
		}
		m.id = infoField(info, "run_id")
		m.at.stream, m.forked.stream = infoField(info, "master_replid"), infoField(info, "master_replid2")
		m.at.offset, _ = strconv.ParseInt(infoField(info, "master_repl_offset"), 10, 64)
		m.forked.offset, _ = strconv.ParseInt(infoField(info, "second_repl_offset"), 10, 64)
		mu.Lock()
		defer mu.Unlock()
		found = append(found, m)
		return nil
	}
	if cluster, ok := client.(interface {
		ForEachMaster(context.Context, func(context.Context, *redis.Client) error) error
	}); ok {
		err = cluster.ForEachMaster(ctx, func(ctx context.Context, node *redis.Client) error { return ask(ctx, node) })
	} else {
		err = ask(ctx, client)
	}
	return found, err
}

func infoField(info, name string) string {
	_, rest, _ := strings.Cut(info, "\n"+name+":")
	value, _, _ := strings.Cut(rest, "\r")
	return value
}

// maxSightings bounds the history of one master; at the default period it spans two minutes.
const maxSightings = 256

// masters holds, by run id, the latest sightings of each current master.
type masters map[string][]master

func (ms masters) ids() string { return strings.Join(slices.Sorted(maps.Keys(ms)), " ") }

func (ms *masters) update(found []master) {
	next := masters{}
	for _, m := range found {
		seen := (*ms)[m.id]
		next[m.id] = append(seen[max(0, len(seen)-maxSightings+1):], m)
	}
	*ms = next
}

// lostSince reports whether a master is gone, and from when its writes may be
// lost: from the last sighting that its heir had caught up with, or with no such
// sighting, as after a restart, from the beginning of time.
func (ms masters) lostSince(found []master) (since clock.Instant, lost bool) {
	since = clock.Never
	for id, sightings := range ms {
		if slices.ContainsFunc(found, func(m master) bool { return m.id == id }) {
			continue
		}
		var safe clock.Instant
		for _, seen := range sightings {
			if slices.ContainsFunc(found, func(heir master) bool {
				return heir.forked.stream == seen.at.stream && heir.forked.offset > seen.at.offset
			}) {
				safe = seen.asked
			}
		}
		since, lost = min(since, safe), true
	}
	return since, lost
}
