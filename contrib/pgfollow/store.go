package pgfollow

import (
	"context"
	"fmt"
	"math/rand/v2"
	"time"

	"example.com/layercache/layered"
)

// A store is the follower's side of the caches. Besides invalidating them, it keeps notes where all
// replicas find them. Redis may lose any of these, which at worst costs an invalidation of the tables.
type store struct {
	notes  *layered.Cache[string, note]
	group  *layered.Group
	shared bool // it is in Redis
	idKey  string
	id     string
}

// A note has one of its fields set.
type note struct {
	// ID ends the slot's name. A slot hands each change to only one reader, so services
	// that have different stores need different slots.
	ID string

	Holder uint32 // see [Follower.checkHolder]
	Shapes shapes // see [shapeWatch]
}

var errStoreDown = fmt.Errorf("Redis is down: %w", layered.ErrUnavailable) //nolint:staticcheck // a proper noun

func newID() string { return fmt.Sprintf("%016x", rand.Uint64()) }

// openStore keeps the notes of one database apart from those of others that are followed into the same store.
func openStore(opts Options, database string) (*store, error) {
	s := &store{group: opts.Group, shared: opts.Group.Store() != nil, idKey: opts.Name + "/" + database, id: newID()}
	// The notes are no member of the group, whose operator may turn its caches off or clear them.
	notes := layered.Options[string, note]{
		Name: "(pgfollow)", Store: opts.Group.Store(), TTL: 365 * 24 * time.Hour, LocalBytes: -1,
		Logger: opts.Logger,
	}
	if !s.shared {
		notes.LocalBytes = 1 << 20
	}
	var err error
	if s.notes, err = layered.New(notes); err != nil {
		return nil, err
	}
	return s, nil
}

// invalidate returns nil once Redis has the tags. The cache bounds the wait.
func (s *store) invalidate(tags []string) error {
	return s.group.InvalidateTags(context.Background(), tags...)
}

// slotID returns the id that the store's replicas agree on. If Redis has lost it, this one's is put
// back. Replicas that disagree for a while each follow through a slot of their own, which is safe.
func (s *store) slotID(ctx context.Context) (string, error) {
	if !s.shared {
		return s.id, nil
	}
	own := note{ID: s.id}
	wasUp := s.notes.Stats().Store.Up
	agreed, err := s.notes.GetOrLoad(ctx, s.idKey, func(context.Context, string) (note, error) { return own, nil })
	if err != nil {
		return "", err
	}
	if !wasUp || !s.notes.Stats().Store.Up { // the answer is then only this replica's own
		return "", errStoreDown
	}
	if !idSyntax.MatchString(agreed.ID) {
		return "", fmt.Errorf("the slot's id in Redis is damaged: %q", agreed.ID)
	}
	s.id = agreed.ID
	return s.id, nil
}

// changeID moves the store's replicas to a new slot.
func (s *store) changeID(ctx context.Context) error {
	s.id = newID()
	return s.notes.Set(ctx, s.idKey, note{ID: s.id})
}

// holder returns the server process through which a replica of this store last said that it holds slot, or 0.
func (s *store) holder(ctx context.Context, slot string) uint32 {
	saved, _, _ := s.notes.GetIfPresent(ctx, slot+"/holder")
	return saved.Holder
}

// saveHolder may fail, as on a full Redis. The other replicas then make slots of their own.
func (s *store) saveHolder(ctx context.Context, slot string, process uint32) {
	_ = s.notes.Set(ctx, slot+"/holder", note{Holder: process})
}

// shapes returns what was last saved for slot, or nil.
func (s *store) shapes(ctx context.Context, slot string) shapes {
	saved, _, _ := s.notes.GetIfPresent(ctx, slot)
	return saved.Shapes
}

// saveShapes may fail, as on a full Redis. The next holder then invalidates the tables once more.
func (s *store) saveShapes(ctx context.Context, slot string, current shapes) {
	_ = s.notes.Set(ctx, slot, note{Shapes: current})
}

func (s *store) forgetShapes(ctx context.Context, slot string) error {
	return s.notes.Delete(ctx, slot)
}

func (s *store) close() error { return s.notes.Close() }
