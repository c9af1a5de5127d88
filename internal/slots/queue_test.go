package slots_test

import (
	"errors"
	"runtime"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"example.com/layercache/internal/slots"
)

// A job runs the steps that it is sent, until it is finished.
type job struct {
	slots.Ticket
	turn  slots.Turn
	steps chan func()

	mu      sync.Mutex
	started bool
	aborted error
}

func (j *job) Run() {
	j.mu.Lock()
	j.started = true
	j.mu.Unlock()
	for step := range j.steps {
		step()
	}
}

func (j *job) Abort(reason error) {
	j.mu.Lock()
	defer j.mu.Unlock()
	j.aborted = reason
}

func (j *job) state() (started bool, aborted error) {
	synctest.Wait()
	j.mu.Lock()
	defer j.mu.Unlock()
	return j.started, j.aborted
}

// A bench makes pools and jobs, and ends them with its test.
type bench struct {
	t    *testing.T
	jobs []*job
}

func onBench(t *testing.T, test func(*bench)) {
	synctest.Test(t, func(t *testing.T) {
		b := &bench{t: t}
		test(b)
		for _, j := range b.jobs {
			if j.steps != nil {
				close(j.steps)
			}
		}
	})
}

func (b *bench) pool(size, maxQueued int) *slots.Queue {
	p := slots.New(nil, size, maxQueued, time.Minute)
	b.t.Cleanup(p.Close)
	return p
}

func (b *bench) submit(p *slots.Queue, priority slots.Priority, keys int) *job {
	j := &job{steps: make(chan func())}
	b.jobs = append(b.jobs, j)
	p.Issue(&j.Ticket, j, keys, priority == slots.Bulk)
	j.turn.Store(&j.Ticket)
	p.Submit(&j.Ticket, priority)
	synctest.Wait()
	return j
}

func (b *bench) finish(j *job) {
	close(j.steps)
	b.jobs = slices.DeleteFunc(b.jobs, func(other *job) bool { return other == j })
	synctest.Wait()
}

func (b *bench) want(j *job, wantStarted bool, wantAborted error) {
	b.t.Helper()
	if started, aborted := j.state(); started != wantStarted || !errors.Is(aborted, wantAborted) {
		b.t.Fatalf("started %v, aborted %v; want %v, %v", started, aborted, wantStarted, wantAborted)
	}
}

func TestQueueIsBoundedButNotForBulk(t *testing.T) {
	onBench(t, func(b *bench) {
		p := b.pool(1, 10)
		b.want(b.submit(p, slots.Normal, 100), true, nil)
		queued := b.submit(p, slots.Normal, 10)
		b.want(b.submit(p, slots.Foreign, 1), false, slots.ErrShed)
		b.want(b.submit(p, slots.Bulk, 1), false, nil)
		if !queued.Withdraw() || queued.Withdraw() {
			b.t.Error("a queued job is withdrawn once")
		}
		b.want(b.submit(p, slots.Normal, 1), false, nil)
		if running, keys := p.Usage(); running != 1 || keys != 2 {
			b.t.Errorf("%d running, %d queued", running, keys)
		}
	})
}

func TestOrderOfTurns(t *testing.T) {
	onBench(t, func(b *bench) {
		p := b.pool(1, 100)
		running := b.submit(p, slots.Normal, 1)
		var jobs []*job
		for _, priority := range []slots.Priority{slots.Bulk, slots.Bulk, slots.Foreign, slots.Normal, slots.Normal, slots.Bulk} {
			time.Sleep(time.Millisecond)
			jobs = append(jobs, b.submit(p, priority, 1))
		}
		jobs[5].Promote(slots.Own)
		for _, next := range []int{5, 0, 2, 1, 3, 4} {
			b.want(jobs[next], false, nil)
			b.finish(running)
			running = jobs[next]
			b.want(running, true, nil)
		}
	})
}

