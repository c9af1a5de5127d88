package metrics_test

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/testutil"
	dto "github.com/prometheus/client_model/go"
	"go.uber.org/goleak"

	"example.com/layercache/internal/redistest"
	"example.com/layercache/layered"
	"example.com/layercache/metrics"
	"example.com/layercache/redisstore"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// fixed is a Source whose statistics never change.
type fixed layered.Stats

func (f fixed) Stats() layered.Stats { return layered.Stats(f) }

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func gather(t *testing.T, collectors ...prometheus.Collector) []*dto.MetricFamily {
	t.Helper()
	registry := prometheus.NewPedanticRegistry()
	for _, c := range collectors {
		must(t, registry.Register(c))
	}
	families, err := registry.Gather()
	must(t, err)
	return families
}

func scrape(t *testing.T, collectors ...prometheus.Collector) map[string]float64 {
	t.Helper()
	return valuesOf(gather(t, collectors...))
}

// valuesOf returns values by name and label values, as in "reads_total shop l1". A
// histogram's value is its count.
func valuesOf(families []*dto.MetricFamily) map[string]float64 {
	values := map[string]float64{}
	for _, family := range families {
		for _, m := range family.Metric {
			key := strings.TrimPrefix(family.GetName(), "layercache_")
			for _, label := range m.Label {
				key += " " + label.GetValue()
			}
			values[key] = m.GetCounter().GetValue() + m.GetGauge().GetValue() + float64(m.GetHistogram().GetSampleCount())
		}
	}
	return values
}

// seriesOf names the series that each field of Stats feeds.
var seriesOf = map[string]string{
	"Reads.L1": "reads_total c l1", "Reads.L2": "reads_total c l2", "Reads.Loaded": "reads_total c loaded",
	"Reads.Coalesced": "reads_total c coalesced", "Reads.Absent": "reads_total c absent",
	"Reads.Rejected": "reads_total c rejected", "Reads.Stale": "reads_total c stale",
	"Reads.Missed": "reads_total c missed", "Reads.Failed": "reads_total c failed",
	"Loads.OK": "loads_total c ok", "Loads.Absent": "loads_total c absent", "Loads.Failed": "loads_total c failed",
	"Loads.TimedOut": "loads_total c timed_out", "Loads.Shed": "loads_total c shed",
	"Loads.Running": "loads_running c", "Loads.Queued": "loads_queued c",
	"Loads.Refreshes": "refreshes_total c", "Loads.Fenced": "fills_fenced_total c",
	"Loads.Time.Count": "load_duration_seconds c", "Loads.LeaseWait.Count": "lease_wait_seconds c",
	"Invalidations.Sent": "invalidations_sent_total c", "Invalidations.Received": "invalidations_received_total c",
	"Invalidations.Pending": "invalidations_pending c",
	"Local.Entries":         "l1_entries c", "Local.Bytes": "l1_bytes c", "Local.Evictions": "l1_evictions_total c",
	"Local.KeyLocks": "key_locks c",
	"Store.Up":       "redis_up c", "Store.FeedUp": "feed_up c", "Store.Gaps": "feed_gaps_total c",
	"Store.Behind": "log_behind_seconds c",
	"Store.Errors": "redis_errors_total c", "Store.CallTime.Count": "redis_call_duration_seconds c",
	"CodecErrors": "codec_errors_total c", "Oversized": "oversized_values_total c", "BloomReady": "bloom_ready c",
	"Disabled": "disabled c", "UnannouncedChanges": "unannounced_changes_total c",
}

func TestEveryFieldFeedsItsOwnSeries(t *testing.T) {
	stats := fixed{Name: "c", Store: layered.StoreStats{Configured: true}}
	var visit func(path string, v reflect.Value)
	visit = func(path string, v reflect.Value) {
		switch {
		case v.Kind() == reflect.Struct:
			for field, value := range v.Fields() {
				visit(strings.TrimPrefix(path+"."+field.Name, "."), value)
			}
			return
		case !v.IsZero() || strings.HasSuffix(path, ".Buckets") || strings.HasSuffix(path, ".Sum"):
			return
		case v.Kind() == reflect.Bool:
			v.SetBool(true)
		case v.Type() == reflect.TypeFor[time.Duration]():
			v.SetInt(int64(time.Second))
		default:
			v.Set(reflect.ValueOf(1).Convert(v.Type()))
		}
		got := scrape(t, metrics.NewCollector(stats))
		maps.DeleteFunc(got, func(_ string, value float64) bool { return value == 0 })
		if want := map[string]float64{seriesOf[path]: 1}; !maps.Equal(got, want) {
			t.Errorf("Stats.%s gives %v, want %v", path, got, want)
		}
		v.SetZero()
	}
	visit("", reflect.ValueOf(&stats).Elem())
}

