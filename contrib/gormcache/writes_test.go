package gormcache_test

import (
	"database/sql"
	"errors"
	"slices"
	"strings"
	"testing"

	"gorm.io/driver/mysql"
	"gorm.io/gorm"
	"gorm.io/gorm/clause"

	"example.com/layercache/contrib/gormcache"
)

func TestSQLite(t *testing.T) { testDialect(t, sqliteServer) }

func TestPostgreSQL(t *testing.T) {
	s := startPostgres(t)
	testDialect(t, s)
	t.Run("functions, partitions and schemas", func(t *testing.T) { testPostgresCatalog(t, s) })
	t.Run("cancelled after the commit", func(t *testing.T) { testCancelAfterCommit(t, s) })
	t.Run("slow commit", func(t *testing.T) { testSlowCommit(t, s) })
}

func TestMariaDB(t *testing.T) {
	s := startMariaDB(t)
	testDialect(t, s)
	t.Run("cancelled write", func(t *testing.T) { testCancelledWrite(t, s) })
	t.Run("without RETURNING", func(t *testing.T) {
		testWrites(t, newApp(t, s, setup{disguise: func(d gorm.Dialector) gorm.Dialector {
			d.(*mysql.Dialector).DisableWithReturning = true
			return d
		}}), func(w write) (bool, bool) { return strings.HasPrefix(w.name, "create"), w.name == "create" })
	})
	t.Run("as an unknown dialect", func(t *testing.T) {
		testWrites(t, newApp(t, s, setup{
			disguise: func(d gorm.Dialector) gorm.Dialector { return unknownDialect{d.(*mysql.Dialector)} },
			options:  []gormcache.Option{gormcache.Affects("posts", "comments", "post_labels")},
		}), func(w write) (bool, bool) { return w.common, w.name == "author by key" })
	})
}

type unknownDialect struct{ *mysql.Dialector }

func (unknownDialect) Name() string { return "unknown" }

func testDialect(t *testing.T, s server) {
	a := newApp(t, s, setup{})
	t.Run("writes", func(t *testing.T) { testWrites(t, a, func(write) (bool, bool) { return true, true }) })
	t.Run("refused insert", func(t *testing.T) {
		a.with(t).reset()
		equal(t, "dropped", a.drops(func(db *gorm.DB) error { return expect(db.Create(&Author{Email: "e1"}).Error != nil) }, "author1", "pluck"), "")
	})
	t.Run("loader in a transaction", func(t *testing.T) { testLoaderInTransaction(t, a.with(t)) })
	for name, config := range map[string]gorm.Config{"PrepareStmt": {PrepareStmt: true}, "SkipDefaultTransaction": {SkipDefaultTransaction: true}} {
		t.Run(name, func(t *testing.T) {
			testWrites(t, joinApp(t, a.dialect, a.dsn, setup{config: config}), func(w write) (bool, bool) { return w.common, true })
		})
	}
	t.Run("history", func(t *testing.T) { testHistory(t, a.with(t)) })
	t.Run("triggers", func(t *testing.T) { testTriggers(t, a.with(t)) })
	t.Run("migrator", func(t *testing.T) { testMigrator(t, s) })
}

// A write changes the answer to some of the queries.
type write struct {
	name   string
	only   string // the dialects that have it; empty for all
	common bool   // it is also run with other settings
	keeps  string // queries that must not be loaded again
	do     func(db *gorm.DB) error
}

func execs(sql string, args ...any) func(*gorm.DB) error {
	return func(db *gorm.DB) error { return db.Exec(sql, args...).Error }
}

func retitle(db *gorm.DB) error { return db.Model(&Post{ID: 1}).Update("title", "new").Error }

const (
	otherPosts   = "post2 posts23 post9 rawPost2 generic2 "
	notPosts     = "author1 author2 author4 labelGo labelSQL pluck cte union declared row "
	notComments  = "comment1 comment3 count comma selected link1 link2 "
	besidesPost1 = otherPosts + notPosts + notComments + "post4"
)

var errGiveUp = errors.New("given up")

