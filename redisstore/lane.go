package redisstore

import (
	"cmp"
	"errors"
	"fmt"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"

	"example.com/layercache/internal/clock"
	"example.com/layercache/internal/tier"
)

const (
	// senders is how many pipelines may be under way to one server, so that neither
	// a slow link nor a large value makes ops wait for the pipeline before theirs.
	senders = 8

	// A server is worth one more pipeline at a time for each tripPerPipeline that it is away.
	// An op waits for a pipeline that is under way for no longer than maxWait.
	tripPerPipeline = 120 * time.Microsecond
	maxWait         = 2 * time.Millisecond

	// A pipeline takes no more ops once it has this many, or this many bytes.
	maxPipelineOps   = 1024
	maxPipelineBytes = 512 << 10

	// Past these, ops are refused rather than queued. The first is for each lane; the lanes split the second.
	maxQueuedOps   = 1 << 17
	maxQueuedBytes = 256 << 20
)

var (
	errSlow      = fmt.Errorf("redisstore: %w", tier.ErrSlow)
	errRepairing = errors.New("redisstore: the shard has lost deletes, which are being made again")
	errQueueFull = errors.New("redisstore: too many calls are waiting for Redis")
)

// A lane takes ops to one server. Its senders take whatever is waiting as one
// pipeline. go-redis ignores deadlines by default, so no caller is ever inside it:
// one timer fails the ops whose time is up, and their pipeline ends when it can.
type lane struct {
	store *Store
	down  atomic.Pointer[error] // the circuit breaker: why the server's last check failed
	clock serverClock

	// repairing is set while the server may have entries whose deletes it has lost, and none may be read.
	repairing atomic.Bool

	// master is the client of a Cluster's master, if ops may go straight to it. That spares
	// them the Cluster client's routing, and a goroutine for each pipeline.
	master atomic.Pointer[redis.Client]

	mu      sync.Mutex
	fills   []*op // that store a value: nobody waits for them, and they can be large
	bytes   int   // of fills
	quick   []*op // all other ops
	senders []*sender
	idle    []*sender
	taking  int // senders that are awake, and will look at the queues before they send or sleep
	bulky   int // senders whose pipeline is full of fills
	ended   bool

	left bool // the last pipeline left fills or writes to the next

	roundTrip time.Duration // about the shortest of late
	patience  *time.Timer   // calls stopWaiting
	waiting   bool          // patience is set

	timer *time.Timer
	alarm clock.Instant // when timer fires, or Never
}

// A sender makes one pipeline at a time.
type sender struct {
	wake chan struct{}
	ops  []*op // under way; guarded by lane.mu
}

func newLane(s *Store) *lane {
	l := &lane{store: s, alarm: clock.Never}
	l.timer = time.AfterFunc(time.Hour, l.expire)
	l.patience = time.AfterFunc(time.Hour, l.stopWaiting)
	l.timer.Stop()
	l.patience.Stop()
	return l
}

// failure returns why the server should not be asked now, or nil.
func (l *lane) failure() error {
	if err := l.down.Load(); err != nil {
		return *err
	}
	return nil
}

// submit queues ops, or fails them at once.
func (l *lane) submit(ops ...*op) {
	_, asks := ops[0].handler.(*ask)
	var noRoom []*op
	l.mu.Lock()
	err := l.failure()
	switch {
	case l.ended:
		err = errClosed
	case asks && l.repairing.Load():
		err = errRepairing
	case len(l.quick)+len(l.fills) >= maxQueuedOps:
		err = errQueueFull
	case err == nil:
		full := l.bytes >= maxQueuedBytes/l.store.shards.count()
		for _, o := range ops {
			if full && o.storesValue() {
				noRoom = append(noRoom, o)
			} else {
				l.enqueue(o)
			}
		}
		l.rouseIfWorthIt()
	}
	l.mu.Unlock()
	if err != nil {
		failAll(ops, err)
	}
	failAll(noRoom, errQueueFull)
}

func (l *lane) enqueue(o *op) {
	if o.storesValue() {
		l.fills, l.bytes = append(l.fills, o), l.bytes+o.bytes
	} else {
		l.quick = append(l.quick, o)
	}
	if o.deadline < l.alarm {
		l.alarm = o.deadline
		l.timer.Reset(o.deadline.Sub(clock.Now()))
	}
}

// rouseIfWorthIt is rouse, unless the queued ops do better to wait for a pipeline that is
// under way. Each pipeline costs both sides as much as a dozen ops in it, and a burst must
// not spend every sender on its first few. So a near server gets another only for as many
// ops as are under way already, and a far one for a share of that.
func (l *lane) rouseIfWorthIt() {
	pipelines, underWay := 0, 0
	for _, w := range l.senders {
		pipelines, underWay = pipelines+min(len(w.ops), 1), underWay+len(w.ops)
	}
	spare := min(senders-pipelines, l.worth())
	if l.taking > 0 || (len(l.quick)+len(l.fills))*spare >= underWay {
		l.rouse()
	} else if !l.waiting {
		l.waiting = true
		l.patience.Reset(maxWait)
	}
}

