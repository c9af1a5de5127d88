package gormcache_test

import (
	"context"
	"encoding/json"
	"errors"
	"log/slog"
	"maps"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"gorm.io/gorm"
	"gorm.io/gorm/logger"

	"example.com/layercache/contrib/gormcache"
	"example.com/layercache/dbtag"
	"example.com/layercache/layered"
)

type Author struct {
	ID    int64
	Name  string
	Email string `gorm:"size:64;unique"`
	Posts []Post `json:",omitempty"`
}

type Post struct {
	ID        int64
	AuthorID  int64
	Title     string
	Author    *Author        `json:",omitempty"`
	Comments  []Comment      `json:",omitempty" gorm:"constraint:OnDelete:CASCADE,OnUpdate:CASCADE"`
	Labels    []Label        `json:",omitempty" gorm:"many2many:post_labels;constraint:OnDelete:CASCADE"`
	DeletedAt gorm.DeletedAt `json:"-"`
}

type Comment struct {
	ID, PostID int64
	Body       string
}

type Label struct {
	Code  string `gorm:"primaryKey;size:32"`
	Color string
}

type PostLabel struct {
	PostID    int64  `gorm:"primaryKey"`
	LabelCode string `gorm:"primaryKey"`
}

// A query reads something that a cache can hold.
type query func(db *gorm.DB) (any, error)

func into[T any](read func(db *gorm.DB, dest *T) *gorm.DB) query {
	return func(db *gorm.DB) (any, error) {
		var dest T
		return &dest, read(db, &dest).Error
	}
}

func first[T any](conds ...any) query {
	return into(func(db *gorm.DB, dest *T) *gorm.DB { return db.First(dest, conds...) })
}

func raw(sql string, args ...any) query {
	return into(func(db *gorm.DB, dest *[]string) *gorm.DB { return db.Raw(sql, args...).Scan(dest) })
}

func posts(narrow func(*gorm.DB) *gorm.DB) query {
	return into(func(db *gorm.DB, dest *[]Post) *gorm.DB { return db.Scopes(narrow).Order("1").Find(dest) })
}

func byID(db *gorm.DB) *gorm.DB { return db.Order("1") }

// queries are read before and after each write. The tests' rows have ids from 1, and the next generated ids are 4.
var queries = map[string]query{
	"post1":     first[Post](1),
	"post2":     first[Post]("id = ?", "2"),
	"post4":     first[Post](4),
	"post5":     first[Post](&Post{ID: 5}),
	"post9":     first[Post](map[string]any{"id": 9}),
	"posts23":   posts(func(db *gorm.DB) *gorm.DB { return db.Where([]int{2, 3}) }),
	"author1":   first[Author](1),
	"author2":   first[Author](2),
	"author4":   first[Author](4),
	"comment1":  first[Comment](1),
	"comment3":  first[Comment](3),
	"comment4":  first[Comment](4),
	"labelGo":   first[Label]("code = ?", "go"),
	"labelCaps": first[Label]("code = ?", "GO "),
	"labelLike": first[Label]("code = ?", "gö"),
	"labelSQL":  first[Label]("code = ?", "sql"),
	"link1":     first[PostLabel](&PostLabel{PostID: 1, LabelCode: "go"}),
	"link2":     first[PostLabel](&PostLabel{PostID: 2, LabelCode: "sql"}),
	"rawPost2":  raw("SELECT title FROM posts p WHERE p.id = 2 -- OR id = 1"),
	"generic2": func(db *gorm.DB) (any, error) {
		return gorm.G[Post](db).Where("id = ?", 2).First(db.Statement.Context)
	},

	"list":  posts(byID),
	"or":    posts(func(db *gorm.DB) *gorm.DB { return db.Where("id = ?", 2).Or("title <> ?", "") }),
	"orSQL": posts(func(db *gorm.DB) *gorm.DB { return db.Unscoped().Where("title <> '' or\ttitle = '' AND id = 2") }),
	"not":   posts(func(db *gorm.DB) *gorm.DB { return db.Not(&Post{ID: 2}) }),
	"alias": posts(func(db *gorm.DB) *gorm.DB { return db.Unscoped().Table("posts AS p").Where("p.author_id = ?", 1) }),
	"joins": posts(func(db *gorm.DB) *gorm.DB { return db.Joins("Author").Where("posts.id = ?", 1) }),
	"joinsSQL": posts(func(db *gorm.DB) *gorm.DB {
		return db.Joins("JOIN comments ON comments.post_id = posts.id AND body = ?", "c1").Where("comments.id = 1")
	}),
	"subquery": posts(func(db *gorm.DB) *gorm.DB {
		return db.Where("id = 1 AND author_id IN (?)", db.Session(&gorm.Session{NewDB: true}).Model(&Author{}).Select("id").Where("name = 'a1'"))
	}),
	"preload": posts(func(db *gorm.DB) *gorm.DB {
		return db.Preload("Author").Preload("Comments", byID).Preload("Labels", byID).Where(1)
	}),
	"association": func(db *gorm.DB) (any, error) {
		var labels []Label
		return &labels, db.Model(&Post{ID: 1}).Order("1").Association("Labels").Find(&labels)
	},
	"count": into(func(db *gorm.DB, n *int64) *gorm.DB { return db.Model(&Comment{}).Count(n) }),
	"pluck": into(func(db *gorm.DB, names *[]string) *gorm.DB {
		return db.Model(&Author{}).Order("id").Pluck("name", names)
	}),
	"selected": raw("SELECT (SELECT coalesce(max(body), '') FROM comments) FROM authors WHERE id = ?", 2),
	"comma":    raw("SELECT body FROM authors a, comments c WHERE a.id = 2 ORDER BY c.id"),
	"cte":      raw("WITH named AS (SELECT name FROM authors) SELECT name FROM named ORDER BY name"),
	"union":    raw("SELECT name FROM authors WHERE id = 2 UNION SELECT color FROM labels ORDER BY 1"),
	"view":     raw("SELECT title FROM titles ORDER BY title"),
	"declared": raw("SELECT name FROM names ORDER BY name"),
	"named": func(db *gorm.DB) (any, error) {
		return raw("SELECT title FROM titles ORDER BY title")(db.Clauses(gormcache.Reads("posts")))
	},
	"row": func(db *gorm.DB) (any, error) {
		var n int
		return &n, db.Table("labels").Select("count(*)").Row().Scan(&n)
	},
	"byHand": func(db *gorm.DB) (any, error) {
		layered.AddTags(db.Statement.Context, dbtag.Where("posts", "author_id", 1))
		return raw("SELECT title FROM posts WHERE author_id = 1 ORDER BY id")(db.WithContext(context.Background()))
	},
}

