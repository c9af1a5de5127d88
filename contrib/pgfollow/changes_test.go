package pgfollow_test

import (
	"runtime"
	"slices"
	"strings"
	"testing"
	"time"

	"example.com/layercache/contrib/pgfollow"
	"example.com/layercache/dbtag"
	"example.com/layercache/internal/redistest"
	"example.com/layercache/internal/tabletag"
)

var (
	row   = dbtag.Row
	where = dbtag.Where
	table = dbtag.Table
)

type tags = []string

// A step is a change, with the entries that it must invalidate and some that it must not.
type step struct {
	sql        string
	gone, kept tags
}

// run makes each change. Commits are delivered in order, so once a later write to the
// table "marker" has arrived, so has all that the change invalidates.
func (r *replica) run(steps ...step) {
	r.tb.Helper()
	for _, s := range steps {
		r.tb.Log(s.sql[:min(len(s.sql), 100)])
		r.warm(slices.Concat(s.gone, s.kept, tags{table("marker")})...)
		r.exec(s.sql, "INSERT INTO marker DEFAULT VALUES")
		r.awaitGone(table("marker"))
		r.hear()
		r.wantGone(slices.Compact(s.gone)...) // spellings of one key may give one tag
		r.wantKept(s.kept...)
	}
}

const markerSchema = `CREATE TABLE marker (id serial PRIMARY KEY);`

func TestChangesReachTheirRowsAndLists(t *testing.T) {
	r := newRig(t, markerSchema+usersSchema+`
		CREATE TABLE posts (id int PRIMARY KEY, author bigint REFERENCES users ON DELETE CASCADE, title text, body text,
			size int GENERATED ALWAYS AS (length(title)) STORED);
		ALTER TABLE posts REPLICA IDENTITY FULL, ALTER body SET STORAGE EXTERNAL;
		INSERT INTO posts VALUES (1, 1, 'a', repeat('x', 9000)), (2, 2, 'b', '')`).replica()
	must(t, r.tryStart(pgfollow.Options{Tables: tags{"marker", "public.users", "posts"}, Columns: map[string][]string{"posts": {"author", "body", "size"}}}))
	by := func(author any) string { return where("posts", "author", author) }
	r.run(
		step{`UPDATE users SET name = 'amy' WHERE id = 1`,
			tags{row("users", 1), table("users"), where("users", "name", "ann"), tabletag.Unknown},
			tags{row("users", 2), row("posts", 1), table("posts"), by(1)}},
		step{`INSERT INTO users VALUES (3, 'cat')`, tags{row("users", 3)}, tags{row("users", 1)}},
		step{`UPDATE users SET id = 4 WHERE id = 3`, tags{row("users", 3), row("users", 4)}, tags{row("users", 1)}},
		step{`BEGIN; DELETE FROM users; ROLLBACK`, nil, tags{row("users", 1), table("users"), table("posts")}},
		step{`BEGIN; SAVEPOINT s; DELETE FROM users WHERE id = 1; ROLLBACK TO s; DELETE FROM users WHERE id = 4; COMMIT`,
			tags{row("users", 4)}, tags{row("users", 1), table("posts")}},
		step{`UPDATE posts SET author = 2 WHERE id = 1`,
			tags{by(1), by(2), where("posts", "title", "a"), where("posts", "size", 1), where("posts", "body", strings.Repeat("x", 9000))},
			tags{by(3), by(nil), row("posts", 2), where("posts", "body", "")}},
		step{`INSERT INTO posts VALUES (3, NULL)`, tags{by(nil)}, tags{by(2)}},
		step{`DELETE FROM users WHERE id = 2`, tags{row("users", 2), row("posts", 1), row("posts", 2), by(2)}, tags{by(1), row("posts", 3)}},
		step{`INSERT INTO posts SELECT generate_series(101, 1100)`, tags{row("posts", 1100)}, tags{row("posts", 3), by(1)}},
		step{`UPDATE posts SET title = 'bulk'`, tags{row("posts", 5000), by(1), table("posts")}, tags{row("users", 1)}},
		step{`TRUNCATE posts`, tags{row("posts", 3), by(1), table("posts")}, tags{row("users", 1)}},
	)
}

