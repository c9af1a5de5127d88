package metrics

import (
	"slices"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"example.com/layercache/layered"
)

type stats = layered.Stats

var families = []family{
	counters("reads_total", "Reads by outcome. Each read has exactly one.", "outcome", map[string]func(stats) uint64{
		"l1":        func(s stats) uint64 { return s.Reads.L1 },
		"l2":        func(s stats) uint64 { return s.Reads.L2 },
		"loaded":    func(s stats) uint64 { return s.Reads.Loaded },
		"coalesced": func(s stats) uint64 { return s.Reads.Coalesced },
		"absent":    func(s stats) uint64 { return s.Reads.Absent },
		"rejected":  func(s stats) uint64 { return s.Reads.Rejected },
		"stale":     func(s stats) uint64 { return s.Reads.Stale },
		"missed":    func(s stats) uint64 { return s.Reads.Missed },
		"failed":    func(s stats) uint64 { return s.Reads.Failed },
	}),
	counters("loads_total", "Loads by result. All but the shed ones called the loader.", "result", map[string]func(stats) uint64{
		"ok":        func(s stats) uint64 { return s.Loads.OK },
		"absent":    func(s stats) uint64 { return s.Loads.Absent },
		"failed":    func(s stats) uint64 { return s.Loads.Failed },
		"timed_out": func(s stats) uint64 { return s.Loads.TimedOut },
		"shed":      func(s stats) uint64 { return s.Loads.Shed },
	}),
	gauge("loads_running", "Loaders running now.",
		func(s stats) int { return s.Loads.Running }),
	gauge("loads_queued", "Keys waiting for a loader now.",
		func(s stats) int { return s.Loads.Queued }),
	histogram("load_duration_seconds", "Time that loader calls took.",
		func(s stats) layered.Histogram { return s.Loads.Time }),
	counter("refreshes_total", "Loads that rebuilt an entry in the background or for Refresh.",
		func(s stats) uint64 { return s.Loads.Refreshes }),
	counter("fills_fenced_total", "Loaded keys that were not stored because an invalidation overtook them.",
		func(s stats) uint64 { return s.Loads.Fenced }),
	counter("invalidations_sent_total", "Keys and tags that this instance invalidated.",
		func(s stats) uint64 { return s.Invalidations.Sent }),
	counter("codec_errors_total", "Values that did not encode, and entries that did not decode.",
		func(s stats) uint64 { return s.CodecErrors }),
	counter("oversized_values_total", "Values over 16 MiB, which are not stored.",
		func(s stats) uint64 { return s.Oversized }),
	counter("unannounced_changes_total", "Reloads that found another value, with no invalidation to announce it.",
		func(s stats) uint64 { return s.UnannouncedChanges }),
	flagOfAny("disabled", "1 while the cache is switched off.",
		func(s stats) bool { return s.Disabled }),
	gauge("l1_entries", "Entries in L1 now.",
		func(s stats) int { return s.Local.Entries }),
	gauge("l1_bytes", "Bytes charged against LocalBytes now.",
		func(s stats) int64 { return s.Local.Bytes }),
	counter("l1_evictions_total", "Entries that L1 dropped for lack of room.",
		func(s stats) uint64 { return s.Local.Evictions }),
	gauge("key_locks", "Per-key mutexes in use now.",
		func(s stats) int { return s.Local.KeyLocks }),
	flag("bloom_ready", "1 while the cache has a Bloom filter that is rejecting keys.",
		func(s stats) bool { return s.BloomReady }),

	ofStore(flag("redis_up", "1 while the invalidation log and every visible shard answer.",
		func(s stats) bool { return s.Store.Up })),
	ofStore(counter("redis_errors_total", "Redis calls that failed or timed out.",
		func(s stats) uint64 { return s.Store.Errors })),
	ofStore(histogram("redis_call_duration_seconds", "Time that callers waited for Redis.",
		func(s stats) layered.Histogram { return s.Store.CallTime })),
	ofStore(histogram("lease_wait_seconds", "Time spent waiting for another instance's load.",
		func(s stats) layered.Histogram { return s.Loads.LeaseWait })),
	ofStore(flag("feed_up", "1 while new entries of the invalidation log arrive as they are written.",
		func(s stats) bool { return s.Store.FeedUp })),
	ofStore(longest("log_behind_seconds", "Time since the instance last proved that it had applied the whole log.",
		func(s stats) time.Duration { return s.Store.Behind })),
	ofStore(counter("feed_gaps_total", "Times that the instance lost its place in the log, and so dropped all of L1.",
		func(s stats) uint64 { return s.Store.Gaps })),
	ofStore(counter("invalidations_received_total", "Keys and tags that other instances invalidated.",
		func(s stats) uint64 { return s.Invalidations.Received })),
	ofStore(gauge("invalidations_pending", "Invalidations that await a retry or a repair now.",
		func(s stats) int { return s.Invalidations.Pending })),
}

