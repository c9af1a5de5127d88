package integration

import (
	"context"
	"database/sql"
	"encoding/json"
	"math"
	"math/big"
	"net/netip"
	"reflect"
	"strings"
	"testing"
	"time"

	"example.com/layercache/internal/redistest"
	"example.com/layercache/layered"
	"example.com/layercache/redisstore"
	"github.com/google/uuid"
	"github.com/jackc/pgx/v5/pgtype"
	"github.com/shopspring/decimal"
	"gorm.io/gorm"
)

// A typeCase is a value that every tier must return unchanged.
type typeCase[K comparable, V any] struct {
	options layered.Options[K, V]
	key     K
	value   func() V          // makes the value afresh
	edit    func(V)           // changes what lies behind a value
	equal   func(a, b V) bool // reflect.DeepEqual if nil
}

func (c typeCase[K, V]) instance(t *testing.T, server *redistest.Server) *layered.Cache[K, V] {
	t.Helper()
	store, err := redisstore.New(server.Client(t), redisstore.Options{CallTimeout: 5 * time.Second})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { store.Close() })
	options := c.options
	options.Name, options.Store, options.TTL = "types", store, time.Hour
	options.Load = func(context.Context, K) (V, error) { return c.value(), nil }
	cache, err := layered.New(options)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { cache.Close() })
	for deadline := time.Now().Add(10 * time.Second); !cache.Stats().Store.FeedUp; time.Sleep(time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatal("the feed did not come up")
		}
	}
	return cache
}

func (c typeCase[K, V]) run(t *testing.T) {
	t.Helper()
	if c.equal == nil {
		c.equal = func(a, b V) bool { return reflect.DeepEqual(a, b) }
	}
	server := redistest.StartReal(t)
	first, second := c.instance(t, server), c.instance(t, server)
	edit := func(v V) {
		t.Helper()
		if c.edit(v); c.equal(v, c.value()) {
			t.Fatal("the edit changed nothing")
		}
	}
	read := func(from string, cache *layered.Cache[K, V]) {
		t.Helper()
		got, err := cache.Get(t.Context(), c.key)
		if err != nil || !c.equal(got, c.value()) {
			t.Fatalf("from %s: got %+v, %v, want %+v", from, got, err, c.value())
		}
		edit(got)
	}

	read("the loader", first)
	read("L1", first)
	read("L1 again", first)
	read("L2", second)
	read("L1 after L2", second)
	if got, want := first.Stats().Reads, (layered.ReadStats{Loaded: 1, L1: 2}); got != want {
		t.Errorf("first instance: reads %+v, want %+v", got, want)
	}
	if got, want := second.Stats().Reads, (layered.ReadStats{L2: 1, L1: 1}); got != want {
		t.Errorf("second instance: reads %+v, want %+v", got, want)
	}

	given := c.value()
	if err := first.Set(t.Context(), c.key, given); err != nil {
		t.Fatal(err)
	}
	edit(given)
	read("Set", first)
	if loads := first.Stats().Loads.OK; loads != 1 {
		t.Errorf("%d loads, want the value given to Set", loads)
	}
}

// runWithBothCodecs runs the case with the default codec and with JSON.
func (c typeCase[K, V]) runWithBothCodecs(t *testing.T) {
	t.Run("default", c.run)
	c.options.Codec = layered.JSON[V]()
	t.Run("JSON", c.run)
}

func refusesValueType[V any](t *testing.T, want ...string) {
	t.Helper()
	_, err := layered.New(layered.Options[int, V]{Name: "types", TTL: time.Hour})
	for _, part := range want {
		if err == nil || !strings.Contains(err.Error(), part) {
			t.Errorf("got error %v, want %q", err, part)
		}
	}
}

// A holder gives any value an editable part.
type holder[T any] struct {
	Value T
	Edits []int
}

// comesBack runs a value through every tier, with default options.
func comesBack[T any](t *testing.T, name string, value func() T) {
	t.Run(name, typeCase[int, holder[T]]{
		value: func() holder[T] { return holder[T]{value(), []int{0}} },
		edit:  func(h holder[T]) { h.Edits[0]++ },
	}.run)
}

var (
	rowTime = time.Date(2024, 2, 29, 12, 30, 1, 123456789, time.UTC)
	rowID   = uuid.MustParse("f47ac10b-58cc-4372-a567-0e02b2c3d479")
)

func TestTypeGORMModel(t *testing.T) {
	type Order struct {
		gorm.Model
		Total decimal.Decimal
	}
	type Customer struct {
		gorm.Model
		Email   string `gorm:"uniqueIndex" json:"email"`
		Orders  []Order
		Manager *Customer
	}
	typeCase[uint, *Customer]{
		key: 1,
		value: func() *Customer {
			deleted := gorm.Model{ID: 2, DeletedAt: gorm.DeletedAt{Time: rowTime, Valid: true}}
			return &Customer{
				Model:   gorm.Model{ID: 1, CreatedAt: rowTime},
				Email:   "a@example.com",
				Orders:  []Order{{deleted, decimal.RequireFromString("19.99")}},
				Manager: &Customer{Orders: []Order{}},
			}
		},
		edit: func(c *Customer) { c.Orders[0].ID, c.Manager.Email = 9, "edited" },
	}.runWithBothCodecs(t)
}

func TestTypeModelWithHiddenField(t *testing.T) {
	type User struct {
		gorm.Model
		PasswordHash []byte `json:"-"`
	}
	typeCase[uint, User]{
		value: func() User { return User{PasswordHash: []byte{1}} },
		edit:  func(u User) { u.PasswordHash[0]++ },
	}.run(t)
}

