package app_test

import (
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"example.com/layercache/internal/redistest"
)

func TestAPI(t *testing.T) {
	t.Parallel()
	db, _ := createDB(t)
	a := start(t, db, redistest.Start(t).Addr())
	api := a.Handler()
	redistest.Await(t, "the Bloom filter", func() bool { return a.Shops.Stats().BloomReady })

	for _, step := range []struct {
		request, body string
		status        int
		want          string // in the body or Cache-Status
	}{
		{"GET /api/shops/8", "", 200, `"name":"Shop 8"`},
		{"GET /api/categories", "", 200, `"name":"Drinks","children":[{"id":101,"name":"Coffee"}`},
		{"GET /api/dictionaries/payment", "", 200, `{"value":"card","label":"Card"}`},
		{"GET /api/catalog/101", "", 200, `"Shop 8"`},
		{"GET /api/catalog/101", "", 200, "catalog; hit"},
		{"GET /api/storefronts/8", "", 200, `"category":"Coffee"`},
		{"GET /api/storefronts/8", "", 200, "catalog; hit"},

		{"PUT /api/shops/8", `{"name": "O'Brien; --"}`, 200, `O'Brien; --`},
		{"GET /api/shops/8", "", 200, `O'Brien; --`},
		{"GET /api/catalog/101", "", 200, `O'Brien; --`},
		{"GET /api/storefronts/8", "", 200, `O'Brien; --`},

		// The id is known only after the insert, and the filter was built without it.
		{"GET /api/shops/5001", "", 404, "not found"},
		{"GET /api/storefronts/5001", "", 404, "not found"},
		{"POST /api/shops", `{"name": "Fresh", "category_id": 102}`, 200, `"id":5001`},
		{"GET /api/shops/5001", "", 200, "Fresh"},
		{"GET /api/storefronts/5001", "", 200, "Fresh"},

		// Every field is kept, one that is left out stays, and a move shows in both catalogs and those above.
		{"POST /api/shops", `{"name": "Cheap", "category_id": 2, "on_sale": true}`, 200, `"category_id":2,"on_sale":true`},
		{"GET /api/catalog/11", "", 200, `"category_id":102,"on_sale":false},{"id":8,`},
		{"GET /api/catalog/2", "", 200, `"category_id":108,"on_sale":false},{"id":12,`},
		{"GET /api/catalog/2", "", 200, "catalog; hit"},
		{"PUT /api/shops/8", `{"category_id": 105, "on_sale": true}`, 200, `--","category_id":105,"on_sale":true`},
		{"PUT /api/shops/8", `{"id": 8, "name": "Moved"}`, 200, `"Moved","category_id":105,"on_sale":true`},
		{"GET /api/storefronts/8", "", 200, `"on_sale":true,"category":"Plants"`},
		{"GET /api/catalog/101", "", 200, `[{"id":16,`},
		{"GET /api/catalog/11", "", 200, `"category_id":102,"on_sale":false},{"id":9,`},
		{"GET /api/catalog/2", "", 200, "Moved"},
		{"PUT /api/shops/8", `{"on_sale": false}`, 200, `"on_sale":false`},

		{"GET /api/catalog/999", "", 404, "not found"},
		{"PUT /api/shops/8", `{"category_id": 7}`, 400, "no category 7"},
		{"PUT /api/shops/8", `{"onsale": true}`, 400, `unknown field \"onsale\"`},
		{"PUT /api/shops/8", `{"id": 9, "name": "Nine"}`, 400, "id cannot change"},
		{"PUT /api/shops/8", `{"name": "One"} {"name": "Two"}`, 400, "goes on after"},
		{"PUT /api/shops/8", `{}`, 400, "give a name"},
		{"POST /api/shops", `{"id": 8, "name": "Taken", "category_id": 101}`, 400, "given its id"},
		{"POST /api/shops", `{"name": "Nowhere"}`, 400, "needs a name and a category_id"},
		{"GET /api/dictionaries/nothing", "", 404, "not found"},
		{"GET /api/dictionaries/" + strings.Repeat("x", 5000), "", 400, "at most 64 bytes"},
		{"GET /api/shops/one", "", 400, "not an integer"},
		{"PUT /api/shops/9999", `{"name": "Nobody"}`, 404, "not found"},
		{"PUT /api/shops/8", `{"name": " "}`, 400, "needs a name"},
		{"PUT /api/shops/8", `{"name": "` + strings.Repeat("x", 5000) + `"}`, 400, "too large"},
		{"POST /api/shops", `{"name": "Lost", "category_id": 7}`, 400, "no category 7"},
		{"POST /api/shops", `{`, 400, "not a shop in JSON"},
	} {
		method, path, _ := strings.Cut(step.request, " ")
		w := httptest.NewRecorder()
		api.ServeHTTP(w, httptest.NewRequest(method, path, strings.NewReader(step.body)))
		if got := w.Body.String() + w.Header().Get("Cache-Status"); w.Code != step.status || !strings.Contains(got, step.want) {
			t.Errorf("%.40s: %d %.200s; want %s with %s", step.request, w.Code, got, http.StatusText(step.status), step.want)
		}
	}
}
