package layercache_test

import (
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
)

// readAll returns the repository's files that have this extension, by path.
func readAll(t *testing.T, ext string) map[string]string {
	files := map[string]string{}
	must(t, filepath.WalkDir(".", func(path string, _ fs.DirEntry, err error) error {
		if err != nil || filepath.Ext(path) != ext {
			return err
		}
		text, err := os.ReadFile(path)
		files[path] = string(text)
		return err
	}))
	return files
}

func TestDocSnippetsAreCompiledCode(t *testing.T) {
	squeeze := func(text string) string { return strings.Join(strings.Fields(text), " ") }
	var code strings.Builder
	for _, text := range readAll(t, ".go") {
		code.WriteString(squeeze(text))
	}
	for path, text := range readAll(t, ".md") {
		for _, block := range regexp.MustCompile("(?s)```go\r?\n(.*?)```").FindAllStringSubmatch(text, -1) {
			if !strings.Contains(code.String(), squeeze(block[1])) {
				t.Errorf("%s: no Go file has this snippet:\n%s", path, block[1])
			}
		}
	}
}

func TestDocLinksLeadSomewhere(t *testing.T) {
	for path, text := range readAll(t, ".md") {
		for _, link := range regexp.MustCompile(`\]\(([\w./-]+)(#[\w-]+)?\)`).FindAllStringSubmatch(text, -1) {
			if _, err := os.Stat(filepath.Join(filepath.Dir(path), link[1])); err != nil {
				t.Errorf("%s: %v", path, err)
			}
		}
	}
}
