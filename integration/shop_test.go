package integration

import (
	"bufio"
	"bytes"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"testing"
	"time"
)

// needProgram returns the path of the first of names that is installed. Without
// one it skips the test, or fails it when CI=true.
func needProgram(t *testing.T, names ...string) string {
	t.Helper()
	for _, name := range names {
		if path, err := exec.LookPath(name); err == nil {
			return path
		}
	}
	if os.Getenv("CI") == "true" {
		t.Fatalf("needs %s on the PATH", names[0])
	}
	t.Skipf("needs %s on the PATH", names[0])
	return ""
}

// serveShop runs the demo with -serve and returns its address. At the end of the
// test it must obey Ctrl-C and leave no files.
func serveShop(t *testing.T) string {
	t.Helper()
	program, scratch := filepath.Join(t.TempDir(), "shop"), t.TempDir()
	if out, err := exec.Command("go", "build", "-C", "../examples/shop", "-o", program, ".").CombinedOutput(); err != nil {
		t.Fatalf("building the demo: %v\n%s", err, out)
	}
	var log bytes.Buffer
	cmd := exec.Command(program, "-serve", "-port", "0")
	cmd.Env, cmd.Stderr = append(os.Environ(), "TMPDIR="+scratch), &log
	stdout, err := cmd.StdoutPipe()
	if err == nil {
		err = cmd.Start()
	}
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		_ = cmd.Process.Signal(os.Interrupt) // if it has ended, Wait says why
		defer time.AfterFunc(30*time.Second, func() { _ = cmd.Process.Kill() }).Stop()
		if err := cmd.Wait(); err != nil {
			t.Errorf("the demo did not shut down cleanly: %v\n%s", err, &log)
		}
		if left, _ := os.ReadDir(scratch); len(left) > 0 {
			t.Errorf("the demo left %v behind", left)
		}
	})

	line, _ := bufio.NewReader(stdout).ReadString('\n')
	addr := regexp.MustCompile(`127\.0\.0\.1:\d+`).FindString(line)
	if addr == "" {
		t.Fatalf("the demo said %q, not its address", line)
	}
	return addr
}