func TestCachesOfOneNameAreAddedUp(t *testing.T) {
	replica := func(up bool) fixed {
		return fixed{Name: "shop", Local: layered.LocalStats{Entries: 2}, Store: layered.StoreStats{Configured: true, Up: up, FeedUp: true, Behind: time.Second},
			Loads: layered.LoadStats{Time: layered.Histogram{
				Buckets: []layered.Bucket{{UpTo: time.Millisecond, Count: 1}, {UpTo: time.Second, Count: 2}},
				Count:   3, Sum: 2500 * time.Millisecond,
			}}}
	}
	collector := metrics.NewCollector(replica(true), replica(false), fixed{Name: "shop", Disabled: true})
	got := scrape(t, collector)
	if got["disabled shop"] != 1 || got["l1_entries shop"] != 4 || got["redis_up shop"] != 0 || got["feed_up shop"] != 1 || got["log_behind_seconds shop"] != 1 {
		t.Errorf("got %v", got)
	}
	must(t, testutil.CollectAndCompare(collector, strings.NewReader(`
# HELP layercache_load_duration_seconds Time that loader calls took.
# TYPE layercache_load_duration_seconds histogram
layercache_load_duration_seconds_bucket{cache="shop",le="0.001"} 2
layercache_load_duration_seconds_bucket{cache="shop",le="1"} 4
layercache_load_duration_seconds_sum{cache="shop"} 5
layercache_load_duration_seconds_count{cache="shop"} 6
`), "layercache_load_duration_seconds"))
}

func TestRegistration(t *testing.T) {
	odd := "a \"b\"\n\xff"
	got := scrape(t, metrics.NewCollector(fixed{Name: "shop", Oversized: 1}), metrics.NewCollector(fixed{Name: odd, Oversized: 2}), metrics.NewCollector())
	if got["oversized_values_total shop"] != 1 || got["oversized_values_total a \"b\"\n\uFFFD"] != 2 {
		t.Errorf("two collectors on one registry gave %v", got)
	}
	if _, ok := got["redis_up shop"]; ok {
		t.Error("a cache without a store reports on Redis")
	}

	registry := prometheus.NewRegistry()
	must(t, registry.Register(metrics.NewCollector(fixed{Name: "shop"}, fixed{Name: "page"})))
	if registry.Register(metrics.NewCollector(fixed{Name: "shop"})) == nil {
		t.Error("a name was registered twice, which would fail every scrape")
	}
	for _, cache := range []metrics.Source{nil, (*layered.Cache[int, int])(nil), (*layered.Group)(nil)} {
		if err := registry.Register(metrics.NewCollector(cache)); err == nil || !strings.Contains(err.Error(), "cache 1 of 1 is nil") {
			t.Errorf("registering %#v: %v", cache, err)
		}
	}
}

func TestRealCachesOnOneStore(t *testing.T) {
	store, err := redisstore.New(redistest.Start(t).Client(t), redisstore.Options{CallTimeout: 10 * time.Second})
	must(t, err)
	defer store.Close()
	open := func(name string) *layered.Cache[int, int] {
		cache, err := layered.New(layered.Options[int, int]{
			Name: name, Store: store, TTL: time.Hour,
			Load: func(_ context.Context, key int) (int, error) {
				return key, []error{nil, layered.ErrNotFound, errors.New("down")}[key%3]
			},
		})
		must(t, err)
		return cache
	}
	first, second, idle := open("busy"), open("busy"), open("idle")
	defer first.Close()
	defer second.Close()
	defer idle.Close()
	collector := metrics.NewCollector(first, second, idle, first)

	const readers, each = 8, 50
	var reading sync.WaitGroup
	for i := range readers {
		cache := []*layered.Cache[int, int]{first, second}[i%2]
		reading.Go(func() {
			for key := range each {
				_, _ = cache.Get(t.Context(), key%10)
			}
			_, _, _ = cache.GetIfPresent(t.Context(), -1)
		})
	}
	scrape(t, collector) // beside the reads, for the race detector
	reading.Wait()

	got, reads := scrape(t, collector), 0.0
	for key, value := range got {
		if strings.HasPrefix(key, "reads_total ") {
			reads += value
		}
	}
	if reads != readers*(each+1) {
		t.Errorf("outcomes add up to %v, want %d", reads, readers*(each+1))
	}
	if got["redis_call_duration_seconds busy"] == 0 || got["redis_call_duration_seconds idle"] != 0 || got["redis_up idle"] != 1 {
		t.Errorf("Redis calls belong to the cache that made them, but got %v", got)
	}
	if problems, err := testutil.CollectAndLint(collector); err != nil || len(problems) > 0 {
		t.Errorf("promlint: %v, %v", problems, err)
	}
}

