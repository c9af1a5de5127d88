// Package metrics exports caches' statistics to Prometheus. It reads them when it
// is scraped, so it adds nothing to a hit.
//
// Beside this package's source are a Grafana dashboard, dashboard.json, and alert
// rules, alerts.yml. docs/metrics.md lists every metric.
package metrics

import (
	"fmt"
	"reflect"
	"slices"
	"strings"

	"github.com/prometheus/client_golang/prometheus"

	"example.com/layercache/layered"
)

// A Source is a cache: any *layered.Cache or *httpcache.Cache.
type Source interface {
	Stats() layered.Stats
}

// A Collector is a [prometheus.Collector] for a fixed set of caches.
type Collector struct {
	groups map[string]*group
	err    error
}

// A group is the caches of one name, which share their series.
type group struct {
	caches []Source
	descs  []*prometheus.Desc // one for each of families
}

// NewCollector returns a collector that labels each cache's series with its name.
// Caches of one name are added up. They count as up only while all of them are,
// and are as far behind the log as the furthest.
//
// Any number of collectors can share a registry, which refuses one that repeats
// another's cache name or has a nil cache.
func NewCollector(caches ...Source) *Collector {
	c := &Collector{groups: map[string]*group{}}
	for i, cache := range caches {
		v := reflect.ValueOf(cache)
		if !v.IsValid() || v.Kind() == reflect.Pointer && v.IsNil() {
			return &Collector{err: fmt.Errorf("metrics: cache %d of %d is nil", i+1, len(caches))}
		}
		name := strings.ToValidUTF8(cache.Stats().Name, "\uFFFD") // as a label must be
		g := c.groups[name]
		if g == nil {
			g = newGroup(name)
			c.groups[name] = g
		}
		if !v.Comparable() || !slices.Contains(g.caches, cache) {
			g.caches = append(g.caches, cache)
		}
	}
	return c
}

// newGroup makes the name a constant label, which is how a registry tells two
// collectors' descriptions apart.
func newGroup(name string) *group {
	g := &group{}
	for _, f := range families {
		g.descs = append(g.descs, prometheus.NewDesc("layercache_"+f.name, f.help, f.labels, prometheus.Labels{"cache": name}))
	}
	return g
}

// Describe implements [prometheus.Collector].
func (c *Collector) Describe(ch chan<- *prometheus.Desc) {
	if c.err != nil {
		ch <- prometheus.NewInvalidDesc(c.err)
	}
	for _, g := range c.groups {
		for _, desc := range g.descs {
			ch <- desc
		}
	}
}

// Collect implements [prometheus.Collector].
func (c *Collector) Collect(ch chan<- prometheus.Metric) {
	for _, g := range c.groups {
		var all, stored []stats
		for _, cache := range g.caches {
			s := cache.Stats()
			if all = append(all, s); s.Store.Configured {
				stored = append(stored, s)
			}
		}
		for i, f := range families {
			if !f.needsStore {
				f.collect(ch, g.descs[i], all)
			} else if len(stored) > 0 { // a cache without Redis must not look like one that lost it
				f.collect(ch, g.descs[i], stored)
			}
		}
	}
}
