package localcache_test

import (
	"fmt"
	"log"

	"example.com/layercache/localcache"
)

func Example() {
	names, err := localcache.New[int64, string](64 << 20)
	if err != nil {
		log.Fatal(err)
	}
	defer names.Close()

	name := "Corner Bakery"
	names.Set(42, name, int64(len(name)))
	if found := names.Get(42); found != nil {
		fmt.Println(*found)
	}
	names.Delete(42)
	fmt.Println(names.Get(42))
	// Output:
	// Corner Bakery
	// <nil>
}
