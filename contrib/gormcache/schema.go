package gormcache

import (
	"context"
	"database/sql"
	"sync"
	"sync/atomic"
	"time"

	"gorm.io/gorm"

	"example.com/layercache/contrib/gormcache/internal/catalog"
	"example.com/layercache/internal/clock"
	"example.com/layercache/internal/tabletag"
)

const (
	// schemaLife is how long a change of the schema by another process can go unnoticed.
	schemaLife = time.Minute

	// maxWarnings bounds the names that are remembered as having been warned of.
	maxWarnings = 1000
)

// A schema is the catalog as it was last read.
type schema struct {
	*catalog.Catalog
	altered bool // this process has run DDL since, so no table counts as known
}

type schemaState struct {
	latest atomic.Pointer[schema]
	due    atomic.Int64 // the clock.Instant from which to read it again

	mu     sync.Mutex
	warned map[string]bool
}

func (d *database) readFirstSchema(ctx context.Context) error {
	read, err := catalog.Read(ctx, d.texts.Dialect, d.base)
	d.schema.latest.Store(&schema{Catalog: read})
	d.schema.due.Store(int64(clock.Now().Add(schemaLife)))
	d.schema.warned = map[string]bool{}
	return err
}

// freshSchema returns the schema, after reading it again if that is due. The caller is about to use
// conn, and has no transaction on it: reading in one would change its snapshot and its locks.
func (d *database) freshSchema(ctx context.Context, conn gorm.ConnPool) *schema {
	old, due, now := d.schema.latest.Load(), d.schema.due.Load(), clock.Now()
	if mine := int64(now) >= due && d.schema.due.CompareAndSwap(due, int64(now.Add(schemaLife))); !mine && !old.altered {
		return old
	}
	if _, held := conn.(*sql.Conn); !held { // whoever holds a connection must not wait for a second
		conn = d.base
	}
	read, err := catalog.Read(ctx, d.texts.Dialect, conn)
	if err != nil {
		d.schema.due.Store(int64(now.Add(time.Second)))
		if ctx.Err() == nil {
			d.logger.Warn(ctx, "gormcache: reading the database's catalog: %v", err)
		}
		return old
	}
	fresh := &schema{Catalog: read}
	if d.schema.latest.CompareAndSwap(old, fresh) && !old.altered && read.Outdates(old.Catalog) {
		// Writes since the change may have missed a new cascade or trigger. The store retries a failure.
		_ = d.group.InvalidateTags(context.Background(), tabletag.Unknown)
	}
	return fresh
}

// outdated returns s as it is after DDL.
func (s *schema) outdated() *schema { return &schema{Catalog: s.Catalog, altered: true} }

// firstSight reports whether name is new, and remembers it.
func (s *schemaState) firstSight(name string) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.warned[name] || len(s.warned) == maxWarnings {
		return false
	}
	s.warned[name] = true
	return true
}
