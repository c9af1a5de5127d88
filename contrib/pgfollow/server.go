package pgfollow

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"

	"github.com/jackc/pglogrepl"
	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
)

// The SQLSTATE codes that the follower tells apart.
const (
	insufficientPrivilege = "42501"
	undefinedObject       = "42704"
	duplicateObject       = "42710"
	uniqueViolation       = "23505"
	objectInUse           = "55006"
	limitExceeded         = "53400"
)

func hasCode(err error, codes ...string) bool {
	failure, ok := errors.AsType[*pgconn.PgError](err)
	return ok && slices.Contains(codes, failure.Code)
}

func quote(name string) string { return pgx.Identifier{name}.Sanitize() }

// query returns the one JSON value that sql selects.
func query[T any](ctx context.Context, f *Follower, sql string, args ...any) (result T, err error) {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	err = f.pool.QueryRow(ctx, sql, args...).Scan(&result)
	return result, err
}

func (f *Follower) exec(ctx context.Context, sql string, args ...any) error {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	_, err := f.pool.Exec(ctx, sql, args...)
	return err
}

// A serverState is the server's settings, and the slots that followers of this Name have in the database.
type serverState struct {
	Database, WALLevel, WALLimit, StandbyNames string

	InRecovery bool
	Flushed    pglogrepl.LSN // how far the log can be decoded
	Slots      []slotState
}

const serverSQL = `
SELECT json_build_object(
  'Database', current_database(),
  'WALLevel', current_setting('wal_level'),
  'WALLimit', current_setting('max_slot_wal_keep_size'),
  'StandbyNames', current_setting('synchronous_standby_names'),
  'InRecovery', pg_is_in_recovery(),
  'Flushed', CASE WHEN NOT pg_is_in_recovery() THEN pg_current_wal_flush_lsn() - '0/0' END,
  'Slots', (
    SELECT json_agg(json_build_object(
      'Name', slot_name, 'Holder', active_pid, 'Lost', wal_status = 'lost',
      'Confirmed', confirmed_flush_lsn - '0/0', 'KeptFrom', restart_lsn - '0/0'))
    FROM pg_replication_slots
    WHERE database = current_database() AND plugin = 'pgoutput' AND slot_name ~ $1))`

func (f *Follower) readServer(ctx context.Context) (serverState, error) {
	return query[serverState](ctx, f, serverSQL, "^"+f.opts.Name+"_"+idPattern+"$")
}

var namesFollower = regexp.MustCompile(`(?i)\*|\b` + applicationName + `\b`)

// countsAsStandby returns an error if the server would take the follower for a synchronous standby.
// Commits would then wait for the follower, while it waits for them to become visible.
func (s serverState) countsAsStandby() error {
	if !namesFollower.MatchString(s.StandbyNames) {
		return nil
	}
	return fmt.Errorf("synchronous_standby_names is '%s', which would make commits wait for the follower; "+
		"name the standbys: ALTER SYSTEM SET synchronous_standby_names = 'standby1, standby2'; SELECT pg_reload_conf()", s.StandbyNames)
}

// preflight returns all that keeps the database from being followed without harm. It changes nothing.
func (f *Follower) preflight() error {
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	server, err := f.readServer(ctx)
	if err != nil {
		return err
	}
	if server.InRecovery {
		return errors.New("the server is a standby; give the primary's URL")
	}
	f.database = server.Database
	problems := []error{server.countsAsStandby()}
	if server.WALLimit == "-1" {
		problems = append(problems, errors.New("an unread slot would keep WAL until the disk is full; set a limit that fits it: "+
			"ALTER SYSTEM SET max_slot_wal_keep_size = '10GB'; SELECT pg_reload_conf()"))
	}
	if server.WALLevel != "logical" {
		problems = append(problems, fmt.Errorf("wal_level is %s; run this and restart the server: ALTER SYSTEM SET wal_level = logical", server.WALLevel))
	} else {
		problems = append(problems, f.identifySystem(ctx))
	}
	tables, err := f.readCatalog(ctx)
	if err != nil {
		return errors.Join(append(problems, err)...)
	}
	problems = append(problems, f.tableProblems(tables))
	for name, columns := range f.opts.Columns {
		if t := tables.named(name); t != nil {
			problems = append(problems, t.lacks(columns))
		}
	}
	return errors.Join(problems...)
}

// identifySystem sets f.system, and so shows that the role may use replication.
func (f *Follower) identifySystem(ctx context.Context) error {
	conn, err := f.connectReplication(ctx)
	if err != nil {
		return err
	}
	defer conn.Close(ctx)
	identity, err := pglogrepl.IdentifySystem(ctx, conn)
	f.system = identity.SystemID
	return err
}

func (f *Follower) connectReplication(ctx context.Context) (*pgconn.PgConn, error) {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	config := &f.pool.Config().ConnConfig.Config // a copy
	maps.Copy(config.RuntimeParams, map[string]string{
		"replication":        "database",
		"bytea_output":       "hex",
		"statement_timeout":  "0",
		"wal_sender_timeout": fmt.Sprint(holderTimeout.Milliseconds()),
	})
	conn, err := pgconn.ConnectConfig(ctx, config)
	if hasCode(err, insufficientPrivilege) {
		return nil, fmt.Errorf("%w; allow it: ALTER ROLE %s REPLICATION", err, quote(config.User))
	}
	return conn, err
}
