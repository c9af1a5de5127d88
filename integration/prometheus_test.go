package integration

import (
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"net"
	"net/http"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"example.com/layercache/internal/redistest"
)

func TestAlertRules(t *testing.T) {
	promtool := needProgram(t, "promtool")
	for _, args := range [][]string{{"check", "rules", "../metrics/alerts.yml"}, {"test", "rules", "../metrics/alerts_test.yml"}} {
		if out, err := exec.Command(promtool, args...).CombinedOutput(); err != nil {
			t.Errorf("promtool %v: %v\n%s", args, err, out)
		}
	}

	rules, _ := os.ReadFile("../metrics/alerts.yml")
	cases, _ := os.ReadFile("../metrics/alerts_test.yml")
	for _, alert := range regexp.MustCompile(`alert: (\w+)`).FindAllStringSubmatch(string(rules), -1) {
		for kind, pattern := range map[string]string{"quiet": `,.*exp_alerts: \[\]`, "firing": `\n.*\n *exp_alerts:\n`} {
			if !regexp.MustCompile("alertname: " + alert[1] + pattern).Match(cases) {
				t.Errorf("%s has no %s case", alert[1], kind)
			}
		}
	}
}

// startPrometheus starts a Prometheus that scrapes target, and returns its URL.
func startPrometheus(t *testing.T, program, target string) string {
	t.Helper()
	dir := t.TempDir()
	rules, err := filepath.Abs("../metrics/alerts.yml")
	if err != nil {
		t.Fatal(err)
	}
	config := fmt.Sprintf(`
global: {scrape_interval: 500ms, evaluation_interval: 500ms}
rule_files: [%q]
scrape_configs: [{job_name: shop, static_configs: [{targets: [%q]}]}]
`, rules, target)
	if err := os.WriteFile(filepath.Join(dir, "prometheus.yml"), []byte(config), 0o600); err != nil {
		t.Fatal(err)
	}
	free, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	free.Close()
	cmd := exec.Command(program, "--config.file=prometheus.yml", "--storage.tsdb.path=data",
		"--web.listen-address="+free.Addr().String(), "--log.level=error")
	cmd.Dir, cmd.Stderr = dir, os.Stderr
	redistest.Spawn(t, cmd)
	return "http://" + free.Addr().String()
}

// hasData runs an instant query, and returns nil if it gives numbers.
func hasData(base, expr string) error {
	response, err := http.PostForm(base+"/api/v1/query", url.Values{"query": {expr}})
	if err != nil {
		return err
	}
	defer response.Body.Close()
	var reply struct {
		Error string
		Data  struct {
			Result []struct{ Value [2]json.Number }
		}
	}
	if err := json.NewDecoder(response.Body).Decode(&reply); err != nil { // NaN and Inf are not numbers here
		return err
	}
	if len(reply.Data.Result) == 0 {
		return fmt.Errorf("no data %s", reply.Error)
	}
	return nil
}

func TestPrometheusAnswersEveryPanel(t *testing.T) {
	program := needProgram(t, "prometheus")
	shop := serveShop(t)
	base := startPrometheus(t, program, shop)

	d := loadDashboard(t)
	queries := panelQueries(t, d)
	t.Logf("%d panel queries", len(queries))
	for name, expr := range queries {
		if strings.Contains(expr, "layercache_pgfollow_") { // the demo has no follower, so the query need only run
			queries[name] = "absent(" + expr + ")"
		}
	}
	for _, v := range d.Templating.List[1:] {
		m := regexp.MustCompile(`^label_values\((.+), (\w+)\)$`).FindStringSubmatch(*v.Query.String)
		queries["variable "+v.Name] = fmt.Sprintf(`count by (%s) (%s) and on (%[1]s) {%[1]s=~".+"}`, m[2], m[1])
	}
	queries["the demo spares its database"] = "(" + queries["Kept off the database/kept off"] + ") > 0.5"
	queries["the recording rules"] = "job_cache:layercache_hits_per_read:ratio_rate5m > 0"
	queries["no alert is firing"] = `absent(ALERTS{alertstate="firing"})`

	chosen := strings.NewReplacer("$job", "shop", "$cache", ".+", "$__rate_interval", "1m")
	failures := map[string]error{}
	for deadline := time.Now().Add(time.Minute); time.Now().Before(deadline); time.Sleep(500 * time.Millisecond) {
		// A stampede has instances wait for a lease, which gentle traffic may not.
		response, err := http.Post("http://"+shop+"/live/drills/stampede", "", nil)
		if err != nil {
			t.Fatal(err)
		}
		body, _ := io.ReadAll(response.Body)
		if response.Body.Close(); response.StatusCode != http.StatusOK {
			t.Fatalf("the stampede: %s", body)
		}
		clear(failures)
		for name, expr := range queries {
			if err := hasData(base, chosen.Replace(expr)); err != nil {
				failures[name] = err
			}
		}
		if len(failures) == 0 {
			return
		}
	}
	for _, name := range slices.Sorted(maps.Keys(failures)) {
		t.Errorf("%s: %v\n%s", name, failures[name], queries[name])
	}
}
