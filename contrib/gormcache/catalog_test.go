package gormcache_test

import (
	"context"
	"database/sql"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"gorm.io/gorm"

	"example.com/layercache/contrib/gormcache"
)

// drops reports which of the queries are loaded again after do.
func (a *app) drops(do func(*gorm.DB) error, names ...string) string {
	a.tb.Helper()
	a.check(names...)
	must(a.tb, do(a.db))
	var dropped []string
	for _, name := range names {
		if _, loaded := a.cached(name); loaded {
			dropped = append(dropped, name)
		}
	}
	a.check(names...)
	return strings.Join(dropped, " ")
}

// once returns the answer to a query that is not among the usual ones, and whether it had to be loaded.
func (a *app) once(name string, q query) (value string, loaded bool) {
	a.tb.Helper()
	value, err := a.cache.GetOrLoad(context.Background(), name, func(ctx context.Context, _ string) (string, error) {
		loaded = true
		return render(q(a.db.WithContext(ctx)))
	})
	return orAbsent(a.tb, value, err), loaded
}

func equal[T comparable](tb testing.TB, what string, got, want T) {
	tb.Helper()
	if got != want {
		tb.Errorf("%s: got %v, want %v", what, got, want)
	}
}

var triggers = map[string][]string{
	"sqlite": {"CREATE TRIGGER copy AFTER UPDATE ON posts BEGIN UPDATE authors SET name = name || '!'; END"},
	"mysql":  {"CREATE TRIGGER copy AFTER UPDATE ON posts FOR EACH ROW UPDATE authors SET name = concat(name, '!')"},
	"postgres": {
		"CREATE FUNCTION copy() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN UPDATE authors SET name = name || '!'; RETURN NULL; END $$",
		"CREATE TRIGGER copy AFTER UPDATE ON posts FOR EACH ROW EXECUTE FUNCTION copy()",
	},
}

func testTriggers(t *testing.T, a *app) {
	a.reset()
	for _, statement := range triggers[a.dialect] {
		must(t, a.db.Exec(statement).Error)
	}
	equal(t, "undeclared", a.drops(retitle, "post1", "post2", "author1", "labelGo"), "post1 post2 author1 labelGo")
	a.drops(retitle)
	equal(t, "warnings", strings.Count(a.warnings.String(), "posts"), 1)

	declared := joinApp(t, a.dialect, a.dsn, setup{options: []gormcache.Option{gormcache.Affects("Posts", "authors")}})
	equal(t, "declared", declared.drops(retitle, "post1", "post2", "author1", "labelGo"), "post1 author1")
}

type Note struct {
	ID   int64
	Text string
}

type widerNote struct {
	Note
	Stars int `gorm:"default:3"`
}

func (widerNote) TableName() string { return "notes" }

func testMigrator(t *testing.T, s server) {
	a := newApp(t, s, setup{})
	must(t, a.db.AutoMigrate(&Note{}))
	must(t, a.db.Create(&[]Note{{}, {}}).Error)
	columns := 0
	note := func() bool {
		_, loaded := a.once("note", func(db *gorm.DB) (any, error) {
			row := map[string]any{}
			err := db.Table("notes").Select(strings.Repeat(" ", columns)+"*").Take(&row, "id = 1").Error // pgx keeps a plan per text
			columns = len(row)
			return row, err
		})
		return loaded
	}
	note()
	must(t, a.db.Save(&Note{ID: 2, Text: "new"}).Error)
	must(t, a.db.AutoMigrate(&Note{}))
	must(t, a.db.Exec("CREATE INDEX by_id ON notes (id)").Error)
	equal(t, "loaded after another row's change, an idle migration and an index", note(), false)

	equal(t, "dropped by a new column", a.drops(func(db *gorm.DB) error { return db.AutoMigrate(&widerNote{}) }, "post1"), "")
	note()
	equal(t, "columns", columns, 3)

	must(t, a.db.Migrator().DropTable(&Note{}))
	must(t, a.db.AutoMigrate(&widerNote{}))
	equal(t, "loaded after the table was made anew", note(), true)
}

