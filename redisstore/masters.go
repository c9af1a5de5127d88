package redisstore

import (
	"context"
	"errors"
	"maps"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/redis/go-redis/v9"
	"golang.org/x/sync/errgroup"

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

// A router is a cluster client.
type router interface {
	MasterForKey(ctx context.Context, key string) (*redis.Client, error)
	ReloadState(ctx context.Context)
}

// sampleKeys spread over enough slots to meet every master of a large cluster.
// ForEachMaster will not do: it goes on visiting a dead master that owns no slot.
var sampleKeys = sync.OnceValue(func() []string {
	keys := make([]string, 2048)
	for i := range keys {
		keys[i] = strconv.Itoa(i)
	}
	return keys
})

// findMasters asks every master that client sends commands to.
func findMasters(ctx context.Context, client redis.UniversalClient) ([]master, error) {
	cluster, ok := client.(router)
	if !ok {
		m, err := askMaster(ctx, client)
		return []master{m}, err
	}
	for {
		stop := context.AfterFunc(ctx, func() { cluster.ReloadState(ctx) }) // a hung master may have an heir
		found, err := askCluster(ctx, cluster)
		if stop() && err != nil {
			cluster.ReloadState(ctx)
		}
		if !errors.Is(err, errReplica) || ctx.Err() != nil {
			return found, err
		}
		time.Sleep(10 * time.Millisecond) // after a failover, the routes reload in the background
	}
}

func askCluster(ctx context.Context, cluster router) ([]master, error) {
	var nodes []*redis.Client
	for _, key := range sampleKeys() {
		node, err := cluster.MasterForKey(ctx, key)
		if err != nil {
			return nil, err
		}
		if !slices.Contains(nodes, node) {
			nodes = append(nodes, node)
		}
	}
	found := make([]master, len(nodes))
	var asking errgroup.Group
	for i, node := range nodes {
		asking.Go(func() (err error) {
			found[i], err = askMaster(ctx, node)
			return err
		})
	}
	return found, asking.Wait()
}

func askMaster(ctx context.Context, server redis.Cmdable) (master, error) {
	m := master{asked: clock.Now()}
	info, err := server.Info(ctx).Result()
	if err == nil && infoField(info, "role") == "slave" {
		err = errReplica
	}
	m.id = infoField(info, "run_id")
	m.at.stream, m.forked.stream = infoField(info, "master_replid"), infoField(info, "master_replid2")
	m.at.offset, _ = strconv.ParseInt(infoField(info, "master_repl_offset"), 10, 64)
	m.forked.offset, _ = strconv.ParseInt(infoField(info, "second_repl_offset"), 10, 64)
	return m, err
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
