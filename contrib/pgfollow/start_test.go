package pgfollow_test

import (
	"strings"
	"sync"
	"testing"

	"example.com/layercache/contrib/pgfollow"
	"example.com/layercache/layered"
)

// refusal returns the error of a Start that must fail, and leave no slot.
func (r *replica) refusal(opts pgfollow.Options, want ...string) string {
	r.tb.Helper()
	err := r.tryStart(opts)
	if err == nil {
		r.tb.Fatalf("Start succeeded, want %q", want)
	}
	for _, text := range want {
		if !strings.Contains(err.Error(), text) {
			r.tb.Errorf("got %q, want it to contain %q", err, text)
		}
	}
	if got := r.ask(slotCount + " WHERE plugin IS NOT NULL"); got != "0" {
		r.tb.Errorf("%s slots after %v", got, err)
	}
	return err.Error()
}

// mend runs the SQL with which a refusal ends.
func (r *replica) mend(refusal string) {
	r.tb.Helper()
	r.exec(refusal[strings.LastIndex(refusal, ": ")+2:])
}

func TestBadOptionsAreRefused(t *testing.T) {
	group, err := layered.NewGroup(layered.GroupOptions{})
	must(t, err)
	defer group.Close()
	const url = "postgres://user:secret@host:port/" // it does not parse, so nothing is dialled
	users := tags{"users"}
	for want, opts := range map[string]pgfollow.Options{
		"Options.URL is required": {Group: group, Tables: users},
		"Options.URL: ":           {URL: url, Group: group, Tables: users},
		"Options.Group":           {URL: url, Tables: users},
		"Options.Tables":          {URL: url, Group: group},
		"Options.Name":            {URL: url, Group: group, Tables: users, Name: "a'b"},
		"Options.Columns":         {URL: url, Group: group, Tables: users, Columns: map[string][]string{"posts": nil}},
	} {
		if _, err := pgfollow.Start(opts); err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "secret") {
			t.Errorf("got %v, want %s", err, want)
		}
	}
}

func TestAnUnfitServerIsRefused(t *testing.T) {
	r := newRig(t, usersSchema, "wal_level = replica", "max_slot_wal_keep_size = -1",
		"synchronous_standby_names = '*'", "synchronous_commit = local").replica()
	opts := pgfollow.Options{Tables: tags{"users"}}
	r.refusal(opts, "ALTER SYSTEM SET wal_level = logical", "ALTER SYSTEM SET max_slot_wal_keep_size", "ALTER SYSTEM SET synchronous_standby_names")
	if got := r.ask("SELECT count(*) FROM pg_publication"); got != "0" {
		t.Errorf("%s publications", got)
	}
	r.pg.Stop()
	if err := r.tryStart(opts); err == nil {
		t.Error("Start succeeded without a server")
	}
}

func TestAServerWithNoFreeSlotIsRefused(t *testing.T) {
	r := newRig(t, usersSchema, "max_replication_slots = 1").replica()
	r.exec("SELECT pg_create_physical_replication_slot('standby')")
	r.refusal(pgfollow.Options{Tables: tags{"users"}}, "ALTER SYSTEM SET max_replication_slots")
}

func TestUnfitTablesAreRefused(t *testing.T) {
	r := newRig(t, usersSchema+`
		CREATE VIEW names AS SELECT name FROM users;
		CREATE UNLOGGED TABLE scratch (id int PRIMARY KEY);
		CREATE TABLE parent (id int PRIMARY KEY); CREATE TABLE child () INHERITS (parent);
		CREATE TABLE deferred (id int PRIMARY KEY DEFERRABLE);
		CREATE TABLE parted (id int) PARTITION BY LIST (id); CREATE TABLE part PARTITION OF parted DEFAULT`).replica()
	for name, want := range map[string]string{
		"nothing":             `no table "nothing"`,
		"x; DROP TABLE users": "no table",
		"names":               "not in the log",
		"scratch":             "not in the log",
		"parent":              "inherit",
		"deferred":            "ALTER TABLE public.deferred REPLICA IDENTITY FULL",
	} {
		r.refusal(pgfollow.Options{Tables: tags{"users", name}}, want)
	}
	r.refusal(pgfollow.Options{Tables: tags{"users"}, Columns: map[string][]string{"users": {"age"}}}, `no column "age"`)
	r.mend(r.refusal(pgfollow.Options{Tables: tags{"parted"}}, "public.part has no replica identity"))
	opts := pgfollow.Options{Tables: tags{"users", "parted"}, Columns: map[string][]string{"users": {"name"}}}
	r.mend(r.refusal(opts, "old values of public.users.name"))
	must(t, r.tryStart(opts))
}

func TestAVirtualColumnInTheReplicaIdentityIsRefused(t *testing.T) {
	r := newRig(t, usersSchema).replica()
	if r.ask("current_setting('server_version_num')::int < 180000") == "true" {
		t.Skip("virtual columns need PostgreSQL 18")
	}
	r.exec("ALTER TABLE users ADD twice bigint GENERATED ALWAYS AS (2 * id) VIRTUAL, REPLICA IDENTITY FULL", "CREATE PUBLICATION other FOR TABLE users")
	if _, err := r.db.Exec(t.Context(), renameAnn); err == nil {
		t.Error("the server allows the update, so the refusal is needless")
	}
	r.exec("DROP PUBLICATION other")
	r.mend(r.refusal(pgfollow.Options{Tables: tags{"users"}}, "virtual column"))
	wantPrecise(r.follow("users"))
}

func TestMissingPrivilegesAreRefusedWithTheirSQL(t *testing.T) {
	r := newRig(t, usersSchema+"CREATE ROLE app LOGIN").replica()
	opts := pgfollow.Options{URL: strings.Replace(r.url(), "postgres@", "app@", 1) + "&pool_max_conns=50", Tables: tags{"users"}}
	r.mend(r.refusal(opts, `ALTER ROLE "app" REPLICATION`))
	r.mend(r.refusal(opts, "CREATE PUBLICATION"))
	must(t, r.tryStart(opts))
	wantPrecise(r)
}

func TestReplicasThatStartTogetherShareOneSlot(t *testing.T) {
	rig := newRig(t, usersSchema)
	replicas := []*replica{rig.replica(), rig.replica(), rig.replica(), rig.replica()}
	var starting sync.WaitGroup
	for _, r := range replicas {
		starting.Go(func() {
			if err := r.tryStart(pgfollow.Options{Tables: tags{"users"}}); err != nil {
				t.Error(err)
			}
		})
	}
	if starting.Wait(); t.Failed() {
		return
	}
	rig.await("SELECT count(*) = 1 FROM pg_replication_slots")
	replicas[0].catchUp()
	wantPrecise(replicas[0])
}
