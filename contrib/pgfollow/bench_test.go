package pgfollow_test

import (
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"testing"
	"time"

	"example.com/layercache/contrib/pgfollow"
)

// BenchmarkCommitToL1 times an update in psql, from when the statement is handed to psql until a
// replica that does not hold the slot has dropped the row from its L1. So it includes the commit itself.
func BenchmarkCommitToL1(b *testing.B) {
	rig := newRig(b, usersSchema, "fsync = on")
	rig.replica().follow("users")
	other := rig.replica().follow("users")
	psql := rig.pg.Command("psql", "--no-psqlrc", "--quiet", rig.url())
	input, err := psql.StdinPipe()
	must(b, err)
	must(b, psql.Start())
	var took []time.Duration
	for b.Loop() {
		other.warm(ann)
		time.Sleep(2 * time.Millisecond)
		began := time.Now()
		fmt.Fprintf(input, "UPDATE users SET name = '%d' WHERE id = 1;\n", len(took))
		for cached := true; cached; {
			time.Sleep(50 * time.Microsecond)
			_, cached, err = other.cache.GetIfPresent(b.Context(), ann)
			must(b, err)
		}
		took = append(took, time.Since(began))
	}
	must(b, input.Close())
	must(b, psql.Wait())
	slices.Sort(took)
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(took[len(took)/2].Seconds()*1e3, "p50-ms")
	b.ReportMetric(took[len(took)*99/100].Seconds()*1e3, "p99-ms")
	b.ReportMetric(took[len(took)-1].Seconds()*1e3, "max-ms")
}

// BenchmarkPgbench runs pgbench flat out for 5 s, without fsync so that it writes all it can. It reports
// pgbench's rate with and without a follower, and how long after its end the last commit was invalidated.
func BenchmarkPgbench(b *testing.B) {
	for _, script := range (tags{"tpcb-like", "simple-update"}) {
		b.Run(script, func(b *testing.B) {
			r := newRig(b, markerSchema).replica()
			pgbench := func(args ...string) (tps float64) {
				out, err := r.pg.Command("pgbench", append(args, r.url())...).CombinedOutput()
				if err != nil {
					b.Fatalf("%v: %s", err, out)
				}
				if found := regexp.MustCompile(`tps = ([\d.]+)`).FindSubmatch(out); found != nil {
					tps, _ = strconv.ParseFloat(string(found[1]), 64)
				}
				return tps
			}
			pgbench("--initialize", "--scale=4")
			r.exec("ALTER TABLE pgbench_history REPLICA IDENTITY FULL")
			load := tags{"--no-vacuum", "--builtin=" + script, "--protocol=prepared", "--client=8", "--jobs=2", "--time=5"}
			alone := pgbench(load...)
			must(b, r.tryStart(pgfollow.Options{Tables: tags{"marker", "pgbench_accounts", "pgbench_branches", "pgbench_tellers", "pgbench_history"}}))
			for b.Loop() {
				r.warm(table("marker"))
				followed := pgbench(load...)
				ended := time.Now()
				r.exec("INSERT INTO marker DEFAULT VALUES")
				r.awaitGone(table("marker"))
				b.ReportMetric(time.Since(ended).Seconds()*1e3, "behind-ms")
				b.ReportMetric(followed, "tps")
			}
			b.ReportMetric(alone, "tps-alone")
			b.ReportMetric(0, "ns/op")
		})
	}
}