var writes = []write{
	{name: "update", common: true, keeps: besidesPost1, do: retitle},
	{name: "save", keeps: besidesPost1, do: func(db *gorm.DB) error { return db.Save(&Post{ID: 1, AuthorID: 2, Title: "new"}).Error }},
	{name: "save a new row", keeps: "post1 post4", do: func(db *gorm.DB) error { return db.Save(&Post{ID: 9, AuthorID: 1}).Error }},
	{name: "updates that repeat the key", keeps: "author2 author4", do: func(db *gorm.DB) error {
		return db.Model(&Author{ID: 1}).Updates(Author{ID: 1, Name: "new"}).Error
	}},
	{name: "author by key", common: true, keeps: "author2 post1 list named", do: func(db *gorm.DB) error {
		return db.Table("authors").Where("id IN ?", []int{1, 3}).Update("name", "new").Error
	}},
	{name: "update by condition", keeps: notPosts + notComments, do: func(db *gorm.DB) error {
		return db.Model(&Post{}).Where("author_id = ?", 1).Update("title", "new").Error
	}},
	{name: "update by key or condition", keeps: notPosts, do: func(db *gorm.DB) error {
		return db.Model(&Post{}).Where("title = ?", "p2").Or("id = ?", 3).Update("title", "new").Error
	}},
	{name: "update all but a key", keeps: notPosts, do: func(db *gorm.DB) error {
		return db.Model(&Post{}).Not("id = ?", 3).Update("title", "new").Error
	}},
	{name: "update from a subquery", keeps: "author2 comment1 count", do: execs("UPDATE authors SET name = (SELECT max(body) FROM comments) WHERE id = 1")},
	{name: "change a key", keeps: "post1 post2 post4 author1", do: func(db *gorm.DB) error { return db.Model(&Post{ID: 3}).Update("id", 9).Error }},
	{name: "compute a key", keeps: notPosts, do: func(db *gorm.DB) error {
		return db.Model(&Post{ID: 3}).Update("id", gorm.Expr("id + 6")).Error
	}},
	{name: "change a rowid", only: "sqlite", do: execs("UPDATE comments SET rowid = 4 WHERE id = 2")},
	{name: "string key", keeps: "labelSQL post1", do: func(db *gorm.DB) error { return db.Save(&Label{Code: "go", Color: "new"}).Error }},
	{name: "string key in other case", only: "mysql", keeps: "labelSQL", do: execs("UPDATE labels SET color = 'new' WHERE code = ?", "Go  ")},
	{name: "string key with an accent", only: "mysql", do: execs("UPDATE labels SET color = 'new' WHERE code = ?", "gó")},
	{name: "string that is cut to a number", only: "mysql", do: execs("UPDATE IGNORE posts SET title = 'new' WHERE id = ?", "1st")},

	{name: "create", common: true, keeps: "post1 post5 " + otherPosts + notPosts + notComments, do: func(db *gorm.DB) error {
		return db.Create(&Post{AuthorID: 1}).Error
	}},
	{name: "create several", common: true, keeps: "post1 " + otherPosts, do: func(db *gorm.DB) error {
		return db.Create([]*Post{{AuthorID: 1}, {AuthorID: 2}}).Error
	}},
	{name: "create in batches", keeps: "post1 " + otherPosts, do: func(db *gorm.DB) error {
		return db.CreateInBatches([]Post{{AuthorID: 1}, {AuthorID: 2}}, 1).Error
	}},
	{name: "create with and without keys", keeps: notPosts, do: func(db *gorm.DB) error {
		return db.Create([]Post{{AuthorID: 1}, {ID: 9, AuthorID: 2}}).Error
	}},
	{name: "create from a map", keeps: notPosts, do: func(db *gorm.DB) error {
		return db.Model(&Post{}).Create(map[string]any{"author_id": 1, "title": "new"}).Error
	}},
	{name: "create with the key omitted", keeps: notPosts, do: func(db *gorm.DB) error { return db.Omit("id").Create(&Post{ID: 9, AuthorID: 1}).Error }},
	{name: "create with the key 0", only: "mysql", do: execs("INSERT INTO posts (id, author_id, title) VALUES (0, 1, 'new')")},
	{name: "create with associations", common: true, keeps: "post1 post2 author1 comment1 labelSQL link1", do: func(db *gorm.DB) error {
		return db.Create(&Post{Author: &Author{Email: "e4"}, Comments: []Comment{{Body: "new"}}, Labels: []Label{{Code: "go"}}}).Error
	}},
	{name: "upsert by key", keeps: "post2 author1", do: func(db *gorm.DB) error {
		return db.Save([]Post{{ID: 1, AuthorID: 1, Title: "new"}, {ID: 9, AuthorID: 1}}).Error
	}},
	{name: "upsert by another unique key", keeps: "post1", do: func(db *gorm.DB) error {
		return db.Clauses(clause.OnConflict{Columns: []clause.Column{{Name: "email"}}, DoUpdates: clause.AssignmentColumns([]string{"name"})}).
			Create(&Author{ID: 7, Email: "e1", Name: "new"}).Error
	}},
	{name: "replace", only: "sqlite mysql", keeps: "post1", do: execs("REPLACE INTO authors (id, name, email) VALUES (4, 'new', 'e3')")},
	{name: "first or create", keeps: "author1", do: func(db *gorm.DB) error { return db.FirstOrCreate(&Author{}, Author{Email: "e4"}).Error }},

	{name: "soft delete", common: true, keeps: besidesPost1, do: func(db *gorm.DB) error { return db.Delete(&Post{}, 1).Error }},
	{name: "delete that cascades", common: true, keeps: otherPosts + notPosts, do: func(db *gorm.DB) error { return db.Unscoped().Delete(&Post{ID: 1}).Error }},
	{name: "delete by composite key", keeps: "link2 post1 labelGo", do: func(db *gorm.DB) error { return db.Delete(&PostLabel{1, "go"}).Error }},
	{name: "delete by half a key", keeps: "post1", do: execs("DELETE FROM post_labels WHERE post_id = 1")},
	{name: "delete with associations", keeps: otherPosts + notPosts, do: func(db *gorm.DB) error { return db.Select("Comments").Delete(&Post{ID: 1}).Error }},
	{name: "append to many2many", keeps: "link1 link2 post2 labelGo", do: func(db *gorm.DB) error {
		return db.Model(&Post{ID: 1}).Association("Labels").Append(&Label{Code: "sql"})
	}},
	{name: "replace many2many", keeps: "post2 labelGo", do: func(db *gorm.DB) error {
		return db.Model(&Post{ID: 1}).Association("Labels").Replace(&Label{Code: "sql"})
	}},
	{name: "clear has many", keeps: "post2 author1", do: func(db *gorm.DB) error {
		return db.Model(&Post{ID: 1}).Association("Comments").Unscoped().Clear()
	}},

	{name: "exec by key", common: true, keeps: besidesPost1, do: execs("UPDATE posts SET title = ? WHERE id = ?", "new", 1)},
	{name: "exec with named arguments", keeps: besidesPost1, do: execs("UPDATE posts SET title = @t WHERE id = @id", sql.Named("id", 1), sql.Named("t", "new"))},
	{name: "exec of an insert", keeps: notPosts, do: execs("INSERT INTO posts (author_id, title) SELECT id, name FROM authors")},
	{name: "exec of two", only: "sqlite postgres", keeps: "labelGo", do: execs("UPDATE posts SET title = 'new' WHERE id = 1; UPDATE authors SET name = ';'")},
	{name: "update with a join", only: "mysql", do: execs("UPDATE posts p JOIN authors a ON a.id = p.author_id SET a.name = 'new' WHERE p.id = 2")},
	{name: "write in a CTE", only: "postgres", keeps: "post1", do: func(db *gorm.DB) error {
		return db.Raw("WITH gone AS (DELETE FROM comments RETURNING id) SELECT count(*) FROM gone").Scan(new(int)).Error
	}},
	{name: "write to a view", only: "postgres mysql", do: execs("UPDATE titles SET title = 'new'")},
	{name: "write to a declared view", only: "postgres mysql", keeps: "post1", do: execs("UPDATE names SET name = 'new' WHERE id = 1")},
	{name: "truncate", only: "postgres mysql", keeps: "post1", do: execs("TRUNCATE TABLE comments")},
	{name: "returning through Scan", only: "sqlite postgres", common: true, keeps: besidesPost1, do: func(db *gorm.DB) error {
		var got map[string]any
		err := db.Raw("UPDATE posts SET title = 'new' WHERE id = ? RETURNING title", 1).Scan(&got).Error
		return errors.Join(err, expect(got["title"] == "new"))
	}},
	{name: "returning through Find", only: "sqlite postgres", keeps: besidesPost1, do: func(db *gorm.DB) error {
		return db.Raw("UPDATE posts SET title = 'new' WHERE id = 1 RETURNING *").Find(&[]Post{}).Error
	}},
	{name: "returning through Row", keeps: notPosts, do: func(db *gorm.DB) error {
		var id int
		err := db.Raw("INSERT INTO posts (author_id, title) VALUES (1, 'new') RETURNING id").Row().Scan(&id)
		return errors.Join(err, expect(id == 4))
	}},
	{name: "generic update", common: true, keeps: besidesPost1, do: func(db *gorm.DB) error {
		_, err := gorm.G[Post](db).Where("id = ?", 1).Update(db.Statement.Context, "title", "new")
		return err
	}},
	{name: "generic create", keeps: "post1", do: func(db *gorm.DB) error { return gorm.G[Post](db).Create(db.Statement.Context, &Post{AuthorID: 1}) }},
	{name: "generic exec", keeps: "post1", do: func(db *gorm.DB) error { return gorm.G[Post](db).Exec(db.Statement.Context, "DELETE FROM comments") }},

	{name: "transaction", common: true, keeps: besidesPost1, do: func(db *gorm.DB) error { return db.Transaction(retitle) }},
	{name: "begin and commit", common: true, keeps: besidesPost1, do: func(db *gorm.DB) error {
		tx := db.Begin()
		defer tx.Rollback()
		return errors.Join(retitle(tx), tx.Commit().Error)
	}},
	{name: "nested transaction", common: true, keeps: besidesPost1, do: func(db *gorm.DB) error {
		return db.Transaction(func(tx *gorm.DB) error {
			undone := tx.Transaction(func(tx *gorm.DB) error { return errors.Join(retitle(tx), errGiveUp) })
			return errors.Join(expect(errors.Is(undone, errGiveUp)), tx.Transaction(retitle))
		})
	}},
	{name: "prepared session", common: true, keeps: besidesPost1, do: func(db *gorm.DB) error {
		return db.Session(&gorm.Session{PrepareStmt: true}).Transaction(func(tx *gorm.DB) error { return tx.Transaction(retitle) })
	}},
	{name: "connection", common: true, keeps: besidesPost1, do: func(db *gorm.DB) error { return db.Connection(retitle) }},
	{name: "transaction on a connection", common: true, keeps: besidesPost1, do: func(db *gorm.DB) error {
		return db.Connection(func(conn *gorm.DB) error { return conn.Transaction(retitle) })
	}},
}

func expect(ok bool) error {
	if !ok {
		return errors.New("the result is not the expected one")
	}
	return nil
}

// testWrites caches every query, makes a write, and compares every query with the database.
// For each write, choose says whether to make it, and whether to insist on what it keeps.
func testWrites(t *testing.T, a *app, choose func(write) (run, narrow bool)) {
	for _, w := range writes {
		run, narrow := choose(w)
		if !run || w.only != "" && !strings.Contains(w.only, a.dialect) {
			continue
		}
		t.Run(w.name, func(t *testing.T) {
			a.with(t).reset()
			before := map[string]string{}
			for _, name := range allQueries {
				before[name], _ = a.cached(name)
			}
			must(t, w.do(a.db.WithContext(t.Context())))

			changed := false
			for _, name := range allQueries {
				got, loaded := a.cached(name)
				if want := a.actual(name); got != want {
					t.Errorf("%s is stale: got %s, want %s", name, got, want)
				}
				if narrow && loaded && slices.Contains(strings.Fields(w.keeps), name) {
					t.Errorf("%s was loaded again", name)
				}
				changed = changed || got != before[name]
			}
			if !changed {
				t.Error("the write changed no query's answer")
			}
			awaitKept(a, "view") // which depends on any write
		})
	}
}
