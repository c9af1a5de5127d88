package pgfollow

import (
	"errors"
	"slices"
	"time"

	"github.com/jackc/pglogrepl"

	"example.com/layercache/internal/tabletag"
)

// maxRows is how many changes to one table a transaction may make before they collapse to the whole table.
const maxRows = 1000

// maxGoneRelations is how many descriptions of dropped tables and partitions may pile up. The server
// describes a relation once per stream, so only a new stream, at most one an hour, can forget them.
const maxGoneRelations = 10_000

// A decoder turns the stream's messages into commits.
type decoder struct {
	began      time.Time
	catalog    func() *catalog
	relations  map[uint32]*pglogrepl.RelationMessage // each leaf as it was at the time of its last change
	plans      map[uint32][]plan                     // made from relations and plannedFor
	plannedFor *catalog

	id      uint32 // of the transaction being read, or 0 between two
	changes map[tabletag.Name]*tableChanges
}

// tableChanges is what a transaction has done to one table so far.
type tableChanges struct {
	rows   int // over maxRows once they have collapsed
	tags   []string
	common []string // of the plan that was last used; they are among tags
}

func newDecoder(catalog func() *catalog) *decoder {
	return &decoder{began: time.Now(), catalog: catalog, relations: map[uint32]*pglogrepl.RelationMessage{}, changes: map[tabletag.Name]*tableChanges{}}
}

// decode takes one message of the replication protocol. It returns the zero commit unless the position has moved.
func (d *decoder) decode(data []byte) (commit, error) {
	if len(data) == 0 {
		return commit{}, errors.New("an empty message")
	}
	if data[0] == pglogrepl.PrimaryKeepaliveMessageByteID {
		// All commits before this position have been sent. Confirming it keeps the
		// slot moving while other tables are written and the followed ones are idle.
		keepalive, err := pglogrepl.ParsePrimaryKeepaliveMessage(data[1:])
		if err != nil || d.id != 0 {
			return commit{}, err
		}
		if len(d.relations) > len(d.catalog().byLeaf)+maxGoneRelations && time.Since(d.began) > time.Hour {
			return commit{}, errors.New("starting afresh, to forget dropped tables")
		}
		return commit{end: keepalive.ServerWALEnd}, nil
	}
	record, err := pglogrepl.ParseXLogData(data[1:])
	if err != nil {
		return commit{}, err
	}
	message, err := pglogrepl.Parse(record.WALData)
	if err != nil {
		return commit{}, err
	}
	switch m := message.(type) {
	case *pglogrepl.BeginMessage:
		d.id = m.Xid
	case *pglogrepl.RelationMessage:
		d.relations[m.RelationID] = m
		delete(d.plans, m.RelationID)
	case *pglogrepl.InsertMessage:
		err = d.change(m.RelationID, row{after: m.Tuple, inserted: true})
	case *pglogrepl.UpdateMessage:
		err = d.change(m.RelationID, row{before: m.OldTuple, after: m.NewTuple})
	case *pglogrepl.DeleteMessage:
		err = d.change(m.RelationID, row{before: m.OldTuple})
	case *pglogrepl.TruncateMessage:
		for _, id := range m.RelationIDs {
			err = errors.Join(err, d.change(id, row{}))
		}
	case *pglogrepl.CommitMessage:
		return d.commit(m.TransactionEndLSN), nil
	}
	return commit{}, err
}

// change adds a change of one row to the transaction. The zero row stands for all of the relation's.
func (d *decoder) change(id uint32, r row) error {
	rel := d.relations[id]
	if rel == nil {
		return errors.New("a change to a table that the server has not described")
	}
	if c := d.catalog(); d.plannedFor != c {
		d.plannedFor, d.plans = c, map[uint32][]plan{}
	}
	if d.plans[id] == nil {
		d.plans[id] = d.plannedFor.plans(rel)
	}
	for _, p := range d.plans[id] {
		changes := d.changes[p.table]
		if changes == nil {
			changes = new(tableChanges)
			d.changes[p.table] = changes
		}
		if changes.rows++; changes.rows > maxRows || r == (row{}) {
			changes.rows, changes.tags = maxRows+1, append(changes.tags[:0], p.table.All())
			continue
		}
		if !slices.Equal(changes.common, p.common) {
			changes.common, changes.tags = p.common, append(changes.tags, p.common...)
		}
		changes.tags = p.appendTags(changes.tags, r)
	}
	return nil
}

func (d *decoder) commit(end pglogrepl.LSN) commit {
	c := commit{id: d.id, end: end}
	for table, changes := range d.changes {
		c.tags = append(append(c.tags, changes.tags...), table.Changed(), tabletag.AnyWrite)
	}
	d.id = 0
	clear(d.changes)
	return c
}
