package pgfollow

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/jackc/pglogrepl"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgproto3"
)

const (
	// holderTimeout is how long the server waits for a silent holder before it frees the slot.
	holderTimeout = 5 * time.Second

	// serverTimeout is how long the holder waits for a silent server. Each report asks for an answer.
	serverTimeout = time.Minute

	// reportEvery is how often the holder tells the server its position.
	reportEvery = 100 * time.Millisecond

	// maxQueued is how many commits wait for Redis before reading stops. The server keeps the rest.
	maxQueued = 256

	// maxBatchTags is the number of tags at which a batch takes no more commits.
	maxBatchTags = 4000
)

// A stream is one spell of holding the slot. It has three goroutines:
//
//	read ── commits ──▶ deliver ── delivered ──▶ report
//
// Nothing is retried. Any failure ends the stream, and the slot's next holder is sent
// everything after the last position that was reported.
type stream struct {
	follower *Follower
	conn     *pgconn.PgConn // read only receives from it, and report only sends
	catalog  atomic.Pointer[catalog]

	commits   chan commit
	delivered atomic.Uint64 // Redis has the invalidations of all commits before this position

	ctx     context.Context
	fail    context.CancelCauseFunc
	workers sync.WaitGroup
}

// A commit is a transaction's invalidations. One without tags only moves the position.
type commit struct {
	id   uint32
	end  pglogrepl.LSN
	tags []string
}

func (f *Follower) startStream(ctx context.Context, conn *pgconn.PgConn, confirmed pglogrepl.LSN, tables *catalog) (*stream, error) {
	starting, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	err := pglogrepl.StartReplication(starting, conn, f.slot, 0, pglogrepl.StartReplicationOptions{
		Mode: pglogrepl.LogicalReplication, PluginArgs: []string{"proto_version '1'", "publication_names '" + f.opts.Name + "'"},
	})
	if err != nil {
		return nil, fmt.Errorf("taking the slot: %w", err)
	}
	s := &stream{follower: f, conn: conn, commits: make(chan commit, maxQueued)}
	s.catalog.Store(tables)
	s.delivered.Store(uint64(confirmed)) // the server first reads again what lies before it
	s.ctx, s.fail = context.WithCancelCause(ctx)
	for _, work := range []func() error{s.read, s.deliver, s.report} {
		s.workers.Go(func() { s.fail(work()) })
	}
	return s, nil
}

// failure returns why the stream has ended, or nil.
func (s *stream) failure() error { return context.Cause(s.ctx) }

func (s *stream) close() {
	s.fail(nil)
	s.workers.Wait()
	_ = s.conn.Close(s.ctx)
}

func (s *stream) read() error {
	d := newDecoder(s.catalog.Load)
	for {
		_ = s.conn.Conn().SetReadDeadline(time.Now().Add(serverTimeout)) // if it is closed, Receive says so
		received, err := s.conn.Frontend().Receive()
		if err != nil {
			return fmt.Errorf("reading the slot: %w", err)
		}
		var next commit
		switch message := received.(type) {
		case *pgproto3.CopyData:
			next, err = d.decode(message.Data)
		case *pgproto3.ErrorResponse:
			err = pgconn.ErrorResponseToPgError(message)
		case *pgproto3.CopyDone, *pgproto3.CommandComplete:
			err = errors.New("the server has ended the stream")
		}
		if err != nil {
			return fmt.Errorf("reading the slot: %w", err)
		}
		if next.end == 0 {
			continue
		}
		select {
		case s.commits <- next:
		case <-s.ctx.Done():
			return nil
		}
	}
}

// deliver invalidates for as many commits at once as are waiting.
func (s *stream) deliver() error {
	for {
		var batch commit
		var ids []uint32
		for more := true; more; more = len(s.commits) > 0 && len(batch.tags) < maxBatchTags && len(ids) < maxBatchTags {
			select {
			case next := <-s.commits:
				if batch.end = max(batch.end, next.end); len(next.tags) > 0 {
					ids, batch.tags = append(ids, next.id), append(batch.tags, next.tags...)
				}
			case <-s.ctx.Done():
				return nil
			}
		}
		if err := s.awaitVisible(ids); err != nil {
			return err
		}
		slices.Sort(batch.tags)
		if err := s.follower.store.invalidate(slices.Compact(batch.tags)); err != nil {
			return err
		}
		s.delivered.Store(max(s.delivered.Load(), uint64(batch.end)))
		s.follower.meter.transactions.Add(uint64(len(ids)))
	}
}

// awaitVisible waits until readers can see the transactions. A commit is in the log before that,
// for as long as a synchronous standby is late. A loader that ran after an earlier
// invalidation would read the old row, and nothing would invalidate it again.
func (s *stream) awaitVisible(ids []uint32) (err error) {
	const longestPause = 50 * time.Millisecond
	for pause := time.Duration(0); len(ids) > 0 && err == nil; pause = min(2*pause+time.Millisecond/4, longestPause) {
		time.Sleep(pause)
		ids, err = s.follower.stillOpen(s.ctx, ids)
	}
	return err
}

// stillOpen returns those of the transactions whose end a new query cannot see yet.
func (f *Follower) stillOpen(ctx context.Context, ids []uint32) ([]uint32, error) {
	snapshot, err := query[struct {
		Next uint64 // it and all later ones count as open
		Open []uint64
	}](ctx, f, `SELECT json_build_object('Next', pg_snapshot_xmax(s)::text::int8, 'Open', ARRAY(SELECT pg_snapshot_xip(s)::text::int8))
		FROM pg_current_snapshot() s`)
	if err != nil {
		return nil, fmt.Errorf("reading a snapshot: %w", err)
	}
	// The stream's ids are the low 32 bits of the snapshot's, and wrap around.
	return slices.DeleteFunc(slices.Clone(ids), func(id uint32) bool {
		return int32(id-uint32(snapshot.Next)) < 0 && !slices.ContainsFunc(snapshot.Open, func(open uint64) bool { return uint32(open) == id })
	}), nil
}

// report confirms the delivered position, which also shows the server that the holder is alive.
// When the stream ends it closes the socket, which ends read and frees the slot.
func (s *stream) report() error {
	socket := s.conn.Conn()
	defer socket.Close()
	ticker := time.NewTicker(reportEvery)
	defer ticker.Stop()
	for last := false; !last; {
		select {
		case <-ticker.C:
		case <-s.ctx.Done():
			last = true
		}
		_ = socket.SetWriteDeadline(time.Now().Add(holderTimeout))
		status := pglogrepl.StandbyStatusUpdate{WALWritePosition: pglogrepl.LSN(s.delivered.Load()), ReplyRequested: !last}
		if err := pglogrepl.SendStandbyStatusUpdate(s.ctx, s.conn, status); err != nil {
			return fmt.Errorf("reporting to the slot: %w", err)
		}
	}
	return nil
}
