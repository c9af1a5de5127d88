package admin

import (
	"context"
	"errors"
	"net/url"
	"time"

	"example.com/layercache/layered"
)

// hotKeys is how many of a cache's hot keys are listed.
const hotKeys = 20

// A report is the answer to a GET. The API encodes it and the page renders it, so the two agree.
type report struct {
	Instance text         `json:"instance"`
	Group    summary      `json:"group"`           // the group's own switch, store and invalidations
	Caches   []summary    `json:"caches,omitzero"` // unless a cache was asked for
	Cache    *cacheReport `json:"cache,omitempty"`
	Key      *keyReport   `json:"key,omitempty"`
}

type summary struct {
	Name               text     `json:"name"`
	State              state    `json:"state"`
	Reads              uint64   `json:"reads"`
	HitRatio           *float64 `json:"hit_ratio"` // nil before the first read
	Entries            int      `json:"entries"`
	Bytes              int64    `json:"bytes"`
	Pending            int      `json:"pending_invalidations"`
	UnannouncedChanges uint64   `json:"unannounced_changes"`
}

type state string

const (
	on        state = "on"
	off       state = "off"
	storeDown state = "store down"
)

type cacheReport struct {
	summary
	KeyForm     string   `json:"key_form"`
	HotKeys     []text   `json:"hot_keys"`
	ChangedKeys []change `json:"changed_keys"`
}

type change struct {
	Key text      `json:"key"`
	At  time.Time `json:"at"`
}

// A keyReport is a [layered.Info].
type keyReport struct {
	Key         text      `json:"key"`
	L1          *entry    `json:"l1"` // nil if the tier has none
	L2          *entry    `json:"l2"`
	Loading     bool      `json:"loading"`
	Lease       seconds   `json:"lease_seconds"`
	Marked      bool      `json:"marked"`
	Invalidated time.Time `json:"invalidated,omitzero"`
	StoreError  string    `json:"store_error,omitempty"` // if set, the rest is only what this instance knows
}

type entry struct {
	Valid        bool         `json:"valid"`
	Absent       bool         `json:"absent"`
	Age          seconds      `json:"age_seconds"`
	TTL          seconds      `json:"ttl_seconds"`
	Bytes        int64        `json:"bytes"`
	Dependencies []dependency `json:"dependencies"`
}

type dependency struct {
	Kind        layered.DependencyKind `json:"kind"`
	Cache       text                   `json:"cache,omitempty"`
	Name        text                   `json:"name,omitempty"`
	Invalidated time.Time              `json:"invalidated,omitzero"`
}

type seconds float64

// look reports on the group, or on the cache and key that a form names. With an
// error it returns as much as it could find.
func (h *handler) look(ctx context.Context, form url.Values) (report, error) {
	found := h.overview()
	if !form.Has("cache") && !form.Has("key") {
		return found, nil
	}
	t, err := h.target(form, "cache")
	if err != nil {
		return found, err
	}
	found.Caches, found.Cache = nil, reportCache(t.cache)
	if !form.Has("key") {
		return found, nil
	}
	key, err := field(form, "key")
	if err == nil {
		found.Key, err = reportKey(ctx, t.cache, key)
	}
	return found, err
}

func (h *handler) overview() report {
	found := report{Instance: toText(h.opts.Instance), Group: summarize(h.group.Stats()), Caches: []summary{}}
	for _, cache := range h.group.Caches() {
		found.Caches = append(found.Caches, summarize(cache.Stats()))
	}
	return found
}

func summarize(stats layered.Stats) summary {
	s := summary{
		Name: toText(stats.Name), State: on, Reads: stats.Reads.Total(),
		Entries: stats.Local.Entries, Bytes: stats.Local.Bytes,
		Pending: stats.Invalidations.Pending, UnannouncedChanges: stats.UnannouncedChanges,
	}
	switch {
	case stats.Disabled:
		s.State = off
	case stats.Store.Configured && !stats.Store.Up:
		s.State = storeDown
	}
	if misses := stats.Reads.Loaded + stats.Reads.Missed + stats.Reads.Failed; s.Reads > 0 {
		s.HitRatio = new(float64(s.Reads-misses) / float64(s.Reads))
	}
	return s
}

func reportCache(cache layered.Member) *cacheReport {
	found := &cacheReport{summary: summarize(cache.Stats()), KeyForm: cache.KeyForm(), HotKeys: []text{}, ChangedKeys: []change{}}
	for _, key := range cache.HotKeys(hotKeys) {
		found.HotKeys = append(found.HotKeys, toText(key))
	}
	for _, c := range cache.ChangedKeys() {
		found.ChangedKeys = append(found.ChangedKeys, change{toText(c.Key), c.At})
	}
	return found
}

func reportKey(ctx context.Context, cache layered.Member, key string) (*keyReport, error) {
	info, err := cache.Inspect(ctx, key)
	if err != nil && !errors.Is(err, layered.ErrUnavailable) {
		return nil, err
	}
	found := &keyReport{
		Key: toText(key), L1: reportEntry(info.Local), L2: reportEntry(info.Stored),
		Loading: info.Loading, Lease: seconds(info.Lease.Seconds()), Marked: info.Marked, Invalidated: info.Invalidated,
	}
	if err != nil {
		found.StoreError = err.Error()
	}
	return found, nil
}

func reportEntry(info layered.EntryInfo) *entry {
	if !info.Present {
		return nil
	}
	e := &entry{
		Valid: info.Valid, Absent: info.Absent, Age: seconds(info.Age.Seconds()), TTL: seconds(info.TTL.Seconds()),
		Bytes: info.Bytes, Dependencies: []dependency{},
	}
	for _, d := range info.Dependencies {
		on := dependency{Kind: d.Kind, Invalidated: d.Invalidated}
		if d.Kind != layered.OnTag {
			on.Cache = toText(d.Cache)
		}
		if d.Kind == layered.OnTag || d.Kind == layered.OnKey {
			on.Name = toText(d.Name)
		}
		e.Dependencies = append(e.Dependencies, on)
	}
	return e
}