// A family is one metric, and how to make it from the statistics of the caches of one name.
type family struct {
	name, help string
	labels     []string
	needsStore bool
	collect    func(chan<- prometheus.Metric, *prometheus.Desc, []stats)
}

func ofStore(f family) family {
	f.needsStore = true
	return f
}

func sum[N int | int64 | uint64](all []stats, read func(stats) N) (total float64) {
	for _, s := range all {
		total += float64(read(s))
	}
	return total
}

func single(name, help string, kind prometheus.ValueType, value func([]stats) float64) family {
	return family{name: name, help: help, collect: func(ch chan<- prometheus.Metric, desc *prometheus.Desc, all []stats) {
		ch <- prometheus.MustNewConstMetric(desc, kind, value(all))
	}}
}

func counter(name, help string, read func(stats) uint64) family {
	return single(name, help, prometheus.CounterValue, func(all []stats) float64 { return sum(all, read) })
}

func gauge[N int | int64](name, help string, read func(stats) N) family {
	return single(name, help, prometheus.GaugeValue, func(all []stats) float64 { return sum(all, read) })
}

// longest is a gauge of durations, which make no sense added up.
func longest(name, help string, read func(stats) time.Duration) family {
	return single(name, help, prometheus.GaugeValue, func(all []stats) float64 {
		var most time.Duration
		for _, s := range all {
			most = max(most, read(s))
		}
		return most.Seconds()
	})
}

// flag is 1 while read holds for all caches.
func flag(name, help string, read func(stats) bool) family {
	return single(name, help, prometheus.GaugeValue, func(all []stats) float64 {
		if slices.ContainsFunc(all, func(s stats) bool { return !read(s) }) {
			return 0
		}
		return 1
	})
}

// flagOfAny is 1 while read holds for at least one cache.
func flagOfAny(name, help string, read func(stats) bool) family {
	return single(name, help, prometheus.GaugeValue, func(all []stats) float64 {
		if slices.ContainsFunc(all, read) {
			return 1
		}
		return 0
	})
}

func counters(name, help, label string, reads map[string]func(stats) uint64) family {
	return family{name: name, help: help, labels: []string{label}, collect: func(ch chan<- prometheus.Metric, desc *prometheus.Desc, all []stats) {
		for value, read := range reads {
			ch <- prometheus.MustNewConstMetric(desc, prometheus.CounterValue, sum(all, read), value)
		}
	}}
}

func histogram(name, help string, read func(stats) layered.Histogram) family {
	return family{name: name, help: help, collect: func(ch chan<- prometheus.Metric, desc *prometheus.Desc, all []stats) {
		var count uint64
		var seconds float64
		buckets := map[float64]uint64{}
		for _, s := range all {
			h := read(s)
			count, seconds = count+h.Count, seconds+h.Sum.Seconds()
			for _, b := range h.Buckets {
				buckets[b.UpTo.Seconds()] += b.Count
			}
		}
		ch <- prometheus.MustNewConstHistogram(desc, count, seconds, buckets)
	}}
}
