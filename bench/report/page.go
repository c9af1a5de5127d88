package main

import (
	"errors"
	"fmt"
	"math"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
)

// A section is the part of the page between two markers. The first says what
// goes there:
//
//	<!-- report: goals -->
//	<!-- report: machine -->
//	<!-- report: table BENCHMARK UNIT... -->   the first unit's best is in bold
//	<!-- report: chart BENCHMARK UNIT -->
//	<!-- report: rest -->                      benchmarks that no table shows
var section = regexp.MustCompile(`(?s)(<!-- report: ([^\n]*?) -->\n).*?(<!-- end -->)`)

const notMeasured = "Not measured.\n"

func rewrite(path string, all *results) error {
	data, err := os.ReadFile(path)
	if err != nil {
		return err
	}
	text := string(data)
	if n := len(section.FindAllString(text, -1)); n == 0 || n != strings.Count(text, "<!-- report:") {
		return fmt.Errorf("%s needs report markers, each followed by <!-- end -->", path)
	}
	w := writer{all: all, dir: filepath.Dir(path), rest: slices.Clone(all.rows)}
	for _, match := range section.FindAllStringSubmatch(text, -1) {
		if words := strings.Split(match[2], " "); words[0] == "table" && len(words) > 1 {
			w.take(words[1])
		}
	}
	text = section.ReplaceAllStringFunc(text, func(old string) string {
		match := section.FindStringSubmatch(old)
		body, failed := w.section(strings.Split(match[2], " "))
		err = errors.Join(err, failed)
		return match[1] + "\n" + body + "\n" + match[3]
	})
	if err != nil {
		return fmt.Errorf("%s: %w", path, err)
	}
	return os.WriteFile(path, []byte(text), 0o644)
}

type writer struct {
	all  *results
	dir  string
	rest []*row // in no table
}

// take removes a benchmark's rows from the rest, and returns them.
func (w *writer) take(name string) []*row {
	rows := (&results{rows: w.rest}).under(name)
	w.rest = slices.DeleteFunc(w.rest, func(r *row) bool { return slices.Contains(rows, r) })
	return rows
}

func (w *writer) section(words []string) (string, error) {
	switch kind, args := words[0], words[1:]; {
	case kind == "goals":
		return w.all.goalTable(false), nil
	case kind == "machine":
		return w.machine(), nil
	case kind == "table" && len(args) >= 2:
		return w.table(w.all.under(args[0]), args[1:]), nil
	case kind == "chart" && len(args) == 2:
		return w.chart(args[0], args[1])
	case kind == "rest":
		return w.remaining(), nil
	}
	return "", fmt.Errorf("unknown marker %q", strings.Join(words, " "))
}

func (w *writer) machine() string {
	lines := [][]string{{"Part", "Used"}}
	for _, key := range append([]string{"cpu", "cores", "goos", "goarch", "go", "redis", "benchtime"}, modules...) {
		if value := w.all.config[key]; value != "" {
			lines = append(lines, []string{key, value})
		}
	}
	return markdown(append(lines, []string{"runs", w.all.runs()}))
}

func (w *writer) remaining() string {
	var text []string
	for len(w.rest) > 0 {
		name, _, _ := strings.Cut(w.rest[0].name, "/")
		rows := w.take(name)
		var units []string
		for _, r := range rows {
			units = union(units, r.units...)
		}
		text = append(text, "### "+name+"\n\n"+w.table(rows, units))
	}
	return strings.Join(text, "\n")
}

// table has a column for each cache and a line for each unit of each row, or,
// with only one cache, a column for each unit.
func (w *writer) table(rows []*row, units []string) string {
	if len(rows) == 0 {
		return notMeasured
	}
	caches := cachesOf(rows)
	if len(caches) == 1 {
		lines := [][]string{append([]string{"Work"}, units...)}
		for _, r := range rows {
			line := []string{r.label()}
			for _, unit := range units {
				line = append(line, format(r.median(caches[0], unit), unit))
			}
			lines = append(lines, line)
		}
		return markdown(lines)
	}
	lines := [][]string{append([]string{"Work", "Figure"}, caches...)}
	for _, r := range rows {
		label, best := r.label(), r.median(r.best(units[0], caches...), units[0])
		for i, unit := range units {
			line := []string{label, unit}
			for _, cache := range caches {
				cell := format(r.median(cache, unit), unit)
				if i == 0 && r.median(cache, unit) == best {
					cell = "**" + cell + "**"
				}
				line = append(line, cell)
			}
			lines, label = append(lines, line), ""
		}
	}
	return markdown(lines)
}

func cachesOf(rows []*row) (caches []string) {
	for _, r := range rows {
		caches = union(caches, r.caches...)
	}
	return caches
}

// format gives about three digits, scaling times and rates.
func format(v float64, unit string) string {
	if math.IsNaN(v) {
		return ""
	}
	scales := []string{""}
	switch {
	case strings.HasPrefix(unit, "ns/") || strings.Contains(unit, "-ns"):
		scales = []string{" ns", " µs", " ms", " s"}
	case unit == "ops/s":
		scales = []string{"", "k", "M"}
	}
	for ; v >= 999.5 && len(scales) > 1; scales = scales[1:] {
		v /= 1000
	}
	if math.Abs(v) >= 100 {
		return fmt.Sprintf("%.0f%s", v, scales[0])
	}
	return fmt.Sprintf("%.3g%s", v, scales[0])
}

func markdown(lines [][]string) string {
	var text strings.Builder
	for i, line := range lines {
		fmt.Fprintf(&text, "| %s |\n", strings.Join(line, " | "))
		if i == 0 {
			fmt.Fprintf(&text, "%s|\n", strings.Repeat("|---", len(line)))
		}
	}
	return text.String()
}
