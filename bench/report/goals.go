package main

import (
	"cmp"
	"fmt"
	"math"
)

// A goal holds when its measured figure stands in some relation to a bound.
type goal struct {
	work, of string
	measured float64
	relation string // "≥", "≤", "<" or "="
	bound    float64
	suffix   string
}

func (g goal) cells() []string {
	cells := []string{g.work, fmt.Sprintf("%s %g%s %s", g.relation, g.bound, g.suffix, g.of), "", "not measured"}
	if !math.IsNaN(g.measured) {
		met := map[string]bool{
			"≥": g.measured >= g.bound, "≤": g.measured <= g.bound, "<": g.measured < g.bound, "=": g.measured == g.bound,
		}[g.relation]
		cells[2], cells[3] = fmt.Sprintf("%.2f%s", g.measured, g.suffix), "**missed**"
		if met {
			cells[3] = "met"
		}
	}
	return cells
}

func (r *row) ns(cache string) float64 { return r.median(cache, "ns/op") }

// faster compares our speed with a peer's, or with the fastest one's.
func faster(work string, r *row, times float64, peer string) goal {
	of := peer
	if peer == "" {
		peer = r.best("ns/op")
		of = "the fastest peer (" + cmp.Or(peer, "none") + ")"
	}
	return goal{work, "the speed of " + of, r.ns(peer) / r.ns(ours), "≥", times, "×"}
}

func allocationFree(work string, r *row) goal {
	return goal{work, "allocations", r.median(ours, "allocs/op"), "=", 0, ""}
}

// remoteGoals are those of calls that go to Redis.
func (all *results) remoteGoals() (goals []goal) {
	for _, g := range []struct {
		work, row string
		hit, miss float64
		peer      string
	}{
		{"64 callers", "net=loopback/callers=64", 2.2, 1.3, ""},
		{"64 callers, Cluster", "net=cluster/callers=64", 1.7, 1.1, ""},
		{"64 callers, 1 ms of delay", "net=1ms/callers=64", 1.1, 1.5, ""},
		{"1 caller", "net=loopback/callers=1", 0.8, 1, "go-redis-cache"},
	} {
		goals = append(goals,
			faster("L2 hit, "+g.work, all.row("L2Hit/"+g.row), g.hit, g.peer),
			faster("Cold miss, "+g.work, all.row("ColdMiss/"+g.row), g.miss, g.peer))
	}
	for _, size := range []string{"16B", "300B", "10KiB", "10KiB-random"} {
		goals = append(goals,
			faster("L2 hit, 8 callers, "+size, all.row("L2Size/size="+size), 1.2, ""),
			faster("Cold miss, 8 callers, "+size, all.row("ColdSize/size="+size), 1, ""))
	}
	cpu := func(work, benchmark string, share float64) goal {
		const unit = "redis-cpu-ns/op"
		r := all.row(benchmark + "/net=loopback/callers=64")
		peer := r.best(unit)
		return goal{work, "Redis's CPU for the lightest peer (" + cmp.Or(peer, "none") + ")", r.median(ours, unit) / r.median(peer, unit), "≤", share, "×"}
	}
	trips := func(tags string, most float64) goal {
		// Rounding takes out the benchmark's own commands and the store's probes.
		measured := math.Round(all.row("L2Tags/tags="+tags+"/callers=1").median(ours, "trips/op")*10) / 10
		return goal{"L2 hit, " + tags + " tags", "round trips", measured, "≤", most, ""}
	}
	return append(goals,
		cpu("L2 hit, 64 callers", "L2Hit", 0.33), cpu("Cold miss, 64 callers", "ColdMiss", 0.75),
		trips("shared", 1), trips("own", 2),
		faster("`GetMany` of 100 from L2", all.row("GetMany/from=L2/keys=100"), 2, "sturdyc"),
		faster("`GetMany` of 100 from the loader", all.row("GetMany/from=loader/keys=100"), 1, "sturdyc"),
		faster("Reads with 1% writes", all.row("Writes/writes=1%"), 1, ""),
		faster("Reads with 10% writes", all.row("Writes/writes=10%"), 1, ""),
	)
}

// goalTable lists every goal, or only those that were measured.
func (all *results) goalTable(onlyMeasured bool) string {
	lines := [][]string{{"Work", "Goal", "Measured", "Result"}}
	for _, g := range all.goals() {
		if !onlyMeasured || !math.IsNaN(g.measured) {
			lines = append(lines, g.cells())
		}
	}
	return markdown(lines)
}

