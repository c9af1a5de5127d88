package pgfollow

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"
)

// alterPause is the wait after a change to the publication has failed. Each failure is a line in the server's log.
const alterPause = 5 * time.Second

// keepPublication brings the publication up to date, and returns the catalog as it then is.
// unfollowed says why some of this replica's tables are not in the stream all the same.
//
// Each replica adds its own tables and leaves the others', so the publication has those of every
// release and service. The slot's holder can invalidate any table, whether or not it was asked to.
func (f *Follower) keepPublication(ctx context.Context) (c *catalog, unfollowed, err error) {
	if c, err = f.readCatalog(ctx); err != nil {
		return nil, nil, err
	}
	if changes := f.publicationChanges(c); changes != "" && time.Now().After(f.nextAlter) {
		// The statements are one transaction. Waiting long for a table's lock would queue others behind it.
		failure := f.exec(ctx, "SET LOCAL lock_timeout = '2s'; "+changes)
		if failure == nil {
			_ = f.store.invalidate(f.unfollowedTags(c)) // the slot's holder does so too, but only in its next round
		}
		if c, err = f.readCatalog(ctx); err != nil {
			return nil, nil, err
		}
		if f.alterFailure = failure; failure != nil && !hasCode(failure, duplicateObject, uniqueViolation) { // those mean that another replica was first
			f.nextAlter = time.Now().Add(alterPause)
		}
	}
	unfollowed = f.tableProblems(c)
	if changes := f.publicationChanges(c); changes != "" && time.Now().Before(f.nextAlter) {
		unfollowed = errors.Join(unfollowed, fmt.Errorf("changing the publication: %w; as the owner of it and of the tables, run: %s", f.alterFailure, changes))
	}
	return c, unfollowed, nil
}

// publicationChanges returns the SQL that the publication needs, if any.
func (f *Follower) publicationChanges(c *catalog) string {
	var changes []string
	name := quote(f.opts.Name)
	settings := "publish = 'insert, update, delete, truncate', publish_via_partition_root = false"
	if c.Version >= 18 { // without this, it refuses updates to a table whose replica identity has a generated column
		settings += ", publish_generated_columns = stored"
	}
	switch {
	case !c.Exists:
		changes = append(changes, "CREATE PUBLICATION "+name+" WITH ("+settings+")")
	case c.Partial:
		changes = append(changes, "ALTER PUBLICATION "+name+" SET ("+settings+")")
	}
	for _, t := range c.Tables {
		fit := t.unfit() == nil
		// A published table that has lost its replica identity refuses updates until it is taken out.
		drop := t.Published && (!fit || t.Filtered)
		if drop {
			changes = append(changes, "ALTER PUBLICATION "+name+" DROP TABLE ONLY "+t.SQL)
		}
		if fit && (drop || !t.Published && len(t.AskedAs) > 0) {
			changes = append(changes, "ALTER PUBLICATION "+name+" ADD TABLE "+t.SQL)
		}
	}
	return strings.Join(changes, "; ")
}

// follows reports whether every change to t, which may be nil, is in the stream.
func (c *catalog) follows(t *table) bool {
	return t != nil && t.Published && !t.Filtered && !c.Partial && t.unfit() == nil
}