// An app is one instance of a service: a database with the plugin, and a cache of queries.
type app struct {
	tb           testing.TB
	dialect, dsn string
	db           *gorm.DB // has the plugin
	plain        *gorm.DB // has not
	group        *layered.Group
	cache        *layered.Cache[string, string]

	mu       sync.Mutex
	loads    map[string]int
	warnings strings.Builder
}

// A setup is how an app differs from the default.
type setup struct {
	store    layered.Store
	config   gorm.Config
	options  []gormcache.Option
	disguise func(gorm.Dialector) gorm.Dialector
}

var quiet = slog.New(slog.DiscardHandler)

// newApp returns an app on a new database with the tests' tables and rows.
func newApp(tb testing.TB, s server, with setup) *app {
	dsn := s.create(tb)
	db := open(tb, dialector(s.dialect, dsn), gorm.Config{Logger: logger.Discard})
	must(tb, db.AutoMigrate(&Author{}, &Post{}, &Comment{}, &Label{}))
	must(tb, db.Exec("CREATE VIEW titles AS SELECT title FROM posts").Error)
	must(tb, db.Exec("CREATE VIEW names AS SELECT id, name FROM authors").Error)
	a := joinApp(tb, s.dialect, dsn, with)
	a.reset()
	return a
}

// joinApp returns another instance on a database that exists.
func joinApp(tb testing.TB, dialect, dsn string, with setup) *app {
	a := &app{tb: tb, dialect: dialect, dsn: dsn, loads: map[string]int{}}
	var err error
	a.group, err = layered.NewGroup(layered.GroupOptions{Store: with.store, LocalBytes: 8 << 20, Logger: quiet})
	must(tb, err)
	tb.Cleanup(func() { _ = a.group.Close() })
	a.cache, err = layered.New(layered.Options[string, string]{
		Name: "queries", TTL: time.Hour, Group: a.group,
		Load: func(ctx context.Context, name string) (string, error) {
			a.mu.Lock()
			a.loads[name]++
			a.mu.Unlock()
			return render(queries[name](a.db.WithContext(ctx)))
		},
	})
	must(tb, err)

	a.plain = open(tb, dialector(dialect, dsn), gorm.Config{Logger: logger.Discard})
	watched := dialector(dialect, dsn)
	if with.disguise != nil {
		watched = with.disguise(watched)
	}
	with.config.Logger = warnings{logger.Discard, a}
	a.db = open(tb, watched, with.config)
	must(tb, a.db.Use(gormcache.New(a.group, append(with.options, gormcache.View("names", "authors"))...)))
	return a
}

