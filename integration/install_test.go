package integration

import (
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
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

func TestANewUserFollowsTheREADME(t *testing.T) {
	repo := t.TempDir()
	shell(t, "..", `git clone -q . "$REPO"`, "REPO="+repo) // modzip cannot read a git worktree
	readme, err := os.ReadFile("../README.md")
	orFail(t, err)
	_, install, _ := strings.Cut(string(readme), "## Install")
	steps := blocks(install, "sh")

	for i, from := range []string{"git", "zip"} {
		t.Run(from, func(t *testing.T) {
			app := filepath.Join(t.TempDir(), "app")
			orFail(t, os.Mkdir(app, 0o755))
			source := strings.Replace(program, "EXAMPLE", blocks(string(readme), "go")[0], 1)
			orFail(t, os.WriteFile(filepath.Join(app, "main.go"), []byte(source), 0o644))
			shell(t, app, "go mod init example.com/app\n"+steps[i], "REPO=file://"+repo, "PROXY="+serveZip(t, repo))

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
