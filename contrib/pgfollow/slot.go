package pgfollow

import (
	"context"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"time"

	"github.com/jackc/pglogrepl"
	"github.com/jackc/pgx/v5/pgconn"
)

// idPattern is the end of a slot's name, which tells one store's slot from another's.
const idPattern = "[0-9a-f]{16}"

var idSyntax = regexp.MustCompile("^" + idPattern + "$")

// abandonedAfter is how long another store's slot may go unread before it is dropped.
var abandonedAfter = 10 * time.Minute

// maxStrangerRounds is how long a holder may leave no note in the store. It is longer than
// holderTimeout, so a holder that froze before it could has lost the slot by then.
const maxStrangerRounds = int(holderTimeout/roundEvery) + 2

// A slotState is a row of pg_replication_slots.
type slotState struct {
	Name      string
	Holder    uint32        // the process that streams from it, or 0
	Lost      bool          // the server has removed WAL that it needs
	Confirmed pglogrepl.LSN // 0 while it is being made
	KeptFrom  pglogrepl.LSN
}

func (s serverState) slot(name string) (slot slotState, exists bool) {
	i := slices.IndexFunc(s.Slots, func(slot slotState) bool { return slot.Name == name })
	if i < 0 {
		return slot, false
	}
	return s.Slots[i], true
}

// keepSlot takes the store's slot if no replica holds it, and makes it first if it is missing or
// lost. The server lets only one connection hold a slot, so the replicas need no other election.
func (f *Follower) keepSlot(ctx context.Context, server serverState, tables *catalog) (held bool, err error) {
	id, err := f.store.slotID(ctx)
	if err != nil {
		return false, err
	}
	name := f.opts.Name + "_" + id
	slot, exists := server.slot(name)
	if f.stream != nil && f.stream.conn.PID() != slot.Holder { // the server has given up on this holder, or the id has changed
		f.release()
	}
	f.slot = name
	if slot.Holder != 0 && slot.Confirmed != 0 {
		return f.checkHolder(ctx, slot.Holder)
	}
	if slot.Holder != 0 || !tables.Exists { // the slot is being made, or cannot be yet
		return false, nil
	}
	if slot.Lost {
		f.opts.Logger.Warn("pgfollow: the slot fell behind max_slot_wal_keep_size, and is made again", "slot", name)
		if err := f.dropSlot(ctx, name); err != nil {
			return false, err
		}
	}

	conn, err := f.connectReplication(ctx)
	if err != nil {
		return false, err
	}
	isNew := !exists || slot.Lost
	if isNew {
		slot.Confirmed = 0
		err = f.createSlot(ctx, conn, server)
	}
	if err == nil {
		f.stream, err = f.startStream(ctx, conn, slot.Confirmed, tables)
	}
	if err != nil {
		_ = conn.Close(ctx)
		if hasCode(err, duplicateObject, objectInUse) { // another replica was first
			err = nil
		}
		return false, err
	}
	f.store.saveHolder(ctx, name, conn.PID())
	f.shapes = shapeWatch{}
	if !isNew {
		f.shapes.known = f.store.shapes(ctx, name)
	}
	f.meter.active.Store(true)
	f.opts.Logger.Info("pgfollow: this replica holds the slot", "slot", name)
	return true, nil
}

// checkHolder reports whether the slot's holder delivers to this store, which it shows by leaving a note
// there. A Redis that was copied from another has the same id, and its replicas must not rely on the other's.
func (f *Follower) checkHolder(ctx context.Context, holder uint32) (ours bool, err error) {
	noted := f.store.holder(ctx, f.slot) == holder
	if !noted && f.stream != nil {
		f.store.saveHolder(ctx, f.slot, holder)
	}
	if noted || f.stream != nil {
		f.strangerRounds = 0
		return true, nil
	}
	if f.strangerRounds++; f.strangerRounds < maxStrangerRounds {
		return false, nil
	}
	f.strangerRounds = 0
	f.opts.Logger.Warn("pgfollow: the slot's holder uses another store, so this one moves to a new slot", "slot", f.slot)
	return false, f.store.changeID(ctx)
}

// createSlot makes the slot. What changed before it is unknown, so the tables must be invalidated.
// The saved shapes go first, and then whichever replica holds the slot does that, even if this one dies.
func (f *Follower) createSlot(ctx context.Context, conn *pgconn.PgConn, server serverState) error {
	if err := f.store.forgetShapes(ctx, f.slot); err != nil {
		return err
	}
	// If Redis has lost the id, this store's former slot is among the unread ones.
	if err := f.dropAbandoned(ctx, server, 0); err != nil {
		return err
	}
	_, err := pglogrepl.CreateReplicationSlot(ctx, conn, f.slot, "pgoutput", pglogrepl.CreateReplicationSlotOptions{
		Mode: pglogrepl.LogicalReplication, SnapshotAction: "NOEXPORT_SNAPSHOT", Temporary: !f.store.shared,
	})
	switch {
	case hasCode(err, limitExceeded):
		return fmt.Errorf("%w; raise the limit and restart the server: ALTER SYSTEM SET max_replication_slots = 20", err)
	case err != nil:
		return fmt.Errorf("making the slot: %w", err)
	}
	f.opts.Logger.Info("pgfollow: made the slot", "slot", f.slot)
	return f.store.forgetShapes(ctx, f.slot) // the former holder may have saved them again
}

// dropAbandoned drops the slots of this Name and other stores that nobody has read for so long, since
// they hold back WAL and vacuum. If such a store's follower returns, it makes its slot again and
// invalidates its tables.
func (f *Follower) dropAbandoned(ctx context.Context, server serverState, after time.Duration) error {
	idleSince := map[slotState]time.Time{}
	defer func() { f.idleSince = idleSince }()
	for _, slot := range server.Slots {
		if slot.Name == f.slot || slot.Holder != 0 {
			continue
		}
		since, known := f.idleSince[slot]
		if !known {
			since = time.Now()
		}
		if idleSince[slot] = since; slot.Lost || time.Since(since) >= after {
			f.opts.Logger.Warn("pgfollow: dropping a slot that no follower reads", "slot", slot.Name)
			if err := f.dropSlot(ctx, slot.Name); err != nil {
				return err
			}
		}
	}
	return nil
}

// dropSlot drops a slot, unless it is gone or has been taken meanwhile.
func (f *Follower) dropSlot(ctx context.Context, name string) error {
	err := f.exec(ctx, "SELECT pg_drop_replication_slot($1)", name)
	if err == nil || hasCode(err, undefinedObject, objectInUse) {
		return nil
	}
	return fmt.Errorf("dropping the slot %s: %w", name, err)
}

// afterStream gives up the slot of a stream that has failed, and returns the cause.
func (f *Follower) afterStream(ctx context.Context) error {
	cause := f.stream.failure()
	f.release()
	if hasCode(cause, undefinedObject) {
		// The publication was dropped. Changes are decoded with the catalog of their own
		// time, so making it again does not get this slot past them.
		return errors.Join(cause, f.dropSlot(ctx, f.slot))
	}
	return cause
}
