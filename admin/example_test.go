package admin_test

import (
	"context"
	"crypto/subtle"
	"fmt"
	"log"
	"net/http"
	"net/http/httptest"
	"time"

	"example.com/layercache/admin"
	"example.com/layercache/layered"
)

func loadShop(context.Context, int64) (string, error) { return "Corner Bakery", nil }

// isOperator stands for the application's own check.
func isOperator(r *http.Request) bool {
	return subtle.ConstantTimeCompare([]byte(r.Header.Get("Authorization")), []byte("Bearer example")) == 1
}

func ExampleHandler() {
	ctx, mux := context.Background(), http.NewServeMux()
	var store layered.Store // a *redisstore.Store, if there are other instances

	group, err := layered.NewGroup(layered.GroupOptions{Store: store, LocalBytes: 512 << 20})
	if err != nil {
		log.Panic(err)
	}
	defer group.Close()

	shops, err := layered.New(layered.Options[int64, string]{Name: "shop", Group: group, TTL: time.Hour, Load: loadShop})
	if err != nil {
		log.Panic(err)
	}

	mux.Handle("/ops/caches", admin.Handler(group, admin.Options{Authorize: isOperator}))

	_, _ = shops.Get(ctx, 42)
	info, err := shops.Inspect(ctx, 42)
	fmt.Println(info.Local.Present, info.Local.Valid, err)

	r, w := httptest.NewRequest(http.MethodPost, "/ops/caches?format=json&action=delete&cache=shop&key=42", nil), httptest.NewRecorder()
	r.Header.Set("Authorization", "Bearer example")
	mux.ServeHTTP(w, r)
	_, present, _ := shops.GetIfPresent(ctx, 42)
	fmt.Println(w.Code, present)
	// Output:
	// true true <nil>
	// 200 false
}