func open(tb testing.TB, d gorm.Dialector, config gorm.Config) *gorm.DB {
	db, err := gorm.Open(d, &config)
	must(tb, err)
	pool, err := db.DB()
	must(tb, err)
	pool.SetMaxIdleConns(8)
	tb.Cleanup(func() { _ = pool.Close() })
	return db
}

type warnings struct {
	logger.Interface
	*app
}

func (w warnings) Warn(_ context.Context, _ string, args ...any) {
	w.mu.Lock()
	defer w.mu.Unlock()
	_ = json.NewEncoder(&w.app.warnings).Encode(args)
}

// reset puts back the tests' rows, and clears the cache.
func (a *app) reset() {
	a.tb.Helper()
	for _, table := range []string{"post_labels", "comments", "labels", "posts", "authors"} {
		a.behind("DELETE FROM " + table)
	}
	a.behind("INSERT INTO authors (id, name, email) VALUES (1, 'a1', 'e1'), (2, 'a2', 'e2'), (3, 'a3', 'e3')",
		"INSERT INTO posts (id, author_id, title) VALUES (1, 1, 'p1'), (2, 2, 'p2'), (3, 1, 'p3')",
		"INSERT INTO comments (id, post_id, body) VALUES (1, 1, 'c1'), (2, 1, 'c2'), (3, 3, 'c3')",
		"INSERT INTO labels (code, color) VALUES ('go', 'blue'), ('sql', 'red')",
		"INSERT INTO post_labels (post_id, label_code) VALUES (1, 'go'), (2, 'sql')")
	for _, table := range []string{"authors", "posts", "comments"} {
		a.behind(strings.ReplaceAll(map[string]string{
			"sqlite":   "UPDATE sqlite_sequence SET seq = 3 WHERE name = '%'",
			"postgres": "SELECT setval('%_id_seq', 3)",
			"mysql":    "ALTER TABLE % AUTO_INCREMENT = 4",
		}[a.dialect], "%", table))
	}
	must(a.tb, a.cache.Clear(context.Background()))
}

// behind runs SQL that the plugin does not see.
func (a *app) behind(statements ...string) {
	a.tb.Helper()
	for _, statement := range statements {
		must(a.tb, a.plain.Exec(statement).Error)
	}
}

func render(value any, err error) (string, error) {
	if errors.Is(err, gorm.ErrRecordNotFound) {
		return "", layered.ErrNotFound
	}
	text, _ := json.Marshal(value)
	return string(text), err
}

func orAbsent(tb testing.TB, value string, err error) string {
	tb.Helper()
	if errors.Is(err, layered.ErrNotFound) {
		return "absent"
	}
	if err != nil {
		tb.Error(err)
	}
	return value
}

// cached returns the cache's answer to a query, and whether it had to load it.
func (a *app) cached(name string) (value string, loaded bool) {
	a.tb.Helper()
	count := func() int {
		a.mu.Lock()
		defer a.mu.Unlock()
		return a.loads[name]
	}
	before := count()
	value, err := a.cache.Get(context.Background(), name)
	return orAbsent(a.tb, value, err), count() > before
}

// actual returns the database's answer to a query.
func (a *app) actual(name string) string {
	a.tb.Helper()
	value, err := render(queries[name](a.plain))
	return orAbsent(a.tb, value, err)
}

var allQueries = slices.Sorted(maps.Keys(queries))

// check fails the test if the cache and the database differ on any of these queries.
func (a *app) check(names ...string) {
	a.tb.Helper()
	for _, name := range names {
		got, _ := a.cached(name)
		if want := a.actual(name); got != want {
			a.tb.Errorf("%s is stale: got %s, want %s", name, got, want)
		}
	}
}

// isKept reports whether a query is answered from the cache when it is asked twice, as it is not while it is marked.
func (a *app) isKept(name string) bool {
	a.tb.Helper()
	a.cached(name)
	_, loaded := a.cached(name)
	return !loaded
}

// with returns the app, reporting to a subtest until that ends.
func (a *app) with(tb testing.TB) *app {
	outer := a.tb
	a.tb = tb
	tb.Cleanup(func() { a.tb = outer })
	return a
}
