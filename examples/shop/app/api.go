package app

import (
	"database/sql"
	"encoding/json"
	"errors"
	"fmt"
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
	shop, err := decodeShop(r)
	if err != nil {
		return Shop{}, err
	}
	return a.RenameShop(r.Context(), id, shop.Name)
}

func (a *App) postShop(_ http.Header, r *http.Request) (Shop, error) {
	shop, err := decodeShop(r)
	if err != nil {
		return Shop{}, err
	}
	opened, err := a.OpenShop(r.Context(), shop.Name, shop.CategoryID)
	if errors.Is(err, sql.ErrNoRows) {
		err = fmt.Errorf("%w: there is no category %d", errBadRequest, shop.CategoryID)
	}
	return opened, err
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

// getCatalog lists a category's shops. It queries on every call: what is cached
// is the whole response, as its headers allow.
func (a *App) getCatalog(header http.Header, r *http.Request) ([]Shop, error) {
	id, err := pathID(r)
	if err != nil {
		return nil, err
	}
	shops, err := a.repo.ShopsIn(r.Context(), id)
	if err == nil {
		header.Set("Cache-Control", sharedOnly)
		header.Set("Cache-Tag", categoryTag(id))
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

func decodeShop(r *http.Request) (shop Shop, err error) {
	if err := json.NewDecoder(r.Body).Decode(&shop); err != nil {
		return shop, fmt.Errorf("%w: the body is not a shop in JSON: %w", errBadRequest, err)
	}
	if strings.TrimSpace(shop.Name) == "" {
		return shop, fmt.Errorf("%w: a shop needs a name", errBadRequest)
	}
	return shop, nil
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
		case errors.Is(err, errBadRequest):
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