func (all *results) goals() (goals []goal) {
	add := func(more ...goal) { goals = append(goals, more...) }
	for _, value := range []string{"flat", "shared", "copy", "pointer"} {
		for i, cores := range []string{"1 core", "2 cores"} {
			work := fmt.Sprintf("L1 hit, %s, %s", value, cores)
			switch r := all.row(fmt.Sprintf("L1Hit/value=%s/cores=%d", value, i+1)); value {
			case "copy":
				add(faster(work, r, 6, "go-redis-cache"))
			case "pointer":
				add(faster(work, r, 7, "go-redis-cache"))
			default:
				add(faster(work, r, 1.2, "otter"), faster(work, r, 2.5, "sturdyc"), allocationFree(work, r))
			}
		}
	}

	add(all.remoteGoals()...)
	stampede := all.row("Stampede")
	add(
		goal{"Stampede", "load", stampede.median(ours, "loads/op"), "=", 1, ""},
		goal{"Stampede", "until the last waiter returns", stampede.median(ours, "tail-ns") / 1e6, "≤", 3, " ms"},
		goal{"`Delete` reaches another instance", "at p99", all.row("DeleteLag").median(ours, "p99-ns") / 1e6, "<", 2, " ms"},
	)

	traced := func(name string) []*row { // a goal is listed even without traces
		if rows := all.under(name); len(rows) > 0 {
			return rows
		}
		return []*row{{name: name + "/any trace"}}
	}
	for _, r := range traced("HitRatio") {
		add(goal{"Hit ratio, " + r.label(), "over otter", r.median(ours, "hit-%") - r.median("otter", "hit-%"), "≥", -1, " pt"})
	}
	for _, r := range traced("Replay") {
		add(faster("Replay, "+r.label(), r, 2.5, ""))
	}

	ratio := func(unit, over, under string) float64 {
		return all.row(over).median(ours, unit) / all.row(under).median(ours, unit)
	}
	add(
		goal{"Bloom rejection", "the time of an L1 hit", ratio("ns/op", "Bloom/read=rejected", "Bloom/read=hit"), "<", 2, "×"},
		allocationFree("Bloom rejection", all.row("Bloom/read=rejected")),
		goal{"L1 hit with 3 tags", "the time without tags", ratio("ns/op", "Tags/tags=3", "Tags/tags=0"), "<", 1.2, "×"},
	)

	add(
		goal{"L1 hit with 10 dependencies, under writes", "the time of a plain one", ratio("ns/op", "DependentHit/reads=10", "DependentHit/reads=0"), "≤", 1.5, "×"},
		allocationFree("L1 hit with 10 dependencies, under writes", all.row("DependentHit/reads=10")),
		faster("L1 hit, deep context, during a load", all.row("DeepContext"), 1, "otter"),
		goal{"`Delete` with 100,000 dependents", "the time with one", ratio("ns/op", "DeleteDependents/dependents=100000", "DeleteDependents/dependents=1"), "≤", 1.5, "×"},
		goal{"`Delete` with 100,000 dependents", "of them invalidated", all.row("DeleteDependents/dependents=100000").median(ours, "invalidated-%"), "=", 100, "%"},
	)

	add(goal{"L1 hit in a group of 40", "the time of one outside", ratio("ns/op", "GroupHit/caches=40", "GroupHit/caches=alone"), "≤", 1.05, "×"})
	for _, r := range all.under("FortyCaches/traffic=mixed") {
		work := "Forty caches, " + r.label()
		add(
			goal{work, "`LocalBytes` of heap", r.median(ours, "heap/LocalBytes"), "≤", 1.3, "×"},
			goal{work, "over the hit ratio of an even split", r.median(ours, "hit-%") - r.median("even-split", "hit-%"), "≥", 0, " pt"},
		)
	}

	memory := func(work string, r *row) goal {
		return goal{work, "otter's bytes per entry", r.median(ours, "L1-B/entry") / r.median("otter", "L1-B/entry"), "≤", 1.6, "×"}
	}
	idle := func(work, row string) goal {
		return goal{work, "commands a second", all.row(row).median(ours, "sent-cmds/s"), "≤", 6, ""}
	}
	add(
		memory("L1, partly full", all.row("Memory")), memory("L1, full", all.row("MemoryFull")),
		idle("An idle store, 1 cache", "IdleStore/caches=1"), idle("An idle store, 10 caches", "IdleStore/caches=10"),
	)

	for _, size := range []string{"1KiB", "100KiB"} {
		work, row := "HTTP hit, "+size, "/size="+size+"/handler="
		add(
			goal{work, "allocations", all.row("HTTPHit"+row+"httpcache").median(ours, "allocs/op"), "≤", 5, ""},
			goal{work, "the rate of fixed bytes, over loopback", ratio("req/s", "HTTPHitLoopback"+row+"httpcache", "HTTPHitLoopback"+row+"fixed"), "≥", 0.9, "×"},
		)
	}
	extra := all.row("HTTPUncacheable/handler=httpcache").ns(ours) - all.row("HTTPUncacheable/handler=fixed").ns(ours)
	add(goal{"HTTP, a known uncacheable route", "extra", extra / 1e3, "<", 1, " µs"})
	return goals
}
