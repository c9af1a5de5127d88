// Command report runs the benchmarks and rewrites the tables and charts of
// docs/benchmarks.md with their medians. Run it from the repository's root:
//
//	go run ./bench/report [flags]                    run, then rewrite
//	go run ./bench/report -bench X -refresh saved    run some rows again, then rewrite
//	go run ./bench/report [flags] saved-output ...   rewrite from earlier runs
package main

import (
	"bytes"
	"cmp"
	"errors"
	"flag"
	"fmt"
	"io"
	"log"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
)

var (
	page      = flag.String("page", "docs/benchmarks.md", "the `file` to rewrite; charts go beside it")
	count     = flag.Int("count", 3, "complete runs to take medians of")
	bench     = flag.String("bench", ".", "run only benchmarks that match `regexp`")
	benchtime = flag.String("benchtime", "500ms", "`time` for each row of each run")
	traces    = flag.String("traces", os.Getenv("LAYERCACHE_TRACES"), "`folder` of access traces")
	save      = flag.String("save", "", "also write the benchmarks' output to `file`")
	refresh   = flag.String("refresh", "", "put this run's rows in place of those in `file` of saved output, and use them all")
	quick     = flag.Bool("quick", false, "short for -benchtime "+quickTime+", with benchmarks that are steady or have no goal in the first run only")
	printOnly = flag.Bool("print", false, "print the goals that were measured, and leave the page alone")
)

const (
	quickTime = "100ms"
	// These benchmarks' figures hardly vary between runs, or enter no goal.
	steady   = "HitRatio|Memory|MemoryFull|Idle|IdleStore|FortyCaches"
	goalless = "L1Key|L1Entries|L1Size|BesideLarge|Fleet|Write|InvalidateTags|Stale|DatabaseLoad|Operator"
)

// modules are those whose versions the page gives.
var modules = []string{
	"github.com/redis/go-redis/v9", "github.com/go-redis/cache/v9", "github.com/viccon/sturdyc",
	"github.com/redis/rueidis", "github.com/maypok86/otter/v2", "github.com/dgraph-io/ristretto/v2",
}

func main() {
	flag.Parse()
	log.SetFlags(0)
	if err := report(flag.Args()); err != nil {
		log.Fatal("report: ", err)
	}
}

func report(saved []string) error {
	if _, err := os.Stat(*page); err != nil { // before the long part
		return fmt.Errorf("run this from the repository's root, or set -page: %w", err)
	}
	output, err := gather(saved)
	if err != nil {
		return err
	}
	results, err := parse(output)
	if err != nil {
		return err
	}
	if *printOnly {
		fmt.Print(results.goalTable(true))
		return nil
	}
	return rewrite(*page, results)
}

// gather returns the output in the saved files or, without any, that of a new run.
// It saves even a failed run, so that only the rows that failed need a refresh.
func gather(saved []string) ([]byte, error) {
	if len(saved) > 0 {
		return readAll(saved...)
	}
	var old []byte
	var err error
	if *refresh != "" {
		if old, err = readAll(*refresh); err != nil {
			return nil, err
		}
	}
	var fresh bytes.Buffer
	err = runBenchmarks(io.MultiWriter(&fresh, os.Stdout))
	output := supersede(old, fresh.Bytes())
	if file := cmp.Or(*save, *refresh); file != "" {
		err = errors.Join(err, os.WriteFile(file, output, 0o644))
	}
	return output, err
}

func readAll(paths ...string) (output []byte, _ error) {
	for _, path := range paths {
		data, err := os.ReadFile(path)
		if err != nil {
			return nil, err
		}
		output = append(append(output, data...), '\n')
	}
	return output, nil
}

// runBenchmarks writes the versions first, so that saved output carries them.
func runBenchmarks(out io.Writer) (err error) {
	if *traces != "" {
		if *traces, err = filepath.Abs(*traces); err != nil {
			return err
		}
	}
	goTool := func(args ...string) error {
		cmd := exec.Command("go", args...)
		cmd.Stdout, cmd.Stderr = out, os.Stderr
		if err := cmd.Run(); err != nil {
			return fmt.Errorf("go %s: %w", args[0], err)
		}
		return nil
	}
	if *quick {
		*benchtime = quickTime
	}
	fmt.Fprintf(out, "go: %s\ncores: %d\nbenchtime: %s\n", runtime.Version(), runtime.GOMAXPROCS(0), *benchtime)
	if err := goTool(append([]string{"list", "-m", "-f", "{{.Path}}: {{.Version}}"}, modules...)...); err != nil {
		return err
	}
	// Whole runs in turn, unlike -count, spread a noisy minute over every peer.
	for run := range *count {
		args := []string{"test", "./bench", "-run=^$", "-timeout=1h", "-bench=" + *bench, "-benchtime=" + *benchtime}
		if *quick && run > 0 {
			args = append(args, "-skip=^Benchmark("+steady+"|"+goalless+")$")
		}
		err = errors.Join(err, goTool(append(args, "-traces="+*traces)...))
	}
	return err
}
