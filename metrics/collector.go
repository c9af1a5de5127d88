// Package metrics exports caches' statistics to Prometheus. It reads them when it
// is scraped, so it adds nothing to a hit.
//
// Beside this package's source are a Grafana dashboard, dashboard.json, and alert
// rules, alerts.yml. docs/metrics.md lists every metric.
package metrics

import (
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"

	"github.com/prometheus/client_golang/prometheus"

	"example.com/layercache/layered"
)

// A Source is any *layered.Cache or *httpcache.Cache, or a *layered.Group.
type Source interface {
	Stats() layered.Stats
}

// A group is a source that has others.
type group interface {
	Caches() []layered.Member
}

// A Collector is a [prometheus.Collector] for caches and groups.
type Collector struct {
	sources []Source
	err     error
}

// NewCollector returns a collector that labels each cache's series with its name.
// Caches of one name are added up. They count as up only while all of them are,
// and are as far behind the log as the furthest.
//
// A group stands for the caches that it has at each scrape, and for its own work,
// which has the name "(group)". A cache that is given by itself is left out while a
// group has one of its name, so that a member is not counted twice.
//
// Any number of collectors can share a registry, which refuses one that repeats
// another's cache name or has a nil cache. A group's names are not known by then,
// so a repeat of one of those fails each scrape instead.
func NewCollector(sources ...Source) *Collector {
	c := &Collector{}
	for i, source := range sources {
		v := reflect.ValueOf(source)
		if !v.IsValid() || v.Kind() == reflect.Pointer && v.IsNil() {
			return &Collector{err: fmt.Errorf("metrics: cache %d of %d is nil", i+1, len(sources))}
		}
		if !v.Comparable() || !slices.Contains(c.sources, source) {
			c.sources = append(c.sources, source)
		}
	}
	return c
}

// byName returns the statistics of every cache, by its label.
func (c *Collector) byName() map[string][]stats {
	grouped, single := map[string][]stats{}, map[string][]stats{}
	add := func(to map[string][]stats, source Source) {
		s := source.Stats()
		name := strings.ToValidUTF8(s.Name, "\uFFFD") // as a label must be
		to[name] = append(to[name], s)
	}
	for _, source := range c.sources {
		g, ok := source.(group)
		if !ok {
			add(single, source)
			continue
		}
		add(grouped, source)
		for _, cache := range g.Caches() {
			add(grouped, cache)
		}
	}
	maps.Copy(single, grouped)
	return single
}

// describe makes the cache's name a constant label, which is how a registry tells
// two collectors' descriptions apart.
func describe(f family, cache string) *prometheus.Desc {
	return prometheus.NewDesc("layercache_"+f.name, f.help, f.labels, prometheus.Labels{"cache": cache})
}

// Describe implements [prometheus.Collector]. With a group it describes nothing,
// which is how a collector says that its series may change.
func (c *Collector) Describe(ch chan<- *prometheus.Desc) {
	if c.err != nil {
		ch <- prometheus.NewInvalidDesc(c.err)
	}
	if slices.ContainsFunc(c.sources, func(s Source) bool { _, ok := s.(group); return ok }) {
		return
	}
	for name := range c.byName() {
		for _, f := range families {
			ch <- describe(f, name)
		}
	}
}

// Collect implements [prometheus.Collector].
func (c *Collector) Collect(ch chan<- prometheus.Metric) {
	for name, all := range c.byName() {
		stored := slices.DeleteFunc(slices.Clone(all), func(s stats) bool { return !s.Store.Configured })
		for _, f := range families {
			if !f.needsStore {
				f.collect(ch, describe(f, name), all)
			} else if len(stored) > 0 { // a cache without Redis must not look like one that lost it
				f.collect(ch, describe(f, name), stored)
			}
		}
	}
}
