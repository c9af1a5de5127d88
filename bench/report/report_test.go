package main

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
)

const output = `cpu: Test CPU
redis: 7.0.15
Skipping BenchmarkHitRatio: name a folder
BenchmarkL2Hit/net=loopback/callers=64/cache=layercache-2  1  9000 ns/op  2000000 p99-ns
BenchmarkL2Hit/net=loopback/callers=64/cache=layercache-2  1  1000 ns/op  2000000 p99-ns
BenchmarkL2Hit/net=loopback/callers=64/cache=layercache-2  1  2000 ns/op  2000000 p99-ns
BenchmarkL2Hit/net=loopback/callers=64/cache=go-redis-cache-2  1  8000 ns/op
BenchmarkL2Hit/net=loopback/callers=64/cache=rueidis-2  1  5000 ns/op
BenchmarkColdMiss/net=loopback/callers=64/cache=layercache-2  1  4000 ns/op
BenchmarkColdMiss/net=loopback/callers=64/cache=sturdyc-2  1  2000 ns/op
BenchmarkMemory/cache=layercache-2  1  600 L1-B/entry
BenchmarkMemory/cache=otter-2  1  500 L1-B/entry
BenchmarkUnlisted/size=1-2  1  70 ns/op
`

func TestReport(t *testing.T) {
	must := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	read := func(path string) string {
		t.Helper()
		data, err := os.ReadFile(path)
		must(err)
		return string(data)
	}
	dir := t.TempDir()
	*page = filepath.Join(dir, "benchmarks.md")
	must(os.WriteFile(*page, []byte(read("../../docs/benchmarks.md")), 0o600))
	from := func(output string) error {
		saved := filepath.Join(dir, "saved.txt")
		must(os.WriteFile(saved, []byte(output), 0o600))
		return report([]string{saved})
	}

	must(from(output))
	got := read(*page)
	for _, want := range []string{
		"| L2 hit, 64 callers | ≥ 2.2× the speed of the fastest peer (rueidis) | 2.50× | met |",
		"| Cold miss, 64 callers | ≥ 1.3× the speed of the fastest peer (sturdyc) | 0.50× | **missed** |",
		"| Stampede | = 1 load |  | not measured |",
		"| net=loopback, callers=64 | ops/s | **500k** | 125k | 200k |\n|  | p99-ns | 2 ms |  |  |",
		"| net=loopback, callers=64 | ops/s | 250k | **500k** |",
		"### Unlisted\n\n| Work | ns/op |\n|---|---|\n| size=1 | 70 ns |",
		"| L1, partly full | ≤ 1.6× otter's bytes per entry | 1.20× | met |",
		"| runs | 3; 1 for ColdMiss, L2Hit, Memory, Unlisted |",
		"| cpu | Test CPU |", "| redis | 7.0.15 |", "(benchmarks-l2hit.svg)", "## Method",
	} {
		if !strings.Contains(got, want) {
			t.Errorf("the page lacks %q", want)
		}
	}
	if n := strings.Count(got, "| Memory | L1-B/entry |"); n != 1 {
		t.Errorf("the page has the memory table %d times", n)
	}
	if !strings.Contains(read(filepath.Join(dir, "benchmarks-l2hit.svg")), "rueidis") {
		t.Error("the chart lacks a peer")
	}

	must(from(output))
	for _, bad := range []string{"PASS\n", output + "--- FAIL: BenchmarkStampede\n", output + "BenchmarkCut 1 2\n"} {
		if from(bad) == nil {
			t.Errorf("no error for output that ends %q", bad[max(0, len(bad)-30):])
		}
	}
	if read(*page) != got {
		t.Error("the same output, or bad output, changed the page")
	}
}

func TestRefreshReplacesRowsAndTheirFailures(t *testing.T) {
	const failed = output + "--- FAIL: BenchmarkL2Hit/net=loopback/callers=64/cache=sturdyc\n--- FAIL: BenchmarkL2Hit\nFAIL\n"
	fresh := "BenchmarkL2Hit/net=loopback/callers=64/cache=layercache-2  1  500 ns/op\n"
	if _, err := parse(supersede([]byte(failed), []byte(fresh))); err == nil {
		t.Error("the failure of a row that did not run again was dropped")
	}
	fresh += "BenchmarkL2Hit/net=loopback/callers=64/cache=sturdyc-2  1  600 ns/op\n"
	all, err := parse(supersede([]byte(failed), []byte(fresh)))
	if err != nil {
		t.Fatal(err)
	}
	r := all.row("L2Hit/net=loopback/callers=64")
	if got, want := [3]float64{r.ns(ours), r.ns("sturdyc"), r.ns("rueidis")}, [3]float64{500, 600, 5000}; got != want {
		t.Errorf("got %v, want %v", got, want)
	}
}
