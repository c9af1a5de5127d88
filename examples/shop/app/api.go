package app

import (
	"cmp"
	"database/sql"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"strconv"
	"strings"

	"example.com/layercache/layered"
)

var errBadRequest = errors.New("bad request")

// Handler returns the JSON API.
func (a *App) Handler() http.Handler {
	mux := http.NewServeMux()
	mux.Handle("GET /api/shops/{id}", endpoint(a.getShop))
	mux.Handle("PUT /api/shops/{id}", endpoint(a.putShop))
	mux.Handle("POST /api/shops", endpoint(a.postShop))
	mux.Handle("GET /api/categories", endpoint(a.getCategories))
	mux.Handle("GET /api/dictionaries/{code}", endpoint(a.getDictionary))
	mux.Handle("GET /api/catalog/{id}", a.Pages.Handler(endpoint(a.getCatalog)))
	mux.Handle("GET /api/storefronts/{id}", a.Pages.Handler(endpoint(a.getStorefront)))
	return http.MaxBytesHandler(mux, 4<<10)
}

func (a *App) getShop(_ http.Header, r *http.Request) (Shop, error) {
	id, err := pathID(r)
	if err != nil {
		return Shop{}, err
	}
	return a.Shop(r.Context(), id)
}

func (a *App) putShop(_ http.Header, r *http.Request) (Shop, error) {
	id, err := pathID(r)
	if err != nil {
		return Shop{}, err
	}
	change, err := decodeChange(r)
	switch {
	case err != nil:
		return Shop{}, err
	case change.ID != nil && *change.ID != id:
		return Shop{}, fmt.Errorf("%w: a shop's id cannot change", errBadRequest)
	case change.Name == nil && change.CategoryID == nil && change.OnSale == nil:
		return Shop{}, fmt.Errorf("%w: give a name, category_id or on_sale", errBadRequest)
	}
	return a.EditShop(r.Context(), id, change.apply)
}

func (a *App) postShop(_ http.Header, r *http.Request) (Shop, error) {
	change, err := decodeChange(r)
	switch {
	case err != nil:
		return Shop{}, err
	case change.ID != nil:
		return Shop{}, fmt.Errorf("%w: a new shop is given its id", errBadRequest)
	case change.Name == nil || change.CategoryID == nil:
		return Shop{}, fmt.Errorf("%w: a new shop needs a name and a category_id", errBadRequest)
	}
	return a.OpenShop(r.Context(), change.apply(Shop{}))
}

func (a *App) getCategories(_ http.Header, r *http.Request) ([]Category, error) {
	return a.Categories(r.Context())
}

func (a *App) getDictionary(_ http.Header, r *http.Request) ([]Term, error) {
	code := r.PathValue("code")
	if len(code) > 64 {
		return nil, fmt.Errorf("%w: a code has at most 64 bytes", errBadRequest)
	}
	return a.Dictionary(r.Context(), code)
}

// getCatalog lists the shops of a category and of those below it. It queries on
// every call: what is cached is the whole response, as its headers allow.
func (a *App) getCatalog(header http.Header, r *http.Request) ([]Shop, error) {
	id, err := pathID(r)
	if err != nil {
		return nil, err
	}
	tree, err := a.Categories(r.Context())
	if err != nil {
		return nil, err
	}
	category, ok := findCategory(tree, id)
	if !ok {
		return nil, sql.ErrNoRows
	}
	ids := category.ids()
	shops, err := a.repo.ShopsIn(r.Context(), ids)
	if err == nil {
		header.Set("Cache-Control", sharedOnly)
		for _, id := range ids {
			header.Add("Cache-Tag", categoryTag(id))
		}
	}
	return shops, err
}

// getStorefront needs no Cache-Tag: its response goes with the entry that it read.
func (a *App) getStorefront(header http.Header, r *http.Request) (Storefront, error) {
	id, err := pathID(r)
	if err != nil {
		return Storefront{}, err
	}
	front, err := a.Storefronts.Get(r.Context(), id)
	if err == nil {
		header.Set("Cache-Control", sharedOnly)
	}
	return front, err
}

// sharedOnly keeps a response out of browsers' caches, which cannot be invalidated.
const sharedOnly = "max-age=0, s-maxage=60"

func categoryTag(id int64) string { return "category:" + strconv.FormatInt(id, 10) }

func pathID(r *http.Request) (int64, error) {
	id, err := strconv.ParseInt(r.PathValue("id"), 10, 64)
	if err != nil {
		return 0, fmt.Errorf("%w: the id %q is not an integer", errBadRequest, r.PathValue("id"))
	}
	return id, nil
}

// A shopChange is the body of a PUT or POST. A field that is left out keeps its value.
type shopChange struct {
	ID         *int64  `json:"id"`
	Name       *string `json:"name"`
	CategoryID *int64  `json:"category_id"`
	OnSale     *bool   `json:"on_sale"`
}

func (c shopChange) apply(shop Shop) Shop {
	shop.Name = *cmp.Or(c.Name, &shop.Name)
	shop.CategoryID = *cmp.Or(c.CategoryID, &shop.CategoryID)
	shop.OnSale = *cmp.Or(c.OnSale, &shop.OnSale)
	return shop
}

// decodeChange refuses a body of which any part would be ignored.
func decodeChange(r *http.Request) (change shopChange, err error) {
	body := json.NewDecoder(r.Body)
	body.DisallowUnknownFields()
	if err := body.Decode(&change); err != nil {
		return change, fmt.Errorf("%w: the body is not a shop in JSON: %w", errBadRequest, err)
	}
	if _, err := body.Token(); !errors.Is(err, io.EOF) {
		return change, fmt.Errorf("%w: the body goes on after the shop", errBadRequest)
	}
	if change.Name != nil && strings.TrimSpace(*change.Name) == "" {
		return change, fmt.Errorf("%w: a shop needs a name", errBadRequest)
	}
	return change, nil
}

// endpoint answers with the function's value or error, as JSON.
func endpoint[V any](answer func(http.Header, *http.Request) (V, error)) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		value, err := answer(w.Header(), r)
		if err == nil {
			_ = json.NewEncoder(w).Encode(value) // fails only if the client has left
			return
		}
		status, message := http.StatusInternalServerError, "internal error"
		switch {
		case errors.Is(err, errBadRequest), errors.Is(err, ErrNoCategory):
			status, message = http.StatusBadRequest, err.Error()
		case errors.Is(err, sql.ErrNoRows):
			status, message = http.StatusNotFound, "not found"
		case errors.Is(err, layered.ErrUnavailable), errors.Is(err, layered.ErrOverloaded):
			status, message = http.StatusServiceUnavailable, "try again shortly"
		case r.Context().Err() == nil:
			slog.Error("shop: a request failed", "route", r.Pattern, "error", err)
		}
		w.WriteHeader(status)
		_ = json.NewEncoder(w).Encode(map[string]string{"error": message})
	}
}
