package integration

import (
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	"golang.org/x/mod/module"
	modzip "golang.org/x/mod/zip"

	"example.com/layercache/internal/redistest"
)

// program is what a new user writes around the README's example.
const program = `package main

import (
	"context"
	"database/sql"
	"fmt"
	"log"
	"os"
	"time"

	"github.com/redis/go-redis/v9"

	"example.com/layercache/layered"
	"example.com/layercache/redisstore"
)

type Shop struct{ Name string }

func loadShop(context.Context, int64) (Shop, error) { return Shop{"Bakery"}, nil }

func main() {
	ctx, rdb := context.Background(), redis.NewClient(&redis.Options{Addr: os.Args[1]})
	EXAMPLE
}
`

func blocks(text, language string) (found []string) {
	for _, match := range regexp.MustCompile("(?s)```"+language+"\n(.*?)```").FindAllStringSubmatch(text, -1) {
		found = append(found, match[1])
	}
	return found
}

func orFail(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func shell(t *testing.T, dir, script string, env ...string) string {
	t.Helper()
	cmd := exec.CommandContext(t.Context(), "sh", "-ec", script)
	cmd.Dir, cmd.Env = dir, append(append(os.Environ(), "GOWORK=off"), env...)
	out, err := cmd.CombinedOutput()
	if err != nil {
		t.Fatalf("%s\n%s%v", script, out, err)
	}
	return string(out)
}

// serveZip lays the last commit out as a module proxy. Its version follows the
// commit, since Go keeps the first zip that it sees of a version.
func serveZip(t *testing.T, repo string) (folder string) {
	commit := strings.TrimSpace(shell(t, repo, "git rev-parse HEAD"))
	m := module.Version{Path: "example.com/layercache", Version: "v0.0.0-g" + commit}
	folder = t.TempDir()
	versions := filepath.Join(folder, m.Path, "@v")
	orFail(t, os.MkdirAll(versions, 0o755))
	zip, err := os.Create(filepath.Join(versions, m.Version+".zip"))
	orFail(t, err)
	orFail(t, modzip.CreateFromVCS(zip, m, repo, commit, ""))
	orFail(t, zip.Close())
	for name, text := range map[string]string{
		"list":              m.Version + "\n",
		m.Version + ".info": `{"Version": "` + m.Version + `"}`,
		m.Version + ".mod":  shell(t, repo, "git show HEAD:go.mod"),
	} {
		orFail(t, os.WriteFile(filepath.Join(versions, name), []byte(text), 0o644))
	}
	return folder
}

// checkOut returns a clone of the last commit, the README, and its ways to install.
func checkOut(t *testing.T) (repo, readme string, steps []string) {
	repo = t.TempDir()
	shell(t, "..", `git clone -q . "$REPO"`, "REPO="+repo) // modzip cannot read a git worktree
	readme = shell(t, "..", "cat README.md")
	_, install, _ := strings.Cut(readme, "## Install")
	return repo, readme, blocks(install, "sh")
}

// newApp returns the folder of a user's new module, in the folder home, which lasts as long as t.
func newApp(t *testing.T, home, source string) string {
	app := filepath.Join(home, "app")
	orFail(t, os.MkdirAll(app, 0o755))
	t.Cleanup(func() { orFail(t, os.RemoveAll(home)) })
	orFail(t, os.WriteFile(filepath.Join(app, "main.go"), []byte(source), 0o644))
	shell(t, app, "go mod init example.com/app")
	return app
}

func TestANewUserInstallsEachContribModule(t *testing.T) {
	repo, _, steps := checkOut(t)
	home := t.TempDir() // the same for each, so that Go compiles the library once
	manual := blocks(shell(t, "..", "cat docs/*.md"), "sh")
	for file := range strings.FieldsSeq(shell(t, "..", "git ls-files 'contrib/*go.mod'")) {
		name := "example.com/layercache/" + path.Dir(file)
		t.Run(path.Dir(file), func(t *testing.T) {
			at := slices.IndexFunc(manual, func(block string) bool { return strings.Contains(block, "-replace "+name+"=") })
			if at < 0 {
				t.Fatal("the manual has no steps to install it")
			}
			app := newApp(t, home, "package main\nfunc main() {}\n")
			shell(t, app, steps[0], "REPO=file://"+repo)
			orFail(t, os.WriteFile(filepath.Join(app, "use.go"), []byte("package main\nimport _ "+strconv.Quote(name)), 0o644))
			shell(t, app, manual[at]+"go run .")
		})
	}
}

func TestANewUserFollowsTheREADME(t *testing.T) {
	repo, readme, steps := checkOut(t)
	for i, from := range []string{"git", "zip"} {
		t.Run(from, func(t *testing.T) {
			app := newApp(t, t.TempDir(), strings.Replace(program, "EXAMPLE", blocks(readme, "go")[0], 1))
			shell(t, app, steps[i], "REPO=file://"+repo, "PROXY="+serveZip(t, repo))

			if out := shell(t, app, "go run . "+redistest.Start(t).Addr()); out != "{Bakery} <nil>\n<nil>\n" {
				t.Errorf("the example printed %q", out)
			}
			linked := shell(t, app, "go list -deps example.com/layercache/layered")
			if heavy := regexp.MustCompile(`.*(redis|prometheus).*`).FindString(linked); heavy != "" || !strings.Contains(linked, "ristretto") {
				t.Errorf("package layered links:\n%s", linked)
			}
		})
	}
}
