package pgfollow

import (
	"context"
	"crypto/sha256"
	"fmt"
	"slices"

	"example.com/layercache/internal/tabletag"
)

// shapes holds a digest of each table's [table].Shape, by the table's name in SQL.
type shapes map[string]string

// A shapeWatch invalidates tables for what the stream does not show: ALTER TABLE, a partition
// that is attached or dropped, a table that is renamed, dropped or newly published, a new slot,
// and a crash. The shapes that have been dealt with are saved in Redis, so that the slot's next
// holder sees what changed while nobody held it, and otherwise invalidates nothing.
type shapeWatch struct {
	known shapes

	// A transaction that wrote to a table before it was published, or before the slot was made,
	// commits without being in the stream. So the tags are invalidated again as each such writer ends.
	writers []uint32
	tags    []string

	unsaved bool
}

// writersSQL selects the ids of the open transactions that have written to the tables $1.
const writersSQL = `
WITH locks AS MATERIALIZED (SELECT * FROM pg_locks WHERE granted)
SELECT coalesce(json_agg(DISTINCT id.transactionid::text::int8), '[]')
FROM locks write JOIN locks id USING (virtualtransaction)
WHERE write.relation = ANY ($1::oid[]) AND write.mode = 'RowExclusiveLock'
  AND write.database = (SELECT oid FROM pg_database WHERE datname = current_database())
  AND id.locktype = 'transactionid' AND id.mode = 'ExclusiveLock'`

func (f *Follower) watchShapes(ctx context.Context, c *catalog) error {
	w := &f.shapes
	if len(w.writers) > 0 {
		open, err := f.stillOpen(ctx, w.writers)
		if err == nil && len(open) < len(w.writers) {
			err = f.store.invalidate(w.tags)
		}
		if err != nil {
			return err
		}
		w.writers = open
	}
	if len(w.writers) == 0 {
		w.tags = nil
	}

	current, changed, leaves := w.known.compare(c)
	if len(changed) > 0 {
		writers, err := query[[]uint32](ctx, f, writersSQL, leaves)
		if err != nil {
			return fmt.Errorf("listing open transactions: %w", err)
		}
		tags := make([]string, len(changed))
		for i, name := range changed {
			tags[i] = tabletag.Table(name)
		}
		if err := f.store.invalidate(tags); err != nil {
			return err
		}
		f.opts.Logger.Info("pgfollow: invalidated tables that are new to the slot, or have changed outside the log", "tables", changed)
		w.known, w.writers, w.tags, w.unsaved = current, union(w.writers, writers), union(w.tags, tags), true
	}
	if len(w.writers) == 0 && (w.unsaved || f.store.shapes(ctx, f.slot) == nil) {
		f.store.saveShapes(ctx, f.slot, current)
		w.unsaved = false
	}
	return nil
}

// compare returns the shapes in c, the tables that differ from known or are gone, and their leaves.
func (known shapes) compare(c *catalog) (current shapes, changed []string, leaves []uint32) {
	current = shapes{}
	for _, t := range c.Tables {
		if !t.Published {
			continue
		}
		digest := sha256.Sum256([]byte(t.Shape))
		if current[t.SQL] = fmt.Sprintf("%x", digest[:12]); current[t.SQL] != known[t.SQL] {
			changed = append(changed, t.SQL)
			for _, l := range t.Leaves {
				leaves = append(leaves, l.ID)
			}
		}
	}
	for name := range known {
		if current[name] == "" {
			changed = append(changed, name)
		}
	}
	return current, changed, leaves
}

func union[T uint32 | string](a, b []T) []T {
	return slices.Compact(slices.Sorted(slices.Values(slices.Concat(a, b))))
}