func TestGoValuesMeetTheDatabasesText(t *testing.T) {
	r := newRig(t, markerSchema+`
		CREATE EXTENSION citext;
		CREATE COLLATION blind (provider = icu, locale = 'und-u-ks-level1', deterministic = false);
		CREATE TYPE mood AS ENUM ('Glad', 'sad');
		CREATE DOMAIN code AS char(8);
		CREATE SCHEMA "Shop";
		CREATE TABLE "Shop"."Order Lines" (b int, a text, note text, PRIMARY KEY (a, b) INCLUDE (note));
		CREATE TABLE "Uuids" (k uuid PRIMARY KEY);
		CREATE TABLE blobs (k bytea PRIMARY KEY);
		CREATE TABLE codes (k code PRIMARY KEY);
		CREATE TABLE sums (k numeric(9, 2) PRIMARY KEY);
		CREATE TABLE flags (k bool PRIMARY KEY);
		CREATE TABLE moods (k mood PRIMARY KEY);
		CREATE TABLE towns (k text PRIMARY KEY);
		CREATE TABLE emails (k citext PRIMARY KEY);
		CREATE TABLE names (k text COLLATE blind PRIMARY KEY);
		CREATE TABLE days (k date PRIMARY KEY);
		CREATE TABLE keyless (k int); ALTER TABLE keyless REPLICA IDENTITY FULL;
		CREATE TABLE indexed (k int PRIMARY KEY, u int NOT NULL UNIQUE); ALTER TABLE indexed REPLICA IDENTITY USING INDEX indexed_u_key;
		INSERT INTO indexed VALUES (1, 1)`, "bytea_output = escape").replica()
	r.follow("marker", `"Shop"."Order Lines"`, "Uuids", "blobs", "CODES", "sums", "flags", "moods", "towns", "emails", "names", "days", "keyless", "indexed")
	id := [16]byte{0xa0, 0xee, 0xbc, 0x99, 0x9c, 0x0b, 0x4e, 0xf8, 0xbb, 0x6d, 0x6b, 0xb9, 0xbd, 0x38, 0x0a, 0x11}
	day := time.Date(2024, 1, 2, 0, 0, 0, 0, time.UTC)
	r.run(
		step{`INSERT INTO "Shop"."Order Lines" VALUES (7, 'x:y', 'n')`,
			tags{row("order lines", "x:y", 7), row(`Shop."Order Lines"`, 7, "x:y"), row("order lines", 7)},
			tags{row("order lines", "x:y", 8), row("order lines", "n")}},
		step{`INSERT INTO "Uuids" VALUES ('a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11')`,
			tags{row("uuids", id), row("Uuids", "{A0EEBC999C0B4EF8BB6D6BB9BD380A11}")}, tags{row("uuids", [16]byte{1})}},
		step{`INSERT INTO blobs VALUES ('\x00ff41'), ('abc')`, tags{row("blobs", []byte{0, 255, 'A'}), row("blobs", []byte("abc"))}, tags{row("blobs", []byte{0})}},
		step{`INSERT INTO codes VALUES ('ab')`, tags{row("codes", "ab"), row("codes", "ab ")}, tags{row("codes", "abc")}},
		step{`INSERT INTO sums VALUES (42), (1.5)`, tags{row("sums", 42), row("sums", "1.500"), row("sums", 1.5)}, tags{row("sums", 43)}},
		step{`INSERT INTO flags VALUES (true)`, tags{row("flags", true)}, tags{row("flags", false)}},
		step{`INSERT INTO moods VALUES ('Glad')`, tags{row("moods", "Glad")}, tags{row("moods", "sad")}},
		step{`INSERT INTO towns VALUES ('Zürich')`, tags{row("towns", "Zürich")}, tags{row("towns", "Köln"), row("towns", "Bern")}},
		step{`INSERT INTO emails VALUES ('É@x')`, tags{row("emails", "é@X")}, nil},
		step{`INSERT INTO names VALUES ('José')`, tags{row("names", "jose"), where("names", "k", "jose")}, nil},
		step{`INSERT INTO days VALUES ('2024-01-02')`, tags{row("days", day), row("days", "Jan 2 2024")}, nil},
		step{`INSERT INTO keyless VALUES (1)`, tags{row("keyless", 1), where("keyless", "k", 1)}, nil},
		step{`UPDATE indexed SET k = 2`, tags{row("indexed", 1), row("indexed", 2)}, nil},
	)
}

func TestPartitionsCountAsTheirTable(t *testing.T) {
	r := newRig(t, markerSchema+usersSchema+`
		CREATE TABLE events (id int, day date, kind text, PRIMARY KEY (id, day)) PARTITION BY RANGE (day);
		CREATE TABLE early PARTITION OF events FOR VALUES FROM (MINVALUE) TO ('2024-01-01');
		CREATE TABLE late (kind text, day date NOT NULL, id int NOT NULL);
		ALTER TABLE events ATTACH PARTITION late FOR VALUES FROM ('2024-01-01') TO ('2025-01-01');
		ALTER TABLE early REPLICA IDENTITY FULL; ALTER TABLE late REPLICA IDENTITY FULL`).replica()
	must(t, r.tryStart(pgfollow.Options{Tables: tags{"marker", "users", "events"}, Columns: map[string][]string{"events": {"kind"}}}))
	kind := func(kind string) string { return where("events", "kind", kind) }
	r.run(
		step{`INSERT INTO events VALUES (1, '2023-05-05', 'a')`,
			tags{row("events", 1), row("events", 1, time.Now()), row("events", 1, "5/5/2023"), kind("a")},
			tags{row("events", 2), row("events", 2, time.Now()), kind("b")}},
		step{`UPDATE events SET day = '2024-05-05', kind = 'b'`, tags{row("events", 1), kind("a"), kind("b")}, tags{kind("c")}},
		step{`DELETE FROM late`, tags{row("events", 1), kind("b")}, tags{kind("a")}},
		step{`ALTER TABLE late REPLICA IDENTITY DEFAULT; INSERT INTO late VALUES ('c', '2024-02-02', 3); UPDATE late SET kind = 'd'`, tags{kind("c"), kind("d")}, nil},
		step{`TRUNCATE early`, tags{row("events", 9)}, tags{row("users", 1)}},
		step{`CREATE TABLE later PARTITION OF events DEFAULT; INSERT INTO events VALUES (4, '2030-01-01')`, tags{row("events", 4)}, tags{row("users", 1)}},
	)
}