func TestSchemaChangedByAnotherProcess(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		a := newApp(t, sqliteServer, setup{})
		a.behind("CREATE TABLE notes (id integer PRIMARY KEY, text text)")
		note := func(db *gorm.DB) error { return db.Create(&Note{}).Error }
		equal(t, "dropped by the first write to a new table", a.drops(note, "post1"), "post1")
		equal(t, "dropped by the second", a.drops(note, "post1"), "")

		a.behind(triggers["sqlite"]...)
		a.check("author1")
		must(t, retitle(a.db))
		time.Sleep(time.Minute)
		must(t, note(a.db))
		a.check("author1")
	})
}

func TestUnreadableStatement(t *testing.T) {
	a := newApp(t, sqliteServer, setup{})
	for range 2 {
		equal(t, "dropped", a.drops(execs("UPDATE labels SET color = 'new' -- \r, code = 'x'"), "post1"), "post1")
	}
	equal(t, "warnings", strings.Count(a.warnings.String(), "read differently"), 1)
}

func testPostgresCatalog(t *testing.T, s server) {
	a := newApp(t, s, setup{})
	a.behind(
		"CREATE FUNCTION title_of(bigint) RETURNS text STABLE LANGUAGE sql AS 'SELECT title FROM posts WHERE id = $1'",
		"CREATE FUNCTION shout() RETURNS void LANGUAGE sql AS $$ UPDATE posts SET title = title || '!' $$",
		"CREATE PROCEDURE shout_now() LANGUAGE sql AS 'SELECT shout()'",
		"CREATE TABLE events (id int PRIMARY KEY, what text) PARTITION BY RANGE (id)",
		"CREATE TABLE early PARTITION OF events FOR VALUES FROM (0) TO (10)",
		"INSERT INTO events VALUES (1, 'old'), (2, 'old')",
		"CREATE SCHEMA other", "CREATE TABLE other.keys (id uuid PRIMARY KEY, what text)",
	)
	declared := joinApp(t, a.dialect, a.dsn, setup{options: []gormcache.Option{gormcache.Affects("shout", "posts"), gormcache.View("title_of", "posts")}})
	a = joinApp(t, a.dialect, a.dsn, setup{})

	shout := func(db *gorm.DB) error { return db.Raw("SELECT shout()").Scan(new(sql.NullString)).Error }
	equal(t, "a function that writes", a.drops(shout, "post1", "author1"), "post1 author1")
	equal(t, "a procedure", a.drops(execs("CALL shout_now()"), "post1", "author1"), "post1 author1")
	equal(t, "one whose tables are named", a.drops(func(db *gorm.DB) error {
		return db.Clauses(gormcache.Writes("posts")).Exec("CALL shout_now()").Error
	}, "post1", "author1"), "post1")
	equal(t, "a declared function", declared.drops(shout, "post1", "author1"), "post1")

	const id = "6ba7b810-9dad-11d1-80b4-00c04fd430c8"
	for _, c := range []struct {
		app         *app
		read, write string
		reloads     bool
	}{
		{a, "SELECT title_of(id) FROM authors WHERE id = 1", "UPDATE posts SET title = 'new'", true},
		{declared, "SELECT title_of(1)", "UPDATE posts SET title = 'newer'", true},
		{declared, "SELECT title_of(1)", "UPDATE authors SET name = 'new'", false},
		{a, "SELECT what FROM events WHERE id = 1", "UPDATE early SET what = 'new' WHERE id = 1", true},
		{a, "SELECT what FROM events WHERE id = 1", "UPDATE events SET what = 'newer' WHERE id = 2", false},
		{a, "SELECT what FROM early WHERE id = 1", "UPDATE public.events SET what = 'newest' WHERE id = 1", true},
		{a, "SELECT what FROM other.keys WHERE id = '{" + strings.ToUpper(id) + "}'", "INSERT INTO other.keys (id, what) VALUES ('" + id + "', 'new')", true},
		{a, "SELECT what FROM other.keys WHERE id = '" + id + "'", "DELETE FROM other.keys WHERE id = '7" + id[1:] + "'", false},
	} {
		c.app.once(c.read, raw(c.read))
		must(t, c.app.db.Exec(c.write).Error)
		_, loaded := c.app.once(c.read, raw(c.read))
		equal(t, c.read+" after "+c.write, loaded, c.reloads)
	}
}