// worth returns how many pipelines at a time the server's distance is worth.
func (l *lane) worth() int { return 1 + int(l.roundTrip/tripPerPipeline) }

// stopWaiting sends the ops whose wait for a pipeline has grown too long.
func (l *lane) stopWaiting() {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.waiting = false; len(l.quick)+len(l.fills) > 0 && !l.ended {
		l.rouse()
	}
}

// rouse makes sure that a sender will look at the queues, if one can.
func (l *lane) rouse() {
	switch n := len(l.idle); {
	case l.taking > 0:
		return
	case n > 0:
		l.idle[n-1].wake <- struct{}{}
		l.idle = l.idle[:n-1]
	case len(l.senders) < senders:
		w := &sender{wake: make(chan struct{}, 1)}
		l.senders = append(l.senders, w)
		l.store.workers.Go(func() { l.send(w) })
	default:
		return
	}
	l.taking++
}

// send is a sender's life.
func (l *lane) send(w *sender) {
	for crowded := false; ; {
		if crowded {
			runtime.Gosched() // lets callers that are ready to run join this pipeline
		}
		ops, bulky, ok := l.take(w)
		if !ok {
			return
		}
		if crowded = len(ops) > 1; len(ops) == 0 {
			continue
		}
		l.store.run(ops, l.master.Load())

		// While it hands out small replies, the sender counts as awake. The ops that
		// they lead to then share its next pipeline, instead of each waking another.
		light := replyBytes(ops) < maxPipelineBytes
		l.release(w, bulky, light)
		for _, o := range ops {
			if o.settled.Swap(true) {
				o.handler.late(&o.result)
			} else {
				o.handler.settle(&o.result)
			}
		}
		if clear(ops); !light {
			l.release(w, false, true)
		}
	}
}

func replyBytes(ops []*op) (bytes int) {
	for _, o := range ops {
		text, _ := o.result.reply.(string)
		bytes += len(text)
	}
	return bytes
}

// release ends w's pipeline.
func (l *lane) release(w *sender, bulky, taking bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if len(w.ops) > 0 {
		took := w.ops[0].result.received.Sub(w.ops[0].result.sent)
		l.roundTrip = min(took, cmp.Or(l.roundTrip+l.roundTrip/1024, took))
	}
	if w.ops = w.ops[:0]; bulky {
		l.bulky--
	}
	if taking {
		l.taking++
	}
}

// take returns w's next pipeline. If nothing is waiting it sleeps until roused, and returns none.
func (l *lane) take(w *sender) (ops []*op, bulky, ok bool) {
	l.mu.Lock()
	l.taking--
	bytes := 0
	fits := func(o *op) bool {
		return len(w.ops) == 0 || len(w.ops) < maxPipelineOps && bytes+o.bytes <= maxPipelineBytes
	}
	move := func(queue *[]*op) {
		n := 0
		for ; n < len(*queue) && fits((*queue)[n]); n++ {
			w.ops, bytes = append(w.ops, (*queue)[n]), bytes+(*queue)[n].bytes
		}
		*queue = dropFirst(*queue, n)
	}
	move(&l.quick)
	l.left = !l.left && l.leaveSlowOps(w) // never twice running, so that they cannot starve
	// Large fills get at most half of the senders, so that reads and renewals always find one.
	if quick := bytes; !l.left && l.bulky < senders/2 {
		move(&l.fills)
		l.bytes -= bytes - quick
		if bulky = bytes-quick > maxPipelineBytes/2; bulky {
			l.bulky++
		}
	}
	ops, ok = w.ops, !l.ended
	switch {
	case len(ops) > 0 && len(l.quick)+len(l.fills) > 0:
		l.rouse()
	case len(ops) == 0 && ok:
		l.idle = append(l.idle, w)
	}
	l.mu.Unlock()
	if len(ops) == 0 && ok {
		_, ok = <-w.wake
	}
	return ops, bulky, ok
}

// leaveSlowOps reports whether w's pipeline leaves fills and writes to the next, and if so gives
// its writes back. A pipeline's replies come together, so where senders are to spare, this keeps
// a crowd of readers from waiting for them. Shards' pipelines are too short to gain by it.
func (l *lane) leaveSlowOps(w *sender) bool {
	if len(w.ops) < 2 || l.worth() > senders/2 || l.store.sharded.Load() {
		return false
	}
	writes := make([]*op, 0, recordKeys)
	for _, o := range w.ops {
		if o.isWrite() {
			writes = append(writes, o)
		}
	}
	if len(w.ops)-len(writes) < 2 || len(writes)+len(l.fills) == 0 {
		return false
	}
	w.ops, l.quick = slices.DeleteFunc(w.ops, (*op).isWrite), slices.Insert(l.quick, 0, writes...)
	return true
}

// dropFirst removes n ops from the front of queue, reusing its memory if that empties it.
func dropFirst(queue []*op, n int) []*op {
	if clear(queue[:n]); n == len(queue) && cap(queue) <= 4*maxPipelineOps {
		return queue[:0]
	}
	return queue[n:]
}
