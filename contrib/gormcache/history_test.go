package gormcache_test

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"sync"
	"testing"
	"time"

	"gorm.io/gorm"
	"gorm.io/gorm/clause"

	"example.com/layercache/internal/redistest"
)

// randomWrite makes a write, or a transaction of them. The database may refuse it for a key.
func randomWrite(r *rand.Rand, db *gorm.DB, depth int) error {
	id, author, text := 1+r.Int64N(9), 1+r.Int64N(3), fmt.Sprint("t", r.Uint32())
	code := []string{"go", "sql", "GO", "gö"}[r.IntN(4)]
	switch r.IntN(16 - 3*min(depth/2, 1)) {
	case 0:
		return db.Save(&Post{ID: id, AuthorID: author, Title: text}).Error
	case 1:
		return db.Create(&Post{AuthorID: author, Title: text, Comments: []Comment{{Body: text}}}).Error
	case 2:
		return db.Model(&Post{}).Where("author_id = ?", author).Or("id = ?", id).Update("title", text).Error
	case 3:
		return db.Delete(&Post{}, id).Error
	case 4:
		return db.Unscoped().Delete(&Post{}, []int64{id, 1 + r.Int64N(9)}).Error
	case 5:
		return db.Model(&Post{ID: id}).Update("id", 1+r.Int64N(9)).Error
	case 6:
		return db.Model(&Author{ID: author}).Update("name", text).Error
	case 7:
		return db.Clauses(clause.OnConflict{Columns: []clause.Column{{Name: "email"}}, DoUpdates: clause.AssignmentColumns([]string{"name"})}).
			Create(&Author{ID: 4, Email: fmt.Sprint("e", 1+r.IntN(4)), Name: text}).Error
	case 8:
		return db.Save(&Comment{ID: 1 + r.Int64N(4), PostID: id, Body: text}).Error
	case 9:
		return db.Model(&Post{ID: author}).Association("Labels").Replace(&Label{Code: code})
	case 10:
		return db.Save(&Label{Code: code, Color: text}).Error
	case 11:
		return db.Exec("UPDATE comments SET body = ? WHERE post_id <= ?", text, id).Error
	case 12:
		return db.Exec("UPDATE posts SET deleted_at = NULL, title = ? WHERE id = ?", text, id).Error
	}
	return db.Transaction(func(tx *gorm.DB) error {
		for range 1 + r.IntN(3) {
			if err := randomWrite(r, tx, depth+1); err != nil && !errors.Is(err, errGiveUp) {
				return err
			}
		}
		if r.IntN(3) == 0 {
			return errGiveUp
		}
		return nil
	})
}

// testHistory has two instances take turns at random writes, while both keep reading.
func testHistory(t *testing.T, seeded *app) {
	const steps = 80
	seeded.reset()
	redis := redistest.Start(t)
	apps := []*app{
		joinApp(t, seeded.dialect, seeded.dsn, setup{store: newStore(t, redis.Client(t), time.Minute)}),
		joinApp(t, seeded.dialect, seeded.dsn, setup{store: newStore(t, redis.Client(t), time.Minute), config: gorm.Config{SkipDefaultTransaction: true}}),
	}
	reading, stop := context.WithCancel(t.Context())
	var readers sync.WaitGroup
	defer readers.Wait()
	defer stop()
	for i, a := range apps {
		readers.Go(func() {
			for r := rand.New(rand.NewPCG(1, uint64(i))); reading.Err() == nil; time.Sleep(200 * time.Microsecond) {
				a.cached(allQueries[r.IntN(len(allQueries))])
			}
		})
	}

	r, committed := rand.New(rand.NewPCG(18, 1)), 0
	for step := 0; step < steps && !t.Failed(); step++ {
		writer, other := apps[step%2], apps[1-step%2]
		if randomWrite(r, writer.db, 0) == nil {
			committed++
		}
		for _, name := range allQueries {
			want := writer.actual(name)
			redistest.Await(t, fmt.Sprintf("%s to follow step %d", name, step), func() bool {
				if got, _ := writer.cached(name); got != want {
					t.Fatalf("step %d: %s is stale: got %s, want %s", step, name, got, want)
				}
				got, _ := other.cached(name)
				return got == want
			})
		}
	}
	if committed < steps/2 {
		t.Errorf("only %d of %d writes committed", committed, steps)
	}
}
