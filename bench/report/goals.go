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

func (all *results) goals() (goals []goal) {
	add := func(more ...goal) { goals = append(goals, more...) }
	for _, value := range []string{"flat", "shared", "copy"} {
		for i, cores := range []string{"1 core", "2 cores"} {
			work := fmt.Sprintf("L1 hit, %s, %s", value, cores)
			if r := all.row(fmt.Sprintf("L1Hit/value=%s/cores=%d", value, i+1)); value == "copy" {
				add(faster(work, r, 6, "go-redis-cache"))
			} else {
				add(faster(work, r, 1.2, "otter"), faster(work, r, 2.5, "sturdyc"), allocationFree(work, r))
			}
		}
	}

	stampede := all.row("Stampede")
	add(
		faster("L2 hit, 64 callers", all.row("L2Hit/net=loopback/callers=64"), 2, ""),
		faster("Cold miss, 64 callers", all.row("ColdMiss/net=loopback/callers=64"), 1.5, ""),
		faster("L2 hit, 64 callers", all.row("L2Hit/net=loopback/callers=64"), 2, "go-redis-cache"),
		faster("Cold miss, 64 callers", all.row("ColdMiss/net=loopback/callers=64"), 1.5, "go-redis-cache"),
		faster("L2 hit, 1 caller", all.row("L2Hit/net=loopback/callers=1"), 1, "go-redis-cache"),
		faster("Cold miss, 1 caller", all.row("ColdMiss/net=loopback/callers=1"), 1, "go-redis-cache"),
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
		add(faster("Replay, "+r.label(), r, 2, ""))
	}

	ratio := func(unit, over, under string) float64 {
		return all.row(over).median(ours, unit) / all.row(under).median(ours, unit)
	}
	add(
		goal{"`GetMany` of 100 L2 hits", "the per-key rate of `Get`", ratio("ns/key", "GetMany/from=L2/keys=1", "GetMany/from=L2/keys=100"), "≥", 10, "×"},
		goal{"Bloom rejection", "the time of an L1 hit", ratio("ns/op", "Bloom/read=rejected", "Bloom/read=hit"), "<", 2, "×"},
		allocationFree("Bloom rejection", all.row("Bloom/read=rejected")),
		goal{"L1 hit with 3 tags", "the time without tags", ratio("ns/op", "Tags/tags=3", "Tags/tags=0"), "<", 1.2, "×"},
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
