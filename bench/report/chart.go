package main

import (
	"fmt"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/go-analyze/charts"
)

// chart draws a bar for each cache in each row, and returns the image's link.
func (w *writer) chart(name, unit string) (string, error) {
	rows := w.all.under(name)
	if len(rows) == 0 {
		return notMeasured, nil
	}
	caches := cachesOf(rows)
	slices.Reverse(rows) // the axis runs upwards
	values := make([][]float64, len(caches))
	var labels []string
	for _, r := range rows {
		labels = append(labels, r.label())
		for i, cache := range caches {
			v := r.median(cache, unit)
			if math.IsNaN(v) {
				v = charts.GetNullValue()
			}
			values[i] = append(values[i], v)
		}
	}

	opt := charts.NewBarChartOptionWithData(values)
	var colors []charts.Color // a cache has the same one in every chart
	for _, cache := range caches {
		colors = append(colors, charts.GetDefaultTheme().GetSeriesColor(slices.Index(cachesOf(w.all.rows), cache)))
	}
	opt.Theme = charts.GetDefaultTheme().WithSeriesColors(colors)
	opt.Horizontal = true
	opt.Title.Text = name + ", " + unit
	opt.Legend.SeriesNames = caches
	opt.Legend.Offset = charts.OffsetRight
	opt.CategoryAxis.Labels = labels
	opt.ValueFormatter = func(v float64) string { return format(v, unit) }
	opt.ValueAxis = []charts.ValueAxisOption{{Min: new(0.0), ValueFormatter: opt.ValueFormatter, PreferNiceIntervals: new(true)}}
	painter := charts.NewPainter(charts.PainterOptions{
		OutputFormat: charts.ChartOutputSVG, Width: 900, Height: 110 + len(rows)*(20+16*len(caches)),
	})
	if err := painter.BarChart(opt); err != nil {
		return "", fmt.Errorf("chart of %s: %w", name, err)
	}
	svg, err := painter.Bytes()
	if err != nil {
		return "", fmt.Errorf("chart of %s: %w", name, err)
	}
	file := "benchmarks-" + strings.NewReplacer("/", "-", "=", "-").Replace(strings.ToLower(name)) + ".svg"
	return fmt.Sprintf("![%s](%s)\n", opt.Title.Text, file), os.WriteFile(filepath.Join(w.dir, file), svg, 0o644)
}
