package redisstore

import (
	"cmp"
	"context"
	"sync/atomic"

	"github.com/redis/go-redis/v9"

	"example.com/layercache/internal/hashslot"
)

// proofsPerSurvey is how many proofs pass between two looks at which master has which slot.
const proofsPerSurvey = 8

// A router is a client that shows its shards.
type router interface {
	MasterForKey(ctx context.Context, key string) (*redis.Client, error)
	ReloadState(ctx context.Context)
}

// shards gives each Cluster master a lane of its own, so that one that is slow or dead
// holds up only its own keys. What a master refuses goes through the client, so a map
// that is out of date costs only time. Where the client shows no shards,
// everything takes the log's lane.
type shards struct {
	store     *Store
	router    router // or nil
	routes    atomic.Pointer[routes]
	suspected atomic.Bool

	// The prover's.
	probed bool
	rounds int
}

type routes struct {
	lanes  [hashslot.Count]*lane
	others map[int]*shard // the masters other than the log's, by their first slot
}

// A shard is a master that does not have the log.
type shard struct {
	*lane
	stop context.CancelFunc
}

// learnSharded notes that one command cannot have keys of several slots.
func (s *Store) learnSharded() { s.sharded.Store(true) }

// known returns the routes, unless there are none or a hook moves keys to other slots.
func (sh *shards) known() *routes {
	if sh.store.renamed.Load() {
		return nil
	}
	return sh.routes.Load()
}

func (sh *shards) lane(key string) *lane {
	if r := sh.known(); r != nil {
		return r.lanes[hashslot.Of(key)]
	}
	return sh.store.log
}

// count returns how many lanes take ops about entries.
func (sh *shards) count() int {
	if r := sh.known(); r != nil {
		return 1 + len(r.others)
	}
	return 1
}

// submit sends ops about entries.
func (sh *shards) submit(ops ...*op) {
	if sh.known() == nil || len(ops) == 1 {
		sh.lane(ops[0].key).submit(ops...)
		return
	}
	byLane := map[*lane][]*op{}
	for _, o := range ops {
		l := sh.lane(o.key)
		byLane[l] = append(byLane[l], o)
	}
	for l, ops := range byLane {
		l.submit(ops...)
	}
}

// offset returns the offset of the clock of key's server, if that is known.
func (sh *shards) offset(key string) (_ offset, known bool) {
	l := sh.lane(key)
	return l.clock.get(), l.clock.known.Load() && (sh.known() != nil || !sh.store.sharded.Load())
}

func (sh *shards) each(visit func(*lane)) {
	visit(sh.store.log)
	if r := sh.routes.Load(); r != nil {
		for _, other := range r.others {
			visit(other.lane)
		}
	}
}

func (sh *shards) up() bool {
	up := true
	sh.each(func(l *lane) { up = up && l.failure() == nil && l.clock.known.Load() && !l.repairing.Load() })
	return up
}

// heard reports whether every shard's first heartbeat has been answered, or has
// failed. Before that, a shard may have rolled back unseen.
func (sh *shards) heard() bool {
	if r := sh.routes.Load(); r != nil {
		for _, other := range r.others {
			if !other.clock.known.Load() && other.failure() == nil {
				return false
			}
		}
	}
	return true
}

// suspect follows a failure. A hung master may have an heir, of which the client has yet to hear.
func (sh *shards) suspect() {
	if sh.router != nil {
		sh.router.ReloadState(sh.store.ctx)
		sh.suspected.Store(true)
	}
}

// discover finds out whether Redis is sharded, and now and then which master has
// which slot. The prover calls it.
func (sh *shards) discover(d *direct) error {
	if !sh.probed {
		if err := sh.probe(d); err != nil {
			return err
		}
		sh.probed = true
	}
	if s := sh.store; s.sharded.Load() && (sh.router == nil || s.renamed.Load()) { // no heartbeat can be aimed at a shard
		s.view.DistrustShards()
	}
	if sh.rounds++; sh.router == nil || sh.routes.Load() != nil && !sh.suspected.Swap(false) && sh.rounds%proofsPerSurvey != 0 {
		return nil
	}
	var masters *[hashslot.Count]*redis.Client
	var failure error
	if err := d.within(func() { masters, failure = sh.survey() }); err != nil {
		return err
	}
	if failure != nil {
		return explain(failure)
	}
	sh.route(masters)
	return nil
}

// probe finds out what the client does to keys, and whether one script may have keys of two slots.
func (sh *shards) probe(d *direct) error {
	s := sh.store
	var renamed bool
	var failure error
	if err := d.within(func() { renamed, failure = s.checkHooks() }); err != nil {
		return err
	}
	if failure != nil {
		return failure
	}
	if s.renamed.Store(renamed); sh.router != nil {
		return nil
	}
	// A client's type says nothing of its server.
	_, err := d.do(&op{script: renewScript, keys: []string{s.opts.Prefix + ":{0}", s.opts.Prefix + ":{1}"}, args: []any{"", ""}})
	if s.sharded.Load() {
		return nil
	}
	return err
}

func (sh *shards) survey() (masters *[hashslot.Count]*redis.Client, err error) {
	masters = new([hashslot.Count]*redis.Client)
	for slot := range masters {
		if masters[slot], err = sh.router.MasterForKey(sh.store.ctx, hashslot.Key(slot)); err != nil {
			return nil, err
		}
	}
	return masters, nil
}

// route gives each master a lane. A master's heir has the same slots, and so goes on with its lane.
func (sh *shards) route(masters *[hashslot.Count]*redis.Client) {
	s := sh.store
	old, next := cmp.Or(sh.routes.Load(), new(routes)), &routes{others: map[int]*shard{}}
	lanes := map[*redis.Client]*lane{masters[hashslot.Of(s.keys.head)]: s.log}
	for slot, master := range masters {
		if lanes[master] == nil {
			next.others[slot] = old.others[slot]
			if next.others[slot] == nil {
				next.others[slot] = sh.start(slot)
			}
			lanes[master] = next.others[slot].lane
		}
		next.lanes[slot] = lanes[master]
	}
	for master, l := range lanes {
		if !s.renamed.Load() {
			l.master.Store(master)
		}
	}
	sh.routes.Store(next)
	for slot, gone := range old.others {
		if next.others[slot] == nil {
			gone.stop()
		}
	}
}

func (sh *shards) start(firstSlot int) *shard {
	s := sh.store
	ctx, stop := context.WithCancel(s.ctx)
	b := &heartbeat{lane: newLane(s), direct: newDirect(s), slot: firstSlot}
	s.workers.Go(func() { b.run(ctx) })
	return &shard{b.lane, stop}
}
