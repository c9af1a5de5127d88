package integration

import (
	"encoding/json"
	"regexp"
	"testing"
	"time"

	"example.com/layercache/layered"
	"github.com/Masterminds/semver/v3"
	"github.com/Rhymond/go-money"
	"github.com/bojanz/currency"
	"github.com/cockroachdb/apd/v3"
	"github.com/jackc/pgx/v5/pgtype"
	"github.com/lib/pq"
	"github.com/shopspring/decimal"
	"github.com/uptrace/bun"
	orderedmap "github.com/wk8/go-ordered-map/v2"
	textcurrency "golang.org/x/text/currency"
	"golang.org/x/text/language"
	"gorm.io/datatypes"
)

func orPanic[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

func inBerlin() time.Time { return rowTime.In(orPanic(time.LoadLocation("Europe/Berlin"))) }

func TestTypesOfGORMDatatypes(t *testing.T) {
	type Settings struct {
		Theme string
		Token string `json:"-"`
	}
	type Row struct {
		Attributes, Scanned datatypes.JSONMap
		Unset, Spaced       datatypes.JSON
		Day                 datatypes.Date
		Opens               datatypes.Time
		Settings            datatypes.JSONType[*Settings]
		List                datatypes.JSONSlice[Settings]
		ID                  datatypes.UUID
		Link                datatypes.URL
		Maybe               datatypes.NullInt64
	}
	typeCase[int, Row]{
		value: func() Row {
			row := Row{
				Attributes: datatypes.JSONMap{"id": int64(9007199254740993), "tags": []string{"a"}},
				Spaced:     datatypes.JSON(`{ "a": 1 }`),
				Day:        datatypes.Date(inBerlin()),
				Opens:      datatypes.NewTime(9, 30, 0, 1),
				Settings:   datatypes.NewJSONType(&Settings{"dark", "t"}),
				List:       datatypes.NewJSONSlice([]Settings{{"light", "u"}}),
				ID:         datatypes.UUID(rowID),
				Link:       datatypes.URL{Scheme: "https", Host: "example.com"},
				Maybe:      datatypes.NewNull[int64](0),
			}
			orPanic(0, row.Scanned.Scan(`{"id": 9007199254740993, "in": {"list": [1.0, null]}}`))
			return row
		},
		edit: func(r Row) { r.Attributes["tags"].([]string)[0], r.Settings.Data().Theme = "edited", "edited" },
	}.run(t)
}

func TestTypesOfMoney(t *testing.T) {
	type Prices struct {
		Zero         money.Money
		Small, Large *money.Money
		Rate         decimal.Decimal
	}
	comesBack(t, "go-money", func() Prices {
		return Prices{Small: money.New(150, money.EUR), Large: money.New(1<<53+1, money.JPY), Rate: decimal.RequireFromString("1.50")}
	})
	comesBack(t, "currency", func() []currency.Amount {
		return []currency.Amount{{}, orPanic(currency.NewAmount("-1.50", "EUR"))}
	})
	comesBack(t, "apd", func() []*apd.Decimal { return []*apd.Decimal{{}, apd.New(-150, -2), {Form: apd.NaN}} })
	t.Run("a sign that is a sentinel pointer", typeCase[int, *apd.BigInt]{
		value: func() *apd.BigInt { return apd.NewBigInt(-5) },
		edit:  func(n *apd.BigInt) { n.SetInt64(1) },
		equal: func(a, b *apd.BigInt) bool { return a.String() == b.String() },
	}.run)
}

func TestTypesOfOtherLibraries(t *testing.T) {
	comesBack(t, "language", func() []language.Tag {
		return []language.Tag{{}, language.BritishEnglish, language.MustParse("de-CH-1996-u-co-phonebk"), language.MustParse("gsw-Latn-LI")}
	})
	comesBack(t, "currency unit", func() map[textcurrency.Unit]language.Region {
		return map[textcurrency.Unit]language.Region{textcurrency.CHF: language.MustParseRegion("CH")}
	})
	comesBack(t, "semver", func() *semver.Version { return semver.MustParse("v1.2-rc.1+build") })
	comesBack(t, "regexp", func() *regexp.Regexp { return regexp.MustCompile(`^a+(b|c)$`) })

	type Story struct {
		bun.BaseModel `bun:"table:stories"`
		Published     bun.NullTime
		Tags          pq.StringArray
		Comments      []*Story `bun:"rel:has-many"`
		Parent        *Story   `bun:"rel:belongs-to"`
	}
	comesBack(t, "bun", func() *Story {
		story := &Story{Published: bun.NullTime{Time: inBerlin()}, Tags: pq.StringArray{}}
		story.Comments = []*Story{{Parent: story}}
		return story
	})

	type ordered = orderedmap.OrderedMap[string, int]
	t.Run("ordered map", typeCase[int, *ordered]{
		value: func() *ordered {
			m := orderedmap.New[string, int]()
			for i, key := range []string{"z", "a", "m"} {
				m.Set(key, i)
			}
			return m
		},
		edit: func(m *ordered) { m.Set("a", 9) }, // through its index, and seen through its list
		equal: func(a, b *ordered) bool {
			return string(orPanic(json.Marshal(a))) == string(orPanic(json.Marshal(b)))
		},
	}.run)
}

// The values are decoded as pgx.RowToMap decodes them.
func TestTypeDynamicRowOfPgx(t *testing.T) {
	columns := map[string]string{
		"bool": "t", "int2": "1", "int4": "2", "int8": "9007199254740993", "float4": "1.5", "float8": "Infinity", "oid": "3",
		"numeric": "1.50", "text": "a", "bytea": `\x01`, "uuid": rowID.String(), "jsonb": `{"a": [1, null]}`,
		"timestamptz": "2024-02-29 12:30:01.5+05:30", "timestamp": "infinity", "date": "11001-01-01", "time": "09:30:00",
		"interval": "1 mon 2 days", "inet": "10.0.0.1/8", "macaddr": "08:00:2b:01:02:03", "point": "(1,2)", "varbit": "101",
		"_int4": "{1,NULL}", "_numeric": "{0,NaN}", "int4range": "[1,5)", "int4multirange": "{[1,5)}",
	}
	typeCase[int, map[string]any]{
		value: func() map[string]any {
			types, row := pgtype.NewMap(), map[string]any{"null": nil}
			for name, text := range columns {
				typ, _ := types.TypeForName(name)
				row[name] = orPanic(typ.Codec.DecodeValue(types, typ.OID, pgtype.TextFormatCode, []byte(text)))
			}
			return row
		},
		edit: func(row map[string]any) { row["numeric"].(pgtype.Numeric).Int.SetInt64(7) },
	}.run(t)
}

type Payment interface{ Amount() decimal.Decimal }

type Card struct{ amount decimal.Decimal }

func (c *Card) Amount() decimal.Decimal { return c.amount }

func TestTypeRegistered(t *testing.T) {
	layered.Register[Card]()

	typeCase[int, []Payment]{
		value: func() []Payment { return []Payment{&Card{decimal.New(150, -2)}, nil} },
		edit:  func(p []Payment) { *p[0].(*Card) = Card{} },
	}.run(t)
}
