package gormcache_test

import (
	"context"
	"errors"
	"slices"
	"testing"
	"time"

	"gorm.io/gorm"

	"example.com/layercache/dbtag"
	"example.com/layercache/internal/redistest"
	"example.com/layercache/layered"
)

// BenchmarkOverhead runs a statement with and without the plugin in turn, on the same connection,
// so that the machine's noise falls on both alike. It reports each one's median and their difference.
func BenchmarkOverhead(b *testing.B) {
	for name, start := range map[string]func(testing.TB) server{
		"SQLite": func(testing.TB) server { return sqliteServer }, "PostgreSQL": startPostgres, "MariaDB": startMariaDB,
	} {
		b.Run(name, func(b *testing.B) {
			a := newApp(b, start(b), setup{store: newStore(b, redistest.StartReal(b).Client(b), 0)})
			pool, err := a.db.DB()
			must(b, err)
			a.plain.ConnPool, a.plain.Statement.ConnPool = pool, pool
			row := func(db *gorm.DB) error { return db.First(&Post{}, 1).Error }

			b.Run("query", func(b *testing.B) { compare(b.Context(), b, a, row) })
			b.Run("query in a loader", func(b *testing.B) {
				loading, done := make(chan context.Context), make(chan struct{})
				defer close(done)
				go func() {
					_, _ = a.cache.GetOrLoad(context.Background(), "held", func(ctx context.Context, _ string) (string, error) {
						loading <- context.WithoutCancel(ctx)
						<-done
						return "", errGiveUp
					})
				}()
				compare(<-loading, b, a, row)
			})
			b.Run("update", func(b *testing.B) { compare(b.Context(), b, a, retitle) })
			b.Run("update against Update by hand", func(b *testing.B) {
				compare(b.Context(), b, a, func(db *gorm.DB) error {
					if len(db.Plugins) > 0 {
						return retitle(db)
					}
					return layered.Update(b.Context(), func(ctx context.Context) error {
						return errors.Join(a.group.InvalidateTags(ctx, dbtag.Row("posts", 1)), retitle(db))
					})
				})
			})
		})
	}
}

func compare(ctx context.Context, b *testing.B, a *app, do func(*gorm.DB) error) {
	var times [2][]float64
	dbs := [2]*gorm.DB{a.plain.WithContext(ctx), a.db.WithContext(ctx)}
	for b.Loop() {
		for i, db := range dbs {
			began := time.Now()
			must(b, do(db))
			times[i] = append(times[i], time.Since(began).Seconds()*1e6)
		}
	}
	median := func(of []float64) float64 { return slices.Sorted(slices.Values(of))[len(of)/2] }
	without, with := median(times[0]), median(times[1])
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(without, "µs-without")
	b.ReportMetric(with, "µs-with")
	b.ReportMetric(100*(with/without-1), "%-more")
}
