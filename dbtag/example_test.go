package dbtag_test

import (
	"context"
	"fmt"
	"log"
	"time"

	"example.com/layercache/dbtag"
	"example.com/layercache/layered"
)

func Example() {
	ctx := context.Background()
	titles := map[int64][]string{7: {"Hello"}} // stands for the database

	byAuthor, err := layered.New(layered.Options[int64, []string]{
		Name: "titles-by-author", TTL: time.Hour,
		Load: func(ctx context.Context, author int64) ([]string, error) {
			layered.AddTags(ctx, dbtag.Where("posts", "author_id", author))
			return titles[author], nil
		},
	})
	if err != nil {
		log.Fatal(err)
	}
	defer byAuthor.Close()
	fmt.Println(byAuthor.Get(ctx, 7))

	// The follower or the GORM plugin would make this call for you.
	titles[7] = []string{"Hello", "Again"}
	fmt.Println(byAuthor.InvalidateTags(ctx, dbtag.Row("posts", 2)))
	fmt.Println(byAuthor.Get(ctx, 7))
	// Output:
	// [Hello] <nil>
	// <nil>
	// [Hello Again] <nil>
}
