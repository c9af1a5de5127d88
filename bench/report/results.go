package main

import (
	"bytes"
	"cmp"
	"errors"
	"maps"
	"math"
	"path"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/perf/benchfmt"
	"golang.org/x/perf/benchmath"
)

const ours = "layercache"

// A row is one workload, as measured on each cache.
type row struct {
	name    string                          // "L1Hit/value=flat/cores=1"
	caches  []string                        // in the order they ran
	units   []string                        // likewise
	samples map[string]map[string][]float64 // by cache, then unit
}

type results struct {
	rows   []*row
	config map[string]string
}

var failure = regexp.MustCompile(`(?m)^\s*(--- FAIL|FAIL\b|panic:).*`)

// named matches a result or a failure, and gives the benchmark's name without its count of cores.
var named = regexp.MustCompile(`^(?:\s*--- FAIL: )?(Benchmark\S*?)(?:-\d+)?\s`)

// supersede returns old output without the results and failures of the rows that
// fresh output has, followed by fresh.
func supersede(old, fresh []byte) (merged []byte) {
	again := map[string]bool{}
	for line := range bytes.Lines(fresh) {
		if match := named.FindSubmatch(line); match != nil {
			for name := string(match[1]); name != "."; name = path.Dir(name) {
				again[name] = true // a failure is also reported for each parent
			}
		}
	}
	for line := range bytes.Lines(old) {
		match := named.FindSubmatch(line)
		summary := bytes.HasPrefix(line, []byte("FAIL"))
		if !summary && (match == nil || !again[string(match[1])]) {
			merged = append(merged, line...)
		}
	}
	return append(append(merged, '\n'), fresh...)
}

func parse(output []byte) (*results, error) {
	if line := failure.Find(output); line != nil {
		return nil, errors.New("the run failed, so its figures are not used: " + string(line))
	}
	all := &results{config: map[string]string{}}
	reader := benchfmt.NewReader(bytes.NewReader(output), "benchmark output")
	for reader.Scan() {
		switch record := reader.Result().(type) {
		case *benchfmt.SyntaxError:
			return nil, record
		case *benchfmt.Result:
			all.add(record)
		}
	}
	if err := reader.Err(); err != nil {
		return nil, err
	}
	if len(all.rows) == 0 {
		return nil, errors.New("the output has no benchmark results")
	}
	return all, nil
}

func (all *results) add(result *benchfmt.Result) {
	for _, c := range result.Config {
		all.config[c.Key] = string(c.Value)
	}
	base, parts := result.Name.Parts()
	name, cache := string(base), ours
	for _, part := range parts {
		if peer, ok := strings.CutPrefix(string(part), "/cache="); ok {
			cache = peer
		} else if part[0] == '/' { // not the count of cores
			name += string(part)
		}
	}
	r := all.row(name)
	if r.samples == nil {
		r.samples = map[string]map[string][]float64{}
		all.rows = append(all.rows, r)
	}
	if r.samples[cache] == nil {
		r.samples[cache] = map[string][]float64{}
		r.caches = append(r.caches, cache)
	}
	for _, v := range result.Values {
		unit := cmp.Or(v.OrigUnit, v.Unit) // the reader turns ns into seconds
		if v.OrigUnit != "" {
			v.Value = v.OrigValue
		}
		r.samples[cache][unit] = append(r.samples[cache][unit], v.Value)
		r.units = union(r.units, unit)
	}
}

// row returns an empty row if the named one did not run.
func (all *results) row(name string) *row {
	if i := slices.IndexFunc(all.rows, func(r *row) bool { return r.name == name }); i >= 0 {
		return all.rows[i]
	}
	return &row{name: name}
}

// under returns the rows of a benchmark, or of a sub-benchmark.
func (all *results) under(name string) []*row {
	return slices.DeleteFunc(slices.Clone(all.rows), func(r *row) bool { return !strings.HasPrefix(r.name+"/", name+"/") })
}

// runs says how many runs the medians are of, and names the benchmarks that have
// a figure from fewer: "3; 1 for HitRatio, Memory".
func (all *results) runs() string {
	fewest, most := map[string]int{}, 0
	for _, r := range all.rows {
		name, _, _ := strings.Cut(r.name, "/")
		for _, units := range r.samples {
			for _, values := range units {
				fewest[name], most = min(cmp.Or(fewest[name], len(values)), len(values)), max(most, len(values))
			}
		}
	}
	text := strconv.Itoa(most)
	for n := most - 1; n > 0; n-- {
		names := slices.DeleteFunc(slices.Sorted(maps.Keys(fewest)), func(name string) bool { return fewest[name] != n })
		if len(names) > 0 {
			text += "; " + strconv.Itoa(n) + " for " + strings.Join(names, ", ")
		}
	}
	return text
}

// median is NaN for what was not measured, as is anything computed from it.
func (r *row) median(cache, unit string) float64 {
	if unit == "ops/s" {
		return 1e9 / r.median(cache, "ns/op")
	}
	values := slices.Clone(r.samples[cache][unit])
	if len(values) == 0 {
		return math.NaN()
	}
	return benchmath.AssumeNothing.Summary(benchmath.NewSample(values, &benchmath.DefaultThresholds), 0.95).Center
}

// best returns the best cache among those given, or among all but ours. It is
// "" if none was measured.
func (r *row) best(unit string, among ...string) (best string) {
	sign := 1.0
	if unit == "ops/s" || unit == "hit-%" {
		sign = -1
	}
	least := math.Inf(1)
	for _, cache := range r.caches {
		if v := sign * r.median(cache, unit); v < least && (slices.Contains(among, cache) || among == nil && cache != ours) {
			best, least = cache, v
		}
	}
	return best
}

// label is the row's name without its benchmark's: "value=flat, cores=1".
func (r *row) label() string {
	base, rest, _ := strings.Cut(r.name, "/")
	return cmp.Or(strings.ReplaceAll(rest, "/", ", "), base)
}

func union(list []string, more ...string) []string {
	for _, s := range more {
		if !slices.Contains(list, s) {
			list = append(list, s)
		}
	}
	return list
}
