// Command report runs the benchmarks and rewrites the tables and charts of
// docs/benchmarks.md with their medians. Run it from the repository's root:
//
//	go run ./bench/report [flags]                    run, then rewrite
//	go run ./bench/report [flags] saved-output ...   rewrite from earlier runs
package main

import (
	"bytes"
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
	count     = flag.Int("count", 5, "complete runs to take medians of")
	bench     = flag.String("bench", ".", "run only benchmarks that match `regexp`")
	benchtime = flag.String("benchtime", "500ms", "`time` for each row of each run")
	traces    = flag.String("traces", os.Getenv("LAYERCACHE_TRACES"), "`folder` of access traces")
	save      = flag.String("save", "", "also write the benchmarks' output to `file`")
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
	var output bytes.Buffer
	for _, path := range saved {
		data, err := os.ReadFile(path)
		if err != nil {
			return err
		}
		output.Write(append(data, '\n'))
	}
	if len(saved) == 0 {
		err := runBenchmarks(io.MultiWriter(&output, os.Stdout))
		if *save != "" {
			err = errors.Join(err, os.WriteFile(*save, output.Bytes(), 0o644))
		}
		if err != nil {
			return err
		}
	}
	results, err := parse(output.Bytes())
	if err != nil {
		return err
	}
	return rewrite(*page, results)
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
	fmt.Fprintf(out, "go: %s\ncores: %d\nbenchtime: %s\n", runtime.Version(), runtime.GOMAXPROCS(0), *benchtime)
	err = goTool(append([]string{"list", "-m", "-f", "{{.Path}}: {{.Version}}"}, modules...)...)
	// Whole runs in turn, unlike -count, spread a noisy minute over every peer.
	for run := 0; run < *count && err == nil; run++ {
		err = goTool("test", "./bench", "-run=^$", "-timeout=1h", "-bench="+*bench, "-benchtime="+*benchtime, "-traces="+*traces)
	}
	return err
}
