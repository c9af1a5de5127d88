package pgfollow

import (
	"sync"
	"sync/atomic"
	"time"

	"github.com/jackc/pglogrepl"
	"github.com/prometheus/client_golang/prometheus"
)

// Stats describes a [Follower] at one moment.
type Stats struct {
	// Lag is the time since the last moment before which every commit is known to have been
	// invalidated, by whichever replica. It is sampled twice a second, so up to about a second is
	// healthy. Until the first such moment it counts from Start.
	Lag time.Duration

	Active       bool   // this replica holds the slot
	RetainedWAL  int64  // the bytes of WAL that the server keeps for the slot
	Unfollowed   int    // tables that cannot be followed now, and are invalidated twice a second instead
	Transactions uint64 // those that this replica has invalidated for
}

// Stats returns the follower's state. It does not ask the database.
func (f *Follower) Stats() Stats {
	m := &f.meter
	m.mu.Lock()
	defer m.mu.Unlock()
	return Stats{
		Lag: time.Since(m.caughtUp), Active: m.active.Load(), RetainedWAL: m.retained,
		Unfollowed: int(m.unfollowed.Load()), Transactions: m.transactions.Load(),
	}
}

var families = []struct {
	name, help string
	kind       prometheus.ValueType
	value      func(Stats) float64
}{
	{"lag_seconds", "Time since the last moment before which every commit is known to have been invalidated.",
		prometheus.GaugeValue, func(s Stats) float64 { return s.Lag.Seconds() }},
	{"active", "1 on the replica that holds the slot.",
		prometheus.GaugeValue, func(s Stats) float64 { return map[bool]float64{true: 1}[s.Active] }},
	{"retained_wal_bytes", "WAL that PostgreSQL keeps for the slot.",
		prometheus.GaugeValue, func(s Stats) float64 { return float64(s.RetainedWAL) }},
	{"unfollowed_tables", "Tables that cannot be followed now, and are invalidated twice a second instead.",
		prometheus.GaugeValue, func(s Stats) float64 { return float64(s.Unfollowed) }},
	{"transactions_total", "Transactions that this replica has invalidated for.",
		prometheus.CounterValue, func(s Stats) float64 { return float64(s.Transactions) }},
}

// Describe implements [prometheus.Collector].
func (f *Follower) Describe(out chan<- *prometheus.Desc) {
	for _, desc := range f.meter.descs {
		out <- desc
	}
}

// Collect implements [prometheus.Collector].
func (f *Follower) Collect(out chan<- prometheus.Metric) {
	stats := f.Stats()
	for i, family := range families {
		out <- prometheus.MustNewConstMetric(f.meter.descs[i], family.kind, family.value(stats))
	}
}

// A meter holds what Stats reports.
type meter struct {
	descs        []*prometheus.Desc // one for each of families
	active       atomic.Bool
	unfollowed   atomic.Int64
	transactions atomic.Uint64

	mu       sync.Mutex
	caughtUp time.Time
	samples  []sample // that the slot has yet to pass, oldest first
	retained int64
}

// A sample says that every commit before a moment is in the log before a position.
type sample struct {
	at      time.Time
	flushed pglogrepl.LSN
}

// maxSamples bounds the samples. Past it the lag is overstated, until the slot has passed them.
const maxSamples = 10_000

func (m *meter) start(database, publication string) {
	m.caughtUp = time.Now()
	labels := prometheus.Labels{"database": database, "publication": publication}
	for _, family := range families {
		m.descs = append(m.descs, prometheus.NewDesc("layercache_pgfollow_"+family.name, family.help, nil, labels))
	}
}

// observe takes in the end of the log and the slot's state, which were read after began. Unless
// the slot is followed, nobody has looked for changes outside the log, and the lag goes on growing.
func (m *meter) observe(began time.Time, flushed pglogrepl.LSN, slot slotState, followed bool) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if len(m.samples) < maxSamples {
		m.samples = append(m.samples, sample{began, flushed})
	}
	if m.retained = 0; slot.KeptFrom != 0 {
		m.retained = max(0, int64(flushed-slot.KeptFrom))
	}
	// A sample beyond the end of the log is from before a restore, or from another server.
	for followed && len(m.samples) > 0 && min(m.samples[0].flushed, flushed) <= slot.Confirmed {
		m.caughtUp, m.samples = m.samples[0].at, m.samples[1:]
	}
}
