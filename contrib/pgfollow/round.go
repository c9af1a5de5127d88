package pgfollow

import (
	"context"
	"errors"
	"time"

	"example.com/layercache/internal/tabletag"
	"example.com/layercache/layered"
)

// run makes a round twice a second until ctx ends. It tells started once a replica
// is following, or why none can. If Start has returned by then, it carries on whatever the cause.
func (f *Follower) run(ctx context.Context, started chan<- error, returned <-chan struct{}) {
	defer close(f.done)
	defer f.release()
	ticker := time.NewTicker(roundEvery)
	defer ticker.Stop()
	var logged string
	for {
		followed, err := f.round(ctx)
		if ctx.Err() != nil {
			return
		}
		storeDown := errors.Is(err, layered.ErrUnavailable)
		switch {
		case started != nil && err != nil && !storeDown:
			select {
			case started <- err:
				return
			case <-returned:
			}
		case started != nil && (followed || storeDown):
			close(started)
			started = nil
		}
		switch {
		case err != nil && err.Error() != logged:
			logged = err.Error()
			f.opts.Logger.Error("pgfollow: cannot follow", "error", err)
		case err == nil && logged != "":
			logged = ""
			f.opts.Logger.Info("pgfollow: following again")
		}
		select {
		case <-ticker.C:
		case <-ctx.Done():
			return
		}
	}
}

// round is all that a replica does besides reading the stream. It keeps its tables in the
// publication, takes the slot if that is free, and as its holder invalidates the tables whose
// definition has changed. It reports whether some replica holds the slot.
func (f *Follower) round(ctx context.Context) (followed bool, err error) {
	began := time.Now()
	var ended error
	if f.stream != nil && f.stream.failure() != nil {
		ended = f.afterStream(ctx)
	}
	// The publication comes first: mending it protects the database's writers, and needs no Redis.
	tables, unfollowed, err := f.keepPublication(ctx)
	if err != nil {
		return false, errors.Join(ended, err)
	}
	server, err := f.readServer(ctx)
	if err == nil {
		err = server.countsAsStandby()
	}
	if err == nil {
		followed, err = f.keepSlot(ctx, server, tables)
	}
	if err == nil {
		tags := f.unfollowedTags(tables)
		f.meter.unfollowed.Store(int64(len(tags)))
		err = f.store.invalidate(tags)
	}
	if err == nil && f.stream != nil {
		f.stream.catalog.Store(tables)
		err = f.watchShapes(ctx, tables)
	}
	if err != nil {
		f.release() // another replica may do better
		return false, errors.Join(ended, unfollowed, err)
	}
	slot, _ := server.slot(f.slot)
	f.meter.observe(began, server.Flushed, slot, followed)
	return followed, errors.Join(ended, unfollowed, f.dropAbandoned(ctx, server, abandonedAfter))
}

// unfollowedTags returns the tags of the tables that this replica was asked to follow, and whose changes
// are not in the stream. Invalidating them in every round keeps their entries as fresh as the lag says.
func (f *Follower) unfollowedTags(c *catalog) (tags []string) {
	for _, name := range f.opts.Tables {
		if !c.follows(c.named(name)) {
			tags = append(tags, tabletag.Table(name))
		}
	}
	return tags
}

// release gives up the slot, if this replica holds it.
func (f *Follower) release() {
	if f.stream != nil {
		f.stream.close()
		f.stream = nil
		f.meter.active.Store(false)
	}
}