func TestGroupHasTheCachesOfEachScrape(t *testing.T) {
	group, err := layered.NewGroup(layered.GroupOptions{})
	must(t, err)
	defer group.Close()
	open := func(name string) *layered.Cache[int, int] {
		cache, err := layered.New(layered.Options[int, int]{Name: name, Group: group, TTL: time.Hour})
		must(t, err)
		must(t, cache.Set(t.Context(), 1, 1))
		return cache
	}
	early := open("early")
	registry := prometheus.NewPedanticRegistry()
	registry.MustRegister(metrics.NewCollector(group, early, group, fixed{Name: "beside"}), metrics.NewCollector(fixed{Name: "apart"}))
	want := func(name string, series ...string) {
		t.Helper()
		families, err := registry.Gather()
		must(t, err)
		var got []string
		for key, value := range valuesOf(families) {
			if cache, ok := strings.CutPrefix(key, name+" "); ok {
				got = append(got, fmt.Sprint(cache, "=", value))
			}
		}
		if slices.Sort(got); !slices.Equal(got, series) {
			t.Errorf("%s is %q, want %q", name, got, series)
		}
	}

	late := open("late")
	must(t, group.InvalidateTags(t.Context(), "a", "b"))
	want("invalidations_sent_total", "(group)=2", "apart=0", "beside=0", "early=1", "late=1")
	late.SetEnabled(false)
	want("disabled", "(group)=0", "apart=0", "beside=0", "early=0", "late=1")
	must(t, late.Close())
	group.SetEnabled(false)
	want("disabled", "(group)=1", "apart=0", "beside=0", "early=1")
}

// followerMetrics are those of contrib/pgfollow that the dashboard and alerts use. This module cannot import that one.
var followerMetrics = []string{"pgfollow_lag_seconds", "pgfollow_unfollowed_tables"}

func readFile(t *testing.T, path string) string {
	t.Helper()
	data, err := os.ReadFile(path)
	must(t, err)
	return string(data)
}

func TestDocsListEveryMetricOnce(t *testing.T) {
	docs := readFile(t, "../docs/metrics.md")
	var want []string
	for _, family := range gather(t, metrics.NewCollector(fixed{Name: "c", Store: layered.StoreStats{Configured: true}})) {
		want = append(want, fmt.Sprintf("| `%s` | %s | %s |", family.GetName(), strings.ToLower(family.GetType().String()), family.GetHelp()))
		for _, m := range family.Metric {
			for _, label := range m.Label[1:] {
				want = append(want, fmt.Sprintf("| `%s=%q` |", label.GetName(), label.GetValue()))
			}
		}
	}
	for _, alert := range regexp.MustCompile(`alert: (\w+)`).FindAllStringSubmatch(readFile(t, "alerts.yml"), -1) {
		want = append(want, "| `"+alert[1]+"` |")
	}
	got := regexp.MustCompile("(?m)^\\| `(layercache_.*|\\w+=\"\\w+\"` \\||Layercache\\w+` \\|)").FindAllString(docs, -1)
	got = slices.DeleteFunc(got, func(row string) bool { return strings.Contains(row, "layercache_pgfollow_") })
	slices.Sort(got)
	if slices.Sort(want); !slices.Equal(got, want) {
		t.Errorf("docs/metrics.md lists\n%s\n\nwant\n%s", strings.Join(got, "\n"), strings.Join(want, "\n"))
	}
}

func TestDashboardAndAlertsUseRealMetrics(t *testing.T) {
	exported := scrape(t, metrics.NewCollector(fixed{Name: "c", Store: layered.StoreStats{Configured: true}}))
	names := map[string]bool{}
	for key := range exported {
		names[strings.Fields(key)[0]] = true
	}
	used := regexp.MustCompile(`[^:]\blayercache_(\w+)`)
	for _, file := range []string{"dashboard.json", "alerts.yml"} {
		for _, m := range used.FindAllStringSubmatch(readFile(t, file), -1) {
			if name := strings.TrimSuffix(strings.TrimSuffix(m[1], "_bucket"), "_count"); !names[name] && !slices.Contains(followerMetrics, name) {
				t.Errorf("%s uses layercache_%s, which is not exported", file, m[1])
			}
		}
	}
}