func TestTypeModelWithShadowedID(t *testing.T) {
	type Account struct {
		gorm.Model
		ID uuid.UUID
	}
	typeCase[uuid.UUID, *Account]{
		key:   rowID,
		value: func() *Account { return &Account{gorm.Model{ID: 1}, rowID} },
		edit:  func(a *Account) { a.ID[0]++ },
	}.run(t)
}

func TestTypeSqlcRow(t *testing.T) {
	type Row struct {
		ID       pgtype.UUID               `json:"id"`
		Name     pgtype.Text               `json:"name"`
		Unset    pgtype.Text               `json:"unset"`
		Count    pgtype.Int8               `json:"count"`
		Ratio    pgtype.Float8             `json:"ratio"`
		Price    pgtype.Numeric            `json:"price"`
		Created  pgtype.Timestamptz        `json:"created"`
		Until    pgtype.Timestamp          `json:"until"`
		Day      pgtype.Date               `json:"day"`
		Every    pgtype.Interval           `json:"every"`
		Seats    pgtype.Range[pgtype.Int4] `json:"seats"`
		Labels   pgtype.Hstore             `json:"labels"`
		Scores   pgtype.Array[int32]       `json:"scores"`
		Address  *netip.Addr               `json:"address"`
		Document json.RawMessage           `json:"document"`
		Note     sql.NullString            `json:"note"`
		Seen     sql.NullTime              `json:"seen"`
		Rank     sql.Null[int64]           `json:"rank"`
		Parent   uuid.NullUUID             `json:"parent"`
		Tags     []string                  `json:"tags,omitempty"`
	}
	type Key struct {
		Tenant string
		ID     pgtype.UUID
	}
	typeCase[Key, Row]{
		key: Key{"a:b", pgtype.UUID{Bytes: rowID, Valid: true}},
		value: func() Row {
			return Row{
				ID:       pgtype.UUID{Bytes: rowID, Valid: true},
				Name:     pgtype.Text{Valid: true},
				Count:    pgtype.Int8{Int64: math.MaxInt64, Valid: true},
				Ratio:    pgtype.Float8{Float64: math.Inf(1), Valid: true},
				Price:    pgtype.Numeric{Int: big.NewInt(1500), Exp: -3, Valid: true},
				Created:  pgtype.Timestamptz{Time: rowTime, Valid: true},
				Until:    pgtype.Timestamp{InfinityModifier: pgtype.Infinity, Valid: true},
				Day:      pgtype.Date{Time: rowTime.Truncate(24 * time.Hour), Valid: true},
				Every:    pgtype.Interval{Months: 1, Valid: true},
				Seats:    pgtype.Range[pgtype.Int4]{Lower: pgtype.Int4{Int32: 1, Valid: true}, LowerType: pgtype.Inclusive, Valid: true},
				Labels:   pgtype.Hstore{"a": new("b"), "null": nil},
				Scores:   pgtype.Array[int32]{Elements: []int32{1}, Dims: []pgtype.ArrayDimension{{Length: 1}}, Valid: true},
				Address:  new(netip.MustParseAddr("2001:db8::1")),
				Document: json.RawMessage(`{"a": 1}`),
				Note:     sql.NullString{String: "note", Valid: true},
				Seen:     sql.NullTime{Time: rowTime, Valid: true},
				Rank:     sql.Null[int64]{V: -1, Valid: true},
				Parent:   uuid.NullUUID{UUID: rowID, Valid: true},
				Tags:     []string{},
			}
		},
		edit: func(r Row) { r.Price.Int.SetInt64(1); *r.Labels["a"] = "edited"; r.Document[0] = 0 },
	}.run(t)
}

func TestTypeDecimals(t *testing.T) {
	typeCase[string, []decimal.NullDecimal]{
		value: func() []decimal.NullDecimal {
			return []decimal.NullDecimal{
				decimal.NewNullDecimal(decimal.RequireFromString("1.50")), // the trailing zero stays
				{}, decimal.NewNullDecimal(decimal.NewFromInt(0)),
				decimal.NewNullDecimal(decimal.RequireFromString("-123456789012345678901234567890.000000001")),
			}
		},
		edit: func(d []decimal.NullDecimal) { d[0].Decimal = d[0].Decimal.Neg() },
	}.run(t)
}

func TestTypeDocument(t *testing.T) {
	c := typeCase[uuid.UUID, map[string]any]{
		key: rowID,
		value: func() map[string]any {
			return map[string]any{"price": 1.5, "none": nil, "items": []any{map[string]any{"name": "a"}}}
		},
		edit: func(m map[string]any) { m["items"].([]any)[0].(map[string]any)["name"] = "edited" },
	}
	c.runWithBothCodecs(t)

	c.value = func() map[string]any {
		return map[string]any{"id": int64(1<<53 + 1), "at": rowTime, "raw": []byte{0xff}}
	}
	c.edit = func(m map[string]any) { m["raw"].([]byte)[0] = 0 }
	t.Run("beyond JSON", c.run)
}

func TestTypeBytes(t *testing.T) {
	typeCase[string, []byte]{
		key:   "{any}\x00bytes\xff",
		value: func() []byte { return []byte{0, 0xff, '"'} },
		edit:  func(b []byte) { b[0]++ },
	}.runWithBothCodecs(t)
}

func TestTypeRecursiveTree(t *testing.T) {
	type Category struct {
		Name     string
		Children []*Category
	}
	typeCase[struct{}, *Category]{
		value: func() *Category {
			root := &Category{Name: "leaf"}
			for range 100 {
				root = &Category{Children: []*Category{root, {Children: []*Category{}}}}
			}
			return root
		},
		edit: func(c *Category) { c.Children[0].Children[0].Name = "edited" },
	}.runWithBothCodecs(t)
}
