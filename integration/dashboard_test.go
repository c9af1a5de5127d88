package integration

import (
	"bytes"
	"encoding/json"
	"errors"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/grafana/grafana-foundation-sdk/go/cog"
	"github.com/grafana/grafana-foundation-sdk/go/dashboard"
	"github.com/grafana/grafana-foundation-sdk/go/prometheus"
	"github.com/grafana/grafana-foundation-sdk/go/stat"
	"github.com/grafana/grafana-foundation-sdk/go/timeseries"
)

type classicDashboard = dashboard.Dashboard //nolint:staticcheck // older Grafana releases cannot import its successor

func dashboardJSON(t *testing.T) []byte {
	t.Helper()
	data, err := os.ReadFile("../metrics/dashboard.json")
	if err != nil {
		t.Fatal(err)
	}
	return data
}

// faults drops the empty list of errors with which the SDK's strict parsers succeed.
func faults(err error) error {
	if list, ok := errors.AsType[cog.BuildErrors](err); ok && len(list) == 0 {
		return nil
	}
	return err
}

// parseDashboard refuses unknown, missing and mistyped fields.
func parseDashboard(data []byte) (d classicDashboard, err error) {
	cog.NewRuntime().RegisterPanelcfgVariant(stat.VariantConfig())
	cog.NewRuntime().RegisterPanelcfgVariant(timeseries.VariantConfig())
	cog.NewRuntime().RegisterDataqueryVariant(prometheus.VariantConfig())
	if err := errors.Join(faults(new(classicDashboard).UnmarshalJSONStrict(data)), json.Unmarshal(data, &d)); err != nil {
		return d, err
	}
	// That reads each panel's field configuration and queries leniently, so read them again.
	var raw struct {
		Panels []struct {
			FieldConfig json.RawMessage
			Targets     []json.RawMessage
		}
	}
	if err := json.Unmarshal(data, &raw); err != nil {
		return d, err
	}
	for _, p := range raw.Panels {
		err = errors.Join(err, faults(new(dashboard.FieldConfigSource).UnmarshalJSONStrict(p.FieldConfig)))
		for _, target := range p.Targets {
			err = errors.Join(err, faults(new(prometheus.Dataquery).UnmarshalJSONStrict(target)))
		}
	}
	return d, errors.Join(err, d.Validate())
}

func loadDashboard(t *testing.T) classicDashboard {
	t.Helper()
	d, err := parseDashboard(dashboardJSON(t))
	if err != nil {
		t.Fatal(err)
	}
	return d
}

// panelQueries returns every PromQL expression, by panel and legend.
func panelQueries(t *testing.T, d classicDashboard) map[string]string {
	t.Helper()
	queries := map[string]string{}
	for _, p := range d.Panels {
		if p.Panel == nil {
			continue
		}
		if len(p.Panel.Targets) == 0 || *p.Panel.Datasource.Uid != "${datasource}" {
			t.Errorf("panel %q needs a query on the chosen data source", *p.Panel.Title)
		}
		for _, target := range p.Panel.Targets {
			query := target.(*prometheus.Dataquery)
			queries[*p.Panel.Title+"/"+*query.LegendFormat] = query.Expr
		}
	}
	return queries
}

func TestDashboardFitsGrafanasSchema(t *testing.T) {
	d := loadDashboard(t)
	var variables []string
	for _, v := range d.Templating.List {
		variables = append(variables, v.Name)
	}
	if want := []string{"datasource", "job", "cache"}; !slices.Equal(variables, want) {
		t.Errorf("the variables are %v, want %v", variables, want)
	}
	for name, expr := range panelQueries(t, d) {
		variables := `{job=~"$job", cache=~"$cache"`
		if strings.Contains(expr, "layercache_pgfollow_") { // the follower belongs to no cache
			variables = `{job=~"$job"`
		}
		if strings.Count(expr, variables) != strings.Count(expr, "layercache_") {
			t.Errorf("%s ignores a variable: %s", name, expr)
		}
	}

	for _, field := range []string{"gridPos", "legendFormat", "reduceOptions", "fillOpacity", "unit", "includeAll"} {
		misspelt := bytes.Replace(dashboardJSON(t), []byte(`"`+field+`"`), []byte(`"x`+field+`"`), 1)
		if _, err := parseDashboard(misspelt); err == nil {
			t.Errorf("the check misses a misspelt %s", field)
		}
	}
}
