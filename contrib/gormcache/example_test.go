package gormcache_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"time"

	"github.com/glebarez/sqlite"
	"gorm.io/gorm"

	"example.com/layercache/contrib/gormcache"
	"example.com/layercache/layered"
)

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

func Example() {
	group, err := layered.NewGroup(layered.GroupOptions{}) // give it a Store to share it between replicas
	check(err)
	defer group.Close()
	db, err := gorm.Open(sqlite.Open("file:example?mode=memory&cache=shared"))
	check(err)
	pool, err := db.DB()
	check(err)
	defer pool.Close()

	check(db.Use(gormcache.New(group)))

	notes, err := layered.New(layered.Options[int64, Note]{
		Name: "notes", TTL: time.Hour, Group: group,
		Load: func(ctx context.Context, id int64) (note Note, err error) {
			err = db.WithContext(ctx).Take(&note, id).Error
			if errors.Is(err, gorm.ErrRecordNotFound) {
				err = layered.ErrNotFound
			}
			return note, err
		},
	})
	check(err)

	ctx := context.Background()
	check(db.AutoMigrate(&Note{}))
	check(db.Create(&Note{Text: "draft"}).Error)
	fmt.Println(notes.Get(ctx, 1))
	check(db.Exec("UPDATE notes SET text = 'final' WHERE text = 'draft'").Error)
	fmt.Println(notes.Get(ctx, 1))
	// Output:
	// {1 draft} <nil>
	// {1 final} <nil>
}

func ExampleAffects() {
	var (
		db    *gorm.DB
		group *layered.Group
	)
	check(db.Use(gormcache.New(group,
		gormcache.View("top_posts", "posts", "votes"), // a view, or a function that only reads
		gormcache.Affects("votes", "posts"),           // a trigger on votes updates posts
		gormcache.Affects("users"),                    // a trigger on users only sets updated_at
	)))
}

func ExampleReads() {
	var (
		ctx    context.Context
		db     *gorm.DB
		titles []string
	)
	check(db.WithContext(ctx).Clauses(gormcache.Reads("posts")).Raw("SELECT title FROM search_posts(?)", "tea").Scan(&titles).Error)
	check(db.WithContext(ctx).Clauses(gormcache.Writes("posts", "archive")).Exec("CALL archive_posts()").Error)
}
