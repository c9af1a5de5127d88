package drill

import (
	"context"
	"errors"
	"fmt"
	"io"
	"sync"
	"text/tabwriter"
	"time"
)

// A Verdict says whether layercache kept a drill's promise.
type Verdict string

// The promises about load assume a Redis that answers, so a drill during which
// Redis or the whole process stood still, or missed CallTimeout, is Stalled rather than Broken. Nothing
// excuses a failed or stale read.
const (
	Kept    Verdict = "kept"
	Broken  Verdict = "BROKEN"
	Stalled Verdict = "not judged: the machine stalled"
)

// longPause is enough to eat into CallTimeout, or to make keys with jittered TTLs fall due together.
const longPause = 100 * time.Millisecond

// A Result is one drill's figures for both fleets.
type Result struct {
	Drill   Drill   `json:"drill"`
	Plain   Figures `json:"plain"`
	Layered Figures `json:"layered"`
	Verdict Verdict `json:"verdict"`
}

// Run runs a drill on both fleets. An error means that it could not be finished.
func (r *Rig) Run(ctx context.Context, d Drill) (Result, error) {
	result := Result{Drill: d}
	var plainErr error
	var plain sync.WaitGroup
	plain.Go(func() { result.Plain, plainErr = r.try(ctx, d, r.plain) })
	if !d.paced {
		plain.Wait()
	}
	var err error
	result.Layered, err = r.try(ctx, d, r.layered)
	plain.Wait()
	if err = errors.Join(err, plainErr); err != nil {
		return result, fmt.Errorf("%s drill: %w", d.ID, err)
	}
	result.Verdict = d.judge(result.Layered)
	return result, nil
}

func (d Drill) judge(f Figures) Verdict {
	switch {
	case f.Stale > 0 || f.failure != nil:
		return Broken
	case d.kept(f):
		return Kept
	case f.pause > longPause, f.timeouts > 0 && !d.cuts:
		return Stalled
	}
	return Broken
}

// Err describes a broken promise, or is nil.
func (r Result) Err() error {
	if r.Verdict != Broken {
		return nil
	}
	return errors.Join(fmt.Errorf("%s drill: promise broken: %s", r.Drill.ID, r.Drill.Promise), r.Layered.failure)
}

func (r *Rig) try(ctx context.Context, d Drill, f *fleet) (Figures, error) {
	t := &trial{fleet: f, ctx: ctx}
	if err := t.prepare(d); err != nil {
		return Figures{}, err
	}
	timeouts := f.timeouts()
	stop := r.timePauses(ctx)
	err := d.run(t)
	pause, lost := stop()
	figures := t.figures()
	figures.pause, figures.timeouts = pause, f.timeouts()-timeouts
	if ctx.Err() != nil {
		return figures, ctx.Err()
	}
	return figures, errors.Join(err, lost)
}

// timePauses pings Redis until stop, which returns the longest time between answers.
func (r *Rig) timePauses(ctx context.Context) (stop func() (time.Duration, error)) {
	var longest time.Duration
	var err error
	var pinging sync.WaitGroup
	stopped, cancel := context.WithCancel(ctx)
	last := time.Now()
	pinging.Go(func() {
		for more := true; more && err == nil; last = time.Now() {
			more = sleep(stopped, 10*time.Millisecond)
			err = r.admin.Ping(ctx).Err()
			longest = max(longest, time.Since(last))
		}
	})
	return func() (time.Duration, error) {
		cancel()
		pinging.Wait()
		return longest, err
	}
}

// Print writes results as one table.
func Print(w io.Writer, results []Result) error {
	table := tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)
	const columns = "%s\t%s\t%8v\t%7v\t%6v\t%10s\t%5v\t%s\n"
	fmt.Fprintf(table, columns, "drill", "cache", "requests", "queries", "peak/s", "p99", "stale", "promise")
	row := func(drill, cache string, f Figures, promise string) {
		p99 := fmt.Sprintf("%.3f ms", f.P99.Seconds()*1000)
		fmt.Fprintf(table, columns, drill, cache, f.Requests, f.Queries, f.Peak, p99, f.Stale, promise)
	}
	for _, r := range results {
		row(r.Drill.ID, "cache-aside", r.Plain, "")
		row("", "layercache", r.Layered, fmt.Sprintf("%s: %s", r.Drill.Promise, r.Verdict))
	}
	fmt.Fprintf(table, "\nEach side has %d replicas and a SQLite database of %d connections, slowed to %v a query.\n", replicas, connections, queryTime)
	fmt.Fprintf(table, "Queries are counted there; peak/s is their rate in the busiest %v.\n", window)
	fmt.Fprintln(table, "Cache-aside is GET, then query and SET, and DEL after a commit, with the same TTLs.")
	fmt.Fprintf(table, "The stores have their default options, so a read waits at most %v for Redis.\n", callTimeout)
	return table.Flush()
}
