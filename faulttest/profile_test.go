package faulttest

import (
	"log/slog"
	"time"

	"example.com/layercache/layered"
	"example.com/layercache/redisstore"
)

var silent = slog.New(slog.DiscardHandler)

// A profile is how the caches and the database of a checked run behave.
type profile struct {
	name string

	shortTTL                           time.Duration // of every other run of 16 keys; the rest last a minute
	staleWhileRevalidate, staleIfError time.Duration
	softTimeout, batchWindow           time.Duration
	doubleDelete                       time.Duration
	localBytes                         int64
	localPages                         bool // the pages' cache has no store
	failures                           int  // loads in a thousand, beyond the usual five
}

// profiles are what rounds take in turn.
var profiles = []profile{
	{name: "defaults"},
	{
		name: "failing loads, both stale modes", failures: 250,
		shortTTL: 50 * time.Millisecond, staleWhileRevalidate: 100 * time.Millisecond, staleIfError: time.Minute,
	},
	{name: "small L1, pages with no store", localBytes: 256 << 10, localPages: true},
	{name: "stale while revalidating", shortTTL: 300 * time.Millisecond, staleWhileRevalidate: time.Minute},
	{name: "double delete", shortTTL: 500 * time.Millisecond, staleIfError: time.Minute, doubleDelete: 20 * time.Millisecond},
	{name: "both stale modes", staleWhileRevalidate: time.Minute, staleIfError: time.Minute},
	{
		name: "failing loads, soft timeout, batch window", failures: 100,
		shortTTL: 50 * time.Millisecond, staleIfError: time.Minute, softTimeout: time.Millisecond, batchWindow: 200 * time.Microsecond,
	},
}

// optionsFor returns a cache's options under a profile, without its loaders.
func optionsFor[V any](p profile, name string, store *redisstore.Store) layered.Options[int, V] {
	opts := layered.Options[int, V]{
		Name: name, Store: store, Logger: silent, TTL: time.Minute,
		StaleWhileRevalidate: p.staleWhileRevalidate, StaleIfError: p.staleIfError, SoftTimeout: p.softTimeout,
		DoubleDelete: p.doubleDelete, LocalBytes: p.localBytes,
	}
	if p.shortTTL > 0 {
		opts.TTLFunc = func(key int, _ V) time.Duration { return []time.Duration{p.shortTTL, time.Minute}[key/16%2] }
	}
	return opts
}