func TestTimeouts(t *testing.T) {
	onBench(t, func(b *bench) {
		p := b.pool(1, 100)
		hung, shed, bulk := b.submit(p, slots.Normal, 1), b.submit(p, slots.Normal, 1), b.submit(p, slots.Bulk, 1)
		time.Sleep(time.Minute)
		b.want(hung, true, slots.ErrTimeout)
		b.want(shed, false, slots.ErrShed)
		b.want(bulk, true, nil)

		// The hung job's return frees no second slot.
		b.finish(hung)
		b.want(b.submit(p, slots.Normal, 1), false, nil)
	})
}

func TestGoexitFreesTheSlot(t *testing.T) {
	onBench(t, func(b *bench) {
		p := b.pool(1, 100)
		exiting, next := b.submit(p, slots.Normal, 1), b.submit(p, slots.Normal, 1)
		exiting.steps <- runtime.Goexit
		b.want(exiting, true, slots.ErrExited)
		b.want(next, true, nil)
	})
}

func TestCloseAbortsAll(t *testing.T) {
	onBench(t, func(b *bench) {
		p := b.pool(1, 100)
		running, queued := b.submit(p, slots.Normal, 1), b.submit(p, slots.Bulk, 1)
		p.Close()
		b.want(running, true, slots.ErrClosed)
		b.want(queued, false, slots.ErrClosed)
		b.want(b.submit(p, slots.Normal, 1), false, slots.ErrClosed)
	})
}

func TestSlotIsLentToOwnReadsAndTakenBack(t *testing.T) {
	onBench(t, func(b *bench) {
		p := b.pool(1, 100)
		lender, plain := b.submit(p, slots.Normal, 1), b.submit(p, slots.Normal, 1)
		w := lender.Wait(p)
		borrower := b.submit(p, w.Priority(), 1)
		b.want(borrower, true, nil)
		b.want(plain, false, nil)

		resumed := false
		lender.steps <- func() {
			w.End(nil)
			resumed = true
		}
		if synctest.Wait(); resumed {
			b.t.Fatal("the lender went on while its slot was in use")
		}
		if b.finish(borrower); !resumed {
			b.t.Fatal("the lender did not get its slot back")
		}
		b.want(plain, false, nil)
	})
}

func TestOnlyPoolsThatReadEachOtherLend(t *testing.T) {
	onBench(t, func(b *bench) {
		pages, products, settings := b.pool(1, 100), b.pool(1, 100), b.pool(1, 100)
		page, product := b.submit(pages, slots.Normal, 1), b.submit(products, slots.Normal, 1)
		product.Wait(settings)
		another := b.submit(products, page.Wait(products).Priority(), 1)
		b.want(another, false, nil)

		product.Wait(pages) // now each waits for a slot of the other's
		b.want(another, true, nil)
	})
}

func TestCycles(t *testing.T) {
	onBench(t, func(b *bench) {
		p := b.pool(10, 100)
		first, second, batch := b.submit(p, slots.Normal, 1), b.submit(p, slots.Normal, 1), b.submit(p, slots.Normal, 2)
		ended := second.Wait(p)
		for i, step := range []struct {
			wait *slots.Wait
			on   *slots.Turn
			want slots.Cycle
		}{
			{first.Wait(p), new(slots.Turn), slots.NoCycle},
			{first.Wait(p), &first.turn, slots.TrueCycle},
			{batch.Wait(p), &batch.turn, slots.ThroughBatch},
			{ended, &first.turn, slots.NoCycle},
			{first.Wait(p), &second.turn, slots.TrueCycle},
			{first.Wait(p), &batch.turn, slots.NoCycle},
			{batch.Wait(p), &second.turn, slots.ThroughBatch},
		} {
			if got := step.wait.For(step.on); got != step.want {
				b.t.Errorf("step %d: %d, want %d", i, got, step.want)
			}
		}
		if ended.End(nil); first.Wait(p).For(&second.turn) != slots.NoCycle {
			b.t.Error("a read that has ended still closes a cycle")
		}
	})
}