func TestChangesOutsideTheLogInvalidateTheirTable(t *testing.T) {
	changes := map[string]string{
		"added":    `ALTER TABLE added ADD extra int DEFAULT 5`,
		"retyped":  `ALTER TABLE retyped ALTER v TYPE int USING v + 1`,
		"dropped":  `DROP TABLE dropped`,
		"remade":   `DROP TABLE remade; CREATE TABLE remade (id int PRIMARY KEY)`,
		"swapped":  `ALTER TABLE swapped RENAME TO former; ALTER TABLE spare RENAME TO swapped`,
		"removed":  `ALTER PUBLICATION layercache DROP TABLE removed; INSERT INTO removed VALUES (1)`,
		"parted":   `ALTER TABLE parted DETACH PARTITION part`,
		"labelled": `ALTER TYPE mood RENAME VALUE 'sad' TO 'glum'`,
	}
	r := newRig(t, usersSchema+`
		CREATE TYPE mood AS ENUM ('sad'); CREATE TABLE labelled (id int PRIMARY KEY, v mood);
		CREATE TABLE parted (id int PRIMARY KEY) PARTITION BY LIST (id); CREATE TABLE part PARTITION OF parted DEFAULT`).replica()
	for _, name := range (tags{"added", "retyped", "dropped", "remade", "swapped", "spare", "removed"}) {
		r.exec("CREATE TABLE " + name + " (id int PRIMARY KEY, v int)")
	}
	names := tags{"users"}
	for name := range changes {
		names = append(names, name)
	}
	r.follow(names...)
	for _, name := range names {
		r.warm(row(name, 1))
	}
	r.exec("VACUUM ANALYZE", "CREATE INDEX ON users (name)")
	for _, sql := range changes {
		r.exec(sql)
	}
	r.catchUp()
	r.wantKept(row("users", 1))
	for name := range changes {
		r.wantGone(row(name, 1))
	}

	// The tables that took their places are followed row by row.
	for _, name := range (tags{"remade", "swapped", "removed"}) {
		r.warm(row(name, 2), row(name, 3))
		r.exec("INSERT INTO " + name + " VALUES (2)")
		r.awaitGone(row(name, 2))
		r.wantKept(row(name, 3))
	}
}

func TestATableThatLosesItsKeyStaysWritableAndFresh(t *testing.T) {
	r := newRig(t, usersSchema).replica().follow("users")
	r.exec("ALTER TABLE users DROP CONSTRAINT users_pkey")
	r.catchUp()
	r.warm(row("users", 1))
	r.exec("UPDATE users SET name = 'amy'")
	r.awaitGone(row("users", 1))
	if got := r.Stats().Unfollowed; got != 1 {
		t.Errorf("Unfollowed = %d, want 1", got)
	}

	r.exec("ALTER TABLE users ADD PRIMARY KEY (id)")
	r.catchUp()
	r.warm(row("users", 1), row("users", 2))
	r.exec("UPDATE users SET name = 'ann' WHERE id = 1")
	r.catchUp()
	r.wantGone(row("users", 1))
	r.wantKept(row("users", 2))
}

// This test does not run beside others, since it measures the heap.
func TestAMillionRowsCollapseInBoundedMemory(t *testing.T) {
	r := newRig(serial{t}, usersSchema+`CREATE TABLE big (id int PRIMARY KEY)`).replica().follow("users", "big")
	r.warm(row("big", -1), row("users", 1))
	live := func() uint64 {
		var stats runtime.MemStats
		runtime.GC()
		runtime.ReadMemStats(&stats)
		return stats.HeapAlloc
	}
	before, sent := live(), r.Stats().Transactions
	r.exec("INSERT INTO big SELECT generate_series(1, 1000000)")
	peak := before
	redistest.Await(t, "the transaction", func() bool {
		peak = max(peak, live())
		return r.Stats().Transactions > sent
	})
	r.wantGone(row("big", -1))
	r.wantKept(row("users", 1))
	if t.Logf("the heap grew by %d KiB", (peak-before)>>10); peak-before > 8<<20 {
		t.Error("that is over 8 MiB")
	}
}

// serial keeps newRig from making a test parallel.
type serial struct{ *testing.T }
